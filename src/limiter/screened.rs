//! Taking calls through screening, and putting the answers that this gives back among the storage's.

use super::screen::{Group, in_group, is_subject_to_access, normalise};
use super::{Batch, Merged};
use crate::error::Error;
use crate::memory::{ActivePolicy, InForce};
use crate::policy::Call;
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
    #[inline(always)]
    fn new(
        in_force: &InForce,
        policy: &ActivePolicy,
        call: &'a Call<'a>,
        now: Micros,
    ) -> Result<Self, Error> {
        let (address, group) = normalise(policy, call)?;
        let way = match in_force
            .listed(policy, call, address, now)
            .filter(|_| is_subject_to_access(call))
        {
            None => Way::ToStorage(call),
            Some(found) => Way::Settled(
                in_force.answer_listed(&in_group(call, &group), found.listing, now).into(),
            ),
        };
        Ok(Self { group, way })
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
        let Item { group, way } = Item::new(self, self.get(call.policy)?, call, now)?;
        let mut answer = match way {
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
        let now = in_force.catalog.screens_any().then(now);
        // Most batches are under one policy, which is then looked up once.
        let mut last: Option<(&str, &ActivePolicy)> = None;
        let mut screen = |call: &'a Call<'a>| {
            let Some(now) = now else { return Ok(Item { group: None, way: Way::ToStorage(call) }) };
            let (_, policy) = match last {
                Some(same) if same.0 == call.policy => same,
                _ => *last.insert((call.policy, in_force.get(call.policy)?)),
            };
            Item::new(in_force, policy, call, now)
        };
        let refused = |error| Item { group: None, way: Way::Settled(Box::new(Err(error))) };
        let mut items = Vec::with_capacity(calls.len());
        calls.for_each(|call| items.push(call.and_then(&mut screen).unwrap_or_else(refused)));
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
