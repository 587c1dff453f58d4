//! Deciding a group of jobs on what its keys are believed to hold.
//!
//! The same step decides as in memory, on each key's decoded value. The verdicts stand once the store
//! has confirmed the belief. If it held something else, the group is decided again on that.

use std::time::Duration;

use smallvec::SmallVec;

use super::job::{Item, Job, Kind};
use super::open_keys::{JobKeys, OpenKey};
use super::queue::Group;
use super::value::{Stored, Token};
use crate::error::Error;
use crate::step::{self, Action, Answer, Now};
use crate::strategy::Micros;

/// What the daemon and the script both decide by, besides the values and the calls.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) now: Now,
    /// How long Redis keeps a key past the time it is new.
    pub(super) slack: Duration,
    /// For every value that is written. One exchange writes a key once, so they can share it.
    pub(super) token: Token,
}

/// A group, and what each of its keys is believed to hold.
pub(super) struct Belief {
    pub(super) group: Group,
    pub(super) values: SmallVec<[Option<Stored>; 1]>,
    /// When the group was first tried. The oldest ticket goes first when daemons take turns on a key.
    pub(super) ticket: Micros,
    pub(super) is_retry: bool,
}

/// A group that has been decided, and waits for the store to agree.
pub(super) struct Attempt {
    pub(super) belief: Belief,
    /// One for each key.
    pub(super) swaps: SmallVec<[Swap; 1]>,
    /// One for each item of each job.
    pub(super) answers: Vec<Result<Answer, Error>>,
}

/// What a key must hold for the verdicts to stand, and what it then becomes.
pub(super) struct Swap {
    pub(super) expected: Expected,
    pub(super) write: Write,
    /// Whether it is the key of a request id, and not of usage.
    pub(super) is_id: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Expected {
    New,
    Token(Token),
    /// No verdict depends on it.
    Anything,
}

pub(super) enum Write {
    Nothing,
    Put { value: Stored, lifetime: Duration },
    Delete,
}

impl Belief {
    /// Decides the jobs in order. One that meets a value which cannot be read leaves the group, and
    /// is given to `unreadable`.
    pub(super) fn decide(mut self, terms: &Terms, unreadable: impl FnMut(Job)) -> Attempt {
        let mut keys: SmallVec<[_; 1]> = self.values.iter().map(|_| None).collect();
        let mut answers = Vec::with_capacity(self.group.jobs.len());
        let cannot_decide = |job: &mut Job| {
            let mut is_readable = true;
            for Item { usage, id, rule, ask, .. } in &job.items {
                let (value, now) = (|number: usize| self.values[number].as_ref(), terms.now.time);
                if let Some((id, _)) = id.as_deref() {
                    keys[id.number].get_or_insert_with(|| OpenKey::id(value(id.number), now));
                }
                let open = || OpenKey::usage(value(usage.number), rule, now);
                let key = keys[usage.number].get_or_insert_with(open);
                if ask.op.action == Action::Reset {
                    key.expected.get_or_insert(Expected::Anything);
                }
                is_readable &= key.expected.is_some();
            }
            if is_readable {
                run(job, &mut keys, terms.now, &mut answers);
            }
            !is_readable
        };
        self.group.jobs.extract_if(.., cannot_decide).for_each(unreadable);

        let swaps = keys.iter().zip(&mut self.values).map(|(key, value)| match key {
            Some(key @ OpenKey { expected: Some(expected), .. }) => {
                value.take_if(|_| matches!(expected, Expected::New));
                let write = key.write(value.as_ref(), terms);
                Swap { expected: *expected, write, is_id: key.is_id() }
            }
            _ => {
                *value = None;
                Swap { expected: Expected::Anything, write: Write::Nothing, is_id: false }
            }
        });
        Attempt { swaps: swaps.collect(), belief: self, answers }
    }
}

fn run(
    job: &Job,
    keys: &mut [Option<OpenKey>],
    now: Now,
    answers: &mut Vec<Result<Answer, Error>>,
) {
    let (items, vetoed) = (&*job.items, job.kind == Kind::AllOrNothing { vetoed: true });
    let mut storage = JobKeys { items, keys, now, vetoed };
    if let (Kind::Single, [Item { ask, .. }]) = (job.kind, items) {
        let answer = answers.push_mut(step::run_once(&mut storage, ask));
        if let (Action::Inspect, Ok(answer)) = (ask.op.action, answer) {
            answer.add_leases(|at| storage.leases(0, at));
        }
    } else {
        let asks: Vec<_> = items.iter().map(|item| item.ask).collect();
        answers.extend(step::run_batch(&mut storage, &asks));
    }
}

impl Attempt {
    pub(super) fn writes(&self) -> bool {
        self.swaps.iter().any(|swap| !matches!(swap.write, Write::Nothing))
    }

    /// What each key holds once this is written.
    pub(super) fn values_after(&self) -> impl Iterator<Item = Option<&Stored>> {
        self.swaps.iter().zip(&self.belief.values).map(|(swap, before)| match &swap.write {
            Write::Nothing => before.as_ref(),
            Write::Put { value, .. } => Some(value),
            Write::Delete => None,
        })
    }
}
