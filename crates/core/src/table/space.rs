//! Key spaces, which let any number of policies share a table.
//!
//! A space holds the keys at one address, and each key in a table carries its space's number. A space whose usage
//! is gone for good is closed, and the sweep frees its keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::Holding;
use crate::policy::UsageAddress;

/// The sets of tables that a shard can have. Most policies share the first. One with `max_keys` gets
/// another, so that it can find its own expired keys without sweeping everybody's.
pub(crate) const GROUPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SpaceId(pub(super) u32);

#[derive(Debug)]
pub(crate) struct KeySpace {
    pub id: SpaceId,
    /// Which of the [`GROUPS`] holds its keys.
    pub group: usize,
    pub address: UsageAddress,
    /// That of its whole namespace.
    pub holding: Arc<Holding>,
    keys: AtomicUsize,
    is_closed: AtomicBool,
}

impl KeySpace {
    /// Its keys in all shards, with those that wait to be swept.
    pub(crate) fn key_count(&self) -> usize {
        self.keys.load(Relaxed)
    }

    /// Counts one more key, unless there are `max` already.
    pub(super) fn try_add_key(&self, max: usize) -> bool {
        self.keys.fetch_update(Relaxed, Relaxed, |keys| (keys < max).then_some(keys + 1)).is_ok()
    }

    pub(super) fn add_key(&self) {
        self.keys.fetch_add(1, Relaxed);
    }

    /// Takes off `count` keys, which held this many `bytes`.
    pub(super) fn remove_keys(&self, count: usize, bytes: usize) {
        self.keys.fetch_sub(count, Relaxed);
        self.holding.record(bytes, 0);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

/// Every space that is open or still has keys, by number.
#[derive(Default)]
pub(crate) struct Spaces {
    by_id: Vec<Option<Arc<KeySpace>>>,
    free_ids: Vec<SpaceId>,
    closed: Vec<Arc<KeySpace>>,
    in_group: [usize; GROUPS],
}

impl Spaces {
    pub(crate) fn get(&self, id: SpaceId) -> Option<&KeySpace> {
        self.by_id.get(id.0 as usize)?.as_deref()
    }

    /// Opens a space for a policy that has `max_keys` or not.
    pub(crate) fn open(
        &mut self,
        address: UsageAddress,
        holding: Arc<Holding>,
        has_max_keys: bool,
    ) -> Arc<KeySpace> {
        let emptiest = (1..GROUPS).min_by_key(|group| self.in_group[*group]);
        let group = emptiest.filter(|_| has_max_keys).unwrap_or(0);
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.by_id.push(None);
            SpaceId(self.by_id.len() as u32 - 1)
        });
        let (keys, is_closed) = Default::default();
        let space = Arc::new(KeySpace { id, group, address, holding, keys, is_closed });
        self.by_id[id.0 as usize] = Some(space.clone());
        self.in_group[group] += 1;
        space
    }

    /// Makes the keys of `space` fit for sweeping. No shard may be deciding in it any more.
    pub(crate) fn close(&mut self, space: Arc<KeySpace>) {
        space.is_closed.store(true, Relaxed);
        self.in_group[space.group] -= 1;
        self.closed.push(space);
    }

    /// Frees the numbers of the closed spaces that are empty. Returns whether any others are left.
    pub(crate) fn recycle(&mut self) -> bool {
        for empty in self.closed.extract_if(.., |space| space.key_count() == 0) {
            self.by_id[empty.id.0 as usize] = None;
            self.free_ids.push(empty.id);
        }
        !self.closed.is_empty()
    }
}
