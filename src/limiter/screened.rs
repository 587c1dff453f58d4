//! Taking calls through screening, and putting the answers that this gives back among the storage's.

use super::screen::{Group, in_group, is_subject_to_access, normalise};
use super::{Batch, Merged};
use crate::error::Error;
use crate::memory::{ActivePolicy, InForce};
use crate::policy::{Call, Range};
use crate::step::{self, Answer};
use crate::strategy::Micros;

type Answers = Vec<Result<Answer, Error>>;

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

impl<'a> Item<'a> {
    fn refused(error: Error) -> Self {
        Self { group: None, way: Way::Settled(Box::new(Err(error))) }
    }

    /// Answers its call, if an access list has its key or its `address`.
    #[inline(always)]
    fn settle_if_listed(
        &mut self,
        in_force: &InForce,
        policy: &ActivePolicy,
        address: Option<Range>,
        now: Micros,
    ) {
        if let Way::ToStorage(call) = self.way
            && let Some(found) = in_force.listed(policy, call, address, now)
            && is_subject_to_access(call)
        {
            let answer = in_force.answer_listed(&in_group(call, &self.group), found.listing, now);
            self.way = Way::Settled(answer.into());
        }
    }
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

    /// Screens one call with no allocation, and has `decide` answer it unless a list does.
    pub(super) fn run_screened(
        &self,
        call: &Call,
        now: Micros,
        decide: impl FnOnce(&Call) -> Result<Answer, Error>,
    ) -> Result<Answer, Error> {
        let policy = self.get(call.policy)?;
        let (address, group) = normalise(policy, call)?;
        let mut item = Item { group, way: Way::ToStorage(call) };
        item.settle_if_listed(self, policy, address, now);
        let mut answer = match item.way {
            Way::ToStorage(call) => decide(&in_group(call, &group))?,
            Way::Settled(answer) => (*answer)?,
        };
        answer.group_prefix = group.map(|it| it.prefix);
        Ok(answer)
    }
}

impl<'a> Screened<'a> {
    pub(super) fn new(
        in_force: &InForce,
        calls: impl ExactSizeIterator<Item = Result<&'a Call<'a>, Error>>,
        now: impl FnOnce() -> Micros,
    ) -> Self {
        let mut items = Vec::with_capacity(calls.len());
        let unscreened = |call| Item { group: None, way: Way::ToStorage(call) };
        if !in_force.catalog.screens_any() {
            items.extend(calls.map(|call| call.map_or_else(Item::refused, unscreened)));
            return Self(items);
        }
        let now = now();
        // Most batches are under one policy, which is then looked up once.
        let mut last: Option<(&str, &ActivePolicy)> = None;
        // The addresses under the first `ip` policy are looked for together afterwards, which is quicker.
        let (mut together, mut places, mut addresses) = (None, Vec::new(), Vec::new());
        let mut screen = |call: &'a Call<'a>, place: usize| {
            let (_, policy) = match last {
                Some(same) if same.0 == call.policy => same,
                _ => *last.insert((call.policy, in_force.get(call.policy)?)),
            };
            let (address, group) = normalise(policy, call)?;
            let mut item = Item { group, way: Way::ToStorage(call) };
            match address {
                Some(_) if !in_force.catalog.has_ranges_for(&policy.entry) => {}
                Some(address) if std::ptr::eq(*together.get_or_insert(policy), policy) => {
                    places.push(place);
                    addresses.push(address);
                }
                _ => item.settle_if_listed(in_force, policy, address, now),
            }
            Ok(item)
        };
        for (place, call) in calls.enumerate() {
            items.push(call.and_then(|call| screen(call, place)).unwrap_or_else(Item::refused));
        }
        if let Some(policy) = together {
            for it in in_force.catalog.suspects(&policy.entry, &addresses) {
                items[places[it]].settle_if_listed(in_force, policy, Some(addresses[it]), now);
            }
        }
        Self(items)
    }

    /// The calls that a storage must decide.
    #[inline(always)]
    pub(crate) fn calls(&self) -> impl Iterator<Item = Call<'_>> {
        self.for_storage().map(|(call, group)| in_group(call, group))
    }

    #[inline(always)]
    fn for_storage(&self) -> impl Iterator<Item = (&Call<'a>, &Option<Group>)> {
        self.0.iter().filter_map(|Item { group, way }| match way {
            Way::ToStorage(call) => Some((*call, group)),
            Way::Settled(_) => None,
        })
    }

    /// Has `decide` answer those calls, which are copied only where their keys have changed.
    pub(super) fn decide_each(
        &self,
        decide: impl FnOnce(&[Result<&Call, Error>]) -> Answers,
    ) -> Batch {
        let (mut regrouped, mut calls) = (Vec::new(), Vec::with_capacity(self.0.len()));
        for (call, group) in self.for_storage().filter(|(_, group)| group.is_some()) {
            regrouped.reserve_exact(self.0.len() - regrouped.len());
            regrouped.push(in_group(call, group));
        }
        let mut regrouped = regrouped.iter();
        for (call, group) in self.for_storage() {
            calls.push(Ok(group.as_ref().and_then(|_| regrouped.next()).unwrap_or(call)));
        }
        self.answer_each(decide(&calls))
    }

    /// Those calls as an all-or-nothing batch.
    pub(crate) fn merged(&self) -> Merged<'_> {
        let settled = self.0.iter().filter_map(|item| match &item.way {
            Way::ToStorage(_) => None,
            Way::Settled(answer) => Some((**answer).as_ref()),
        });
        Merged::new(self.calls(), self.0.len(), !step::passes(settled))
    }

    /// Every call's answer, given the storage's for each of `calls`.
    pub(crate) fn answer_each(&self, decided: Answers) -> Batch {
        Batch::new(self.among_settled(decided))
    }

    /// The same, given the storage's for each of the calls of `merged`.
    pub(crate) fn answer_all_or_nothing(&self, merged: Merged, decided: Answers) -> Batch {
        let is_denied = merged.is_denied(&decided);
        let mut answers = self.among_settled(merged.answers(decided, is_denied));
        if is_denied {
            answers.iter_mut().flatten().for_each(Answer::deny_with_its_batch);
        }
        Batch::new(answers)
    }

    fn among_settled(&self, mut answers: Answers) -> Answers {
        if answers.len() < self.0.len() {
            let mut decided =
                std::mem::replace(&mut answers, Vec::with_capacity(self.0.len())).into_iter();
            for item in &self.0 {
                match &item.way {
                    Way::ToStorage(_) => answers.extend(decided.next()),
                    Way::Settled(answer) => answers.push((**answer).clone()),
                }
            }
        }
        for (item, answer) in self.0.iter().zip(&mut answers) {
            if let (Some(group), Ok(answer)) = (&item.group, answer) {
                answer.group_prefix = Some(group.prefix);
            }
        }
        answers
    }
}
