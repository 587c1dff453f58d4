//! Deciding calls on usage that is kept in a store which other daemons share.
//!
//! All that it asks of the store is compare-and-set, through [`RemoteStore`]. A call is queued as a job (`calls`,
//! `queue`), decided on the value that its key was last seen with (`attempt`), and sent with many others
//! (`scheduler`). If the store holds another value, the call is decided again on that. If the store fails, the
//! call's policy says what happens (`fallback`, `local`).

mod attempt;
mod calls;
mod fallback;
mod in_parts;
mod job;
mod last_seen;
mod local;
mod open_keys;
mod queue;
mod scheduler;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod throttle;
mod value;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub(crate) use attempt::{AssumedState, Attempt, CasWrite, Expected, Found, Outcome, Terms, Write};
pub(crate) use job::{Item, Job};
use last_seen::LastSeen;
use limiter_core::policy::Label;
use limiter_core::step::IdDigest;
use limiter_core::{Clock, Error, Limiter};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;
pub(crate) use value::{Contents, StoredValue};
#[cfg(test)]
pub(crate) use {
    job::Reply,
    queue::{Group, Queue},
};

use crate::health::Health;

/// The calls that may wait on the store: a second or two of its work. More are refused as overloaded.
const MAX_WAITING: usize = 1 << 18;

/// A key-value store that can replace several values together, if none of them has changed.
#[async_trait]
pub(crate) trait RemoteStore: Send + Sync {
    fn usage_name(&self, namespace: &str, label: Label, key: &str) -> Arc<str>;

    /// The name of a request id's value, which must lie in the same partition as the usage of `key`.
    fn id_name(&self, key: &str, digest: IdDigest) -> Arc<str>;

    /// Whether only the values of one user's key can be replaced together, as on a cluster.
    fn is_partitioned(&self) -> bool;

    /// Whether an exchange for the value with this `name` would be sent.
    fn is_up_for(&self, name: &str) -> bool;

    /// How long the store may be silent over an exchange.
    fn timeout(&self) -> Duration;

    /// Makes the writes of each attempt whose keys hold what it expects, in one round trip. The attempts were
    /// decided on these `terms`. The `backlog` is how many calls wait on the store in all.
    async fn exchange(
        &self,
        attempts: &[Attempt],
        terms: &Terms,
        backlog: u32,
    ) -> Result<Exchanged, Down>;
}

pub(crate) struct Exchanged {
    /// One for each attempt.
    pub(crate) outcomes: Vec<Outcome>,
    /// How long it took beyond the trip to the store and back.
    pub(crate) queued_for: Duration,
}

/// The store gave no answer, for this reason. What was sent may or may not have run.
#[derive(Debug)]
pub(crate) struct Down(pub(crate) String);

/// Usage in a [`RemoteStore`]. Clones share one queue.
#[derive(Clone)]
pub(crate) struct RemoteUsage(Arc<Engine>);

/// What the callers and the scheduler's task share.
struct Engine {
    store: Arc<dyn RemoteStore>,
    /// The limiter, whose memory decides while the store is down.
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    /// The store's.
    clock: Arc<dyn Clock>,
    inbox: mpsc::UnboundedSender<Vec<Job>>,
    /// One permit for each call that may wait on the store.
    room: Arc<Semaphore>,
    last_seen: Mutex<LastSeen>,
    batches_in_parts: TaskTracker,
}

impl RemoteUsage {
    /// Also gives the task that takes calls to the store, which must run for as long as this is used.
    pub(crate) fn new(
        store: Arc<dyn RemoteStore>,
        limiter: Arc<Limiter>,
        health: Arc<Health>,
        clock: Arc<dyn Clock>,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let ((inbox, jobs), room) =
            (mpsc::unbounded_channel(), Arc::new(Semaphore::new(MAX_WAITING)));
        let (last_seen, batches_in_parts) = (LastSeen::new().into(), TaskTracker::new());
        let engine = Arc::new(Engine {
            store,
            limiter,
            health,
            clock,
            inbox,
            room,
            last_seen,
            batches_in_parts,
        });
        (Self(engine.clone()), async move { scheduler::run(&engine, jobs).await })
    }

    /// Completes when no batch is half counted.
    pub(crate) async fn drain(&self) {
        self.0.batches_in_parts.close();
        self.0.batches_in_parts.wait().await;
    }
}

/// How long a stored value outlives its usage, so that a call which is on its way still finds it.
pub(crate) fn slack(timeout: Duration) -> Duration {
    timeout + Duration::from_secs(1)
}

impl Down {
    /// The failure of a server that was already known to be down.
    pub(crate) fn already() -> Self {
        Self("it does not answer, or refuses writes".into())
    }
}

impl From<Down> for Error {
    fn from(Down(cause): Down) -> Self {
        Self::Unavailable(format!("the shared store failed: {cause}"))
    }
}
