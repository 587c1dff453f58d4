//! The two stages between checking a call and handing it to a storage: an address becomes its group, and
//! a key that is on an access list gets its answer.

use std::cell::OnceCell;

use super::{Batch, Merged};
use crate::error::Error;
use crate::memory::{ActivePolicy, InForce};
use crate::policy::{Access, Call, Listing, Match, RangeText};
use crate::step::{self, Action, Answer, Decision, Reason};
use crate::strategy::Micros;
use crate::table::Hashed;

/// What those stages find out about one call's key.
#[derive(Clone, Copy, Default)]
pub(super) struct Finding<'a> {
    pub(super) group: Option<Group>,
    pub(super) listed: Option<Match<'a>>,
}

/// The group of an address, where that is not simply the key as it was given.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub(super) name: RangeText,
    prefix: u8,
}

/// Some calls after screening, in order.
pub(crate) struct Screened<'a>(Vec<Item<'a>>);

struct Item<'a> {
    group: Option<Group>,
    way: Way<'a>,
}

enum Way<'a> {
    ToStorage(&'a Call<'a>),
    Settled(Box<Result<Answer, Error>>),
}

impl InForce {
    /// Whether any of `calls` must be screened.
    #[inline]
    pub(super) fn screens_any(&self, calls: &[Result<&Call, Error>]) -> bool {
        let mut last = None;
        self.catalog.screens_any()
            && calls.iter().flatten().any(|call| {
                last.replace(call.policy) != Some(call.policy)
                    && self.get(call.policy).is_ok_and(|policy| self.screens(policy, call))
            })
    }

    /// The time that access entries end by is `now`, whatever the call's own is.
    #[inline(always)]
    pub(super) fn examine<'a>(
        &'a self,
        policy: &'a ActivePolicy,
        call: &Call,
        now: Micros,
    ) -> Result<Finding<'a>, Error> {
        if !self.screens(policy, call) {
            return Ok(Finding::default());
        }
        let (catalog, entry) = (&self.catalog, &*policy.entry);
        let Some(prefixes) = entry.record.policy.key_type.0 else {
            return Ok(Finding {
                group: None,
                listed: catalog.access_by_text(entry, call.key, now),
            });
        };
        // A request is always one client's, but an operator may name a whole group.
        let located = prefixes.locate(call.key, !is_subject_to_access(call.ask.op.action))?;
        let group = located.renamed.map(|name| Group { name, prefix: prefixes.of(located.range) });
        Ok(Finding { group, listed: catalog.access_by_range(entry, located.range, now) })
    }

    /// The answer for a call whose key is listed. It needs the rule, but no usage.
    #[inline(never)]
    fn answer_listed(&self, call: &Call, listing: &Listing, now: Micros) -> Result<Answer, Error> {
        let made = OnceCell::new();
        let (_, picked) = self.pick(call, Hashed::new(call.key), &made)?;
        let (limit, window) = (picked.rule.limit(), picked.rule.window());
        let decided_at = call.ask.op.caller_time.unwrap_or(now);
        let known = Decision { limit, window, decided_at, ..Decision::default() };
        let mut answer = picked.terms(call.ask).answer(known);
        apply_access(&mut answer, listing, now);
        Ok(answer)
    }
}

/// A key that is listed may still be inspected and reset, and may finish the work that it holds leases for.
fn is_subject_to_access(action: Action) -> bool {
    action.spends() || matches!(action, Action::Refund { .. })
}

/// Makes `answer` say what `listing` does to its key.
pub(super) fn apply_access(answer: &mut Answer, listing: &Listing, now: Micros) {
    let (decision, is_exempt) = (&mut answer.decision, listing.access == Access::Exempt);
    let rest = listing.ends_at().filter(|_| !is_exempt).map(|end| end - now);
    (answer.exempt, decision.allowed) = (is_exempt, is_exempt);
    decision.reason = (!is_exempt).then_some(Reason::Blocked);
    decision.remaining = if is_exempt { decision.limit } else { 0 };
    decision.retry_after = rest;
    // An inspection has the key's usage too, which may hold it back for longer.
    decision.available_after = rest.map_or(Micros::ZERO, |rest| rest.max(decision.available_after));
    decision.reset_after = decision.reset_after.max(rest.unwrap_or(Micros::ZERO));
}

