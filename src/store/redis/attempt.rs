//! Deciding a group of jobs on what its keys are believed to hold.
//!
//! The same strategy objects decide as in memory. The answers stand once the store confirms the belief.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::job::{Item, Job, Kind};
use super::remembered::Remembered;
use super::swap::{Expected, Found, Stored, Swap, Write};
use crate::limiter::{
    Account, Action, Call, Decision, Hashed, Micros, Outcome, Strategy, Times, batch,
};

pub(super) struct Attempt {
    pub(super) jobs: Vec<Job>,
    pub(super) ticket: Micros,
    pub(super) swaps: SmallVec<[Swap; 1]>,
    believed: SmallVec<[Option<Stored>; 1]>,
    outcomes: Vec<Outcome>,
}

pub(super) struct Decider<'a> {
    pub(super) remembered: &'a mut Remembered,
    pub(super) times: Times,
    /// How long Redis keeps a key past the time it is new, to cover an exchange in flight.
    pub(super) slack: Duration,
    /// Usage passes through here; the memory cap is not for it.
    pub(super) account: Account,
    /// The jobs that met a value which cannot be read.
    pub(super) unreadable: Vec<Job>,
}

/// One key during an attempt.
struct Cell {
    strategy: Box<dyn Strategy>,
    believed: Option<Stored>,
    /// `None` if the value cannot be read.
    expected: Option<Expected>,
}

impl Decider<'_> {
    pub(super) fn decide(&mut self, group: Vec<Job>) -> Option<Attempt> {
        let mut cells = HashMap::<Arc<str>, Cell>::default();
        let mut attempt = Attempt {
            jobs: Vec::with_capacity(group.len()),
            ticket: self.times.now,
            swaps: SmallVec::new(),
            believed: SmallVec::new(),
            outcomes: Vec::with_capacity(group.len()),
        };
        for mut job in group {
            let mut readable = true;
            for item in &job.items {
                let cell = cells.entry(item.name.clone()).or_insert_with(|| self.open(item));
                if item.bare.action == Action::Reset {
                    cell.expected.get_or_insert(Expected::Anything);
                }
                readable &= cell.expected.is_some();
            }
            if !readable {
                self.unreadable.push(job);
                continue;
            }
            let mut run = |place: usize, call: &Call| {
                let item = &job.items[place];
                let cell = cells.get_mut(&item.name).ok_or(super::link::Down)?;
                let mut cx = self.times.context(Hashed::new(""), &mut self.account);
                let mut decision = Decision::default();
                cell.strategy.run(call, &mut cx, &mut decision)?;
                if item.resolved.shadow {
                    decision.make_shadow();
                }
                Ok(decision)
            };
            let calls: SmallVec<[Call; 1]> = job.items.iter().map(Item::call).collect();
            match job.kind {
                Kind::Single => attempt.outcomes.extend(calls.iter().map(|call| run(0, call))),
                Kind::AllOrNothing { spoilt } => {
                    attempt.outcomes.extend(batch::all_or_nothing(&calls, spoilt, run))
                }
            }
            drop(calls);
            attempt.ticket = attempt.ticket.min(*job.since.get_or_insert(self.times.now));
            attempt.jobs.push(job);
        }
        for (name, cell) in cells {
            if let Some(expected) = cell.expected {
                attempt.swaps.push(Swap { name, expected, write: self.write(&cell, expected) });
                attempt.believed.push(cell.believed);
            }
        }
        (!attempt.jobs.is_empty()).then_some(attempt)
    }

    fn open(&mut self, item: &Item) -> Cell {
        let (mut strategy, mut believed) =
            (item.resolved.rule.for_one_key(), self.remembered.take(&item.name));
        let expected = match believed.as_ref().map(Stored::contents) {
            None => Some(Expected::New),
            Some(None) => None,
            Some(Some(value)) if value.forget_at <= self.times.now => Some(Expected::New),
            Some(Some(value)) => {
                let mut cx = self.times.context(Hashed::new(""), &mut self.account);
                strategy.import(value.usage, &mut cx).ok().map(|()| Expected::Token(value.token))
            }
        };
        believed.take_if(|_| !matches!(expected, Some(Expected::Token(_))));
        Cell { strategy, believed, expected }
    }

    fn write(&self, cell: &Cell, expected: Expected) -> Write {
        let before = cell.believed.as_ref().and_then(Stored::contents).map(|it| it.usage);
        let mut usage = Vec::with_capacity(before.map_or(0, <[u8]>::len) + 48);
        match cell.strategy.export(Hashed::new(""), &mut usage) {
            None if matches!(expected, Expected::New) => Write::Nothing,
            None => Write::Delete,
            Some(_) if before == Some(&usage) => Write::Nothing,
            Some(forget_at) => Write::Put {
                value: Stored::new(forget_at, &usage),
                lifetime: Duration::from(forget_at - self.times.now) + self.slack,
            },
        }
    }
}

impl Attempt {
    /// The store agreed, so the answers stand.
    pub(super) fn won(self, remembered: &mut Remembered) {
        for (swap, believed) in self.swaps.into_iter().zip(self.believed) {
            let value = match swap.write {
                Write::Nothing => believed,
                Write::Put { value, .. } => Some(value),
                Write::Delete => None,
            };
            value.into_iter().for_each(|value| remembered.put(swap.name.clone(), value));
        }
        let mut outcomes = self.outcomes.into_iter();
        for job in self.jobs {
            let count = job.items.len();
            job.answer(outcomes.by_ref().take(count));
        }
    }

    /// Nothing was written. Returns the jobs, to be decided again on what was `found`.
    pub(super) fn lost(self, found: Vec<Found>, remembered: &mut Remembered) -> Vec<Job> {
        for ((swap, believed), found) in self.swaps.into_iter().zip(self.believed).zip(found) {
            let value = match found {
                Found::AsExpected => believed,
                Found::Absent => None,
                Found::Other(value) => Some(value),
            };
            value.into_iter().for_each(|value| remembered.put(swap.name.clone(), value));
        }
        self.jobs
    }
}
