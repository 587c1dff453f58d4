//! Batches: their answers, and the parts of an all-or-nothing one that come before and after the
//! storage.

use foldhash::{HashMap, HashMapExt};

use crate::error::Error;
use crate::policy::Call;
use crate::step::{self, Answer, Ask, BatchRole, Reason};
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
        let mut at_fault =
            self.answers.iter().filter(|it| it.as_ref().map_or(true, Answer::is_at_fault));
        at_fault
            .try_fold(None, |longest, it| Some(longest.max(Some(it.as_ref().ok()?.retry_after?))))?
    }
}

/// An all-or-nothing batch with one call for each policy, key and request id, which is what a storage
/// takes.
pub(crate) struct Merged<'a> {
    /// One that has no id has the sum of its items' costs.
    pub(crate) calls: Vec<Call<'a>>,
    /// For each item as it was given, where it went or what is wrong with it.
    items: Vec<Result<Placed, Error>>,
}

#[derive(Clone, Copy)]
struct Placed {
    /// Its place in `calls`.
    call: usize,
    /// Whether an earlier item has its request id.
    is_repeat: bool,
}

impl<'a> Merged<'a> {
    pub(super) fn new(given: Vec<Result<&Call<'a>, Error>>) -> Self {
        let mut calls: Vec<Call> = Vec::with_capacity(given.len());
        // The first call for each key; and that key's calls with other ids than the first's.
        let (mut firsts, mut others) = (HashMap::with_capacity(given.len()), HashMap::new());
        let mut clashes = HashMap::new();
        let mut merge = |call: &Call<'a>| {
            let first = *firsts.entry((call.policy, call.key)).or_insert(calls.len());
            let mut place = first;
            if let Some(earlier) = calls.get(first) {
                clashes.extend(clash(earlier, call).map(|field| (earlier.ask.key_number, field)));
                if earlier.id != call.id {
                    place = *others.entry((first, call.id)).or_insert(calls.len());
                }
            }
            let is_repeat = place < calls.len() && !call.id.is_empty();
            match calls.get_mut(place) {
                None => {
                    calls.push(Call { ask: Ask { key_number: first as u16, ..call.ask }, ..*call })
                }
                Some(earlier) if is_repeat => {
                    Error::same_cost(earlier.ask.op.cost, call.ask.op.cost)?
                }
                Some(sum) => add(sum, call),
            }
            Ok(Placed { call: place, is_repeat })
        };
        let mut items: Vec<_> = given.into_iter().map(|call| call.and_then(&mut merge)).collect();
        for item in &mut items {
            let key = item.as_ref().ok().map(|it| calls[it.call].ask.key_number);
            if let Some(field) = key.and_then(|key| clashes.get(&key)) {
                let problem = "must be the same for one policy and key in an all_or_nothing batch";
                *item = Err(Error::invalid(field, problem));
            }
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
        let answer = |item: Result<Placed, Error>| {
            let Placed { call, is_repeat } = item?;
            let mut answer = decided[call].clone()?;
            answer.duplicate |= is_repeat && !is_denied && answer.fits();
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

/// The field in which two items for one key differ, of those that they must share.
fn clash(one: &Call, other: &Call) -> Option<&'static str> {
    let agreed = [
        ("now_sec", one.ask.op.caller_time == other.ask.op.caller_time),
        ("tier", one.tier == other.tier),
        ("options", one.options.agrees_with(other.options)),
    ];
    agreed.into_iter().find(|(_, agrees)| !agrees).map(|(field, _)| field)
}

fn add<'a>(sum: &mut Call<'a>, call: &Call<'a>) {
    // Envoy's check of 0 hits must not decide how another item's cost is counted.
    if sum.ask.op.cost == 0 && call.ask.op.cost > 0 {
        sum.ask.op.action = call.ask.op.action;
    }
    sum.ask.op.cost = sum.ask.op.cost.saturating_add(call.ask.op.cost);
    sum.ask.role = sum.ask.role.max(call.ask.role);
    sum.ask.shadow &= call.ask.shadow;
    sum.own_rule = sum.own_rule.into_iter().chain(call.own_rule).min_by_key(|it| it.limit());
}
