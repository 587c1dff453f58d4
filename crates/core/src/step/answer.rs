//! What a caller is told about one request.

use smol_str::SmolStr;

use super::Effect;
use crate::error::Error;
use crate::strategy::{Lease, LeaseId, Micros, Period};

/// The answer to a [`Request`](crate::Request). Its waits count from the request's own time.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Answer {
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
    /// What the key has used, with this request and rounded up. That is above the limit while it is overdrawn.
    pub used: u64,
    /// The policy's [thresholds](crate::Thresholds) that this request has taken the key to or past, from the lowest up.
    pub crossed: Vec<u32>,
    /// The credit that the key has left, if it has any or its policy takes some.
    #[doc(hidden)]
    pub credit: Option<u64>,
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
    /// Whether it is allowed whatever was decided. A `reason` then says that it would have been denied.
    pub shadow: bool,
    /// Where the rule that decided it came from.
    pub source: Source,
    /// Whether an earlier call had its request id, so that this one counted nothing.
    pub duplicate: bool,
    /// Whether an access list exempts its key, so that no usage was read or changed.
    pub exempt: bool,
    /// Whether it named a tier that its policy does not have.
    pub has_unknown_tier: bool,
    /// Whether a daemon gave it from a loan, or from a denial that it remembers, without asking the store.
    #[doc(hidden)]
    pub estimated: bool,
    /// For a cost that was denied and still counted, as Envoy's are: how much of it fitted.
    #[doc(hidden)]
    pub counted_within_limit: u64,
    /// Zero stands for none.
    pub(crate) available_after: Micros,
    /// Set if waiters come first: the part of `retry_after` that is a guess at how long they will take.
    pub(crate) behind_waiters: Option<Micros>,
    /// The prefix length of its address's group, if the key that was given is not that group's name.
    pub(crate) group_prefix: Option<u8>,
    #[doc(hidden)]
    pub inspected: Option<Box<Inspected>>,
    /// Set in place of a verdict.
    pub(crate) refusal: Option<Refusal>,
    /// Whether its policy keeps its numbers out of HTTP headers.
    pub(crate) hides_numbers: bool,
    /// If shadow has turned a denial into this answer: that denial's `retry_after`, or else zero.
    pub(crate) overruled_wait: Option<Micros>,
}

/// What an inspection adds to an answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inspected {
    pub(crate) leases: Vec<Lease>,
    /// That of the key's last counted call, in the period that was asked about.
    pub tier: SmolStr,
    /// The finished periods before that one, newest first.
    pub periods: Vec<Period>,
    /// Whether the question was about a past period, and the one before that is no longer kept.
    pub lacks_previous: bool,
}

/// Why a step has no answer, which only the key's usage could tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    TooFarAhead,
    PeriodNotKept,
    TooLittleCredit,
    TooMuchCredit,
}

impl From<Refusal> for (Answer, Effect) {
    fn from(refusal: Refusal) -> Self {
        (Answer { refusal: Some(refusal), ..Answer::default() }, Effect::None)
    }
}

impl Refusal {
    /// The error, for a key that has this much `credit`.
    #[cold]
    pub fn to_error(self, credit: u64) -> Error {
        match self {
            Self::TooFarAhead => Error::invalid(
                "now_sec",
                "is over a minute ahead of the clock, which last counted this key; leave it out, or ask with dry_run",
            ),
            Self::PeriodNotKept => Error::invalid(
                "now_sec",
                "asks about a period that is no longer kept; keepPeriods says how many are",
            ),
            Self::TooLittleCredit => Error::TooLittleCredit(credit),
            Self::TooMuchCredit => {
                Error::invalid("amount", "would take the key's credit past 1e15")
            }
        }
    }
}

