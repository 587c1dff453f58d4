//! What one key has used, and the only ways in which that changes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::strategy::{Algorithm, LeaseId, Micros, Moment};

/// An algorithm's state for one key, with the times that no algorithm has to look after.
#[derive(Debug, Default)]
pub struct Usage<S> {
    /// From this time on the storage's clock, the key counts as new whether or not it was swept.
    pub forget_at: Micros,
    pub last: LastCounted,
    pub state: S,
}

/// The time of a key's last counted request, and whether that came from the storage's clock and not from a
/// caller. They share a word, which takes the `key_size` benchmark from 96 bytes to 80.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastCounted(u64);

impl LastCounted {
    pub(super) fn new(time: Micros, by_clock: bool) -> Self {
        Self(time.get().min(u64::MAX >> 1) << 1 | u64::from(by_clock))
    }

    pub(crate) fn time(self) -> Micros {
        Micros::new(self.0 >> 1)
    }

    pub(super) fn is_by_clock(self) -> bool {
        self.0 & 1 == 1
    }
}

impl From<When> for LastCounted {
    fn from(when: When) -> Self {
        Self::new(when.at.now, when.by_clock)
    }
}

/// [`Usage`] as folders, backups and stores hold it. `steps.lua` reads it too, and relies on every
/// required field being written.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StoredUsage {
    #[prost(uint64, required, tag = 1)]
    pub forget_at_micros: u64,
    #[prost(uint64, required, tag = 2)]
    pub last_micros: u64,
    #[prost(bool, required, tag = 3)]
    pub by_clock: bool,
    /// The algorithm's own `State`, as postcard.
    #[prost(bytes, required, tag = 4)]
    pub state: Vec<u8>,
    /// What the key had before a jump of the clock that is in doubt. Only a state folder has this.
    #[prost(message, optional, boxed, tag = 5)]
    pub before_jump: Option<Box<StoredUsage>>,
}

/// A change to one key's usage. It is a description, and holds no copy of the state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    None,
    /// With `as_new`, whatever the key holds has expired, and counting starts from nothing.
    Count {
        cost: u64,
        lease: Option<LeaseId>,
        as_new: bool,
        when: When,
        forget_at: Micros,
    },
    /// A try was denied for lack of room, which starts the key's block.
    Block {
        when: When,
        forget_at: Micros,
    },
    Refund {
        cost: u64,
        at: Moment,
        charged_at: Option<Micros>,
    },
    /// The key is then forgotten at `kept_from`, plus the time until it is new.
    Renew {
        lease: LeaseId,
        cost: u64,
        when: When,
        kept_from: Micros,
    },
    Release {
        lease: LeaseId,
    },
    /// The storage removes the key.
    Forget,
}

/// The time of an effect that becomes the key's last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct When {
    pub at: Moment,
    pub by_clock: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("it is not usage of this strategy")]
pub struct Unreadable;

impl Effect {
    /// Whether the step's answer already shows the key with this applied. If not, the key has to be
    /// looked at again afterwards.
    pub(super) fn is_described_by_its_answer(&self) -> bool {
        matches!(self, Self::None | Self::Count { .. } | Self::Block { .. })
    }
}

impl StoredUsage {
    pub fn forget_at(&self) -> Micros {
        Micros::new(self.forget_at_micros)
    }
}

impl<S> Usage<S> {
    pub(crate) fn is_live(&self, now: Micros) -> bool {
        self.forget_at > now
    }
}

impl<S: Default + Serialize + DeserializeOwned> Usage<S> {
    pub(crate) fn from_stored(stored: &StoredUsage) -> Result<Self, Unreadable> {
        let Ok((state, [])) = postcard::take_from_bytes(&stored.state) else {
            return Err(Unreadable);
        };
        let last = LastCounted::new(Micros::new(stored.last_micros), stored.by_clock);
        Ok(Self { forget_at: stored.forget_at(), last, state })
    }

    /// The stored form. There is none only if an algorithm's own `Serialize` fails.
    pub fn to_stored(&self) -> Option<StoredUsage> {
        Some(StoredUsage {
            forget_at_micros: self.forget_at.get(),
            last_micros: self.last.time().get(),
            by_clock: self.last.is_by_clock(),
            state: postcard::to_stdvec(&self.state).ok()?,
            before_jump: None,
        })
    }

    pub fn apply<A: Algorithm<State = S>>(&mut self, rule: &A, effect: Effect) {
        match effect {
            Effect::None => {}
            Effect::Count { cost, lease, as_new, when, forget_at } => {
                if as_new {
                    self.state = S::default();
                }
                match rule.leasing().zip(lease) {
                    Some((leasing, id)) => leasing.acquire(&mut self.state, when.at, cost, id),
                    None => rule.commit(&mut self.state, when.at, cost),
                }
                (self.last, self.forget_at) = (when.into(), forget_at);
            }
            Effect::Block { when, forget_at } => {
                rule.blocking()
                    .into_iter()
                    .for_each(|it| self.state = it.blocked(&self.state, when.at));
                (self.last, self.forget_at) = (when.into(), forget_at);
            }
            Effect::Refund { cost, at, charged_at } => {
                self.reduce(rule, |state| rule.refund(state, at, cost, charged_at));
            }
            Effect::Renew { lease, when, kept_from, .. } => {
                rule.leasing().into_iter().for_each(|it| it.renew(&mut self.state, when.at, lease));
                self.last = when.into();
                self.forget_at = kept_from + (self.reset_at(rule) - when.at.now);
            }
            Effect::Release { lease } => self.reduce(rule, |state| {
                rule.leasing().into_iter().for_each(|it| it.release(state, lease));
            }),
            Effect::Forget => *self = Self::default(),
        }
    }

    /// Makes a `change` that leaves the key's last time alone, and may bring its reset nearer.
    fn reduce<A: Algorithm<State = S>>(&mut self, rule: &A, change: impl FnOnce(&mut S)) {
        change(&mut self.state);
        if self.last.is_by_clock() {
            self.forget_at = self.reset_at(rule);
        }
    }

    pub(super) fn reset_at<A: Algorithm<State = S>>(&self, rule: &A) -> Micros {
        let last = self.last.time();
        last + rule.standing(&self.state, Moment::new(last, last), 0).reset_after
    }
}
