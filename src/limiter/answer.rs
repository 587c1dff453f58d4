//! What a caller is told, and the stage that applies shadow.

use std::ops::Deref;

use crate::error::Error;
use crate::step::{Decision, Reason, Verdict};
use crate::strategy::Micros;

/// The answer to a [`Request`](crate::Request). The fields of its [`Decision`] can be read directly,
/// as in `answer.allowed`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// The verdict, and how the key stands.
    pub decision: Decision,
    /// Whether it was allowed whatever was decided. A `reason` then says that it would have been denied.
    pub shadow: bool,
    /// `allowed` and `retry_after` as they were decided, before shadow.
    enforced: (bool, Option<Micros>),
}

impl Answer {
    #[inline(always)]
    pub(crate) fn new(Verdict { mut decision, shadow, .. }: Verdict) -> Self {
        let enforced = (decision.allowed, decision.retry_after);
        if shadow {
            (decision.allowed, decision.retry_after, decision.delay) = (true, None, Micros::ZERO);
        }
        Self { decision, shadow, enforced }
    }

    /// The decision with the verdict that it had before shadow, for Envoy's statuses.
    pub(crate) fn without_shadow(&self) -> Decision {
        Decision { allowed: self.enforced.0, retry_after: self.enforced.1, ..self.decision }
    }
}

impl Deref for Answer {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        &self.decision
    }
}

/// The answers to several requests.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// One for each request, in order. A bad request gets an error, and the others go on.
    pub answers: Vec<Result<Answer, Error>>,
}

impl Batch {
    /// Whether every request was allowed.
    pub fn allowed(&self) -> bool {
        self.answers.iter().all(|it| it.as_ref().is_ok_and(|answer| answer.allowed))
    }

    /// The longest wait of the denied requests, if there are any and waiting would help them all.
    pub fn retry_after(&self) -> Option<Micros> {
        let is_at_fault = |it: &Answer| !it.allowed && it.reason != Some(Reason::BatchDenied);
        let mut at_fault = self.answers.iter().filter(|it| it.as_ref().map_or(true, is_at_fault));
        at_fault
            .try_fold(None, |longest, it| Some(longest.max(Some(it.as_ref().ok()?.retry_after?))))?
    }
}
