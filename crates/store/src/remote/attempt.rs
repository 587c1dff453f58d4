//! Deciding a group of jobs on what its keys are assumed to hold.
//!
//! The same step decides as in memory, on each key's decoded value. The verdicts stand once the store
//! has confirmed the assumption. If it held something else, the group is decided again on that.

use std::time::Duration;

use limiter_core::Micros;
use limiter_core::pipeline::Answers;
use limiter_core::step::{self, Action, Now};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::open_keys::{JobKeys, OpenKey};
use super::queue::Group;
use super::value::{StoredValue, Token};
use super::{Item, Job};

/// What the daemon and the store both decide by, besides the values and the calls.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) now: Now,
    /// The moment at which `now` was read.
    pub(crate) decided: Instant,
    /// How long the store keeps a key past the time it is new. An attempt that takes longer to get there is void.
    pub(crate) slack: Duration,
    /// The token of every value that is written. One exchange writes a key once, so they can share it.
    pub(crate) token: Token,
}

/// A group, and what each of its keys is assumed to hold.
pub(crate) struct AssumedState {
    pub(crate) group: Group,
    pub(crate) values: SmallVec<[Option<StoredValue>; 1]>,
    /// When the group was first tried. The oldest ticket goes first when daemons take turns on a key.
    pub(crate) ticket: Micros,
    pub(crate) is_retry: bool,
}

/// A group that has been decided, and waits for the store to agree.
pub(crate) struct Attempt {
    pub(crate) assumed: AssumedState,
    /// One for each key.
    pub(crate) writes: SmallVec<[CasWrite; 1]>,
    /// One for each call of each job.
    pub(super) answers: Answers,
}

/// What a key must hold for the verdicts to stand, and what it then becomes.
pub(crate) struct CasWrite {
    pub(crate) expected: Expected,
    pub(crate) write: Write,
    /// Whether it is the key of a request id, and not of usage.
    pub(super) is_id: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Expected {
    /// Nothing, or a value that has expired.
    New,
    Token(Token),
    /// No verdict depends on it.
    Anything,
}

pub(crate) enum Write {
    Nothing,
    Put { value: StoredValue, lifetime: Duration },
    Delete,
}

/// What became of one attempt.
pub(crate) enum Outcome {
    /// Its keys were as assumed, and it was written.
    Confirmed,
    /// They were not, so nothing was written. It must be decided and sent again.
    Lost { found: Vec<Found> },
    /// They were not, but the store ran the calls by itself on what it found. A store need never do this.
    Stepped { found: Vec<Found>, wrote: bool },
}

/// What one of an attempt's keys held.
pub(crate) enum Found {
    AsExpected,
    Other(Option<StoredValue>),
}

impl AssumedState {
    /// Decides the jobs in order. One that meets a value which cannot be read leaves the group, and
    /// is given to `unreadable`.
    pub(crate) fn decide(mut self, terms: &Terms, unreadable: impl FnMut(Job)) -> Attempt {
        let mut keys: SmallVec<[Option<OpenKey>; 1]> = self.values.iter().map(|_| None).collect();
        let (mut answers, now) = (Vec::with_capacity(self.group.jobs.len()), terms.now);
        let cannot_decide = |job: &mut Job| {
            for (Item { usage, id }, call) in job.items.iter().zip(job.calls()) {
                if let Some(id) = id {
                    keys[id.number]
                        .get_or_insert_with(|| OpenKey::id(&mut self.values[id.number], now.time));
                }
                let (key, value) = (&mut keys[usage.number], &mut self.values[usage.number]);
                if key.is_none() {
                    let to_reset = || {
                        OpenKey::to_reset(&call.rule)
                            .filter(|_| call.ask.op.action == Action::Reset)
                    };
                    *key = OpenKey::usage(value, &call.rule, now.time).or_else(to_reset);
                }
            }
            let is_readable = job.items.iter().all(|item| keys[item.usage.number].is_some());
            if is_readable {
                step::run(&mut JobKeys { job, keys: &mut keys, now }, &mut answers);
            }
            !is_readable
        };
        self.group.jobs.extract_if(.., cannot_decide).for_each(unreadable);

        let writes = keys.iter().zip(&mut self.values).map(|(key, value)| {
            value.take_if(|_| key.as_ref().is_none_or(|it| matches!(it.expected, Expected::New)));
            match key {
                Some(key) => CasWrite {
                    expected: key.expected,
                    write: key.write(value.as_ref(), terms),
                    is_id: key.is_id(),
                },
                None => {
                    CasWrite { expected: Expected::Anything, write: Write::Nothing, is_id: false }
                }
            }
        });
        Attempt { writes: writes.collect(), assumed: self, answers }
    }

    /// The same group, for another try on what the store was `found` to hold.
    pub(crate) fn corrected(mut self, found: Vec<Found>) -> Self {
        for (assumed, found) in self.values.iter_mut().zip(found) {
            if let Found::Other(value) = found {
                *assumed = value;
            }
        }
        Self { is_retry: true, ..self }
    }
}

impl Attempt {
    pub(crate) fn changes_anything(&self) -> bool {
        self.writes.iter().any(|it| !matches!(it.write, Write::Nothing))
    }

    /// What each key holds once this is written.
    pub(super) fn values_after(&self) -> impl Iterator<Item = Option<&StoredValue>> {
        self.writes.iter().zip(&self.assumed.values).map(|(it, before)| match &it.write {
            Write::Nothing => before.as_ref(),
            Write::Put { value, .. } => Some(value),
            Write::Delete => None,
        })
    }
}
