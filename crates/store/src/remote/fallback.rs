//! The answers for calls that the store did not decide, as each policy's `on_store_error` says.

use limiter_core::pipeline::{Answers, Mode, Prepared};
use limiter_core::policy::OnStoreError;
use limiter_core::step::{self, Action};
use limiter_core::{Answer, Error, Reason};

use super::{Down, Engine};

/// Why the store gave no verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    Down,
    /// The key has usage that cannot be read, so this daemon's memory of it is no guide.
    Unreadable,
    /// The queue is full. The store still decides other calls, so memory would hand out the limit twice.
    Overloaded,
}

impl Engine {
    /// Answers `calls` without the store. In a batch, those that memory decides count only if the others are
    /// allowed.
    pub(super) fn fall_back(
        &self,
        calls: &[Prepared],
        mut mode: Mode,
        failure: Failure,
    ) -> Answers {
        let fixed: Vec<_> = calls.iter().map(|call| self.fixed_answer(call, failure)).collect();
        let verdicts =
            calls.iter().zip(&fixed).filter_map(|(call, it)| Some((call.ask.role, it.as_ref()?)));
        if mode == Mode::AllOrNothing && !step::passes(verdicts) {
            mode = Mode::Vetoed;
        }
        let local =
            calls.iter().zip(&fixed).filter(|(_, it)| it.is_none()).map(|(call, _)| call.clone());
        let local: Vec<_> = local.inspect(|call| self.catch_up_locally(call)).collect();
        let mut decided = self.limiter.memory().decide(&local, mode).into_iter();
        let mut answers: Answers =
            fixed.into_iter().filter_map(|it| it.or_else(|| decided.next())).collect();
        // A lease in this daemon's memory is not handed out, since the store could never renew or release it.
        answers.iter_mut().flatten().for_each(|it| (it.degraded, it.lease) = (true, None));
        answers
    }

    /// The answer that the policy fixes, or nothing if this daemon's memory is to decide the call.
    fn fixed_answer(&self, call: &Prepared, failure: Failure) -> Option<Result<Answer, Error>> {
        let (op, choice) = (call.ask.op, call.policy.settings().on_store_error);
        let reason =
            if failure == Failure::Overloaded { Reason::Overloaded } else { Reason::StoreDown };
        match op.action {
            Action::Reset | Action::Renew | Action::Release => Some(Err(failure.into())),
            _ if choice == OnStoreError::Local && failure == Failure::Down => None,
            Action::Allow | Action::Hit => {
                let allowed =
                    choice == OnStoreError::Allow || !(op.is_judged() || call.rule.blocks());
                Some(Ok(call.answer_without_usage(allowed, Some(reason), self.limiter.now())))
            }
            _ => Some(Err(failure.into())),
        }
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
