//! Deciding calls in this daemon's memory.

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::shard::{SHARDS, Slots, shard_of};
use super::slot::{Slot, Times};
use super::{
    Account, Action, Call, Decision, Error, Hashed, Limiter, Micros, Outcome, Reason, batch,
};

/// Several shards held at once.
pub(super) struct Locked<'a> {
    set: u64,
    guards: SmallVec<[MutexGuard<'a, Slots>; 4]>,
    pub(super) times: Times,
}

impl Locked<'_> {
    pub(super) fn get(&mut self, shard: usize) -> &mut Slots {
        &mut self.guards[(self.set & ((1 << shard) - 1)).count_ones() as usize]
    }
}

impl Limiter {
    #[inline(always)]
    pub(crate) fn run(&self, call: &Call) -> Outcome {
        let (key, mut decision) = (Hashed::new(call.key), Decision::default());
        self.run_once(call, key, &mut decision)?;
        if decision.degraded { self.run_when_full(call, key, decision) } else { Ok(decision) }
    }

    /// Decides `calls` in order, each by itself.
    pub(crate) fn run_each<'a>(
        &self,
        calls: impl Iterator<Item = Result<Call<'a>, Error>>,
    ) -> Vec<Outcome> {
        if calls.size_hint().0 < SHARDS {
            return calls.map(|call| self.run(&call?)).collect();
        }
        let calls: Vec<_> = calls.collect();
        self.warm(calls.iter().flatten());
        calls.into_iter().map(|call| self.run(&call?)).collect()
    }

    /// Among many keys, a decision is mostly two cache misses, and taking a lock waits for those
    /// before it. Fetching each shard's keys together first lets their misses overlap.
    fn warm<'a>(&self, calls: impl Iterator<Item = &'a Call<'a>>) {
        let mut calls = calls.peekable();
        let Some(policy) = calls.peek().map(|first| first.policy) else { return };
        let mut hashes: [SmallVec<[u64; 8]>; SHARDS] = std::array::from_fn(|_| SmallVec::new());
        for key in calls.filter(|call| call.policy == policy).map(|call| Hashed::new(call.key)) {
            hashes[shard_of(key)].push(key.hash);
        }
        for (shard, hashes) in self.shards.iter().zip(hashes).filter(|(_, it)| it.len() > 1) {
            if let Some(slot) = shard.slots.lock().get(policy) {
                slot.warm(&hashes);
            }
        }
    }

    /// Counts all of `calls` or none. No two may be for one policy and key.
    pub(crate) fn run_all_or_nothing(&self, calls: &[Call], spoilt: bool) -> Vec<Outcome> {
        let keys: SmallVec<[_; 4]> = calls.iter().map(|call| Hashed::new(call.key)).collect();
        let set = keys.iter().fold(0, |set, &key| set | 1 << shard_of(key));
        let attempt = |spoilt: bool, unless_full: bool| {
            let mut locked = self.lock(set);
            let (times, mut full) = (locked.times, None);
            let outcomes = batch::all_or_nothing(calls, spoilt, |place, call| {
                let (key, mut decision) = (keys[place], Decision::default());
                self.run_locked(locked.get(shard_of(key)), call, key, times, &mut decision)?;
                full = full.or(decision.degraded.then_some(key));
                if decision.degraded && unless_full { Err(Error::MemoryFull) } else { Ok(decision) }
            });
            (outcomes, full)
        };
        // Making room takes other locks, so a first attempt that lacks room is made to count nothing.
        let (outcomes, full) = attempt(spoilt, true);
        let Some(key) = full else { return outcomes };
        if !spoilt && batch::passes(calls, &outcomes) {
            return outcomes;
        }
        self.make_room(key, || attempt(true, false).1.is_none());
        attempt(spoilt, false).0
    }

    /// The clock is read under the lock, or a delayed call could bring back a swept window.
    #[inline(always)]
    fn run_once(&self, call: &Call, key: Hashed, answer: &mut Decision) -> Result<(), Error> {
        let mut slots = self.shards[shard_of(key)].slots.lock();
        let times = self.times(slots.advance(self.now()));
        self.run_locked(&mut slots, call, key, times, answer)
    }

    #[cold]
    fn run_when_full(&self, call: &Call, key: Hashed, mut decision: Decision) -> Outcome {
        let mut ran = Ok(());
        self.make_room(key, || {
            ran = self.run_once(call, key, &mut decision);
            ran.is_err() || !decision.degraded
        });
        ran?;
        if call.action == Action::Charge && decision.degraded {
            Err(Error::MemoryFull)
        } else {
            Ok(decision)
        }
    }

    #[inline(always)]
    fn run_locked(
        &self,
        slots: &mut Slots,
        call: &Call,
        key: Hashed,
        times: Times,
        answer: &mut Decision,
    ) -> Result<(), Error> {
        slots.changed = true;
        let slot = match slots.get(call.policy) {
            Some(slot) => slot,
            None => self.add_slot(slots, call.policy, key)?,
        };
        let (strategy, mut cx) = slot.open(key, times);
        strategy.run(call, &mut cx, answer)?;
        let due = cx.due;
        slot.note_due(due);
        self.shards[shard_of(key)].note_due(due);
        if answer.reason == Some(Reason::MemoryFull) {
            answer.allowed = self.options.allow_when_full;
        }
        if slot.shadow {
            answer.make_shadow();
        }
        Ok(())
    }

    #[cold]
    fn add_slot<'a>(
        &self,
        slots: &'a mut Slots,
        policy: &str,
        key: Hashed,
    ) -> Result<&'a mut Slot, Error> {
        let catalog = self.catalog.read();
        let listing = catalog.get(policy)?;
        let account = Account::new(self.memory.clone(), listing.keys.clone());
        // If it stays empty, the next sweep removes it.
        self.shards[shard_of(key)].note_due(self.now());
        Ok(slots.insert(policy, Slot::new(listing.policy.clone(), account)))
    }

    /// Runs `act` on the slot of `policy` that holds `key`.
    pub(super) fn with_slot<T>(
        &self,
        policy: &str,
        key: Hashed,
        act: impl FnOnce(&mut Slot) -> T,
    ) -> Result<T, Error> {
        let mut slots = self.shards[shard_of(key)].slots.lock();
        Ok(act(match slots.get(policy) {
            Some(slot) => slot,
            None => self.add_slot(&mut slots, policy, key)?,
        }))
    }

    /// Locks the shards whose bits are in `set`.
    pub(super) fn lock(&self, set: u64) -> Locked<'_> {
        let members = (0..SHARDS).filter(|shard| set >> shard & 1 == 1);
        let mut guards: SmallVec<_> =
            members.map(|shard| self.shards[shard].slots.lock()).collect();
        let latest = |now, slots: &mut MutexGuard<Slots>| slots.advance(now);
        let now = guards.iter_mut().fold(self.now(), latest);
        guards.iter_mut().for_each(|slots| _ = slots.advance(now));
        Locked { set, guards, times: self.times(now) }
    }

    #[inline]
    pub(crate) fn times(&self, now: Micros) -> Times {
        Times { now, replay_grace: self.options.replay_grace }
    }
}