impl<'a> Item<'a> {
    #[inline(always)]
    fn new(
        in_force: &InForce,
        policy: &ActivePolicy,
        call: &'a Call<'a>,
        now: Micros,
    ) -> Result<Self, Error> {
        let Finding { group, listed } = in_force.examine(policy, call, now)?;
        let way = match listed.filter(|_| is_subject_to_access(call.ask.op.action)) {
            None => Way::ToStorage(call),
            Some(found) => {
                let call = in_group(call, &group);
                Way::Settled(in_force.answer_listed(&call, found.listing, now).into())
            }
        };
        Ok(Self { group, way })
    }
}

/// The call as a storage takes it.
#[inline(always)]
pub(super) fn in_group<'a>(call: &Call<'a>, group: &'a Option<Group>) -> Call<'a> {
    Call { key: group.as_ref().map_or(call.key, |group| &group.name), ..*call }
}

impl<'a> Screened<'a> {
    pub(crate) fn new(
        in_force: &InForce,
        calls: Vec<Result<&'a Call<'a>, Error>>,
        now: Micros,
    ) -> Self {
        // Most batches are under one policy, which is then looked up once.
        let mut last: Option<(&str, &ActivePolicy)> = None;
        let mut screen = |call: &'a Call<'a>| {
            let (_, policy) = match last {
                Some(same) if same.0 == call.policy => same,
                _ => *last.insert((call.policy, in_force.get(call.policy)?)),
            };
            Item::new(in_force, policy, call, now)
        };
        let refused = |error| Item { group: None, way: Way::Settled(Box::new(Err(error))) };
        Self(
            calls
                .into_iter()
                .map(|call| call.and_then(&mut screen).unwrap_or_else(refused))
                .collect(),
        )
    }

    /// The calls that a storage must decide.
    pub(crate) fn calls(&self) -> Vec<Call<'_>> {
        let mut calls = Vec::with_capacity(self.0.len());
        calls.extend(self.each_call());
        calls
    }

    /// The same for an all-or-nothing batch.
    pub(crate) fn merged(&self) -> Merged<'_> {
        let settled = self.0.iter().filter_map(|item| match &item.way {
            Way::ToStorage(_) => None,
            Way::Settled(answer) => Some((**answer).as_ref()),
        });
        Merged::new(self.each_call(), self.0.len(), !step::passes(settled))
    }

    fn each_call(&self) -> impl Iterator<Item = Call<'_>> {
        self.0.iter().filter_map(|Item { group, way }| match way {
            Way::ToStorage(call) => Some(in_group(call, group)),
            Way::Settled(_) => None,
        })
    }

    /// Every call's answer, given the storage's for each of `calls`.
    pub(crate) fn answer_each(&self, decided: Vec<Result<Answer, Error>>) -> Batch {
        Batch::new(self.among_settled(decided))
    }

    /// The same, given the storage's for each of the calls of `merged`.
    pub(crate) fn answer_all_or_nothing(
        &self,
        merged: Merged,
        decided: &[Result<Answer, Error>],
    ) -> Batch {
        let is_denied = merged.is_denied(decided);
        let mut answers = self.among_settled(merged.answers(decided, is_denied));
        if is_denied {
            answers.iter_mut().flatten().for_each(Answer::deny_with_its_batch);
        }
        Batch::new(answers)
    }

    fn among_settled(&self, mut answers: Vec<Result<Answer, Error>>) -> Vec<Result<Answer, Error>> {
        if answers.len() < self.0.len() {
            let mut decided =
                std::mem::replace(&mut answers, Vec::with_capacity(self.0.len())).into_iter();
            answers.extend(self.0.iter().filter_map(|item| match &item.way {
                Way::ToStorage(_) => decided.next(),
                Way::Settled(answer) => Some((**answer).clone()),
            }));
        }
        for (item, answer) in self.0.iter().zip(&mut answers) {
            if let (Some(group), Ok(answer)) = (&item.group, answer) {
                answer.group_prefix = Some(group.prefix);
            }
        }
        answers
    }
}

/// Screens one call, and has `decide` answer it unless a list does. It is [`Screened`] with no allocation.
pub(super) fn run_screened(
    in_force: &InForce,
    call: &Call,
    now: Micros,
    decide: impl FnOnce(&Call) -> Result<Answer, Error>,
) -> Result<Answer, Error> {
    let Item { group, way } = Item::new(in_force, in_force.get(call.policy)?, call, now)?;
    let mut answer = match way {
        Way::ToStorage(call) => decide(&in_group(call, &group))?,
        Way::Settled(answer) => (*answer)?,
    };
    answer.group_prefix = group.map(|it| it.prefix);
    Ok(answer)
}
