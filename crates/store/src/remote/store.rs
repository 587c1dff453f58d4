//! What the engine asks of a store, and what it hears back.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use limiter_core::policy::Label;
use limiter_core::step::IdDigest;
use limiter_core::{Error, Micros};

use super::{Attempt, Outcome, Terms};

/// A part of the store whose values can be replaced together, such as a cluster's slot.
pub(crate) type PartitionId = u16;

/// What this daemon knows of the store without asking it.
pub(crate) trait StoreView: Send + Sync {
    fn usage_name(&self, namespace: &str, label: Label, key: &str) -> Arc<str>;

    /// The name of a request id's value, which must lie in the same partition as the usage of `key`.
    fn id_name(&self, key: &str, digest: IdDigest) -> Arc<str>;

    /// Whether the usage with this `name` has been erased for good.
    fn is_erased(&self, name: &str) -> bool;

    /// Whether only the values of one user's key can be replaced together, as on a cluster.
    fn is_partitioned(&self) -> bool;

    fn partition_of(&self, name: &str) -> PartitionId;

    /// Whether an exchange with this partition would be sent.
    fn is_up(&self, partition: PartitionId) -> bool;

    /// A count that rises whenever the store may have lost data, as when a server has been connected to anew.
    fn breaks(&self) -> u64;

    /// How many daemons may be deciding calls, with this one.
    fn fleet_size(&self) -> u64;
}

/// A key-value store that can replace several values together, if none of them has changed.
#[async_trait]
pub(crate) trait RemoteStore: StoreView {
    /// In one atomic step, and only if the `turn` is the lane's next: makes the writes of each attempt whose keys hold
    /// what it expects, and if there were any, keeps the [`Report`] in the lane's record.
    ///
    /// The attempts were decided on these `terms`. The `backlog` is how many calls wait on the store in all.
    async fn exchange(
        &self,
        turn: &Turn,
        attempts: &[Attempt],
        terms: &Terms,
        backlog: u32,
    ) -> Result<Exchanged, Down>;

    /// Has the other daemons told soon that the usage with this `name` was reset at this `time`.
    fn announce_reset(&self, name: Arc<str>, time: Micros);

    /// Removes the records of these lanes, which will not be used again.
    async fn remove_lanes(&self, lanes: Vec<LaneId>);
}

/// Names one of this daemon's lanes. A lane carries one exchange at a time, and the store has a record of its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneId {
    pub(crate) partition: PartitionId,
    pub(crate) index: u32,
}

/// How long the store keeps a lane's record after its last exchange.
pub(crate) const LANE_LIFETIME: Duration = Duration::from_hours(24);

/// An exchange's place in its lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub(crate) lane: LaneId,
    /// The number that the lane's record must hold; 0 if there must be none.
    pub(crate) last: u64,
    /// Higher than any that this daemon has used.
    pub(crate) number: u64,
    /// What the partition's epoch must be, if this daemon knows it. It is compared only while `last` is 0.
    pub(crate) epoch: Option<Epoch>,
    /// The record is written even if nothing else is, so that an earlier exchange can no longer land.
    pub(crate) is_fence: bool,
}

/// When a daemon first found a partition of the store without one. So it changes when the partition loses all its keys.
pub(crate) type Epoch = Micros;

/// What became of an exchange's attempts.
#[derive(Clone)]
pub(crate) struct Report {
    /// The exchange's number, or 0 if the lane's record was left as it was.
    pub(crate) number: u64,
    /// The store's time.
    pub(crate) time: Micros,
    /// One for each attempt.
    pub(crate) outcomes: Vec<Outcome>,
}

pub(crate) struct Exchanged {
    pub(crate) result: TurnResult,
    /// The partition's epoch, if it was looked at.
    pub(crate) epoch: Option<Epoch>,
    /// How long it took beyond the trip to the store and back.
    pub(crate) queued_for: Duration,
}

pub(crate) enum TurnResult {
    Ran(Report),
    /// It was not the lane's next turn, so nothing was done. This is the lane's record, if there is one.
    OutOfTurn(Option<Report>),
}

/// The store gave no answer that could be understood, for this reason. What was sent may or may not have run.
#[derive(Debug)]
pub(crate) struct Down(pub(crate) String);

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
