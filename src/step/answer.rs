//! What a caller is told about one request, and the stage that applies shadow.

use std::ops::Deref;

use super::{BatchRole, Decision, Reason};
use crate::strategy::{Lease, Micros};

/// The answer to a [`Request`](crate::Request). The fields of its [`Decision`] can be read directly,
/// as in `answer.allowed`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// The verdict, and how the key stands.
    pub decision: Decision,
    /// Whether it is allowed whatever was decided. A `reason` then says that it would have been denied.
    pub shadow: bool,
    /// Where the rule that decided it came from.
    pub source: Source,
    /// Whether an earlier call had its request id, so that this one counted nothing.
    pub duplicate: bool,
    /// Whether an access list exempts its key, so that no usage was read or changed.
    pub exempt: bool,
    /// The prefix length of its address's group, if the key that was given is not that group's name.
    pub(crate) group_prefix: Option<u8>,
    /// For an inspection, of a key that holds any.
    #[expect(clippy::box_collection, reason = "every answer has the room for this")]
    pub(crate) leases: Option<Box<Vec<Lease>>>,
    /// Whether it named a tier that its policy does not have.
    pub(crate) has_unknown_tier: bool,
    pub(crate) role: BatchRole,
    /// Whether shadow has turned a denial into this, and that denial's `retry_after` or else zero.
    pub(super) is_overruled: bool,
    pub(super) overruled_wait: Micros,
}

// A larger one is moved by a call to `memcpy`, which adds a twentieth to a decision.
const _: () = assert!(size_of::<Answer>() <= 128);

/// Whose config a key is decided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Its policy's own.
    Policy,
    /// That of the tier which the request named.
    Tier,
    /// Its override's.
    Override,
}

impl Answer {
    /// One for a storage to write over.
    pub(crate) const BLANK: Self = Self {
        decision: Decision::BLANK,
        shadow: false,
        source: Source::Policy,
        duplicate: false,
        exempt: false,
        group_prefix: None,
        leases: None,
        has_unknown_tier: false,
        role: BatchRole::Required,
        is_overruled: false,
        overruled_wait: Micros::ZERO,
    };

    /// Whether it is denied for its own sake, and not for its batch's.
    pub(crate) fn is_at_fault(&self) -> bool {
        !self.allowed && self.reason != Some(Reason::BatchDenied)
    }

    /// Whether its key is held back, or would be but for shadow. One whose batch was denied for another's sake
    /// is not.
    pub(crate) fn is_limited(&self) -> bool {
        match self.reason {
            None | Some(Reason::BatchDenied) => false,
            Some(_) => !self.allowed || self.shadow,
        }
    }

    /// Adds to an inspection's answer the leases that `list` gives for the time of its decision.
    #[cold]
    pub(crate) fn add_leases(&mut self, list: impl FnOnce(Micros) -> Vec<Lease>) {
        self.leases = Some(list(self.decided_at)).filter(|it| !it.is_empty()).map(Box::new);
    }

    /// Makes it the answer to an item of an all-or-nothing batch that was denied.
    pub(crate) fn deny_with_its_batch(&mut self) {
        let decision = &mut self.decision;
        // A repeat still holds what its first call acquired.
        decision.lease = decision.lease.filter(|_| self.duplicate);
        if decision.allowed && self.role != BatchRole::Ignored {
            (decision.allowed, decision.delay) = (false, Micros::ZERO);
            decision.reason = Some(Reason::BatchDenied);
        }
    }

    /// Lets a shadow request through, keeping the reason that it would have been denied for. This
    /// comes after the storage, which counts by the real verdict.
    #[inline(always)]
    pub(crate) fn apply_shadow(&mut self) {
        if self.shadow {
            let decision = &mut self.decision;
            (self.is_overruled, self.overruled_wait) =
                (!decision.allowed, decision.retry_after.unwrap_or_default());
            (decision.allowed, decision.retry_after, decision.delay) = (true, None, Micros::ZERO);
        }
    }

    /// The decision with the verdict that it had before shadow, for Envoy's statuses.
    pub(crate) fn without_shadow(&self) -> Decision {
        if !self.is_overruled {
            return self.decision;
        }
        let retry_after = Some(self.overruled_wait).filter(|wait| *wait > Micros::ZERO);
        Decision { allowed: false, retry_after, ..self.decision }
    }
}

impl Deref for Answer {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        &self.decision
    }
}
