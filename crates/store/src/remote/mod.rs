//! Deciding calls on usage that is kept in a store which other daemons share.
//!
//! All that it asks of the store is compare-and-set, through [`RemoteStore`]. A call is queued as a job (`calls`,
//! `queue`), decided on the value that its key was last seen with (`attempt`), and sent with many others (`engine`).
//! If the store holds another value, the call is decided again on that. If the store does not answer in time, the
//! daemon decides alone, and writes that back later (`outage`).
//!
//! The engine reads no clock and does no I/O. `task` drives it in a daemon, and `simulation` in a test.

mod attempt;
mod borrowing;
mod calls;
mod engine;
mod in_parts;
mod inbox;
mod job;
mod large;
mod last_seen;
mod open_keys;
mod outage;
mod queue;
#[cfg(test)]
mod simulation;
mod store;
mod task;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod throttle;
mod value;

use std::time::Duration;

pub(crate) use attempt::{AssumedState, Attempt, CasWrite, Expected, Found, Outcome, Terms, Write};
pub(crate) use borrowing::Borrowing;
pub(crate) use engine::Settings;
pub(crate) use job::{Item, Job};
pub(crate) use large::LARGE_BYTES;
use limiter_core::Micros;
pub(crate) use outage::Unsent;
pub(crate) use store::{
    Down, Exchanged, LANE_LIFETIME, LaneId, PartitionId, RemoteStore, Report, StoreView, Turn,
    TurnResult,
};
pub(crate) use task::RemoteUsage;
pub(crate) use value::{Contents, HEADER, StoredValue};
#[cfg(test)]
pub(crate) use {
    large::LargeKeys,
    queue::{Group, Queue},
};

/// How long a stored value outlives its usage, so that a call which is on its way still finds it.
pub(crate) fn slack(timeout: Duration) -> Duration {
    timeout + Duration::from_secs(1)
}

/// How long the store keeps a value that is needed until `needed_until`. It keeps one with credit for good.
pub(crate) fn lifetime(needed_until: Micros, now: Micros, slack: Duration) -> Option<Duration> {
    (needed_until < Micros::NEVER).then(|| Duration::from(needed_until - now) + slack)
}
