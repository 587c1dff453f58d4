//! One shard: a mutex around a table for each strategy that has keys here.

use std::any::TypeId;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};

use super::Memory;
use crate::clock::ClockReading;
use crate::rule::{Rule, StrategyInfo};
use crate::strategy::Micros;
use crate::table::{Context, GROUPS, Hashed, KeySpace, Table};

/// Enough that threads seldom meet. A set of shards must fit in the bits of a `u64`.
pub(super) const SHARDS: usize = 64;

/// Aligned so that no two shards share a cache line.
#[repr(align(128))]
pub(super) struct Shard {
    state: Mutex<ShardState>,
    pub(super) due: Due,
}

pub(super) struct ShardState {
    pub(super) tables: Tables,
    /// A call that was held up after reading the clock is decided at this time, or it could bring back
    /// a window that has been swept.
    pub(super) latest: ClockReading,
}

/// Uses bits of the hash that a table's index does not.
pub(super) fn shard_of(key: Hashed) -> usize {
    (key.hash >> 48) as usize % SHARDS
}

impl Shard {
    pub(super) fn new(latest: ClockReading) -> Self {
        let state = ShardState { tables: Tables::default(), latest };
        Self { state: Mutex::new(state), due: Due::new() }
    }
}

impl Memory {
    pub(super) fn lock(&self, shard: usize) -> MutexGuard<'_, ShardState> {
        self.shards[shard].state.lock()
    }

    /// Locks a shard, and gives the time to use while it is held.
    pub(super) fn lock_now(&self, shard: usize) -> (MutexGuard<'_, ShardState>, ClockReading) {
        let mut state = self.lock(shard);
        let latest = state.latest.max(self.clock.read());
        state.latest = latest;
        (state, latest)
    }
}

/// A shard's tables: at most one for each group and strategy, however many policies there are.
#[derive(Default)]
pub(super) struct Tables {
    all: Vec<TableSlot>,
    /// Whether there is a state folder, which must hear of the keys that are removed.
    pub(super) are_saved: bool,
}

/// A table, and what it is found by.
pub(super) struct TableSlot {
    pub(super) group: usize,
    type_id: TypeId,
    pub(super) strategy: &'static str,
    pub(super) table: Box<dyn Table>,
    /// The table has nothing to sweep before this.
    pub(super) due: Micros,
}

impl Tables {
    /// The number of the table for keys of `space` under `rule`.
    pub(super) fn number_under(&mut self, space: &KeySpace, rule: &Rule) -> usize {
        self.number_for(space, rule.strategy(), || rule.info())
    }

    /// The same for the strategy of this type. The table is made if there is none.
    pub(super) fn number_for(
        &mut self,
        space: &KeySpace,
        type_id: TypeId,
        info: impl FnOnce() -> StrategyInfo,
    ) -> usize {
        let found = self.all.iter().position(|it| it.group == space.group && it.type_id == type_id);
        found.unwrap_or_else(|| self.add(space.group, info()))
    }

    pub(super) fn numbers_in(&self, group: usize) -> Vec<usize> {
        (0..self.all.len()).filter(|it| self.all[*it].group == group).collect()
    }

    pub(super) fn get(&self, number: usize) -> &dyn Table {
        &*self.all[number].table
    }

    /// Does `work` on the table with this `number`, and notes if it is then `due` for a sweep sooner.
    #[inline(always)]
    pub(super) fn work_on<T>(
        &mut self,
        number: usize,
        due: &Due,
        cx: &mut Context,
        work: impl FnOnce(&mut dyn Table, &mut Context) -> T,
    ) -> T {
        let slot = &mut self.all[number];
        let result = work(&mut *slot.table, cx);
        if let Some(forget_at) = cx.changed.take().filter(|forget_at| *forget_at < slot.due) {
            slot.due = forget_at;
            due.update(self);
        }
        result
    }

    fn add(&mut self, group: usize, info: StrategyInfo) -> usize {
        let mut table = (info.new_table)();
        if self.are_saved {
            table.take_removed();
        }
        self.all.push(TableSlot {
            group,
            type_id: info.type_id,
            strategy: info.name,
            table,
            due: Micros::NEVER,
        });
        self.all.len() - 1
    }

    /// The tables of one group, or of all.
    pub(super) fn within(&mut self, group: Option<usize>) -> impl Iterator<Item = &mut TableSlot> {
        self.all.iter_mut().filter(move |it| group.is_none_or(|group| it.group == group))
    }
}

/// When a shard next has something to sweep: in each group, and last in any of them. It is written
/// under the shard's lock and read without it, so that finding nothing to sweep takes no lock.
pub(super) struct Due([AtomicU64; GROUPS + 1]);

impl Due {
    fn new() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(Micros::NEVER.get())))
    }

    pub(super) fn within(&self, group: Option<usize>) -> Micros {
        Micros::new(self.0[group.unwrap_or(GROUPS)].load(Relaxed))
    }

    /// Copies the times from `tables`, after one of those has moved.
    pub(super) fn update(&self, tables: &Tables) {
        let mut earliest = [Micros::NEVER; GROUPS + 1];
        for TableSlot { group, due, .. } in &tables.all {
            [*group, GROUPS].into_iter().for_each(|at| earliest[at] = earliest[at].min(*due));
        }
        self.0.iter().zip(earliest).for_each(|(due, time)| due.store(time.get(), Relaxed));
    }
}
