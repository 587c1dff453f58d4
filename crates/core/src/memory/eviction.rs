//! Giving up usage that is set aside, when its room is needed. No other live usage is ever dropped.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::namespaces::Namespaces;
use super::shard::SHARDS;
use super::{Memory, Pacer};
use crate::policy::first_name_of;
use crate::table::{CHUNK, KeySpace, Sweep};

/// How many keys one call may look through for some that are set aside: a few milliseconds' work.
pub(super) const KEYS_FOR_A_CALL: usize = 1024 * CHUNK;

#[derive(Default)]
pub(super) struct Eviction {
    /// Set once a search has found that nothing is set aside, so that a flood does not search again.
    is_exhausted: AtomicBool,
    /// Set if a call's search ran out, for the sweep to take it further.
    is_wanted: AtomicBool,
    search: Mutex<Search>,
    dropped: AtomicU64,
}

/// A search that goes round and round all of memory.
#[derive(Default)]
struct Search {
    shard: usize,
    table: usize,
    chunk: usize,
    /// How many shards it has passed since it last found a key.
    shards_in_vain: usize,
    /// How many keys each namespace has lost since the log last told of it.
    unlogged: HashMap<SmolStr, u64>,
}

impl Eviction {
    /// More may be set aside from now on.
    pub(super) fn count_again(&self) {
        self.is_exhausted.store(false, Relaxed);
    }
}

impl Memory {
    /// Looks through up to `keys_left` keys, until it has dropped some that are set aside. Returns whether it did.
    pub(super) fn evict(&self, all: &Namespaces, keys_left: &mut usize) -> bool {
        let Eviction { is_exhausted, is_wanted, search, dropped } = &self.eviction;
        if is_exhausted.load(Relaxed) {
            return false;
        }
        let mut search = search.lock();
        let is_any = all.set_aside_keys() > 0;
        while is_any && search.shards_in_vain <= SHARDS && *keys_left > 0 {
            let (looked_at, freed) = self.evict_chunk(all, &mut search);
            *keys_left = keys_left.saturating_sub(looked_at);
            if freed > 0 {
                dropped.fetch_add(freed as u64, Relaxed);
                search.shards_in_vain = 0;
                return true;
            }
        }
        match is_any && search.shards_in_vain <= SHARDS {
            true => is_wanted.store(true, Relaxed),
            false => {
                is_exhausted.store(true, Relaxed);
                search.shards_in_vain = 0;
            }
        }
        false
    }

    /// Takes the search a step further. Returns how many keys that looked at, and how many it freed.
    fn evict_chunk(&self, all: &Namespaces, search: &mut Search) -> (usize, usize) {
        let (mut state, reading) = self.lock_now(search.shard);
        let Some(slot) = state.tables.within(None).nth(search.table) else {
            (search.shard, search.table) = ((search.shard + 1) % SHARDS, 0);
            search.shards_in_vain += 1;
            return (0, 0);
        };
        let unlogged = RefCell::new(&mut search.unlogged);
        let is_set_aside = |space: &KeySpace, key: &[u8]| {
            let (address, key) = (&space.address, String::from_utf8_lossy(key));
            let is_set_aside = all.by_name.get(&address.namespace).is_some_and(|namespace| {
                !namespace.is_staged
                    && namespace.policies.iter().all(|it| it.rule_at(&key, address.label).is_none())
            });
            if is_set_aside {
                *unlogged.borrow_mut().entry(address.namespace.clone()).or_default() += 1;
            }
            is_set_aside
        };
        let sweep = Sweep::SetAside { chunk: search.chunk, is_set_aside: &is_set_aside };
        let (now, spaces) = (self.step_time(reading), self.spaces.read());
        let swept = slot.table.sweep_chunk(sweep, now, &spaces, &mut self.budget.account());
        match swept.looked_at {
            0 => (search.table, search.chunk) = (search.table + 1, 0),
            _ => search.chunk += 1,
        }
        (swept.looked_at, swept.freed)
    }

    /// Drops usage that is set aside while memory is past its cap, as it can be after a start with a lower one.
    pub fn evict_down_to_cap(&self) {
        while self.budget.is_past_cap() && self.evict(&self.namespaces.read(), &mut { usize::MAX })
        {
        }
    }

    /// The sweep's part: it goes on with a search that a call gave up, and logs what has been dropped.
    pub(super) fn sweep_set_aside(&self, pacer: &mut Pacer) {
        while self.eviction.is_wanted.swap(false, Relaxed) {
            self.evict(&self.namespaces.read(), &mut { 16 * CHUNK });
            pacer.after(CHUNK);
        }
        self.evict_down_to_cap();
        // An override that ends sets usage aside with no change to the policies.
        self.eviction.count_again();
        for (namespace, keys) in std::mem::take(&mut self.eviction.search.lock().unlogged) {
            let policy = first_name_of(&namespace);
            tracing::warn!(
                policy,
                keys,
                "memory is full, so usage that was set aside has been dropped"
            );
        }
    }

    /// How many keys that were set aside have had to make room.
    pub fn set_aside_keys_dropped(&self) -> u64 {
        self.eviction.dropped.load(Relaxed)
    }
}
