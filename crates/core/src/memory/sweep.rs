//! Freeing the keys that are the same as new ones, a chunk at a time so that no lock is held for long.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use parking_lot::MutexGuard;

use super::eviction::KEYS_FOR_A_CALL;
use super::namespaces::Namespaces;
use super::shard::{SHARDS, shard_of};
use super::{Memory, Pacer};
use crate::strategy::Micros;
use crate::table::{CHUNK, Hashed, Shortage, Sweep, Swept};

/// One call's search for room. It looks at a bounded number of keys, so that no caller pays for a backlog that is
/// the background sweep's to clear.
pub(super) struct RoomSearch {
    for_expired: usize,
    for_set_aside: usize,
}

impl RoomSearch {
    pub(super) fn new() -> Self {
        Self { for_expired: 64 * CHUNK, for_set_aside: KEYS_FOR_A_CALL }
    }
}

impl Memory {
    /// Frees every key that has expired or is gone for good, and then the request ids, with pauses for the sake
    /// of callers.
    pub fn sweep(&self) {
        let mut pacer = Pacer::default();
        self.follow_clock();
        self.sweep_all(|swept| pacer.after(swept.looked_at));
        self.sweep_ids(|ids| pacer.after(ids));
        self.sweep_set_aside(&mut pacer);
    }

    /// Frees the same keys with no pause, for a limiter whose only caller is the one that sweeps.
    pub fn sweep_at_once(&self) {
        self.sweep_all(|_| {});
    }

    /// Frees at once the keys that a change has erased, for a limiter that may never be swept.
    pub(crate) fn free_erased_keys(&self) {
        self.close_unused();
        if self.spaces.write().recycle() {
            self.sweep_at_once();
        }
    }

    fn sweep_all(&self, mut after_chunk: impl FnMut(Swept)) {
        self.look_for_dead_keys();
        let now = self.clock.read().time;
        for shard in 0..SHARDS {
            let next = || self.sweep_chunk(Sweep::Expired, shard, None, now);
            std::iter::from_fn(next).for_each(&mut after_chunk);
        }
        self.close_unused();
        self.spaces.write().recycle();
    }

    /// Frees something for a `key` that lacked room: what has expired, or else what is set aside. Returns whether
    /// it did.
    ///
    /// It starts with the key's own shard, where a freed place can be used at once. A policy that is
    /// at its `max_keys` gains only from its own keys, so then it keeps to that policy's group.
    pub(super) fn make_room(
        &self,
        key: Hashed,
        shortage: Shortage,
        namespaces: &Namespaces,
        search: &mut RoomSearch,
    ) -> bool {
        self.look_for_dead_keys();
        let now = self.clock.read().time;
        let group = match shortage {
            Shortage::Bytes => None,
            Shortage::Keys { group } => Some(group),
        };
        for shard in (0..SHARDS).map(|offset| (shard_of(key) + offset) % SHARDS) {
            while search.for_expired > 0
                && let Some(swept) = self.sweep_chunk(Sweep::ExpiredForRoom, shard, group, now)
            {
                search.for_expired = search.for_expired.saturating_sub(swept.looked_at.max(1));
                if swept.freed > 0 {
                    return true;
                }
            }
        }
        shortage == Shortage::Bytes
            && (self.free_some_ids(now) || self.evict(namespaces, &mut search.for_set_aside))
    }

    /// Makes every key due in the groups where a space has been closed. A sweep does this as it
    /// begins: if each change did, a run of them would keep sending the sweep back to its start.
    fn look_for_dead_keys(&self) {
        if self.groups_with_dead_keys.load(Relaxed) == 0 {
            return;
        }
        let groups = self.groups_with_dead_keys.swap(0, Acquire);
        for shard in 0..SHARDS {
            let tables = &mut self.lock(shard).tables;
            for slot in tables.within(None).filter(|slot| groups >> slot.group & 1 == 1) {
                slot.table.make_all_due();
                slot.due = slot.table.due();
            }
            self.shards[shard].due.update(tables);
        }
    }

    /// Sweeps one chunk of `shard` that is due by `until`, in one group or any, if there is one.
    fn sweep_chunk(
        &self,
        sweep: Sweep,
        shard: usize,
        group: Option<usize>,
        until: Micros,
    ) -> Option<Swept> {
        if self.shards[shard].due.within(group) > until {
            return None;
        }
        let (mut state, reading) = self.lock_now(shard);
        // The clock may have stepped back since the sweep began.
        let mut now = self.step_time(reading);
        now.time = now.time.min(until);
        let slot = state.tables.within(group).find(|slot| slot.due <= now.time)?;
        let swept =
            slot.table.sweep_chunk(sweep, now, &self.spaces.read(), &mut self.budget.account());
        slot.due = slot.table.due();
        self.shards[shard].due.update(&state.tables);
        MutexGuard::unlock_fair(state);
        Some(swept)
    }
}
