//! Leases: a cost that is held under an id until it is released or its time is up.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Micros, Moment};

/// The operations of a strategy that hands out leases. It cannot be named outside this crate, so it is
/// no public promise.
pub trait Leasing<State> {
    /// Counts a `cost` that fits, as the lease `id`.
    fn acquire(&self, state: &mut State, at: Moment, cost: u64, id: LeaseId);

    /// The cost of this lease, if the key has it and it has not ended.
    fn cost_of(&self, state: &State, at: Moment, id: LeaseId) -> Option<u64>;

    /// Gives a lease that is held its whole time again.
    fn renew(&self, state: &mut State, at: Moment, id: LeaseId);

    /// Ends a lease that is held.
    fn release(&self, state: &mut State, id: LeaseId);

    /// Up to `most` of the leases that are held, the first to end first.
    fn list(&self, state: &State, at: Moment, most: usize) -> Vec<Lease>;
}

/// One of the leases that a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// What it is renewed and released by.
    pub id: LeaseId,
    /// How much of the limit it takes.
    pub cost: u64,
    /// When it ends, unless it is renewed.
    pub ends_at: Micros,
}

/// Names one lease. It converts to and from the text that a daemon gives as `lease_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(NonZeroU64);

/// Text that no limiter gave out as a lease id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not a lease id")]
#[non_exhaustive]
pub struct NotALeaseId;

/// Every id has this bit, so that none is zero and all have 16 hex digits.
const MARK: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

impl LeaseId {
    /// A process counts on from a random start, so it never repeats an id. With 100 processes that each
    /// give a billion, the chance that any two give the same one, even to different keys, is one in a million.
    pub(crate) fn new() -> Self {
        static COUNT: LazyLock<AtomicU64> = LazyLock::new(|| RandomState::new().hash_one(0).into());
        // An odd factor maps counts to ids one to one, and keeps a mistyped id from being its neighbour.
        Self(MARK | COUNT.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[doc(hidden)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits >= MARK.get()).then_some(Self(MARK | bits))
    }

    #[doc(hidden)]
    pub fn bits(self) -> u64 {
        self.0.get()
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for LeaseId {
    type Err = NotALeaseId;

    fn from_str(text: &str) -> Result<Self, NotALeaseId> {
        let bits = (text.len() == 16).then(|| u64::from_str_radix(text, 16).ok());
        bits.flatten().and_then(Self::from_bits).ok_or(NotALeaseId)
    }
}
