//! All-or-nothing batches in memory, which hold the locks of all their keys' shards at once.

use std::cell::OnceCell;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::Memory;
use super::decide::RoutedCall;
use super::shard::{SHARDS, ShardState, shard_of};
use super::sweep::RoomSearch;
use crate::error::Error;
use crate::policy::Call;
use crate::step::{self, Answer, Decision, Effect, IdStorage, Op, Receipt, RequestId, Storage};
use crate::strategy::Micros;
use crate::table::{Context, Hashed, KeyCall, Shortage, Table};

/// Most batches are this short.
type Few<T> = SmallVec<[T; 4]>;

/// A key that there was no room for.
type Lacking<'a> = (Hashed<'a>, Shortage);

/// What a batch does when a key lacks room. Making room takes other locks, so it has to happen
/// between attempts, and an attempt that will be repeated must count nothing.
#[derive(Clone, Copy, PartialEq)]
enum WhenFull {
    TryAgain,
    Settle,
}

impl Memory {
    /// Counts all of `calls` or none, and none if `vetoed`. No two may have the same policy, key and id.
    pub(crate) fn run_all_or_nothing(
        &self,
        calls: &[Call],
        vetoed: bool,
    ) -> Vec<Result<Answer, Error>> {
        let mut search = RoomSearch::new();
        loop {
            let (answers, lacking) = self.attempt_all(calls, vetoed, WhenFull::TryAgain);
            if lacking.is_empty() {
                return answers;
            }
            let helped = lacking.iter().filter(|(key, it)| self.make_room(*key, *it, &mut search));
            if helped.count() == 0 {
                return self.attempt_all(calls, vetoed, WhenFull::Settle).0;
            }
        }
    }

    /// Also returns the keys that lacked room.
    fn attempt_all<'a>(
        &self,
        calls: &[Call<'a>],
        vetoed: bool,
        when_full: WhenFull,
    ) -> (Vec<Result<Answer, Error>>, Vec<Lacking<'a>>) {
        let keys: Few<_> = calls.iter().map(|call| Hashed::new(call.key)).collect();
        let set = keys.iter().fold(0u64, |set, key| set | 1 << shard_of(*key));
        let members = (0..SHARDS).filter(|shard| set >> shard & 1 == 1);
        let mut guards: Few<_> = members.map(|shard| self.shards[shard].state.lock()).collect();

        // All the items are decided under one version and at one time, the latest of any shard's.
        let version = self.version();
        let latest = guards.iter().map(|state| state.latest).fold(self.clock.read(), Ord::max);
        let times = guards.iter_mut().map(|state| {
            self.catch_up(state, version);
            self.advance(&mut state.latest, latest)
        });
        let Some(&now) = times.collect::<Few<_>>().first() else { return Default::default() };
        let in_force = guards[0].in_force.clone();

        let made: Few<_> = calls.iter().map(|_| OnceCell::new()).collect();
        let routes = itertools::izip!(calls, &keys, &made);
        let routes: Few<_> =
            routes.map(|(call, key, made)| in_force.route(call, *key, made)).collect();
        let items: Few<_> = routes.iter().flatten().map(Item::new).collect();
        let asks: Few<_> = routes.iter().flatten().map(|it| it.picked.terms(it.call.ask)).collect();
        let (vetoed, cx) = (vetoed || items.len() < calls.len(), self.context(now));
        let mut batch = LockedBatch { memory: self, set, guards, items, vetoed, when_full, cx };
        let answers = step::run_batch(&mut batch, &asks);

        let (mut decided, mut lacking) = (answers.into_iter().zip(batch.release()), Vec::new());
        let in_place = routes.iter().zip(keys).filter_map(|(route, key)| match route {
            Ok(_) => decided.next().map(|(answer, item)| {
                lacking.extend(item.shortage.map(|shortage| (key, shortage)));
                answer
            }),
            Err(error) => Some(Err(error.clone())),
        });
        (in_place.collect(), lacking)
    }
}

struct Item<'a> {
    routed: &'a RoutedCall<'a>,
    id: Option<RequestId>,
    /// Whether room has been reserved for an effect that is still not applied.
    holds_room: bool,
    shortage: Option<Shortage>,
}

impl<'a> Item<'a> {
    fn new(routed @ RoutedCall { call, active, .. }: &'a RoutedCall) -> Self {
        let id = call.has_id().then(|| active.entry.request_id(call.id_digest()));
        Self { routed, id, holds_room: false, shortage: None }
    }
}

/// A batch's keys, with their shards locked.
struct LockedBatch<'a, 'b> {
    memory: &'a Memory,
    /// A bit for each shard in `guards`.
    set: u64,
    guards: Few<MutexGuard<'a, ShardState>>,
    items: Few<Item<'b>>,
    vetoed: bool,
    when_full: WhenFull,
    cx: Context<'a>,
}

impl<'b> LockedBatch<'_, 'b> {
    fn work_on<T>(
        &mut self,
        item: usize,
        work: impl FnOnce(&mut dyn Table, &KeyCall, &mut Context) -> T,
    ) -> T {
        let routed = self.items[item].routed;
        let shard = shard_of(routed.key);
        let state = &mut self.guards[(self.set & ((1 << shard) - 1)).count_ones() as usize];
        let (table, due) = (state.tables.number_for(routed), &self.memory.shards[shard].due);
        state
            .tables
            .work_on(table, due, &mut self.cx, |table, cx| work(table, &routed.for_table(), cx))
    }

    /// Gives back the places that were reserved and not used, and then the locks.
    fn release(mut self) -> Few<Item<'b>> {
        for item in 0..self.items.len() {
            if self.items[item].holds_room {
                self.work_on(item, |table, call, cx| table.free_unused(call, cx));
            }
        }
        self.items
    }
}

impl Storage for LockedBatch<'_, '_> {
    fn step(&mut self, item: usize, op: Op) -> (Decision, Effect) {
        let (decision, effect) = self.work_on(item, |table, call, cx| table.step(call, op, cx));
        self.items[item].holds_room |= matches!(effect, Effect::Count { .. });
        if let Some(shortage) = self.cx.shortage.take() {
            self.items[item].shortage = Some(shortage);
            self.vetoed |= self.when_full == WhenFull::TryAgain;
        }
        (decision, effect)
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        self.work_on(item, |table, call, cx| table.apply(call, effect, cx));
        self.items[item].holds_room = false;
    }

    fn vetoes(&self) -> bool {
        self.vetoed
    }
}

impl IdStorage for LockedBatch<'_, '_> {
    fn now(&self) -> Micros {
        self.cx.now.time
    }

    fn recall(&mut self, item: usize) -> Option<Receipt> {
        self.memory.recall(self.items[item].id?, self.now())
    }

    fn remember(&mut self, item: usize, receipt: Option<Receipt>) {
        self.items[item]
            .id
            .into_iter()
            .for_each(|id| self.memory.remember(id, receipt, self.now()));
    }
}
