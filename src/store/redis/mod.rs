//! Redis or Valkey as the store that several daemons share.
//!
//! `link` reaches the servers, `usage` decides calls through it, and `policies` keeps every daemon's
//! catalog the same. Each has one task, and the daemon cannot go on without any of them.

mod audit;
mod clock;
mod link;
mod names;
mod policies;
mod reports;
mod scan;
#[cfg(test)]
pub(crate) mod testing;
mod usage;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::anyhow;
use tokio::sync::{Mutex, MutexGuard, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub(crate) use clock::StoreClock;
pub(super) use link::ScanPlace;
pub(crate) use link::{CredentialFiles, Credentials, LinkOptions, StoreUrl};
pub(crate) use policies::ReadFile;

use super::{Author, Health};
use crate::clock::Timekeeper;
use crate::error::Error;
use crate::limiter::Limiter;
use crate::policy::{Change, PolicyFile};
use link::{Down, Link};
use policies::{Follower, Member, Trouble};

/// The calls that may wait on the store: a second or two of its work. More are refused as overloaded.
const MAX_WAITING: usize = 1 << 18;

pub(crate) struct FleetOptions {
    pub(crate) link: LinkOptions,
    pub(crate) prefix: String,
    /// The limiter's own clock, so that memory and the store count in the same time.
    pub(crate) clock: Arc<StoreClock>,
    /// The policies to start with.
    pub(crate) file: Arc<PolicyFile>,
    /// There is none if `file` is only the default. The daemon then takes the fleet's policies.
    pub(crate) read_file: Option<ReadFile>,
    /// Whether the daemon has anything to decide by while the store cannot be reached.
    pub(crate) can_start_alone: bool,
}

/// This daemon's connection to the store that it shares with the rest of its fleet.
pub(crate) struct Fleet {
    shared: Arc<Shared>,
    member: Arc<Mutex<Member>>,
    tasks: Mutex<JoinSet<()>>,
    /// Tells this daemon's report from the others'.
    id: u64,
}

/// What the fleet's tasks and its callers all need.
struct Shared {
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    link: Link,
    names: names::Names,
    clock: Arc<StoreClock>,
    /// Whether the policies in memory have ever been the store's.
    joined: AtomicBool,
    inbox: mpsc::UnboundedSender<Vec<usage::Job>>,
    /// It bounds the calls in the inbox and beyond.
    room: Arc<Semaphore>,
    last_seen: parking_lot::Mutex<usage::LastSeen>,
    batches_in_parts: TaskTracker,
}

impl Shared {
    fn is_up_for(&self, name: &str) -> bool {
        self.joined.load(Relaxed) && self.link.is_up_for(name)
    }

    /// How many calls wait on the store.
    fn backlog(&self) -> u32 {
        (MAX_WAITING - self.room.available_permits()) as u32
    }

    /// The only change that a poll makes is to apply the file that the daemon started with.
    async fn poll(self: &Arc<Self>, member: &mut Member) -> Result<(), Trouble> {
        let polled = member.poll(self).await;
        self.joined.store(member.has_joined(), Relaxed);
        self.log_changes(member, Author::new("start")).await;
        polled
    }
}

impl Fleet {
    /// Joins the fleet, and starts the tasks that keep it joined. If the store cannot be reached, the
    /// daemon runs on its own file until it can.
    pub(crate) async fn join(
        options: FleetOptions,
        limiter: Arc<Limiter>,
        health: Arc<Health>,
    ) -> anyhow::Result<Self> {
        let FleetOptions { link, prefix, clock, file, read_file, can_start_alone } = options;
        let follower = Follower::new(limiter.clone(), health.clone());
        let (inbox, jobs) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            link: Link::new(link, health.clone()),
            names: names::Names::new(&prefix)?,
            joined: AtomicBool::new(false),
            room: Arc::new(Semaphore::new(MAX_WAITING)),
            last_seen: usage::LastSeen::new().into(),
            batches_in_parts: TaskTracker::new(),
            limiter,
            health,
            clock,
            inbox,
        });

        let mut member = Member::new(follower, file.clone(), read_file);
        let (finder, opened) = shared.link.open(&shared.names).await;
        let trouble = match shared.poll(&mut member).await {
            Err(Trouble::Refused(error)) => return Err(error.into()),
            Err(Trouble::Down(Down(cause))) => opened.err().or_else(|| Some(anyhow!(cause))),
            Ok(()) => opened.err(),
        };
        match trouble {
            None if member.is_waiting() => tracing::warn!(
                "the fleet has moved on from this config file, so it takes effect only once no \
                 daemon runs with the newer one, or on SIGHUP"
            ),
            None => {}
            Some(cause) if member.has_joined() => {
                tracing::warn!(
                    "starting with the fleet's policies, but the store is not up: {cause:#}"
                );
            }
            Some(cause) if can_start_alone => {
                tracing::warn!("starting without the store, to join it later: {cause:#}");
                shared.clock.correct(Timekeeper::new(None).read().time, Instant::now());
                member.start_alone(file).await?;
                shared.log_changes(&mut member, Author::new("start")).await;
            }
            Some(cause) => {
                return Err(
                    cause.context("cannot use the store, and there is no --config to start from")
                );
            }
        }

        let (member, mut tasks) = (Arc::new(Mutex::new(member)), JoinSet::new());
        let [linking, deciding] = [(); 2].map(|()| shared.clone());
        tasks.spawn(async move { match linking.link.keep_open(finder, &linking.names).await {} });
        tasks.spawn(async move { usage::scheduler::run(&deciding, jobs).await });
        tasks.spawn(keep_polling(shared.clone(), member.clone()));
        Ok(Self { shared, member, tasks: Mutex::new(tasks), id: fastrand::u64(..) })
    }

    /// Whether the store decides every call: this daemon has joined, and every primary takes writes.
    pub(crate) fn is_up(&self) -> bool {
        self.shared.joined.load(Relaxed) && self.shared.link.is_up()
    }

    /// Completes if one of the tasks has stopped, which only a bug or a strategy's panic can cause.
    pub(super) async fn broken(&self) -> anyhow::Error {
        let mut tasks = self.tasks.lock().await;
        let cause = tasks.join_next().await.and_then(Result::err);
        tasks.abort_all();
        self.shared.joined.store(false, Relaxed);
        cause
            .map_or_else(|| anyhow!("it ended"), Into::into)
            .context("the store's task has stopped")
    }

    /// Completes when no batch is half counted.
    pub(super) async fn drained(&self) {
        self.shared.batches_in_parts.close();
        self.shared.batches_in_parts.wait().await;
    }

    pub(super) async fn change(&self, change: Change, by: Author) -> Result<(), Error> {
        let mut member = self.member().await?;
        let changed = member.change(&self.shared, &change).await;
        self.shared.log_changes(&mut member, by).await;
        Ok(changed.map(drop)?)
    }

    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        Ok(self.shared.poll(&mut *self.member().await?).await?)
    }

    /// Does not queue behind a poll that is stuck on a store known to be down.
    async fn member(&self) -> Result<MutexGuard<'_, Member>, Down> {
        match self.shared.link.is_up_for(&self.shared.names.policies) {
            true => Ok(self.member.lock().await),
            false => Err(Down::already()),
        }
    }
}

async fn keep_polling(shared: Arc<Shared>, member: Arc<Mutex<Member>>) {
    loop {
        tokio::time::sleep(policies::POLL_EVERY).await;
        let mut member = member.lock().await;
        // Nobody can change the policies while the store takes no writes.
        match shared.link.is_up_for(&shared.names.policies) {
            // Each failure has been reported where it happened.
            true => _ = shared.poll(&mut member).await,
            false => member.skip_poll(),
        }
    }
}
