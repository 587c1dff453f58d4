//! The answers for calls that the store did not decide, as each policy's `on_store_error` says.

use super::link::Down;
use crate::error::Error;
use crate::memory::Memory;
use crate::policy::{Call, OnStoreError, Picked};
use crate::step::{self, Action, Answer, Decision, Reason};
use crate::table::Hashed;

/// Why the store gave no verdict.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Failure {
    Down,
    /// The key has usage that cannot be read, so this daemon's memory of it is no guide.
    Unreadable,
}

pub(super) fn run_one(memory: &Memory, call: &Call, failure: Failure) -> Result<Answer, Error> {
    fixed_answer(memory, call, failure)?.map_or_else(|| memory.run(call), Ok).map(degraded)
}

/// The items that are decided from memory count only if those with a fixed answer let them.
pub(super) fn run_all_or_nothing(
    memory: &Memory,
    calls: &[Call],
    vetoed: bool,
    failure: Failure,
) -> Vec<Result<Answer, Error>> {
    let fixed: Vec<_> =
        calls.iter().map(|it| fixed_answer(memory, it, failure).transpose()).collect();
    let local = calls.iter().zip(&fixed).filter(|(_, fixed)| fixed.is_none());
    let local: Vec<_> = local.map(|(call, _)| *call).collect();
    let vetoed = vetoed || !step::passes(fixed.iter().flatten().map(Result::as_ref));
    let mut decided = memory.run_all_or_nothing(&local, vetoed).into_iter();
    let answers = fixed.into_iter().filter_map(|fixed| fixed.or_else(|| decided.next()));
    answers.map(|answer| answer.map(degraded)).collect()
}

/// The policy's answer, or none if that is to decide from this daemon's memory.
fn fixed_answer(memory: &Memory, call: &Call, failure: Failure) -> Result<Option<Answer>, Error> {
    let in_force = memory.in_force();
    let entry = &in_force.get(call.policy)?.entry;
    let Picked { rule, ask, .. } = entry.pick(call, Hashed::new(call.key))?;
    let choice = entry.record.policy.on_store_error;
    let is_local = (choice, failure) == (OnStoreError::Local, Failure::Down);
    match ask.op.action {
        Action::Allow | Action::Hit | Action::Charge | Action::Refund { .. } if is_local => {
            Ok(None)
        }
        Action::Allow | Action::Hit => Ok(Some(ask.answer(Decision {
            allowed: choice == OnStoreError::Allow || ask.op.cost == 0,
            reason: Some(Reason::StoreDown),
            limit: rule.limit(),
            window: rule.window(),
            decided_at: ask.op.caller_time.unwrap_or_else(|| memory.now()),
            ..Decision::default()
        }))),
        Action::Charge | Action::Refund { .. } | Action::Reset => Err(match failure {
            Failure::Down => Down.into(),
            Failure::Unreadable => {
                Error::Unavailable("the key's stored usage cannot be read".into())
            }
        }),
    }
}

fn degraded(mut answer: Answer) -> Answer {
    answer.decision.degraded = true;
    answer
}
