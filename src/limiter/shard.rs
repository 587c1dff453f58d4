//! The shards: each a mutex around one strategy object for every policy that has keys there.
//!
//! Locks are taken in one order: shards from lowest to highest, then the catalog.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::keys::Hashed;
use super::slot::Slot;
use super::{DEFAULT_POLICY, Micros};

/// Enough that threads seldom meet, and few enough that a set of shards is one `u64`.
pub(super) const SHARDS: usize = 64;

/// Aligned so that no two shards share a cache line, or a pair that is fetched together.
#[repr(C, align(128))]
pub(super) struct Shard {
    pub(super) slots: Mutex<Slots>,
    /// Nothing here is forgotten before this. Written under the lock, and read without it.
    due: AtomicU64,
}

#[derive(Default)]
pub(super) struct Slots {
    /// The latest time used here. A clock read on another thread may be a shade behind it.
    latest: Micros,
    /// Whether usage may have changed since a snapshot last asked.
    pub(super) changed: bool,
    /// Held apart, so that the commonest policy is found without a lookup.
    default: Option<Slot>,
    named: HashMap<Box<str>, Slot, foldhash::fast::RandomState>,
}

/// Bits that neither a table's index nor hashbrown looks at.
#[inline]
pub(super) fn shard_of(key: Hashed) -> usize {
    (key.hash >> 48) as usize % SHARDS
}

impl Shard {
    pub(super) fn new() -> Self {
        Self { slots: Mutex::default(), due: AtomicU64::new(u64::MAX) }
    }

    #[inline]
    pub(super) fn due(&self) -> Micros {
        Micros::new(self.due.load(Relaxed))
    }

    #[inline]
    pub(super) fn note_due(&self, due: Micros) {
        if due < self.due() {
            self.due.store(due.get(), Relaxed);
        }
    }

    /// Does one slice of sweeping. Returns whether there is more to do.
    pub(super) fn sweep(&self, now: Micros, mut effort: usize) -> bool {
        let mut slots = self.slots.lock();
        // No later call here may be decided at a time when a swept key was still live.
        slots.advance(now);
        let mut due = Some(Micros::NEVER);
        let mut keep = |slot: &mut Slot| {
            due = due.and_then(|others| Some(others.min(slot.sweep(now, &mut effort)?)));
            !slot.is_empty()
        };
        slots.default.take_if(|slot| !keep(slot));
        slots.named.retain(|_, slot| keep(slot));
        if let Some(due) = due {
            self.due.store(due.get(), Relaxed);
        }
        MutexGuard::unlock_fair(slots);
        due.is_none()
    }
}

impl Slots {
    /// The time to use here, given a reading of the clock taken under the lock.
    #[inline]
    pub(super) fn advance(&mut self, reading: Micros) -> Micros {
        self.latest = self.latest.max(reading);
        self.latest
    }

    #[inline(always)]
    pub(super) fn get(&mut self, policy: &str) -> Option<&mut Slot> {
        match policy {
            DEFAULT_POLICY => self.default.as_mut(),
            _ => self.named.get_mut(policy),
        }
    }

    pub(super) fn insert(&mut self, policy: &str, slot: Slot) -> &mut Slot {
        match policy {
            DEFAULT_POLICY => self.default.insert(slot),
            _ => self.named.entry(policy.into()).insert(slot).into_mut(),
        }
    }

    pub(super) fn remove(&mut self, policy: &str) -> Option<Slot> {
        match policy {
            DEFAULT_POLICY => self.default.take(),
            _ => self.named.remove(policy),
        }
    }

    pub(super) fn policies(&self) -> Vec<Box<str>> {
        let default = self.default.iter().map(|_| DEFAULT_POLICY.into());
        default.chain(self.named.keys().cloned()).collect()
    }
}
