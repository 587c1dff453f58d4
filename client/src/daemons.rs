//! The daemons that a client was given: whose turn it is, and which are skipped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::client::signed;
use crate::proto::ListStrategiesRequest;
use crate::proto::limiter_client::LimiterClient;
use crate::{Client, Error, ErrorKind};

/// How many deadlines in a row a daemon may miss before it is skipped.
const MISSES_TO_SKIP: u32 = 3;

#[derive(Debug)]
pub(crate) struct Daemon {
    pub(crate) stub: LimiterClient<Channel>,
    pub(crate) address: String,
    misses: AtomicU32,
}

/// A turn is any number, and stands for the daemon at that place, counting round.
#[derive(Debug)]
pub(crate) struct Daemons {
    /// There is at least one.
    all: RwLock<Vec<Arc<Daemon>>>,
    next: AtomicUsize,
    kept: AtomicUsize,
    /// Every call then has the route `Kept`.
    has_standby: bool,
    stalls: watch::Sender<()>,
}

/// How a call gets its turn.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    RoundRobin,
    /// One daemon until it fails, for streams, and for admin calls, which should see each other's changes.
    Kept,
}

impl Daemon {
    pub(crate) fn new(address: String, channel: Channel) -> Arc<Self> {
        Arc::new(Self { stub: LimiterClient::new(channel), address, misses: 0.into() })
    }

    pub(crate) fn note_answer(&self) {
        if self.misses.load(Relaxed) > 0 {
            self.misses.store(0, Relaxed);
        }
    }

    fn is_skipped(&self) -> bool {
        self.misses.load(Relaxed) >= MISSES_TO_SKIP
    }
}

impl Daemons {
    pub(crate) fn new(all: Vec<Arc<Daemon>>, first: usize, has_standby: bool) -> Self {
        let (next, kept) = (first.into(), first.into());
        Self { all: all.into(), next, kept, has_standby, stalls: Default::default() }
    }

    pub(crate) fn all(&self) -> Vec<Arc<Daemon>> {
        self.all.read().clone()
    }

    pub(crate) fn replace(&self, all: Vec<Arc<Daemon>>) {
        *self.all.write() = all;
    }

    pub(crate) fn count(&self) -> usize {
        self.all.read().len()
    }

    pub(crate) fn at(&self, turn: usize) -> Arc<Daemon> {
        let all = self.all.read();
        all[turn % all.len()].clone()
    }

    /// It fails at once if all are skipped.
    pub(crate) fn turn(&self, route: Route) -> Result<usize, Error> {
        let route = if self.has_standby { Route::Kept } else { route };
        let wanted = match route {
            Route::RoundRobin => self.next.fetch_add(1, Relaxed),
            Route::Kept => self.kept.load(Relaxed),
        };
        let turn = self.first_from(wanted)?;
        match route {
            _ if turn == wanted => {}
            Route::RoundRobin => _ = self.next.fetch_add(turn - wanted, Relaxed),
            Route::Kept => self.kept.store(turn, Relaxed),
        }
        Ok(turn)
    }

    /// The first turn from `wanted` on whose daemon is not skipped.
    pub(crate) fn first_from(&self, wanted: usize) -> Result<usize, Error> {
        let all = self.all.read();
        (wanted..wanted + all.len()).find(|it| !all[it % all.len()].is_skipped()).ok_or_else(|| {
            let message = format!("limiterd at {} has stopped answering", all[0].address);
            Error::new(ErrorKind::DeadlineExceeded, message)
        })
    }

    /// Completes when the daemon that is now kept to has missed a deadline, and been left.
    pub(crate) fn left(&self) -> impl Future<Output = ()> {
        let mut stalls = self.stalls.subscribe();
        async move { _ = stalls.changed().await }
    }

    /// The daemon of this `turn` has failed. If it is the one that is kept to, the next takes its place.
    pub(crate) fn move_on(&self, turn: usize) -> bool {
        let count = self.count();
        let next = |kept: usize| (count > 1 && kept % count == turn % count).then_some(kept + 1);
        self.kept.fetch_update(Relaxed, Relaxed, next).is_ok()
    }
}

impl Client {
    /// The daemon of this `turn` was too slow. After a few such misses, it is skipped until it answers a probe.
    pub(crate) fn note_miss(&self, turn: usize) {
        if self.daemons.move_on(turn) {
            self.daemons.stalls.send_replace(());
        }
        let daemon = self.daemons.at(turn);
        if daemon.misses.fetch_add(1, Relaxed) + 1 != MISSES_TO_SKIP {
            return;
        }
        let (daemon, authorization) = (Arc::downgrade(&daemon), self.authorization.clone());
        let patience = self.timeout.min(Duration::from_secs(1));
        tokio::spawn(async move {
            while let Some(daemon) = daemon.upgrade() {
                // One failure may be the old connection breaking. A second, as from a closed port, shows that calls
                // would lose no time there, so that ends it as an answer does.
                let probe = async {
                    for _ in 0..2 {
                        let request = signed(ListStrategiesRequest {}, authorization.as_ref());
                        if daemon.stub.clone().list_strategies(request).await.is_ok() {
                            break;
                        }
                    }
                };
                if timeout(patience, probe).await.is_ok() {
                    return daemon.note_answer();
                }
            }
        });
    }
}
