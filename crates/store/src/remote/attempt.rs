//! Deciding a group of jobs on what its keys are assumed to hold.
//!
//! The same step decides as in memory, on each key's decoded value. The verdicts stand once the store
//! has confirmed the assumption. If it held something else, the group is decided again on that.

use std::time::{Duration, Instant};

use limiter_core::pipeline::Answers;
use limiter_core::step::Now;
use limiter_core::{Micros, Rule};
use smallvec::SmallVec;

use super::Job;
use super::large::LargeKeys;
use super::open_keys::OpenKeys;
use super::outage::Delta;
use super::queue::Group;
use super::value::{HEADER, StoredValue, Token};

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
    pub(crate) answers: Answers,
    /// What the calls do to their keys, each beside the numbers of its job and its key.
    pub(super) deltas: SmallVec<[(usize, usize, Delta); 1]>,
}

/// What a key must hold for the verdicts to stand, and what it then becomes.
#[derive(Clone)]
pub(crate) struct CasWrite {
    pub(crate) expected: Expected,
    pub(crate) write: Write,
    /// If the key holds usage, a rule that reads it.
    pub(super) rule: Option<Rule>,
}

#[derive(Clone, Copy)]
pub(crate) enum Expected {
    /// Nothing, or a value that has expired.
    New,
    Token(Token),
    /// A [large](super::large) value of this length, which ends with its token.
    Large {
        token: Token,
        length: usize,
    },
    /// No verdict depends on it.
    Anything,
}

#[derive(Clone)]
pub(crate) enum Write {
    Nothing,
    Put {
        value: StoredValue,
        /// With none, it never expires.
        lifetime: Option<Duration>,
    },
    /// The `value` is the large one that is expected, with a new header and more at its end. It keeps its lifetime.
    Append {
        value: StoredValue,
    },
    Delete,
}

/// What became of one attempt.
#[derive(Clone)]
pub(crate) enum Outcome {
    /// Its keys were as assumed, and it was written.
    Confirmed,
    /// They were not, so nothing was written. It must be decided and sent again.
    Lost { found: Vec<Found> },
    /// They were not, but the store ran the calls by itself on what it found. A store need never do this.
    Stepped { found: Vec<Found>, wrote: bool },
    /// The store takes no writes, as when it is full.
    Refused { found: Vec<Found> },
}

/// What one of an attempt's keys held.
#[derive(Clone)]
pub(crate) enum Found {
    AsExpected,
    /// The large value that was expected, and more. This is its new header, and then that.
    Appended(Vec<u8>),
    Other(Option<StoredValue>),
}

impl AssumedState {
    /// Decides the jobs in order. One that meets a value which cannot be read leaves the group, and
    /// is given to `unreadable`.
    pub(crate) fn decide(
        mut self,
        terms: &Terms,
        large: &mut LargeKeys,
        mut unreadable: impl FnMut(Job),
    ) -> Attempt {
        let mut keys = OpenKeys::new(&self.group.keys, &mut self.values, large, terms.now);
        self.group.jobs.extract_if(.., |job| !keys.open_for(job)).for_each(&mut unreadable);
        let (mut answers, mut deltas) =
            (Vec::with_capacity(self.group.jobs.len()), SmallVec::new());
        for (number, job) in self.group.jobs.iter().enumerate() {
            let recorded = keys.run(job, &mut answers).0.into_iter();
            deltas.extend(
                recorded.map(|(item, delta)| (number, job.items[item].usage.number, delta)),
            );
        }
        let writes = keys.into_writes(terms);
        Attempt { writes, assumed: self, answers, deltas }
    }

    /// The same group, for another try on what the store was `found` to hold.
    pub(crate) fn corrected(mut self, found: Vec<Found>) -> Self {
        for (assumed, found) in self.values.iter_mut().zip(found) {
            match found {
                Found::AsExpected => {}
                Found::Appended(news) => {
                    let known = assumed.as_ref().zip(news.split_at_checked(HEADER));
                    *assumed = known.map(|(it, (header, more))| it.appended(header, more));
                }
                Found::Other(value) => *assumed = value,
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
            Write::Put { value, .. } | Write::Append { value } => Some(value),
            Write::Delete => None,
        })
    }
}
