//! What is decided for one key.

use crate::strategy::Micros;

/// The answer for one key. Its waits count from the request's own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The verdict.
    pub allowed: bool,
    /// Why it was denied, or would have been.
    pub reason: Option<Reason>,
    /// The limit or capacity, rounded down.
    pub limit: u64,
    /// The window, or capacity ÷ rate.
    pub window: Micros,
    /// The largest cost that would be allowed now, after this request.
    pub remaining: u64,
    /// When the same request will be allowed, if waiting helps.
    pub retry_after: Option<Micros>,
    /// The time until the key is the same as a new one.
    pub reset_after: Micros,
    /// How long an allowed request waits for its slot, under a pacing strategy.
    pub delay: Micros,
    /// The time that the decision used.
    pub decided_at: Micros,
    /// The usual state could not be used.
    pub degraded: bool,
    /// Of a cost that was denied and still counted, the part that fitted. This narrow, it takes no room.
    pub(crate) counted_within_limit: u32,
}

/// Why a request was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The key has used its budget for now.
    OverLimit,
    /// The cost is above the limit, so waiting never helps.
    CostExceedsLimit,
    /// It fitted, but another request in its all-or-nothing batch did not.
    BatchDenied,
    /// The key does not fit in memory.
    MemoryFull,
    /// The shared store did not answer.
    StoreDown,
    /// Too many calls were waiting on the shared store.
    Overloaded,
}

impl Decision {
    /// Whether the cost was within the key's budget. Shadow or an outage may allow one that was not.
    pub(crate) fn fits(&self) -> bool {
        self.reason.is_none()
    }

    /// Makes the waits count from a request that was made `lag` before the time it was decided at.
    #[inline(always)]
    pub(super) fn add_to_waits(&mut self, lag: Micros) {
        let longer = |wait: Micros| if wait > Micros::ZERO { wait + lag } else { wait };
        self.retry_after = self.retry_after.map(longer);
        (self.reset_after, self.delay) = (longer(self.reset_after), longer(self.delay));
    }

    /// Reports the key as `unchanged` found it, since this request was not counted after all.
    pub(crate) fn stand_as(&mut self, unchanged: &Decision) {
        (self.remaining, self.reset_after) = (unchanged.remaining, unchanged.reset_after);
    }
}
