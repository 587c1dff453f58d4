//! One policy's share of one shard.

use std::sync::Arc;

use hashbrown::HashTable;

use super::budget::{Account, Footprint};
use super::keys::{Hashed, Key};
use super::object::{Context, Strategy};
use super::policy::{Generation, Override, Policy};
use super::{Action, Call, Micros, Rule};

pub(super) struct Slot {
    pub(super) shadow: bool,
    strategy: Box<dyn Strategy>,
    /// An overridden key has a strategy object of its own.
    overrides: HashTable<Overridden>,
    account: Account,
    sweep: OverrideSweep,
    policy: Arc<Policy>,
}

/// The state of the sweep through the overrides, which has to visit each of them.
#[derive(Default)]
struct OverrideSweep {
    buckets_left: usize,
    /// The earliest that an overridden key is forgotten, of those not still to be visited.
    due: Micros,
    /// A full memory asks for sweeps all the time, and this one would gain it next to nothing.
    rest_until: Micros,
}

const REST: Micros = Micros::from_secs(1);

struct Overridden {
    key: Key,
    strategy: Box<dyn Strategy>,
    generation: Generation,
}

/// The times that hold for every call made under one taking of the locks.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub(crate) now: Micros,
    pub(crate) replay_grace: Micros,
}

impl Times {
    #[inline]
    pub(crate) fn context<'a>(self, key: Hashed<'a>, account: &'a mut Account) -> Context<'a> {
        Context { key, now: self.now, replay_grace: self.replay_grace, account, due: Micros::NEVER }
    }
}

/// Where a walk over a slot's usage has got to.
#[derive(Clone, Copy)]
pub(super) enum Cursor {
    Keys { below: usize },
    Overrides { bucket: usize, of: usize },
}

impl Cursor {
    pub(super) const START: Self = Self::Keys { below: usize::MAX };
}

impl Slot {
    pub(super) fn new(policy: Arc<Policy>, account: Account) -> Self {
        Self {
            shadow: policy.settings.shadow,
            strategy: policy.settings.rule.for_many_keys(),
            overrides: HashTable::new(),
            account,
            sweep: OverrideSweep::default(),
            policy,
        }
    }

