//! Deciding calls in memory: taking the locks, picking the rule, and handing the call to its table.

use smallvec::SmallVec;

use super::in_force::Placed;
use super::shard::{Due, SHARDS, ShardState, Tables, shard_of};
use super::sweep::RoomSearch;
use super::{InForce, Memory};
use crate::error::Error;
use crate::policy::{Call, Picked};
use crate::rule::Rule;
use crate::step::{Action, Now, Verdict};
use crate::table::{Account, Context, Hashed, KeyCall, Room, Shortage, Table};

/// A verdict, and what was short if its key lacked room.
type Attempt = (Verdict, Option<Shortage>);

/// A call with its rule picked, ready for a table.
pub(super) struct Routed<'a> {
    rule: &'a Rule,
    pub(super) call: KeyCall<'a>,
}

impl InForce {
    #[inline(always)]
    pub(super) fn route<'a>(
        &'a self,
        call: &Call<'a>,
        key: Hashed<'a>,
    ) -> Result<Routed<'a>, Error> {
        let Placed { entry, space } = self.get(call.policy)?;
        let Picked { rule, is_overridden, ask } = entry.pick(call, key)?;
        let max_keys = entry.record.policy.max_keys.and_then(|max| usize::try_from(max).ok());
        let room = match is_overridden {
            true => Room::Always,
            false => Room::Capped { max_keys: max_keys.unwrap_or(usize::MAX) },
        };
        Ok(Routed { rule, call: KeyCall { key, space, rule: rule.algorithm(), ask, room } })
    }
}

impl Tables {
    /// Does `work` on the table that holds the call's key, and notes what it changed.
    #[inline(always)]
    pub(super) fn work_on<T>(
        &mut self,
        routed: &Routed,
        due: &Due,
        cx: &mut Context,
        work: impl FnOnce(&mut dyn Table, &KeyCall, &mut Context) -> T,
    ) -> T {
        let slot = self.of(routed.call.space.group, routed.rule);
        let result = work(&mut *slot.table, &routed.call, cx);
        if let Some(forget_at) = cx.changed.take() {
            if forget_at < slot.due {
                slot.due = forget_at;
                due.update(self);
            }
            self.changed = true;
        }
        result
    }
}

impl Memory {
    /// Decides one call.
    #[inline(always)]
    pub(crate) fn run(&self, call: &Call) -> Result<Verdict, Error> {
        let key = Hashed::new(call.key);
        match self.attempt(call, key)? {
            (verdict, None) => Ok(verdict),
            lacking_room => self.run_when_full(call, key, lacking_room),
        }
    }

    /// Decides `calls` in order, each by itself.
    pub(crate) fn run_each(&self, calls: &[Result<Call, Error>]) -> Vec<Result<Verdict, Error>> {
        if calls.len() >= SHARDS {
            self.prefetch(calls.iter().flatten());
        }
        calls.iter().map(|call| self.run(call.as_ref().map_err(Error::clone)?)).collect()
    }

    #[inline(always)]
    fn attempt(&self, call: &Call, key: Hashed) -> Result<Attempt, Error> {
        let shard = &self.shards[shard_of(key)];
        let (mut state, now) = self.lock(shard);
        let ShardState { in_force, tables, .. } = &mut *state;
        let routed = in_force.route(call, key)?;
        let mut cx = self.context(now);
        let decision =
            tables.work_on(&routed, &shard.due, &mut cx, |table, call, cx| table.run(call, cx));
        Ok((routed.call.ask.verdict(decision), cx.shortage))
    }

    /// Making room takes other shards' locks, so it happens between attempts.
    #[cold]
    fn run_when_full(
        &self,
        call: &Call,
        key: Hashed,
        mut attempt: Attempt,
    ) -> Result<Verdict, Error> {
        let mut search = RoomSearch::new();
        while attempt.1.is_some_and(|shortage| self.make_room(key, shortage, &mut search)) {
            attempt = self.attempt(call, key)?;
        }
        match attempt {
            (_, Some(_)) if call.ask.op.action == Action::Charge => Err(Error::MemoryFull),
            (verdict, _) => Ok(verdict),
        }
    }

    /// Loads these calls' overrides and keys into the cache ahead of deciding them.
    ///
    /// Among many keys a decision is mostly cache misses, and taking a lock waits for those before
    /// it. Fetched together, with one lock for each shard, the misses overlap.
    fn prefetch<'a>(&self, calls: impl Iterator<Item = &'a Call<'a>>) {
        let (in_force, mut calls) = (self.in_force(), calls.peekable());
        let Some(policy) = calls.peek().map(|first| first.policy) else { return };
        let Ok(Placed { entry, space }) = in_force.get(policy) else { return };
        let keys = calls.filter(|call| call.policy == policy).map(|call| Hashed::new(call.key));
        let keys: Vec<_> = keys.collect();
        if entry.overrides.len() > 0 {
            keys.iter().for_each(|key| entry.overrides.prefetch(*key));
            let overrides: Vec<_> =
                keys.iter().filter_map(|key| entry.overrides.find(*key)).collect();
            overrides.iter().for_each(|it| _ = std::hint::black_box(it.rule.limit()));
        }

        let mut hashes: [SmallVec<[u64; 8]>; SHARDS] = std::array::from_fn(|_| SmallVec::new());
        keys.iter().for_each(|key| hashes[shard_of(*key)].push(key.hash_in(space.id)));
        for (shard, hashes) in self.shards.iter().zip(hashes).filter(|(_, it)| it.len() > 1) {
            let mut state = shard.state.lock();
            state.tables.of(space.group, &entry.record.policy.rule).table.prefetch(&hashes);
        }
    }

    #[inline(always)]
    pub(super) fn context(&self, now: Now) -> Context<'_> {
        Context {
            now,
            account: self.account(),
            allow_when_full: self.allow_when_full,
            changed: None,
            shortage: None,
        }
    }

    #[inline(always)]
    pub(super) fn account(&self) -> Account<'_> {
        self.budget.account()
    }
}
