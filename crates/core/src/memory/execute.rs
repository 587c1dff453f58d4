//! Deciding calls in memory: locking their keys' shards, and making room for a key that lacks it.
//!
//! The few `inline(always)` in this crate lie along a decision's way through here, and keep its answer from being
//! copied at each layer. They take 5% off a decision, which the `stream` benchmark needs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::namespaces::Namespaces;
use super::prefetch::PREFETCHED_KEYS;
use super::shard::{ShardState, shard_of};
use super::sweep::RoomSearch;
use super::{Memory, SavedId};
use crate::clock::ClockReading;
use crate::error::Error;
use crate::pipeline::{Answers, Mode, PendingAnswers, Prepared, UsageStore};
use crate::step::{self, Action, Answer, Effect, HeldKeys, IdSlot, IdUse, Op, Receipt};
use crate::strategy::Micros;
use crate::table::{Context, Hashed, KeyCall, KeySpace, Purpose, Room, Shortage, Table};

/// A call with the place of its key.
pub(super) struct Item<'a> {
    pub(super) call: &'a Prepared<'a>,
    pub(super) for_table: KeyCall<'a>,
    /// The places of its shard among those that are locked, and of its table in that shard.
    table: (usize, usize),
    /// Whether its key was added for an effect that is still not applied.
    holds_room: bool,
    shortage: Option<Shortage>,
}

/// Decides one batch after another, each with its shards locked.
struct LockedBatch<'a, 'b> {
    memory: &'a Memory,
    namespaces: &'a Namespaces,
    reading: ClockReading,
    /// Each with its number, in order.
    shards: SmallVec<[(usize, MutexGuard<'a, ShardState>); 1]>,
    items: &'a mut [Item<'b>],
    is_vetoed: bool,
    /// Whether a key that lacks room gets another attempt, in which case this one must count nothing.
    will_retry: bool,
    cx: Context<'a>,
}

impl UsageStore for Memory {
    fn execute(&self, calls: &[Prepared], mode: Mode, _: Option<Instant>) -> PendingAnswers {
        Box::pin(std::future::ready(self.decide(calls, mode)))
    }
}

impl Memory {
    /// [`UsageStore::execute`], for a caller that need not wait. The calls came together, so the clock is
    /// read once.
    pub fn decide(&self, calls: &[Prepared], mode: Mode) -> Answers {
        let namespaces = self.namespaces.read();
        if let Ok(items) = items_of(calls, &namespaces) {
            return self.decide_items(items, mode, &namespaces);
        }
        drop(namespaces);
        let namespaces = self.open_spaces(calls.iter().map(Prepared::address));
        match items_of(calls, &namespaces) {
            Ok(items) => self.decide_items(items, mode, &namespaces),
            // Only a call that has waited on a store can be so out of date.
            Err(call) => {
                let erased = format!("the policy {} changed during the call", call.policy.name);
                vec![Err(Error::Unavailable(erased)); calls.len()]
            }
        }
    }

