//! Freeing the keys that are the same as new ones, a chunk at a time so that no lock is held for long.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use parking_lot::MutexGuard;

use super::shard::{SHARDS, shard_of};
use super::{Memory, Pacer};
use crate::strategy::Micros;
use crate::table::{CHUNK, Hashed, Shortage, Swept};

/// One call's search for room. It looks at a bounded number of keys, about a millisecond's work, so
/// that no caller pays for a backlog that is the background sweep's to clear.
pub(super) struct RoomSearch {
    keys_left: usize,
}

impl RoomSearch {
    pub(super) fn new() -> Self {
        Self { keys_left: 64 * CHUNK }
    }
}

impl Memory {
    /// Frees every key that has expired or whose policy has started fresh, and then the request ids,
    /// with pauses for the sake of callers.
    pub fn sweep(&self) {
        let mut pacer = Pacer::default();
        self.sweep_all(|swept| pacer.after(swept.looked_at));
        self.sweep_ids(|ids| pacer.after(ids));
    }

    /// Frees the same keys with no pause, for a limiter whose only caller is the one that sweeps.
    pub fn sweep_at_once(&self) {
        self.sweep_all(|_| {});
    }

    /// Frees at once the keys that a change has started fresh, for a limiter that may never be swept.
    pub(crate) fn free_retired_keys(&self) {
        if self.spaces.write().recycle() {
            self.sweep_at_once();
        }
    }

    fn sweep_all(&self, mut after_chunk: impl FnMut(Swept)) {
        self.look_for_dead_keys();
        let now = self.clock.read().time;
        for shard in 0..SHARDS {
            std::iter::from_fn(|| self.sweep_chunk(shard, None, now)).for_each(&mut after_chunk);
        }
        self.spaces.write().recycle();
    }

    /// Sweeps for a `key` that lacked room, until some key is freed. Returns whether one was.
    ///
    /// It starts with the key's own shard, where a freed place can be used at once. A policy that is
    /// at its `max_keys` gains only from its own keys, so then it keeps to that policy's group.
    pub(super) fn make_room(
        &self,
        key: Hashed,
        shortage: Shortage,
        search: &mut RoomSearch,
    ) -> bool {
        self.look_for_dead_keys();
        let now = self.clock.read().time;
        let group = match shortage {
            Shortage::Bytes => None,
            Shortage::Keys { group } => Some(group),
        };
        for shard in (0..SHARDS).map(|offset| (shard_of(key) + offset) % SHARDS) {
            while search.keys_left > 0
                && let Some(swept) = self.sweep_chunk(shard, group, now)
            {
                search.keys_left = search.keys_left.saturating_sub(swept.looked_at.max(1));
                if swept.freed > 0 {
                    return true;
                }
            }
        }
        false
    }

    /// Makes every key due in the groups where a policy has started fresh. A sweep does this as it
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
    fn sweep_chunk(&self, shard: usize, group: Option<usize>, until: Micros) -> Option<Swept> {
        if self.shards[shard].due.within(group) > until {
            return None;
        }
        let (mut state, now) = self.lock_now(shard);
        // The clock may have stepped back since the sweep began.
        let until = until.min(now.time);
        let slot = state.tables.within(group).find(|slot| slot.due <= until)?;
        let swept = slot.table.sweep_chunk(until, &self.spaces.read(), &mut self.budget.account());
        slot.due = slot.table.due();
        self.shards[shard].due.update(&state.tables);
        MutexGuard::unlock_fair(state);
        Some(swept)
    }
}
