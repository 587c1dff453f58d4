//! Batches: their answers, and the parts of an all-or-nothing one that come before and after the
//! storage.

use foldhash::{HashMap, HashMapExt};

use crate::error::Error;
use crate::policy::Call;
use crate::step::{self, Answer, Ask};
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
    /// Whether an item is invalid or blocked, so that nothing may be counted.
    pub(crate) is_vetoed: bool,
}

#[derive(Clone, Copy)]
struct Placed {
    /// Its place in `calls`.
    call: usize,
    /// Whether an earlier item has its request id.
    is_repeat: bool,
}

impl<'a> Merged<'a> {
    /// There are at most `count` calls. The batch `is_vetoed` if it has another item, which denies it.
    pub(super) fn new(
        given: impl Iterator<Item = Call<'a>>,
        count: usize,
        is_vetoed: bool,
    ) -> Self {
        let mut calls: Vec<Call> = Vec::with_capacity(count);
        // The first call for each key; and that key's calls with other ids than the first's.
        let (mut firsts, mut others) = (HashMap::with_capacity(count), HashMap::new());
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
        let mut items = Vec::with_capacity(count);
        given.for_each(|call| items.push(merge(&call)));
        for item in &mut items {
            let key = item.as_ref().ok().map(|it| calls[it.call].ask.key_number);
            if let Some(field) = key.and_then(|key| clashes.get(&key)) {
                let problem = "must be the same for one policy and key in an all_or_nothing batch";
                *item = Err(Error::invalid(field, problem));
            }
        }
        Self { is_vetoed: is_vetoed || items.iter().any(Result::is_err), calls, items }
    }

    /// Whether the batch is denied, given the storage's answer for each of `calls`.
    pub(super) fn is_denied(&self, decided: &[Result<Answer, Error>]) -> bool {
        self.is_vetoed || !step::passes(decided.iter().map(Result::as_ref))
    }

    /// Each item's answer, given the same.
    pub(super) fn answers(
        self,
        decided: Vec<Result<Answer, Error>>,
        is_denied: bool,
    ) -> Vec<Result<Answer, Error>> {
        // Most batches have one call for each item.
        if decided.len() == self.items.len() && !self.is_vetoed {
            return decided;
        }
        let answer = |item: Result<Placed, Error>| {
            let Placed { call, is_repeat } = item?;
            let mut answer = decided[call].clone()?;
            answer.duplicate |= is_repeat && !is_denied && answer.fits();
            Ok(answer)
        };
        self.items.into_iter().map(answer).collect()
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
