//! Keys on their way between memory and a state folder, a backup or a store.

use std::sync::Arc;

use parking_lot::{MutexGuard, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Memory;
use super::shard::{SHARDS, shard_of};
use crate::policy::{CatalogEntry, CatalogSnapshot, Generation};
use crate::step::{Now, StoredUsage, Unreadable};
use crate::strategy::Micros;
use crate::table::{
    AnyUsage, CHUNK, Hashed, Index, KeyCall, Origin, Room, SpaceId, Table, VisitKey,
};

/// Memory's keys with the policies that label them, which cannot change while this is held. So hold it
/// for one piece of work at a time.
pub struct SavedKeys<'a> {
    pub(crate) memory: &'a Memory,
    pub(crate) snapshot: RwLockReadGuard<'a, Arc<CatalogSnapshot>>,
}

/// One key's usage, with the address that it is stored under.
#[derive(Clone)]
pub struct SavedKey {
    pub policy: SmolStr,
    /// See [`CatalogEntry::usage_label`].
    pub label: Generation,
    pub key: String,
    /// The key's usage, or nothing if it has been reset.
    pub usage: Option<StoredUsage>,
}

/// How far a walk through the keys has got. It has no meaning in another process, whose hashes differ.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyCursor {
    shard: usize,
    table: usize,
    below: u64,
}

impl KeyCursor {
    pub const START: Self = Self { shard: 0, table: 0, below: Index::HASHES };
}

impl SavedKey {
    pub fn new(policy: &CatalogEntry, key: &str, usage: Option<StoredUsage>) -> Self {
        Self { policy: policy.name.clone(), label: policy.usage_label(key), key: key.into(), usage }
    }
}

type Find = for<'a> fn(&'a mut dyn Table, SpaceId, Hashed, Micros) -> Option<&'a dyn AnyUsage>;

impl Memory {
    /// Makes memory remember the keys that it removes. It must come before there are any keys.
    pub fn start_saving(&self) {
        (0..SHARDS).for_each(|shard| self.lock(shard).tables.are_saved = true);
    }

    /// Lets [`SavedKeys::copy_once`] give every key again.
    pub fn forget_copies(&self) {
        for shard in 0..SHARDS {
            self.lock(shard).tables.within(None).for_each(|it| it.table.forget_copies());
        }
    }

    /// The keys that were removed since this was last called, each with its policy; and whether that is all of
    /// them, and not only as many as could be remembered.
    pub fn take_removed(&self) -> (Vec<(SmolStr, String)>, bool) {
        let (mut keys, mut is_whole) = (Vec::new(), true);
        for shard in 0..SHARDS {
            for removed in self.lock(shard).tables.within(None).map(|it| it.table.take_removed()) {
                is_whole &= !removed.has_overflowed;
                keys.extend(removed.keys);
            }
        }
        (keys, is_whole)
    }
}

