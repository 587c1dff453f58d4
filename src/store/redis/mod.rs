//! Redis or Valkey as the store that several daemons share.

mod across_slots;
mod attempt;
mod calls;
mod clock;
mod dial;
mod edits;
mod fallback;
mod job;
mod link;
mod member;
mod names;
mod policies;
mod remembered;
mod scheduler;
mod swap;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};

pub(crate) use self::url::StoreUrl;
use super::Health;
use crate::error::Error;
use crate::limiter::Limiter;
use crate::policy::{Change, PolicyFile};
use job::Job;
use link::{Down, Link};
use member::Member;

/// The calls that may wait on the store. Beyond this they are answered as if it were down.
const MAX_WAITING: usize = 1 << 18;

pub(crate) struct FleetOptions {
    pub(crate) url: StoreUrl,
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    /// The certificates to trust in place of the system's, as PEM.
    pub(crate) ca: Option<Vec<u8>>,
}

/// This daemon's connection to the store that it shares with the rest of its fleet.
pub(crate) struct Fleet {
    shared: Arc<Shared>,
    member: Arc<tokio::sync::Mutex<Member>>,
    inbox: mpsc::UnboundedSender<Vec<Job>>,
    room: Arc<Semaphore>,
}

/// What the fleet's tasks all need.
struct Shared {
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    link: Link,
    names: names::Names,
    clock: clock::StoreClock,
    /// Whether the policies in memory have ever been the store's.
    joined: AtomicBool,
}

impl Shared {
    fn is_up_for(&self, name: &str) -> bool {
        self.joined.load(Relaxed) && self.link.is_up_for(name)
    }
}

impl Fleet {
    /// Joins the fleet with `file`, and starts the tasks that keep it joined. Also returns why
    /// the store cannot be reached, if it cannot; the daemon then runs on its own file until it can.
    pub(crate) async fn join(
        options: FleetOptions,
        limiter: Arc<Limiter>,
        health: Arc<Health>,
        file: Option<Arc<PolicyFile>>,
    ) -> anyhow::Result<(Self, Option<anyhow::Error>)> {
        let FleetOptions { url, prefix, timeout, ca } = options;
        let dialer = dial::Dialer { url, ca, patience: timeout.max(Duration::from_secs(1)) };
        let shared = Arc::new(Shared {
            link: Link::new(dialer, timeout, health.clone()),
            names: names::Names::new(&prefix)?,
            clock: clock::StoreClock::new(),
            joined: AtomicBool::new(false),
            limiter,
            health,
        });

        let (mut member, mut source) = (Member::new(file.clone()), None);
        let mended = shared.link.mend(&mut source).await;
        let trouble = match member.poll(&shared).await {
            Ok(()) => None,
            Err(error) if error == Down.into() => Some(mended.err().unwrap_or(error.into())),
            Err(error) => return Err(error.into()),
        };
        if let Some(file) = file.filter(|_| !shared.joined.load(Relaxed)) {
            shared.limiter.change(&Change::LoadFile(file))?;
        } else if trouble.is_none() && member.is_waiting() {
            tracing::warn!(
                "the fleet has moved on from this config file, so it takes effect only once no \
                 daemon runs with the newer one, or on SIGHUP"
            );
        }

        let member = Arc::new(tokio::sync::Mutex::new(member));
        let (inbox, jobs) = mpsc::unbounded_channel();
        let (mending, polling, deciding) =
            (shared.clone(), (shared.clone(), member.clone()), shared.clone());
        tokio::spawn(async move { mending.link.keep_mending(source).await });
        tokio::spawn(async move { scheduler::run(&deciding, jobs).await });
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(member::POLL_EVERY).await;
                // Each failure has been reported where it happened.
                _ = polling.1.lock().await.poll(&polling.0).await;
            }
        });
        Ok((Self { shared, member, inbox, room: Arc::new(Semaphore::new(MAX_WAITING)) }, trouble))
    }

    pub(super) async fn change(&self, change: Change) -> Result<bool, Error> {
        self.member().await?.change(&self.shared, &change).await
    }

    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        self.member().await?.poll(&self.shared).await
    }

    /// Does not queue behind a poll that is stuck on a store known to be down.
    async fn member(&self) -> Result<tokio::sync::MutexGuard<'_, Member>, Down> {
        match self.shared.link.is_up_for(&self.shared.names.policies) {
            true => Ok(self.member.lock().await),
            false => Err(Down),
        }
    }
}
