//! All-or-nothing batches, over any way of running single calls that others cannot come between.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

use super::{Action, Call, Decision, Error, Micros, Need, Outcome, Reason};

pub(crate) struct Batch<'a> {
    /// One call for each policy and key, with the costs summed.
    pub(crate) calls: Vec<Call<'a>>,
    /// For each item as it was given, its place in `calls` or what is wrong with it.
    items: Vec<Result<usize, Error>>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(given: impl ExactSizeIterator<Item = Result<Call<'a>, Error>>) -> Self {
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
                if sum.now != call.now {
                    clashes.push(*entry.get());
                }
                sum.cost = sum.cost.saturating_add(call.cost);
                sum.need = sum.need.max(call.need);
                sum.rule = sum.rule.into_iter().chain(call.rule).min_by_key(|rule| rule.limit());
                *entry.get()
            }
        };
        let mut items: Vec<_> = given.map(|call| call.map(&mut merge)).collect();
        for item in items.iter_mut().filter(|it| it.as_ref().is_ok_and(|at| clashes.contains(at))) {
            let problem = "must be the same for one policy and key in an all_or_nothing batch";
            *item = Err(Error::invalid("now_sec", problem));
        }
        Self { calls, items }
    }

    /// Whether an item is invalid, so that nothing may be counted.
    pub(crate) fn is_spoilt(&self) -> bool {
        self.items.iter().any(Result::is_err)
    }

    /// Each item's answer, given one for each of `calls`.
    pub(crate) fn spread(self, outcomes: &[Outcome]) -> Vec<Outcome> {
        self.items.into_iter().map(|item| outcomes[item?].clone()).collect()
    }
}

/// Counts all of `calls` or none, and none if `spoilt`. `run` is given each call with its place.
pub(crate) fn all_or_nothing(
    calls: &[Call],
    spoilt: bool,
    mut run: impl FnMut(usize, &Call) -> Outcome,
) -> Vec<Outcome> {
    let mut outcomes: Vec<Outcome> = (0..)
        .zip(calls)
        .map(|(place, call)| run(place, &Call { action: probe(call, Action::Hold), ..*call }))
        .collect();
    let commits = !spoilt && passes(calls, &outcomes);
    for (place, (call, outcome)) in calls.iter().zip(&mut outcomes).enumerate() {
        let Ok(decision) = outcome else { continue };
        if !commits && (decision.allowed || decision.fits()) {
            let standing = run(place, &Call { action: Action::Release, ..*call });
            withdraw(decision, standing.ok());
        } else if commits && decision.fits() && call.action != Action::DryRun {
            _ = run(place, &Call { action: Action::Commit, ..*call });
        }
    }
    outcomes
}

/// The action that tells whether `call` fits without counting it.
pub(crate) fn probe(call: &Call, trial: Action) -> Action {
    match call.action {
        Action::DryRun => Action::DryRun,
        Action::Hit if call.cost == 0 => Action::Hit,
        _ => trial,
    }
}

/// Whether these answers let their batch through.
pub(crate) fn passes(calls: &[Call], outcomes: &[Outcome]) -> bool {
    let verdicts = |need: Need| {
        let of_kind = calls.iter().zip(outcomes).filter(move |(call, _)| call.need == need);
        of_kind.map(|(_, outcome)| outcome.as_ref().is_ok_and(|decision| decision.allowed))
    };
    verdicts(Need::Fit).all(|allowed| allowed) && verdicts(Need::AnyOne).max().unwrap_or(true)
}

/// Turns an allowed answer into that of a denied batch, with the key's unchanged `standing`.
pub(crate) fn withdraw(decision: &mut Decision, standing: Option<Decision>) {
    if let Some(standing) = standing.filter(|_| decision.fits()) {
        (decision.remaining, decision.reset_after) = (standing.remaining, standing.reset_after);
    }
    if !decision.shadow {
        decision.allowed = false;
        decision.reason = Some(Reason::BatchDenied);
        decision.delay = Micros::ZERO;
    }
}