/// Each method that takes a cursor shows some more keys, and returns where to go on from, if anywhere.
impl SavedKeys<'_> {
    /// Shows about `count` keys. A whole walk shows each key that is live throughout exactly once.
    pub fn walk(
        &self,
        at: KeyCursor,
        count: usize,
        show: impl FnMut(SavedKey),
    ) -> Option<KeyCursor> {
        self.visit(at, |it, below, now, visit| it.walk(below, count, now, visit), saving(show))
    }

    /// Shows keys that have changed, which then count as saved.
    pub fn take_changed(&self, at: KeyCursor, show: impl FnMut(SavedKey)) -> Option<KeyCursor> {
        self.visit(at, |it, below, now, visit| it.take_changed(below, now, visit), saving(show))
    }

    /// Shows keys that `copy_once` has not.
    pub fn copy_rest(&self, at: KeyCursor, show: impl FnMut(SavedKey)) -> Option<KeyCursor> {
        self.visit(at, |it, below, now, visit| it.take_uncopied(below, now, visit), saving(show))
    }

    /// Shows those of about a chunk of keys that were counted while the clock was ahead.
    pub(crate) fn ahead_of_clock(
        &self,
        at: KeyCursor,
        mut show: impl FnMut(&Arc<CatalogEntry>, &str),
    ) -> Option<KeyCursor> {
        let walk =
            |it: &mut dyn Table, below, now, visit: VisitKey| it.walk(below, CHUNK, now, visit);
        self.visit(at, walk, |policy, key, usage, now| {
            if usage.is_ahead_of(now) {
                show(policy, key);
            }
        })
    }

    /// One key, with no usage if it is new. There is none if there is no such policy.
    pub fn look_up(&self, policy: &str, key: &str) -> Option<SavedKey> {
        self.find(policy, key, |table, space, key, now| table.usage_of(space, key, now))
    }

    /// One key, unless it is new or has been copied before.
    pub fn copy_once(&self, policy: &str, key: &str) -> Option<SavedKey> {
        let found =
            self.find(policy, key, |table, space, key, now| table.usage_to_copy(space, key, now));
        found.filter(|it| it.usage.is_some())
    }

    /// Takes in a saved key, unless its policy has gone or has started it fresh since.
    pub fn restore(&self, saved: &SavedKey, origin: Origin) -> Result<(), Unreadable> {
        let (memory, spaces) = (self.memory, self.memory.spaces_by_policy.read());
        let Some((policy, space)) = self.snapshot.owner_of(saved).zip(spaces.get(&saved.policy))
        else {
            return Ok(());
        };
        let (key, (rule, _)) = (Hashed::new(&saved.key), policy.rule_for(&saved.key));
        let (mut state, reading) = memory.lock_now(shard_of(key));
        let call =
            KeyCall { key, space, rule: rule.algorithm(), dry_run: false, room: Room::Always };
        let due = &memory.shards[shard_of(key)].due;
        let number = state.tables.number_for(space, rule);
        state.tables.work_on(number, due, &mut memory.context(reading), |table, cx| {
            table.restore(&call, saved.usage.as_ref(), origin, cx)
        })
    }

    fn find(&self, policy: &str, key: &str, find: Find) -> Option<SavedKey> {
        let (hashed, spaces) = (Hashed::new(key), self.memory.spaces_by_policy.read());
        let (entry, space) = (self.snapshot.get(policy).ok()?, spaces.get(policy)?);
        let (mut state, now) = self.memory.lock_now(shard_of(hashed));
        let mut tables = state.tables.within(Some(space.group));
        let usage = tables.find_map(|it| find(&mut *it.table, space.id, hashed, now.time));
        Some(SavedKey::new(entry, key, usage.and_then(AnyUsage::to_stored)))
    }

    /// Locks the table at the cursor, and shows the keys that `piece` visits there, unless their policy
    /// has started fresh.
    fn visit(
        &self,
        at: KeyCursor,
        piece: impl FnOnce(&mut dyn Table, u64, Micros, VisitKey) -> u64,
        mut show: impl FnMut(&Arc<CatalogEntry>, &str, &dyn AnyUsage, Now),
    ) -> Option<KeyCursor> {
        let by_policy = self.memory.spaces_by_policy.read();
        let (mut state, reading) = (at.shard < SHARDS).then(|| self.memory.lock_now(at.shard))?;
        let Some(slot) = state.tables.within(None).nth(at.table) else {
            return Some(KeyCursor { shard: at.shard + 1, ..KeyCursor::START });
        };
        let (spaces, now) = (self.memory.spaces.read(), self.memory.step_time(reading));
        let below = piece(
            &mut *slot.table,
            at.below.min(Index::HASHES),
            now.time,
            &mut |id, key, usage| {
                let space = spaces
                    .get(id)
                    .filter(|it| by_policy.get(&it.policy).is_some_and(|it| it.id == id));
                let policy = space.and_then(|it| self.snapshot.get(&it.policy).ok());
                policy
                    .into_iter()
                    .for_each(|it| show(it, &String::from_utf8_lossy(key), usage, now));
            },
        );
        drop(spaces);
        MutexGuard::unlock_fair(state);
        Some(match below {
            0 => KeyCursor { table: at.table + 1, below: Index::HASHES, ..at },
            _ => KeyCursor { below, ..at },
        })
    }
}

/// Shows each key that is visited to `show`, in its saved form.
fn saving(
    mut show: impl FnMut(SavedKey),
) -> impl FnMut(&Arc<CatalogEntry>, &str, &dyn AnyUsage, Now) {
    move |policy, key, usage, _| {
        if let Some(usage) = usage.to_stored() {
            show(SavedKey::new(policy, key, Some(usage)));
        }
    }
}