    fn decide_items(&self, mut items: Vec<Item>, mode: Mode, namespaces: &Namespaces) -> Answers {
        if mode == Mode::Vetoed {
            items.iter_mut().for_each(|item| item.for_table.counts = false);
        }
        let (count, reading) = (items.len(), self.clock.read());
        let (mut answers, shards, cx) =
            (Vec::with_capacity(count), SmallVec::new(), self.context(reading));
        let mut batch = LockedBatch {
            memory: self,
            namespaces,
            reading,
            shards,
            items: &mut [],
            is_vetoed: false,
            will_retry: true,
            cx,
        };
        let together = if mode == Mode::Each { 1 } else { count.max(1) };
        for next in items.chunks_mut(together.max(PREFETCHED_KEYS)) {
            self.prefetch(next);
            for items in next.chunks_mut(together) {
                batch.items = items;
                batch.decide(mode == Mode::Vetoed, &mut answers);
            }
        }
        answers
    }
}

/// It fails with the first call whose key space is not open.
fn items_of<'a>(
    calls: &'a [Prepared],
    namespaces: &'a Namespaces,
) -> Result<Vec<Item<'a>>, &'a Prepared<'a>> {
    let mut items = Vec::with_capacity(calls.len());
    let is_alike = |one: &Prepared, other: &Prepared| {
        one.label == other.label && Arc::ptr_eq(&one.policy, &other.policy)
    };
    for alike in calls.chunk_by(is_alike) {
        let Prepared { policy, label, .. } = &alike[0];
        let space = namespaces.space(policy.namespace(), *label).ok_or(&alike[0])?;
        let max_keys = policy.settings().max_keys.and_then(|max| usize::try_from(max).ok());
        // IPv4 and IPv6 have a space each.
        let other = max_keys.and(policy.own_labels.iter().find(|it| *it != label));
        let shared_with = other.and_then(|it| namespaces.space(policy.namespace(), *it));
        let room = Room::Capped { max_keys: max_keys.unwrap_or(usize::MAX), shared_with };
        items.extend(alike.iter().map(|call| Item::new(call, space, room)));
    }
    Ok(items)
}

impl<'a> Item<'a> {
    fn new(call: &'a Prepared, space: &'a KeySpace, room: Room<'a>) -> Self {
        let for_table = KeyCall {
            key: Hashed::new(&*call.key),
            space,
            rule: call.rule.algorithm(),
            dry_run: call.ask.dry_run,
            counts: call.may_count(),
            room: if call.has_override { Room::Always } else { room },
        };
        Self { call, for_table, table: (0, 0), holds_room: false, shortage: None }
    }

    pub(super) fn shard(&self) -> usize {
        shard_of(self.for_table.key)
    }
}

impl LockedBatch<'_, '_> {
    /// Making room takes other shards' locks, so it happens between attempts.
    fn decide(&mut self, is_vetoed: bool, answers: &mut Answers) {
        let (memory, start, mut search) = (self.memory, answers.len(), RoomSearch::new());
        self.will_retry = true;
        loop {
            self.is_vetoed = is_vetoed;
            self.lock();
            step::run(self, answers);
            self.unlock();
            if self.items.iter().all(|item| item.shortage.is_none()) {
                return;
            } else if !self.will_retry {
                break;
            }
            answers.truncate(start);
            let lacking = self
                .items
                .iter_mut()
                .filter_map(|item| Some((item.for_table.key, item.shortage.take()?)));
            self.will_retry = lacking
                .filter(|(key, it)| memory.make_room(*key, *it, self.namespaces, &mut search))
                .count()
                > 0;
        }
        // A charge or a refund has no verdict to say it with.
        for (item, answer) in self.items.iter().zip(&mut answers[start..]) {
            if item.shortage.is_some() && !item.call.ask.op.action.has_verdict() {
                *answer = Err(Error::MemoryFull);
            }
        }
    }

    /// Locks the items' shards, in order. All the items are then decided at one time, the latest of any shard's.
    fn lock(&mut self) {
        let mut latest = self.reading;
        let mut wanted = self.items.iter().fold(0u64, |bits, item| bits | 1 << item.shard());
        while wanted != 0 {
            let shard = wanted.trailing_zeros() as usize;
            let state = self.memory.lock(shard);
            (latest, wanted) = (latest.max(state.latest), wanted & (wanted - 1));
            self.shards.push((shard, state));
        }
        self.shards.iter_mut().for_each(|(_, state)| state.latest = latest);
        self.cx.now = self.memory.step_time(latest);
        for item in &mut *self.items {
            let held = self.shards.partition_point(|(number, _)| *number < item.shard());
            item.table = (
                held,
                self.shards[held].1.tables.number_under(item.for_table.space, &item.call.rule),
            );
        }
    }

