//! Deciding calls in memory: locking their keys' shards, and making room for a key that lacks it.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::shard::{ShardState, shard_of};
use super::sweep::RoomSearch;
use super::{Memory, SpacesByPolicy};
use crate::clock::ClockReading;
use crate::error::Error;
use crate::pipeline::{Answers, Mode, PendingAnswers, Prepared, UsageStore};
use crate::step::{self, Action, Answer, Ask, Effect, HeldKeys, Op, Receipt};
use crate::strategy::Micros;
use crate::table::{Context, Hashed, KeyCall, KeySpace, Room, Shortage, Table};

/// A call with the place of its key.
struct Item<'a> {
    call: &'a Prepared<'a>,
    key: Hashed<'a>,
    space: &'a KeySpace,
    /// Whether room has been reserved for an effect that is still not applied.
    holds_room: bool,
    shortage: Option<Shortage>,
}

/// A batch's items, with their shards locked.
struct LockedBatch<'a, 'b> {
    memory: &'a Memory,
    /// Each with its number, in order.
    shards: SmallVec<[(usize, MutexGuard<'a, ShardState>); 1]>,
    items: &'a mut [Item<'b>],
    is_vetoed: bool,
    /// Whether a key that lacks room gets another attempt, in which case this one must count nothing.
    will_retry: bool,
    cx: Context<'a>,
}

impl UsageStore for Memory {
    fn execute(&self, calls: &[Prepared], mode: Mode) -> PendingAnswers {
        Box::pin(std::future::ready(self.decide(calls, mode)))
    }
}

impl Memory {
    /// [`UsageStore::execute`], for a caller that need not wait. The calls came together, so the clock is
    /// read once.
    pub fn decide(&self, calls: &[Prepared], mode: Mode) -> Answers {
        let (spaces, reading) = (self.spaces_by_policy.read(), self.clock.read());
        let items: Result<Vec<_>, _> = calls.iter().map(|call| Item::new(call, &spaces)).collect();
        let mut items = match items {
            Ok(items) => items,
            Err(error) => return vec![Err(error); calls.len()],
        };
        let mut answers = Vec::with_capacity(calls.len());
        for batch in items.chunks_mut(if mode == Mode::Each { 1 } else { calls.len().max(1) }) {
            self.decide_batch(batch, mode == Mode::Vetoed, reading, &mut answers);
        }
        answers
    }

    /// Making room takes other shards' locks, so it happens between attempts.
    fn decide_batch(
        &self,
        items: &mut [Item],
        is_vetoed: bool,
        reading: ClockReading,
        answers: &mut Answers,
    ) {
        let (start, mut search, mut will_retry) = (answers.len(), RoomSearch::new(), true);
        loop {
            let mut batch = LockedBatch::new(self, items, reading, is_vetoed, will_retry);
            step::run(&mut batch, answers);
            batch.release();
            if !will_retry || items.iter().all(|item| item.shortage.is_none()) {
                break;
            }
            answers.truncate(start);
            self.trim_ids(reading.time);
            let lacking =
                items.iter_mut().filter_map(|item| Some((item.key, item.shortage.take()?)));
            will_retry =
                lacking.filter(|(key, it)| self.make_room(*key, *it, &mut search)).count() > 0;
        }
        // A charge has no verdict to say it with.
        for (item, answer) in items.iter().zip(&mut answers[start..]) {
            if item.shortage.is_some() && item.call.ask.op.action == Action::Charge {
                *answer = Err(Error::MemoryFull);
            }
        }
    }
}

impl<'a> Item<'a> {
    /// Finds the call's key space. That fails only if the policy started fresh or went while the call waited
    /// on a store.
    fn new(call: &'a Prepared, spaces: &'a SpacesByPolicy) -> Result<Self, Error> {
        let space = spaces.get(&call.policy.name).filter(|it| it.label == call.policy.own_label());
        let changed = || {
            Error::Unavailable(format!("the policy {} changed during the call", call.policy.name))
        };
        let (key, space) = (Hashed::new(&*call.key), space.map(Arc::as_ref).ok_or_else(changed)?);
        Ok(Self { call, key, space, holds_room: false, shortage: None })
    }

