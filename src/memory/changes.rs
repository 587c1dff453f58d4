//! What the state folder asks of memory: the keys that have changed, and those that compaction must keep.

use super::shard::{ShardState, shard_of};
use super::walk::saving;
use super::{Cursor, Memory, SavedKey};
use crate::strategy::Micros;
use crate::table::{AnyUsage, Hashed, SpaceId, Table};

impl Memory {
    /// Makes memory remember the keys that it removes. It must come before there are any keys.
    pub(crate) fn start_saving(&self) {
        self.shards.iter().for_each(|shard| shard.state.lock().tables.are_saved = true);
    }

    /// Shows some more of the keys that have changed, under their lock. They then count as saved.
    /// Returns where to go on from, if anywhere.
    pub(crate) fn take_changed(&self, at: Cursor, show: impl FnMut(SavedKey)) -> Option<Cursor> {
        self.visit_piece(
            at,
            |it, below, now, visit| it.take_changed(below, now, visit),
            saving(show),
        )
    }

    /// Shows each key that was removed, as it stands now: it may have been counted again since. Returns
    /// whether that is all of them, and not only as many as could be remembered.
    pub(crate) fn take_removed(&self, mut show: impl FnMut(SavedKey)) -> bool {
        let mut is_whole = true;
        for shard in self.shards.iter() {
            let lists: Vec<_> = self
                .lock(shard)
                .0
                .tables
                .all
                .iter_mut()
                .map(|it| it.table.take_removed())
                .collect();
            for removed in lists {
                is_whole &= !removed.has_overflowed;
                removed.keys.iter().for_each(|(policy, key)| self.look_up(policy, key, &mut show));
            }
        }
        is_whole
    }

    /// Shows one key under its lock, with no usage if it is new. If there is no such policy, it shows nothing.
    pub(crate) fn look_up(&self, policy: &str, key: &[u8], show: impl FnOnce(SavedKey)) {
        let find: Find = |table, space, key, now| table.usage_of(space, key, now);
        self.show_found(policy, key, find, &mut Vec::new(), show);
    }

    /// Lets `copy_once` show every key again.
    pub(crate) fn forget_copies(&self) {
        for shard in self.shards.iter() {
            shard.state.lock().tables.within(None).for_each(|it| it.table.forget_copies());
        }
    }

    /// Shows each of these `keys` as it stands now, unless it is new or has been shown before.
    pub(crate) fn copy_once(&self, keys: &[SavedKey], mut show: impl FnMut(SavedKey)) {
        let find: Find = |table, space, key, now| table.usage_to_copy(space, key, now);
        let mut stored = Vec::new();
        self.prefetch_saved(keys);
        for SavedKey { policy, key, .. } in keys {
            self.show_found(policy, key, find, &mut stored, |it| {
                if !it.usage.is_empty() {
                    show(it);
                }
            });
        }
    }

    /// Shows some more of the keys that `copy_once` has not. Returns where to go on from, if anywhere.
    pub(crate) fn copy_rest(&self, at: Cursor, show: impl FnMut(SavedKey)) -> Option<Cursor> {
        self.visit_piece(
            at,
            |it, below, now, visit| it.take_uncopied(below, now, visit),
            saving(show),
        )
    }

    /// `stored` is room for the usage, which a caller with many keys can reuse.
    fn show_found(
        &self,
        policy: &str,
        key: &[u8],
        find: Find,
        stored: &mut Vec<u8>,
        show: impl FnOnce(SavedKey),
    ) {
        let hashed = Hashed::new(key);
        let (mut state, now) = self.lock(&self.shards[shard_of(hashed)]);
        let ShardState { in_force, tables, .. } = &mut *state;
        let Ok(active) = in_force.get(policy) else { return };
        let mut tables = tables.within(Some(active.space.group));
        let usage = tables.find_map(|it| find(&mut *it.table, active.space.id, hashed, now.time));
        stored.clear();
        if usage.is_none_or(|usage| usage.encode(stored).is_some()) {
            show(SavedKey { policy, label: active.entry.usage_label(key), key, usage: stored });
        }
    }
}

type Find = for<'a> fn(&'a mut dyn Table, SpaceId, Hashed, Micros) -> Option<&'a dyn AnyUsage>;
