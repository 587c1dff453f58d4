//! Keys on their way between memory and a state folder, a backup or a store.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Memory;
use super::shard::{SHARDS, shard_of};
use crate::policy::UsageAddress;
use crate::step::{Now, StoredUsage, Unreadable};
use crate::strategy::Micros;
use crate::table::{AnyUsage, Context, Hashed, Index, KeySpace, Origin, SpaceId, Table, VisitKey};

/// One key's usage, with the address that it is stored under.
#[derive(Clone)]
pub struct SavedKey {
    pub address: UsageAddress,
    /// The strategy whose usage it is. No policy tells that while the usage is set aside.
    pub strategy: SmolStr,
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

/// A key that a walk has come to.
pub(super) struct Visited<'a> {
    pub(super) space: &'a KeySpace,
    strategy: &'static str,
    pub(super) key: Cow<'a, str>,
    pub(super) usage: &'a dyn AnyUsage,
    pub(super) now: Now,
}

impl KeyCursor {
    pub const START: Self = Self { shard: 0, table: 0, below: Index::HASHES };
}

type Find = fn(&mut dyn Table, SpaceId, Hashed, Micros) -> Option<StoredUsage>;

/// Each method that takes a cursor shows some more keys, and returns where to go on from, if anywhere.
///
/// For a state folder, a key counts as live by the time that is [trusted](Now::trusted_time).
impl Memory {
    /// Makes memory remember the keys that it removes. It must come before there are any keys. The folder was
    /// last written at the time `saved_at`, if that is known.
    pub fn start_saving(&self, saved_at: Option<Micros>) {
        saved_at.into_iter().for_each(|time| self.clock.resume_from(time));
        (0..SHARDS).for_each(|shard| self.lock(shard).tables.are_saved = true);
        self.start_saving_ids();
    }

    /// Lets [`copy_once`](Self::copy_once) give every key again.
    pub fn forget_copies(&self) {
        for shard in 0..SHARDS {
            self.lock(shard).tables.within(None).for_each(|it| it.table.forget_copies());
        }
    }

    /// The keys that were removed since this was last called, each with its address; and whether that is all of
    /// them, and not only as many as could be remembered.
    pub fn take_removed(&self) -> (Vec<(UsageAddress, String)>, bool) {
        let (mut keys, mut is_whole) = (Vec::new(), true);
        for shard in 0..SHARDS {
            for removed in self.lock(shard).tables.within(None).map(|it| it.table.take_removed()) {
                is_whole &= !removed.has_overflowed;
                keys.extend(removed.keys);
            }
        }
        (keys, is_whole)
    }

    /// Shows about `count` keys, set aside or not. A whole walk shows each key that is live throughout exactly once.
    pub fn walk(
        &self,
        at: KeyCursor,
        count: usize,
        mut show: impl FnMut(SavedKey),
    ) -> Option<KeyCursor> {
        let as_it_stands = saving(|mut saved| {
            saved.usage.iter_mut().for_each(|it| it.before_jump = None);
            show(saved);
        });
        self.visit(at, |it, below, now, visit| it.walk(below, count, now.time, visit), as_it_stands)
    }

    /// Shows keys that have changed, which then count as saved.
    pub fn take_changed(&self, at: KeyCursor, show: impl FnMut(SavedKey)) -> Option<KeyCursor> {
        self.visit(
            at,
            |it, below, now, visit| it.take_changed(below, now.trusted_time(), visit),
            saving(show),
        )
    }

    /// Shows keys that `copy_once` has not.
    pub fn copy_rest(&self, at: KeyCursor, show: impl FnMut(SavedKey)) -> Option<KeyCursor> {
        self.visit(
            at,
            |it, below, now, visit| it.take_uncopied(below, now.trusted_time(), visit),
            saving(show),
        )
    }

    /// One key, with no usage if it is new.
    pub fn look_up(&self, address: &UsageAddress, key: &str) -> SavedKey {
        self.find(address, key, |table, space, key, now| table.usage_of(space, key, now))
    }

