//! The parts of an all-or-nothing batch that come before and after the storage: merging the items
//! for one key, and telling those that fitted that their batch was denied.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

use super::{Answer, Batch};
use crate::error::Error;
use crate::policy::Call;
use crate::step::{self, Need, Reason, Verdict};
use crate::strategy::Micros;

/// A batch with one call for each policy and key, which is what a storage takes.
pub(crate) struct Merged<'a> {
    /// Each has the sum of its items' costs.
    pub(crate) calls: Vec<Call<'a>>,
    /// For each item as it was given, its place in `calls` or what is wrong with it.
    items: Vec<Result<usize, Error>>,
}

impl<'a> Merged<'a> {
    pub(super) fn new(given: Vec<Result<Call<'a>, Error>>) -> Self {
        let mut calls: Vec<Call> = Vec::with_capacity(given.len());
        let mut places = HashMap::with_capacity(given.len());
        let mut clashes = Vec::new();
        let mut merge = |call: Call<'a>| match places.entry((call.policy, call.key)) {
            Entry::Vacant(entry) => {
                calls.push(call);
                *entry.insert(calls.len() - 1)
            }
            Entry::Occupied(entry) => {
                let sum = &mut calls[*entry.get()];
                if sum.ask.op.caller_time != call.ask.op.caller_time {
                    clashes.push(*entry.get());
                }
                sum.ask.op.cost = sum.ask.op.cost.saturating_add(call.ask.op.cost);
                sum.ask.need = sum.ask.need.max(call.ask.need);
                sum.ask.shadow &= call.ask.shadow;
                sum.own_rule =
                    sum.own_rule.into_iter().chain(call.own_rule).min_by_key(|it| it.limit());
                *entry.get()
            }
        };
        let mut items: Vec<_> = given.into_iter().map(|call| call.map(&mut merge)).collect();
        for item in items.iter_mut().filter(|it| it.as_ref().is_ok_and(|at| clashes.contains(at))) {
            let problem = "must be the same for one policy and key in an all_or_nothing batch";
            *item = Err(Error::invalid("now_sec", problem));
        }
        Self { calls, items }
    }

    /// Whether an item is invalid, so that nothing may be counted.
    pub(crate) fn is_vetoed(&self) -> bool {
        self.items.iter().any(Result::is_err)
    }

    /// Each item's answer, given the storage's verdict on each of `calls`.
    pub(crate) fn answer(self, verdicts: &[Result<Verdict, Error>]) -> Batch {
        let is_denied = self.is_vetoed() || !step::passes(verdicts.iter().map(Result::as_ref));
        let answer = |item: Result<usize, Error>| {
            let mut verdict = verdicts[item?].clone()?;
            let decision = &mut verdict.decision;
            if is_denied && decision.allowed && verdict.need != Need::Nothing {
                (decision.allowed, decision.delay) = (false, Micros::ZERO);
                decision.reason = Some(Reason::BatchDenied);
            }
            Ok(Answer::new(verdict))
        };
        Batch { answers: self.items.into_iter().map(answer).collect() }
    }
}
