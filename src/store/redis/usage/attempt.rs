//! Deciding a group of jobs on what its keys are believed to hold.
//!
//! The same step decides as in memory, on each key's decoded value. The verdicts stand once the store
//! has confirmed the belief. If it held something else, the group is decided again on that.

use std::time::Duration;

use smallvec::SmallVec;

use super::job::{Item, Job, Kind};
use super::queue::Group;
use super::value::{Contents, Stored, Token};
use crate::rule::{Decoded, Rule};
use crate::step::{self, Action, Answer, Decision, Effect, Now, Op, Storage};
use crate::strategy::Micros;

/// What the daemon and the script both decide by, besides the values and the calls.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) now: Now,
    /// How long Redis keeps a key past the time it is new, to cover an exchange in flight.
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
    pub(super) answers: Vec<Answer>,
}

/// What a key must hold for the verdicts to stand, and what it then becomes.
pub(super) struct Swap {
    pub(super) expected: Expected,
    pub(super) write: Write,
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

/// One Redis key while its group is being decided.
struct OpenKey {
    usage: Box<dyn Decoded>,
    /// `None` if the value cannot be read, and no call has reset the key.
    expected: Option<Expected>,
}

/// One job's view of its group's keys.
struct JobKeys<'a> {
    items: &'a [Item],
    keys: &'a mut [Option<OpenKey>],
    now: Now,
    vetoed: bool,
}

impl Storage for JobKeys<'_> {
    fn step(&mut self, item: usize, op: Op) -> (Decision, Effect) {
        let Item { key_number, rule, .. } = &self.items[item];
        let key = self.keys[*key_number].as_mut();
        key.map_or((Decision::default(), Effect::None), |it| it.usage.step(rule, op, self.now))
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        let Item { key_number, rule, .. } = &self.items[item];
        self.keys[*key_number].iter_mut().for_each(|key| key.usage.apply(rule, effect));
    }

    fn vetoes(&self) -> bool {
        self.vetoed
    }
}

impl Belief {
    /// Decides the jobs in order. One that meets a value which cannot be read leaves the group, and
    /// is given to `unreadable`.
    pub(super) fn decide(mut self, terms: &Terms, unreadable: impl FnMut(Job)) -> Attempt {
        let mut keys: SmallVec<[_; 1]> = self.values.iter().map(|_| None).collect();
        let mut answers = Vec::with_capacity(self.group.jobs.len());
        let cannot_decide = |job: &mut Job| {
            let mut is_readable = true;
            for Item { key_number, rule, ask, .. } in &job.items {
                let open = || OpenKey::new(self.values[*key_number].as_ref(), rule, terms.now.time);
                let key = keys[*key_number].get_or_insert_with(open);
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
            Some(OpenKey { usage, expected: Some(expected) }) => {
                value.take_if(|_| matches!(expected, Expected::New));
                Swap { expected: *expected, write: write(&**usage, value.as_ref(), terms) }
            }
            _ => {
                *value = None;
                Swap { expected: Expected::Anything, write: Write::Nothing }
            }
        });
        Attempt { swaps: swaps.collect(), belief: self, answers }
    }
}

fn run(job: &Job, keys: &mut [Option<OpenKey>], now: Now, answers: &mut Vec<Answer>) {
    let (items, vetoed) = (&*job.items, job.kind == Kind::AllOrNothing { vetoed: true });
    let mut storage = JobKeys { items, keys, now, vetoed };
    if let (Kind::Single, [Item { ask, .. }]) = (job.kind, items) {
        let answer = answers.push_mut(ask.answer(Decision::default()));
        step::run_one(&mut storage, ask, &mut answer.decision);
    } else {
        let asks: Vec<_> = items.iter().map(|item| item.ask).collect();
        answers.extend(step::run_all_or_nothing(&mut storage, &asks));
    }
}

impl OpenKey {
    fn new(value: Option<&Stored>, rule: &Rule, now: Micros) -> Self {
        let mut usage = rule.new_value();
        let expected = match value.map(Stored::contents) {
            None => Some(Expected::New),
            Some(None) => None,
            Some(Some(held)) if held.forget_at <= now => Some(Expected::New),
            Some(Some(held)) => usage.decode(held.usage).ok().map(|()| Expected::Token(held.token)),
        };
        Self { usage, expected }
    }
}

/// What turns the value `before` into one that holds `usage`.
fn write(usage: &dyn Decoded, before: Option<&Stored>, terms: &Terms) -> Write {
    let usage_before = before.and_then(Stored::contents).map(|it| it.usage);
    let mut bytes = Vec::with_capacity(usage_before.map_or(0, <[u8]>::len) + 48);
    match usage.encode(&mut bytes) {
        None if before.is_none() => Write::Nothing,
        None => Write::Delete,
        Some(_) if usage_before == Some(&bytes) => Write::Nothing,
        Some(forget_at) => Write::Put {
            value: Stored::new(Contents { token: terms.token, forget_at, usage: &bytes }),
            lifetime: Duration::from(forget_at - terms.now.time) + terms.slack,
        },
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