    fn for_table(&self) -> KeyCall<'a> {
        let Self { call, key, space, .. } = *self;
        let max_keys = call.policy.settings().max_keys.and_then(|max| usize::try_from(max).ok());
        let room = match call.has_override {
            true => Room::Always,
            false => Room::Capped { max_keys: max_keys.unwrap_or(usize::MAX) },
        };
        KeyCall { key, space, rule: call.rule.algorithm(), dry_run: call.ask.dry_run, room }
    }
}

impl<'a, 'b> LockedBatch<'a, 'b> {
    fn new(
        memory: &'a Memory,
        items: &'a mut [Item<'b>],
        reading: ClockReading,
        is_vetoed: bool,
        will_retry: bool,
    ) -> Self {
        let mut numbers: SmallVec<[_; 1]> = items.iter().map(|item| shard_of(item.key)).collect();
        numbers.sort_unstable();
        let mut shards: SmallVec<[_; 1]> =
            numbers.into_iter().dedup().map(|it| (it, memory.lock(it))).collect();
        // All the items are decided at one time, the latest of any shard's.
        let latest = shards.iter().map(|(_, state)| state.latest).fold(reading, Ord::max);
        shards.iter_mut().for_each(|(_, state)| state.latest = latest);
        Self { memory, shards, items, is_vetoed, will_retry, cx: memory.context(latest) }
    }

    fn work_on<T>(
        &mut self,
        item: usize,
        work: impl FnOnce(&mut dyn Table, &KeyCall, &mut Context) -> T,
    ) -> T {
        let (item, shard) = (&self.items[item], shard_of(self.items[item].key));
        let held = self.shards.partition_point(|(number, _)| *number < shard);
        let (tables, due) = (&mut self.shards[held].1.tables, &self.memory.shards[shard].due);
        tables.work_on(item.space, &item.call.rule, due, &mut self.cx, |table, cx| {
            work(table, &item.for_table(), cx)
        })
    }

    /// Gives back the room that was reserved and not used, and then the locks.
    fn release(mut self) {
        for item in 0..self.items.len() {
            if std::mem::take(&mut self.items[item].holds_room) {
                self.work_on(item, |table, call, cx| table.free_unused(call, cx));
            }
        }
    }
}

impl HeldKeys for LockedBatch<'_, '_> {
    fn item_count(&self) -> usize {
        self.items.len()
    }

    fn ask(&self, item: usize) -> Ask {
        self.items[item].call.ask
    }

    fn now(&self) -> Micros {
        self.cx.now.time
    }

    fn step(&mut self, item: usize, op: Op) -> (Answer, Effect) {
        let stepped = self.work_on(item, |table, call, cx| table.step(call, op, cx));
        self.items[item].holds_room |= matches!(stepped.1, Effect::Count { .. });
        if let Some(shortage) = self.cx.shortage.take() {
            self.items[item].shortage = Some(shortage);
            self.is_vetoed |= self.will_retry;
        }
        stepped
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        self.work_on(item, |table, call, cx| table.apply(call, effect, cx));
        self.items[item].holds_room = false;
    }

    fn is_vetoed(&self) -> bool {
        self.is_vetoed
    }

    fn receipt(&mut self, item: usize) -> Option<Receipt> {
        self.memory.find_id(self.ask(item).id.digest()?, self.now()).map(|it| it.receipt)
    }

    fn set_receipt(&mut self, item: usize, receipt: Option<Receipt>) {
        let (call, now) = (self.items[item].call, self.now());
        if let Some(digest) = call.ask.id.digest() {
            self.memory.set_receipt(
                digest,
                receipt.map(|it| (it, now + call.policy.settings().id_ttl)),
                now,
            );
        }
    }
}
