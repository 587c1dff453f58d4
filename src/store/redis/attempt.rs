//! Deciding a group of jobs on what its keys are believed to hold.
//!
//! The same step decides as in memory, on each key's decoded value. The verdicts stand once the store
//! has confirmed the belief and taken the new values.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::job::{Item, Job, Kind};
use super::remembered::Remembered;
use super::swap::{Expected, Found, Stored, Swap, Write};
use crate::rule::Decoded;
use crate::step::{self, Action, Answer, Decision, Effect, Now, Op, Storage};
use crate::strategy::Micros;

/// A group of jobs that has been decided, and waits for the store to agree.
pub(super) struct Attempt {
    pub(super) jobs: Vec<Job>,
    /// When its oldest job was first tried. The oldest ticket goes first on a contended key.
    pub(super) ticket: Micros,
    pub(super) swaps: SmallVec<[Swap; 1]>,
    believed: SmallVec<[Option<Stored>; 1]>,
    answers: Vec<Answer>,
}

pub(super) struct Decider<'a> {
    pub(super) remembered: &'a mut Remembered,
    pub(super) now: Now,
    /// How long Redis keeps a key past the time it is new, to cover an exchange in flight.
    pub(super) slack: Duration,
    /// The jobs that met a value which cannot be read.
    pub(super) unreadable: Vec<Job>,
}

/// One Redis key during an attempt.
struct OpenKey {
    redis_key: Arc<str>,
    usage: Box<dyn Decoded>,
    believed: Option<Stored>,
    /// `None` if the value cannot be read.
    expected: Option<Expected>,
}

/// One job's items, each with the number of its key among `keys`.
struct JobKeys<'a> {
    items: &'a [Item],
    numbers: &'a [usize],
    keys: &'a mut [OpenKey],
    now: Now,
    vetoed: bool,
}

impl Storage for JobKeys<'_> {
    fn step(&mut self, item: usize, op: Op) -> (Decision, Effect) {
        self.keys[self.numbers[item]].usage.step(&self.items[item].rule, op, self.now)
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        self.keys[self.numbers[item]].usage.apply(&self.items[item].rule, effect);
    }

    fn vetoes(&self) -> bool {
        self.vetoed
    }
}

impl Decider<'_> {
    pub(super) fn decide(&mut self, group: Vec<Job>) -> Option<Attempt> {
        let (mut keys, mut number_of) = (SmallVec::<[OpenKey; 1]>::new(), HashMap::default());
        let mut attempt = Attempt {
            jobs: Vec::with_capacity(group.len()),
            ticket: self.now.time,
            swaps: SmallVec::new(),
            believed: SmallVec::new(),
            answers: Vec::with_capacity(group.len()),
        };
        for mut job in group {
            let numbers = job.items.iter().map(|item| {
                let number = *number_of.entry(item.redis_key.clone()).or_insert_with(|| {
                    keys.push(self.open(item));
                    keys.len() - 1
                });
                if item.ask.op.action == Action::Reset {
                    keys[number].expected.get_or_insert(Expected::Anything);
                }
                number
            });
            let numbers: SmallVec<[usize; 2]> = numbers.collect();
            if numbers.iter().any(|number| keys[*number].expected.is_none()) {
                self.unreadable.push(job);
                continue;
            }
            let (items, vetoed) =
                (&*job.items, matches!(job.kind, Kind::AllOrNothing { vetoed: true }));
            let mut storage =
                JobKeys { items, numbers: &numbers, keys: &mut keys, now: self.now, vetoed };
            if let (Kind::Single, [Item { ask, .. }]) = (job.kind, items) {
                let answer = attempt.answers.push_mut(ask.answer(Decision::default()));
                step::run_one(&mut storage, ask, &mut answer.decision);
            } else {
                let asks: Vec<_> = items.iter().map(|item| item.ask).collect();
                attempt.answers.extend(step::run_all_or_nothing(&mut storage, &asks));
            }
            attempt.ticket = attempt.ticket.min(*job.since.get_or_insert(self.now.time));
            attempt.jobs.push(job);
        }
        for key in keys {
            if let Some(expected) = key.expected {
                let write = self.write(&key, expected);
                attempt.swaps.push(Swap { name: key.redis_key, expected, write });
                attempt.believed.push(key.believed);
            }
        }
        (!attempt.jobs.is_empty()).then_some(attempt)
    }

    fn open(&mut self, item: &Item) -> OpenKey {
        let (mut usage, mut believed) =
            (item.rule.new_value(), self.remembered.take(&item.redis_key));
        let expected = match believed.as_ref().map(Stored::contents) {
            None => Some(Expected::New),
            Some(None) => None,
            Some(Some(value)) if value.forget_at <= self.now.time => Some(Expected::New),
            Some(Some(value)) => {
                usage.decode(value.usage).ok().map(|()| Expected::Token(value.token))
            }
        };
        believed.take_if(|_| !matches!(expected, Some(Expected::Token(_))));
        OpenKey { redis_key: item.redis_key.clone(), usage, believed, expected }
    }

    fn write(&self, key: &OpenKey, expected: Expected) -> Write {
        let before = key.believed.as_ref().and_then(Stored::contents).map(|it| it.usage);
        let mut usage = Vec::with_capacity(before.map_or(0, <[u8]>::len) + 48);
        match key.usage.encode(&mut usage) {
            None if matches!(expected, Expected::New) => Write::Nothing,
            None => Write::Delete,
            Some(_) if before == Some(&usage) => Write::Nothing,
            Some(forget_at) => Write::Put {
                value: Stored::new(forget_at, &usage),
                lifetime: Duration::from(forget_at - self.now.time) + self.slack,
            },
        }
    }
}

impl Attempt {
    /// The store agreed, so the verdicts stand.
    pub(super) fn won(self, remembered: &mut Remembered) {
        for (swap, believed) in self.swaps.into_iter().zip(self.believed) {
            let value = match swap.write {
                Write::Nothing => believed,
                Write::Put { value, .. } => Some(value),
                Write::Delete => None,
            };
            value.into_iter().for_each(|value| remembered.put(swap.name.clone(), value));
        }
        let mut answers = self.answers.into_iter().map(Ok);
        for job in self.jobs {
            let count = job.items.len();
            job.reply(answers.by_ref().take(count));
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
