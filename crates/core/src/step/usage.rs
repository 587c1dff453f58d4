//! What one key has used, and the only ways in which that changes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stamp::Stamp;
use crate::strategy::{Algorithm, Billing, LeaseId, Micros, Moment};
use crate::tier_name::TierName;

/// An algorithm's state for one key, with the times that no algorithm has to look after.
#[derive(Debug, Default)]
pub struct Usage<S> {
    pub stamp: Stamp,
    pub state: S,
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
    /// The tags before this are those of a store's large values.
    #[prost(string, tag = 9)]
    pub tier: String,
    /// What the key had used before an outage's write-back added to it, until a call has told of the thresholds that
    /// this crossed. Only a store has this.
    #[prost(uint64, optional, tag = 10)]
    pub untold_from: Option<u64>,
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
        tier: TierName,
    },
    /// Books a cost at a `time` before the key's last, as an outage's write-back does.
    CountLate {
        cost: u64,
        time: Micros,
        tier: TierName,
    },
    /// It leaves the key's last time alone. A key that lives by its callers' times, and is left with no credit, is
    /// forgotten at `kept_from` plus the time for which it is needed.
    Credit {
        amount: i64,
        as_new: bool,
        at: Moment,
        kept_from: Micros,
    },
    /// The reset of a key that has credit or past periods, which stay.
    ClearPeriod {
        at: Micros,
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
    /// The cost that it adds to the key's usage.
    pub fn counted(&self) -> u64 {
        if let Self::Count { cost, .. } = *self { cost } else { 0 }
    }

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
        self.stamp.forget_at() > now
    }
}

impl<S: Default + Serialize + DeserializeOwned> Usage<S> {
    pub(crate) fn from_stored(stored: &StoredUsage) -> Result<Self, Unreadable> {
        let Ok((state, [])) = postcard::take_from_bytes(&stored.state) else {
            return Err(Unreadable);
        };
        let (last, tier) = (Micros::new(stored.last_micros), TierName::new(&stored.tier));
        Ok(Self { stamp: Stamp::new(stored.forget_at(), last, stored.by_clock, tier), state })
    }

    /// The stored form. There is none only if an algorithm's own `Serialize` fails.
    pub fn to_stored(&self) -> Option<StoredUsage> {
        Some(StoredUsage {
            forget_at_micros: self.stamp.forget_at().get(),
            last_micros: self.stamp.last().get(),
            by_clock: self.stamp.is_by_clock(),
            state: postcard::to_stdvec(&self.state).ok()?,
            tier: self.stamp.tier().text().into(),
            ..StoredUsage::default()
        })
    }

    pub fn apply<A: Algorithm<State = S>>(&mut self, rule: &A, effect: Effect) {
        match effect {
            Effect::None => {}
            Effect::Count { cost, lease, as_new, when, forget_at, tier } => {
                if as_new {
                    self.state = S::default();
                }
                let (state, at) = (&mut self.state, when.at);
                match (rule.leasing().zip(lease), rule.billing()) {
                    (Some((leasing, id)), _) => leasing.acquire(state, at, cost, id),
                    (_, Some(billing)) => billing.book(state, at.now, at.now, cost, tier),
                    _ => rule.commit(state, at, cost),
                }
                self.stamp = Stamp::new(forget_at, at.now, when.by_clock, tier);
            }
            Effect::CountLate { cost, time, tier } => {
                let now = self.stamp.last();
                self.amend_books(rule, |it, state| it.book(state, now, time, cost, tier));
            }
            Effect::Credit { amount, as_new, at, kept_from } => {
                if as_new {
                    *self = Self::default();
                }
                self.amend_books(rule, |it, state| it.add_credit(state, at.now, amount));
                if !self.stamp.is_by_clock() {
                    self.stamp.set_forget_at(kept_from + self.needed_for(rule));
                }
            }
            Effect::ClearPeriod { at } => {
                self.amend_books(rule, |it, state| it.clear_period(state, at));
            }
            Effect::Block { when, forget_at } => {
                rule.blocking()
                    .into_iter()
                    .for_each(|it| self.state = it.blocked(&self.state, when.at));
                self.stamp = Stamp::new(forget_at, when.at.now, when.by_clock, self.stamp.tier());
            }
            Effect::Refund { cost, at, charged_at } => {
                self.amend(rule, |state| rule.refund(state, at, cost, charged_at));
            }
            Effect::Renew { lease, when, kept_from, .. } => {
                rule.leasing().into_iter().for_each(|it| it.renew(&mut self.state, when.at, lease));
                self.stamp.set_last(when.at.now, when.by_clock);
                self.stamp.set_forget_at(kept_from + self.needed_for(rule));
            }
            Effect::Release { lease } => self.amend(rule, |state| {
                rule.leasing().into_iter().for_each(|it| it.release(state, lease));
            }),
            Effect::Forget => *self = Self::default(),
        }
    }

    /// Makes a `change` that leaves the key's last time alone, and may move the time until which it is needed.
    fn amend<A: Algorithm<State = S>>(&mut self, rule: &A, change: impl FnOnce(&mut S)) {
        change(&mut self.state);
        let needed_until = self.needed_until(rule);
        if self.stamp.is_by_clock() || needed_until == Micros::NEVER {
            self.stamp.set_forget_at(needed_until);
        }
    }

    fn amend_books<A: Algorithm<State = S>>(
        &mut self,
        rule: &A,
        change: impl FnOnce(&dyn Billing<S>, &mut S),
    ) {
        if let Some(billing) = rule.billing() {
            self.amend(rule, |state| change(billing, state));
        }
    }

    pub(super) fn needed_until<A: Algorithm<State = S>>(&self, rule: &A) -> Micros {
        self.stamp.last() + self.needed_for(rule)
    }

    /// From its last time until it is the same as a new key.
    fn needed_for<A: Algorithm<State = S>>(&self, rule: &A) -> Micros {
        let last = self.stamp.last();
        match rule.billing() {
            Some(billing) => billing.kept_for(&self.state, last),
            None => rule.standing(&self.state, Moment::new(last, last), 0).reset_after,
        }
    }
}
