//! Batches: their answers, and the parts of an all-or-nothing one that come before and after the
//! storage.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

use crate::error::Error;
use crate::policy::Call;
use crate::step::{self, Answer, BatchRole, Reason};
use crate::strategy::Micros;

/// The answers to several requests.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// One for each request, in order. A bad request gets an error, and the others go on.
    pub answers: Vec<Result<Answer, Error>>,
}

impl Batch {
    /// The storage's answers, with shadow applied.
    pub(crate) fn new(mut answers: Vec<Result<Answer, Error>>) -> Self {
        answers.iter_mut().flatten().for_each(Answer::apply_shadow);
        Self { answers }
    }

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

/// An all-or-nothing batch with one call for each policy and key, which is what a storage takes.
pub(crate) struct Merged<'a> {
    /// Each has the sum of its items' costs.
    pub(crate) calls: Vec<Call<'a>>,
    /// For each item as it was given, its place in `calls` or what is wrong with it.
    items: Vec<Result<usize, Error>>,
}

impl<'a> Merged<'a> {
    pub(super) fn new(given: Vec<Result<&Call<'a>, Error>>) -> Self {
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
                // Envoy's check of 0 hits must not decide how another item's cost is counted.
                if sum.ask.op.cost == 0 && call.ask.op.cost > 0 {
                    sum.ask.op.action = call.ask.op.action;
                }
                sum.ask.op.cost = sum.ask.op.cost.saturating_add(call.ask.op.cost);
                sum.ask.role = sum.ask.role.max(call.ask.role);
                sum.ask.shadow &= call.ask.shadow;
                sum.own_rule =
                    sum.own_rule.into_iter().chain(call.own_rule).min_by_key(|it| it.limit());
                *entry.get()
            }
        };
        let mut items: Vec<_> =
            given.into_iter().map(|call| call.copied().map(&mut merge)).collect();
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

    /// Each item's answer, given the storage's for each of `calls`. In a denied batch, those that were
    /// allowed are told that it was the batch.
    pub(crate) fn answer(self, decided: &[Result<Answer, Error>]) -> Batch {
        let is_denied = self.is_vetoed() || !step::passes(decided.iter().map(Result::as_ref));
        let answer = |item: Result<usize, Error>| {
            let mut answer = decided[item?].clone()?;
            if is_denied && answer.allowed && answer.role != BatchRole::Ignored {
                let decision = &mut answer.decision;
                (decision.allowed, decision.delay) = (false, Micros::ZERO);
                decision.reason = Some(Reason::BatchDenied);
            }
            Ok(answer)
        };
        Batch::new(self.items.into_iter().map(answer).collect())
    }
}