    #[inline(always)]
    fn work_on<T>(
        &mut self,
        item: usize,
        work: impl FnOnce(&mut dyn Table, &KeyCall, &mut Context) -> T,
    ) -> T {
        let Item { for_table, table: (held, table), .. } = &self.items[item];
        let (shard, state) = &mut self.shards[*held];
        state.tables.work_on(*table, &self.memory.shards[*shard].due, &mut self.cx, |table, cx| {
            work(table, for_table, cx)
        })
    }

    /// Takes away what `op` would have counted, if there is no room to remember its request id.
    fn reserve_id(&mut self, item: usize, op: Op, (answer, effect): &mut (Answer, Effect)) {
        let Item { call, for_table: KeyCall { space, dry_run, .. }, .. } = self.items[item];
        let leaves_receipt = op.cost > 0 && op.action != Action::Renew && answer.fits();
        let Some(digest) = call.ask.id.digest().filter(|_| leaves_receipt) else { return };
        let bytes = self.memory.id_growth(digest, &call.key, call.id_ttl());
        if self.cx.account.reserve(bytes, &space.holding, Purpose::KnownKey, dry_run) {
            return;
        }
        self.memory.ids.refused.fetch_add((!self.will_retry).into(), Relaxed);
        let (unchanged, _) = self.work_on(item, |table, call, cx| table.step(call, op.look(), cx));
        (self.cx.shortage, *effect) = (Some(Shortage::Bytes), Effect::None);
        answer.lack_room(&unchanged, self.cx.allow_when_full);
    }

    /// Gives back the room that was reserved and not used, and then the locks.
    fn unlock(&mut self) {
        for item in 0..self.items.len() {
            if std::mem::take(&mut self.items[item].holds_room) {
                self.work_on(item, |table, call, cx| table.free_unused(call, cx));
            }
        }
        self.cx.account.settle();
        self.shards.clear();
    }
}

impl HeldKeys for LockedBatch<'_, '_> {
    fn item_count(&self) -> usize {
        self.items.len()
    }

    fn call(&self, item: usize) -> &Prepared<'_> {
        self.items[item].call
    }

    fn now(&self) -> Micros {
        self.cx.now.time
    }

    #[inline(always)]
    fn step(&mut self, item: usize, op: Op) -> (Answer, Effect) {
        let mut stepped = self.work_on(item, |table, call, cx| table.step(call, op, cx));
        if let IdUse::Once(_) = self.ask(item).id {
            self.reserve_id(item, op, &mut stepped);
        }
        self.items[item].holds_room |= std::mem::take(&mut self.cx.has_added_key);
        if let Some(shortage) = self.cx.shortage.take() {
            self.items[item].shortage = Some(shortage);
            self.is_vetoed |= self.will_retry || !op.action.has_verdict();
        }
        stepped
    }

    fn step_again(&mut self, item: usize, op: Op) -> (Answer, Effect) {
        self.work_on(item, |table, call, cx| {
            table.step(&KeyCall { room: Room::Always, ..*call }, op, cx)
        })
    }

    #[inline(always)]
    fn apply(&mut self, item: usize, effect: Effect) {
        self.work_on(item, |table, call, cx| table.apply(call, effect, cx));
        self.items[item].holds_room &= matches!(effect, Effect::None);
    }

    fn is_vetoed(&self) -> bool {
        self.is_vetoed
    }

    fn receipt(&mut self, item: usize, slot: IdSlot) -> Option<Receipt> {
        self.memory.find_id(self.call(item).digest(slot)?, self.now()).map(|it| it.receipt)
    }

    fn set_receipt(&mut self, item: usize, slot: IdSlot, receipt: Option<Receipt>) {
        let (Item { call, for_table, .. }, now) = (&self.items[item], self.now());
        let Some(digest) = call.digest(slot) else { return };
        let Some(receipt) = receipt else { return self.memory.remove_id(digest, now) };
        let id = SavedId {
            digest,
            key: call.key.as_ref().into(),
            forget_at: now + call.id_ttl(),
            receipt,
        };
        self.memory.add_id(id, Some(for_table.space.holding.clone()), now);
    }
}