    /// One key, unless it is new or has been copied before.
    pub fn copy_once(&self, address: &UsageAddress, key: &str) -> Option<SavedKey> {
        let found =
            self.find(address, key, |table, space, key, now| table.usage_to_copy(space, key, now));
        Some(found).filter(|it| it.usage.is_some())
    }

    /// Takes in a saved key, unless its usage is gone for good, or is of a strategy that this limiter lacks.
    pub fn restore(&self, saved: &SavedKey, origin: Origin) -> Result<(), Unreadable> {
        let SavedKey { address, strategy, key, usage } = saved;
        let mut namespaces = self.namespaces.read();
        if usage.is_some()
            && namespaces.space_at(address).is_none()
            && namespaces.is_kept(&address.namespace)
        {
            drop(namespaces);
            namespaces = self.open_spaces([address.clone()]);
            self.eviction.count_again();
        }
        let (Some(space), key) = (namespaces.space_at(address), Hashed::new(key)) else {
            return Ok(());
        };
        let (mut state, reading) = self.lock_now(shard_of(key));
        let tables = match usage {
            None => state.tables.numbers_in(space.group),
            Some(_) => (self.registry.get(strategy).into_iter())
                .map(|it| state.tables.number_for(space, it.type_id, || *it))
                .collect(),
        };
        let (due, mut cx) = (&self.shards[shard_of(key)].due, self.context(reading));
        for number in tables {
            let restore = |table: &mut dyn Table, cx: &mut Context| {
                table.restore(space, key, usage.as_ref(), origin, cx)
            };
            if state.tables.work_on(number, due, &mut cx, restore)? {
                self.has_keys_ahead.store(true, Relaxed);
            }
        }
        Ok(())
    }

    fn find(&self, address: &UsageAddress, key: &str, find: Find) -> SavedKey {
        let (hashed, namespaces) = (Hashed::new(key), self.namespaces.read());
        let found = namespaces.space_at(address).and_then(|space| {
            let (mut state, reading) = self.lock_now(shard_of(hashed));
            let now = self.step_time(reading).trusted_time();
            let mut tables = state.tables.within(Some(space.group));
            tables.find_map(|it| Some((it.strategy, find(&mut *it.table, space.id, hashed, now)?)))
        });
        let (strategy, usage) = found.unzip();
        SavedKey {
            address: address.clone(),
            strategy: strategy.unwrap_or_default().into(),
            key: key.into(),
            usage,
        }
    }

    /// Locks the table at the cursor, and shows the keys that `piece` visits there, unless they are gone for good.
    pub(super) fn visit(
        &self,
        at: KeyCursor,
        piece: impl FnOnce(&mut dyn Table, u64, Now, VisitKey) -> u64,
        mut show: impl FnMut(Visited),
    ) -> Option<KeyCursor> {
        let (mut state, reading) = (at.shard < SHARDS).then(|| self.lock_now(at.shard))?;
        let Some(slot) = state.tables.within(None).nth(at.table) else {
            return Some(KeyCursor { shard: at.shard + 1, ..KeyCursor::START });
        };
        let (spaces, now, strategy) = (self.spaces.read(), self.step_time(reading), slot.strategy);
        let below =
            piece(&mut *slot.table, at.below.min(Index::HASHES), now, &mut |id, key, usage| {
                if let Some(space) = spaces.get(id).filter(|it| !it.is_closed()) {
                    show(Visited {
                        space,
                        strategy,
                        key: String::from_utf8_lossy(key),
                        usage,
                        now,
                    });
                }
            });
        drop(spaces);
        MutexGuard::unlock_fair(state);
        Some(match below {
            0 => KeyCursor { table: at.table + 1, below: Index::HASHES, ..at },
            _ => KeyCursor { below, ..at },
        })
    }
}

/// Shows each key that is visited to `show`, in its saved form.
fn saving(mut show: impl FnMut(SavedKey)) -> impl FnMut(Visited) {
    move |Visited { space, strategy, key, usage, .. }| {
        if let usage @ Some(_) = usage.to_stored() {
            show(SavedKey {
                address: space.address.clone(),
                strategy: strategy.into(),
                key: key.into(),
                usage,
            });
        }
    }
}