/// Why a request was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reason {
    /// The key has used its budget for now, or calls that are waiting come first.
    OverLimit,
    /// The cost is above the limit, so waiting never helps.
    CostExceedsLimit,
    /// It fitted, but another request in its all-or-nothing batch did not.
    BatchDenied,
    /// The key, or its request id, does not fit in memory.
    MemoryFull,
    /// The shared store did not answer.
    StoreDown,
    /// Too many calls were waiting on the shared store.
    Overloaded,
    /// An access list or a back-off blocks the key.
    Blocked,
    /// It would have had to wait at a daemon, where too many calls are waiting already.
    QueueFull,
}

/// Whose config a key is decided by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The policy's own rule.
    #[default]
    Policy,
    /// The rule of the tier that the request named.
    Tier,
    /// The rule of the key's override.
    Override,
}

impl Reason {
    /// Its name in metrics and logs, such as `over_limit`.
    pub fn name(self) -> &'static str {
        match self {
            Self::OverLimit => "over_limit",
            Self::CostExceedsLimit => "cost_exceeds_limit",
            Self::BatchDenied => "batch_denied",
            Self::MemoryFull => "memory_full",
            Self::StoreDown => "store_down",
            Self::Overloaded => "overloaded",
            Self::Blocked => "blocked",
            Self::QueueFull => "queue_full",
        }
    }
}

impl Answer {
    /// If nothing remains: how long until a cost of 1 fits, unless it never will.
    pub fn available_after(&self) -> Option<Micros> {
        Some(self.available_after).filter(|wait| *wait > Micros::ZERO)
    }
}

#[doc(hidden)]
impl Answer {
    /// Whether the cost was within the key's budget. Shadow or an outage may allow one that was not.
    pub fn fits(&self) -> bool {
        self.reason.is_none()
    }

    /// A step's answer, unless the step has refused its op.
    #[inline(always)]
    pub fn checked(self) -> Result<Self, Error> {
        match self.refusal {
            None => Ok(self),
            Some(refusal) => Err(refusal.to_error(self.credit.unwrap_or(0))),
        }
    }

    /// Whether it is denied for its own sake, and not for its batch's.
    pub fn is_at_fault(&self) -> bool {
        !self.allowed && self.reason != Some(Reason::BatchDenied)
    }

    /// Whether its key is held back, or would be but for shadow.
    pub fn is_limited(&self) -> bool {
        match self.reason {
            None | Some(Reason::BatchDenied) => false,
            Some(_) => !self.allowed || self.shadow,
        }
    }

    /// The answer with the verdict that it had before shadow, for Envoy's statuses.
    pub fn without_shadow(&self) -> Self {
        let Some(wait) = self.overruled_wait else { return self.clone() };
        let retry_after = Some(wait).filter(|wait| *wait > Micros::ZERO);
        Self { allowed: false, retry_after, ..self.clone() }
    }

    /// Reports the key as `unchanged` found it, since this request was not counted after all.
    pub fn report_as(&mut self, unchanged: &Self) {
        (self.remaining, self.reset_after) = (unchanged.remaining, unchanged.reset_after);
        (self.used, self.credit) = (unchanged.used, unchanged.credit);
        self.available_after = unchanged.available_after;
        self.crossed.clear();
    }

    /// There is no room to count it, on a key that stands as `unchanged` says.
    pub(crate) fn lack_room(&mut self, unchanged: &Self, allow_when_full: bool) {
        self.report_as(unchanged);
        (self.allowed, self.degraded) = (self.allowed && allow_when_full, true);
        (self.reason, self.remaining) = (self.reason.or(Some(Reason::MemoryFull)), 0);
        (self.available_after, self.delay, self.lease) = (Micros::ZERO, Micros::ZERO, None);
    }

    /// Makes the waits count from a request that was made `lag` before the time it was decided at.
    pub(super) fn add_to_waits(&mut self, lag: Micros) {
        let longer = |wait: Micros| if wait > Micros::ZERO { wait + lag } else { wait };
        self.retry_after = self.retry_after.map(longer);
        (self.reset_after, self.delay) = (longer(self.reset_after), longer(self.delay));
        self.available_after = longer(self.available_after);
    }
}
