//! One shard: a mutex around a table for each strategy that has keys here.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::publish::PendingChange;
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
    /// A call that was held up after reading the clock is decided at this time, or it could bring back
    /// a window that has been swept.
    pub(super) latest: Reading,
    /// What must be done here to agree with the next version.
    pub(super) pending: Option<Box<PendingChange>>,
}

/// Uses bits of the hash that neither a table's index nor a map of overrides does.
#[inline]
pub(super) fn shard_of(key: Hashed) -> usize {
    (key.hash >> 48) as usize % SHARDS
}

impl Shard {
    pub(super) fn new(in_force: Arc<InForce>, latest: Reading) -> Self {
        let (tables, pending) = Default::default();
        let state = ShardState { in_force, tables, latest, pending };
        Self { state: Mutex::new(state), due: Due::new() }
    }
}

impl Memory {
    /// Locks a shard and brings it up to the present. Returns the time to use while it is held.
    pub(super) fn lock<'a>(&self, shard: &'a Shard) -> (MutexGuard<'a, ShardState>, Now) {
        let mut state = shard.state.lock();
        self.catch_up(&mut state, self.version());
        let now = self.advance(&mut state.latest, self.clock.read());
        (state, now)
    }

    /// The version of the policies that is in force. Read with a shard's lock held, it is that shard's
    /// own version or the one in its pending change.
    #[inline(always)]
    pub(super) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    #[inline(always)]
    pub(super) fn catch_up(&self, state: &mut ShardState, version: u64) {
        if state.in_force.version != version {
            self.apply_pending_change(state);
        }
    }

    /// Moves a shard's `latest` time on to `reading`, unless that is earlier. Returns the time to use.
    #[inline(always)]
    pub(super) fn advance(&self, latest: &mut Reading, reading: Reading) -> Now {
        if reading.steps_back == latest.steps_back {
            latest.time = latest.time.max(reading.time);
        } else {
            *latest = reading.max(*latest);
        }
        let Reading { time, last_step_back, .. } = *latest;
        Now { time, replay_grace: self.replay_grace, last_step_back }
    }
}

/// A shard's tables: at most one for each group and strategy, however many policies there are.
#[derive(Default)]
pub(super) struct Tables {
    /// The first is held inline, which saves most calls a cache miss.
    pub(super) all: SmallVec<[TableSlot; 1]>,
    /// Whether there is a state folder, which must hear of the keys that are removed.
    pub(super) are_saved: bool,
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
    /// The number of the table in `group` for the strategy of `rule`, which is made if need be.
    #[inline(always)]
    pub(super) fn number_of(&mut self, group: usize, rule: &Rule) -> usize {
        let strategy = rule.strategy();
        let found = self.all.iter().position(|it| it.group == group && it.strategy == strategy);
        found.unwrap_or_else(|| self.add(group, rule))
    }

    #[cold]
    fn add(&mut self, group: usize, rule: &Rule) -> usize {
        let mut table = rule.new_table();
        if self.are_saved {
            table.take_removed();
        }
        self.all.push(TableSlot { group, strategy: rule.strategy(), table, due: Micros::NEVER });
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
    #[cold]
    pub(super) fn update(&self, tables: &Tables) {
        let mut earliest = [Micros::NEVER; GROUPS + 1];
        for TableSlot { group, due, .. } in &tables.all {
            [*group, GROUPS].into_iter().for_each(|at| earliest[at] = earliest[at].min(*due));
        }
        self.0.iter().zip(earliest).for_each(|(due, time)| due.store(time.get(), Relaxed));
    }
}
