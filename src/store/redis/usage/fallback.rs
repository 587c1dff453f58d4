//! The answers for calls that the store did not decide, as each policy's `on_store_error` says.

use std::cell::OnceCell;

use super::local;
use crate::error::Error;
use crate::memory::InForce;
use crate::policy::{Call, OnStoreError};
use crate::step::{self, Action, Answer, Decision, Reason};
use crate::store::redis::Shared;
use crate::store::redis::link::Down;
use crate::table::Hashed;

/// Why the store gave no verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Failure {
    Down,
    /// The key has usage that cannot be read, so this daemon's memory of it is no guide.
    Unreadable,
    /// The policy holds something that only a newer or extended daemon knows.
    UnknownRecord,
    /// The queue is full. The store still decides other calls, so memory would hand out the limit twice.
    Overloaded,
}

/// What to do with a call in place of asking the store.
enum Plan<'a> {
    Answer(Answer),
    DecideInMemory(Call<'a>),
}

pub(super) fn run_one(shared: &Shared, call: &Call, failure: Failure) -> Result<Answer, Error> {
    let memory = &shared.limiter.memory;
    let answer = match plan(shared, &memory.in_force(), call, failure)? {
        Plan::Answer(answer) => Ok(answer),
        Plan::DecideInMemory(call) => memory.run(&call),
    };
    answer.map(degraded)
}

/// The items that are decided from memory count only if those with a fixed answer let them.
pub(super) fn run_all_or_nothing(
    shared: &Shared,
    calls: &[Call],
    vetoed: bool,
    failure: Failure,
) -> Vec<Result<Answer, Error>> {
    let (in_force, mut local) = (shared.limiter.memory.in_force(), Vec::new());
    let fixed = calls.iter().map(|call| match plan(shared, &in_force, call, failure) {
        Ok(Plan::Answer(answer)) => Some(Ok(answer)),
        Ok(Plan::DecideInMemory(call)) => {
            local.push(call);
            None
        }
        Err(error) => Some(Err(error)),
    });
    let fixed: Vec<_> = fixed.collect();
    let vetoed = vetoed || !step::passes(fixed.iter().flatten().map(Result::as_ref));
    let mut decided = shared.limiter.memory.run_all_or_nothing(&local, vetoed).into_iter();
    let answers = fixed.into_iter().filter_map(|fixed| fixed.or_else(|| decided.next()));
    answers.map(|answer| answer.map(degraded)).collect()
}

fn plan<'a>(
    shared: &Shared,
    in_force: &'a InForce,
    call: &Call<'a>,
    failure: Failure,
) -> Result<Plan<'a>, Error> {
    let (entry, made) = (&in_force.get(call.policy)?.entry, OnceCell::new());
    let (_, picked) = in_force.pick(call, Hashed::new(call.key), &made)?;
    let (rule, ask) = (picked.rule, picked.terms(call.ask));
    let choice = entry.record.policy.on_store_error;
    let memory_can_decide = matches!(failure, Failure::Down | Failure::UnknownRecord);
    if rule.or_stand_in().is_some()
        && choice == OnStoreError::Local
        && memory_can_decide
        && !matches!(ask.op.action, Action::Reset | Action::Renew | Action::Release)
    {
        if rule.as_unknown().is_some() {
            let own_rule = entry.rule_for(call.key).0.or_stand_in();
            return Ok(Plan::DecideInMemory(Call { own_rule, ..*call }));
        }
        local::catch_up(shared, entry, call, rule);
        return Ok(Plan::DecideInMemory(*call));
    }
    if !matches!(ask.op.action, Action::Allow | Action::Hit) {
        return Err(failure.into());
    }
    Ok(Plan::Answer(ask.answer(Decision {
        allowed: choice == OnStoreError::Allow || !(ask.op.is_judged() || rule.blocks()),
        reason: Some(match failure {
            Failure::Overloaded => Reason::Overloaded,
            Failure::Down | Failure::Unreadable | Failure::UnknownRecord => Reason::StoreDown,
        }),
        limit: rule.limit(),
        window: rule.window(),
        decided_at: ask.op.caller_time.unwrap_or_else(|| shared.limiter.memory.now()),
        ..Decision::default()
    })))
}

/// A lease in this daemon's memory is not handed out, since the store could never renew or release it.
fn degraded(mut answer: Answer) -> Answer {
    (answer.decision.degraded, answer.decision.lease) = (true, None);
    answer
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let message = match failure {
            Failure::Down => return Down::already().into(),
            Failure::Unreadable => "the key's stored usage cannot be read",
            Failure::UnknownRecord => {
                "the store holds this policy in a form that this daemon does not know"
            }
            Failure::Overloaded => "too many calls are waiting on the shared store",
        };
        Self::Unavailable(message.into())
    }
}
