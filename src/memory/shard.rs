//! One shard: a mutex around a table for each strategy that has keys here.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::publish::Handover;
use super::{InForce, Memory};
use crate::clock::Reading;
use crate::rule::Rule;
use crate::step::Now;
use crate::strategy::Micros;
use crate::table::{GROUPS, Hashed, Table};

/// Enough that threads seldom meet, and few enough that a set of shards is one `u64`.
pub(super) const SHARDS: usize = 64;

/// Aligned so that no two shards share a cache line, or a pair that is fetched together.
#[repr(C, align(128))]
pub(super) struct Shard {
    pub(super) state: Mutex<ShardState>,
    pub(super) due: Due,
}

pub(super) struct ShardState {
    /// The version of the policies that these tables agree with.
    pub(super) in_force: Arc<InForce>,
    pub(super) tables: Tables,
    time: ShardTime,
    /// What must be done here to agree with the next version.
    pub(super) handover: Option<Box<Handover>>,
}

/// Uses bits of the hash that neither a table's index nor a map of overrides does.
#[inline]
pub(super) fn shard_of(key: Hashed) -> usize {
    (key.hash >> 48) as usize % SHARDS
}

impl Shard {
    pub(super) fn new(in_force: Arc<InForce>, stepped_back: Micros) -> Self {
        let time = ShardTime { stepped_back, ..ShardTime::default() };
        let state = ShardState { in_force, tables: Tables::default(), time, handover: None };
        Self { state: Mutex::new(state), due: Due::new() }
    }
}

impl Memory {
    /// Locks a shard and brings it up to the present. Returns the time to use while it is held.
    #[inline(always)]
    pub(super) fn lock<'a>(&self, shard: &'a Shard) -> (MutexGuard<'a, ShardState>, Now) {
        let mut state = shard.state.lock();
        let now = self.bring_up_to(&mut state, self.present());
        (state, now)
    }

    /// The version of the policies, and the time. Read this with the locks held: a call that was
    /// held up after reading the clock could else bring back a window that has been swept.
    #[inline(always)]
    pub(super) fn present(&self) -> (u64, Reading) {
        (self.version.load(Acquire), self.clock.read())
    }

    #[inline(always)]
    pub(super) fn bring_up_to(
        &self,
        state: &mut ShardState,
        (version, reading): (u64, Reading),
    ) -> Now {
        if state.in_force.version != version {
            self.take_handover(state);
        }
        state.time.advance(reading);
        let ShardTime { latest, last_step_back, .. } = state.time;
        Now { time: latest, replay_grace: self.replay_grace, last_step_back }
    }
}

/// A shard's time runs backwards only when the clock takes a large step back. Otherwise a reading
/// from another thread, which may be a shade behind, is raised to the latest.
#[derive(Clone, Copy, Default)]
struct ShardTime {
    latest: Micros,
    stepped_back: Micros,
    last_step_back: Micros,
}

impl ShardTime {
    #[inline(always)]
    fn advance(&mut self, Reading { time, stepped_back }: Reading) {
        if stepped_back != self.stepped_back {
            *self = Self {
                latest: time,
                stepped_back,
                last_step_back: stepped_back - self.stepped_back,
            };
        }
        self.latest = self.latest.max(time);
    }
}

/// A shard's tables: at most one for each group and strategy, however many policies there are.
#[derive(Default)]
pub(super) struct Tables {
    pub(super) all: Vec<TableSlot>,
    /// Whether usage has changed since a snapshot last asked.
    pub(super) changed: bool,
}

/// A table, and what it is found by.
pub(super) struct TableSlot {
    pub(super) group: usize,
    strategy: TypeId,
    pub(super) table: Box<dyn Table>,
    /// The table has nothing to sweep before this.
    pub(super) due: Micros,
}

impl Tables {
    /// The table in `group` for the strategy of `rule`, which is made if need be.
    #[inline(always)]
    pub(super) fn of(&mut self, group: usize, rule: &Rule) -> &mut TableSlot {
        let strategy = rule.algorithm().type_id();
        let found = self.all.iter().position(|it| it.group == group && it.strategy == strategy);
        let place = found.unwrap_or_else(|| {
            self.all.push(TableSlot {
                group,
                strategy,
                table: rule.new_table(),
                due: Micros::NEVER,
            });
            self.all.len() - 1
        });
        &mut self.all[place]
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
    #[cold]
    pub(super) fn update(&self, tables: &Tables) {
        let mut earliest = [Micros::NEVER; GROUPS + 1];
        for TableSlot { group, due, .. } in &tables.all {
            [*group, GROUPS].into_iter().for_each(|at| earliest[at] = earliest[at].min(*due));
        }
        self.0.iter().zip(earliest).for_each(|(due, time)| due.store(time.get(), Relaxed));
    }
}