    /// The strategy object that decides for `key`, and its context.
    #[inline(always)]
    pub(super) fn open<'a>(
        &'a mut self,
        key: Hashed<'a>,
        times: Times,
    ) -> (&'a mut dyn Strategy, Context<'a>) {
        let overridden = match self.overrides.is_empty() {
            true => None,
            false => self.overrides.find_mut(key.hash, |it| it.key.is(key.bytes)),
        };
        let strategy = overridden.map_or(&mut self.strategy, |it| &mut it.strategy);
        (&mut **strategy, times.context(key, &mut self.account))
    }

    pub(super) fn warm(&self, hashes: &[u64]) {
        self.strategy.warm(hashes);
        let overridden = hashes.iter().filter_map(|&hash| self.overrides.find(hash, |_| true));
        overridden.for_each(|it| it.strategy.warm(&[]));
    }

    /// The generation that `key`'s usage is filed under.
    pub(super) fn generation(&self, key: Hashed) -> Generation {
        let overridden = self.overrides.find(key.hash, |it| it.key.is(key.bytes));
        self.policy.filed_under(overridden.map_or(self.policy.generation, |it| it.generation))
    }

    /// Moves to `policy`. Returns usage that it does not keep, to be freed once the locks are off.
    pub(super) fn switch(
        &mut self,
        policy: Arc<Policy>,
        times: Times,
    ) -> Option<Box<dyn Strategy>> {
        let old = std::mem::replace(&mut self.policy, policy);
        let new = &self.policy;
        self.shadow = new.settings.shadow;
        if old.epoch != new.epoch {
            for overridden in &mut self.overrides {
                let mut cx = times.context(Hashed::new(""), &mut self.account);
                forget(&mut *overridden.strategy, &mut cx);
            }
        }
        if old.filed_under(old.generation) == new.filed_under(new.generation) {
            self.strategy.retune(&new.settings.rule);
            return None;
        }
        self.account.replace(self.strategy.footprint(), Footprint::NONE);
        Some(std::mem::replace(&mut self.strategy, new.settings.rule.for_many_keys()))
    }

    /// Gives `key` the override `new`, or none, and carries its usage over if `keep_usage`.
    pub(super) fn set_override(
        &mut self,
        key: Hashed,
        new: Option<&Override>,
        keep_usage: bool,
        times: Times,
    ) {
        let mut stored = Vec::new();
        let (old, mut cx) = self.open(key, times);
        let kept = keep_usage && old.export(key, &mut stored).is_some();
        forget(old, &mut cx);
        if let Ok(old) = self.overrides.find_entry(key.hash, |it| it.key.is(key.bytes)) {
            old.remove();
        }
        if let Some(Override { rule, generation }) = new {
            let strategy = Rule::for_one_key(rule);
            let new = Overridden { key: Key::new(key.bytes), strategy, generation: *generation };
            self.overrides.insert_unique(key.hash, new, |it| it.key.hash());
        }
        if kept {
            let (new, mut cx) = self.open(key, times);
            // Usage that the new rule cannot read is usage that does not carry over.
            _ = new.import(&stored, &mut cx);
        }
        // Entries may have moved behind the sweep.
        self.sweep.due = Micros::ZERO;
    }

    /// Notes that a key is due at `due`, in case a sweep of the overrides has already passed it.
    #[inline(always)]
    pub(super) fn note_due(&mut self, due: Micros) {
        if due < self.sweep.due {
            self.sweep.due = due;
        }
    }

    /// As `Keys::sweep`, except that `None` says there is more to do.
    pub(super) fn sweep(&mut self, now: Micros, effort: &mut usize) -> Option<Micros> {
        let due = self.strategy.sweep(now, effort, &mut self.account);
        if due <= now {
            return None;
        }
        if self.overrides.is_empty() {
            return Some(due);
        }
        if self.sweep.buckets_left == 0 && self.sweep.due.max(self.sweep.rest_until) <= now {
            let buckets_left = self.overrides.num_buckets();
            self.sweep = OverrideSweep { buckets_left, due: Micros::NEVER, rest_until: now + REST };
        }
        while let Some(bucket) = self.sweep.buckets_left.checked_sub(1) {
            *effort = effort.checked_sub(1)?;
            self.sweep.buckets_left = bucket;
            if let Some(overridden) = self.overrides.get_bucket_mut(bucket) {
                let due = overridden.strategy.sweep(now, effort, &mut self.account);
                self.note_due(due);
            }
        }
        Some(due.min(self.sweep.due.max(self.sweep.rest_until)))
    }

    /// Shows about `count` keys with their generation and stored form; returns where to go on from.
    pub(super) fn walk(
        &self,
        from: Cursor,
        count: usize,
        now: Micros,
        mut show: impl FnMut(Generation, &[u8], &[u8]),
    ) -> Option<Cursor> {
        let buckets = self.overrides.num_buckets();
        match from {
            Cursor::Keys { below } => {
                let generation = self.policy.filed_under(self.policy.generation);
                let mut show = |key: &[u8], stored: &[u8]| show(generation, key, stored);
                match self.strategy.walk(below, count, now, &mut show) {
                    0 if self.overrides.is_empty() => None,
                    0 => Some(Cursor::Overrides { bucket: 0, of: buckets }),
                    below => Some(Cursor::Keys { below }),
                }
            }
            Cursor::Overrides { bucket, of } => {
                // A table that grew has moved its entries, so the walk starts over.
                let start = if of == buckets { bucket } else { 0 };
                for it in (start..start + count).filter_map(|at| self.overrides.get_bucket(at)) {
                    let generation = self.policy.filed_under(it.generation);
                    let mut show =
                        |_: &[u8], stored: &[u8]| show(generation, it.key.bytes(), stored);
                    it.strategy.walk(1, 1, now, &mut show);
                }
                let bucket = start + count;
                (bucket < buckets).then_some(Cursor::Overrides { bucket, of: buckets })
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.overrides.is_empty() && self.strategy.footprint().keys == 0
    }

    /// Gives its keys and bytes back to the budgets, ahead of being freed.
    pub(super) fn close(&mut self) {
        self.account.close();
    }
}

fn forget(strategy: &mut dyn Strategy, cx: &mut Context) {
    _ = strategy.run(
        &Call { action: Action::Reset, ..Call::allow("", "") },
        cx,
        &mut Default::default(),
    );
}
