//! The answers that need no usage, for calls that the store did not decide.

use limiter_core::pipeline::Prepared;
use limiter_core::policy::OnStoreError;
use limiter_core::{Answer, Error, Micros, Reason};

use crate::remote::Down;

/// Why the store gave no verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    Down,
    /// The key has usage that cannot be read, so this daemon's memory of it is no guide.
    Unreadable,
    /// The queue is full, so the engine cannot be asked.
    Overloaded,
}

impl Failure {
    /// The answer that the call's policy fixes. It counts nothing.
    pub(crate) fn answer(self, call: &Prepared, now: Micros) -> Result<Answer, Error> {
        if !call.ask.op.action.has_verdict() {
            return Err(self.into());
        }
        let allowed = call.policy.settings().on_store_error == OnStoreError::Allow
            || !(call.ask.op.is_judged() || call.rule.blocks());
        let reason = if self == Self::Overloaded { Reason::Overloaded } else { Reason::StoreDown };
        let mut answer = call.answer_without_usage(allowed, Some(reason), now);
        answer.degraded = true;
        Ok(answer)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Down => Down::already().into(),
            Failure::Unreadable => {
                Self::Unavailable("the key's stored usage cannot be read".into())
            }
            Failure::Overloaded => {
                Self::Unavailable("too many calls are waiting on the shared store".into())
            }
        }
    }
}
