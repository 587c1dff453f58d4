//! What is decided for one key.

use crate::strategy::{LeaseId, Micros};

/// The answer for one key. Its waits count from the request's own time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Under `concurrency`, the lease that the request now holds. Renew it while the work goes on, and
    /// then release it.
    pub lease: Option<LeaseId>,
    /// Zero stands for none.
    pub(crate) available_after: Micros,
    /// What the key has used. It is worked out only for an inspection.
    pub(crate) used: u64,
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
    /// An access list blocks the key.
    Blocked,
}

impl Default for Decision {
    fn default() -> Self {
        Self::BLANK
    }
}

impl Decision {
    /// As a constant it is copied whole. Built field by field and then moved, it stalls the processor.
    pub(super) const BLANK: Self = Self {
        allowed: false,
        reason: None,
        limit: 0,
        window: Micros::ZERO,
        remaining: 0,
        retry_after: None,
        reset_after: Micros::ZERO,
        delay: Micros::ZERO,
        decided_at: Micros::ZERO,
        degraded: false,
        lease: None,
        available_after: Micros::ZERO,
        used: 0,
        counted_within_limit: 0,
    };

    /// If nothing remains: how long until a cost of 1 fits, unless it never will.
    #[inline]
    pub fn available_after(&self) -> Option<Micros> {
        Some(self.available_after).filter(|wait| *wait > Micros::ZERO)
    }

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
        self.available_after = longer(self.available_after);
    }

    /// Reports the key as `unchanged` found it, since this request was not counted after all.
    pub(crate) fn stand_as(&mut self, unchanged: &Decision) {
        (self.remaining, self.reset_after) = (unchanged.remaining, unchanged.reset_after);
        self.available_after = unchanged.available_after;
    }
}
