//! Request ids in memory.
//!
//! They have shards of their own, picked by digest, so that a busy key's are spread out. An id is only
//! read and written with its key's shard locked, which is what makes it one step with the count.
//!
//! An id takes from its policy's share of the memory cap, as a key does, and is never dropped before its time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Memory;
use super::id_log::{CHUNK as IDS_IN_CHUNK, IdLog, LogCursor, SavedId};
use super::shard::SHARDS;
use crate::step::IdDigest;
use crate::strategy::Micros;
use crate::table::Holding;

/// How seldom calls that lack room look for expired ids, when there were none the last time.
const LOOK_EVERY: Micros = Micros::new(10_000);

pub(super) struct Ids {
    shards: Vec<Mutex<IdLog>>,
    bytes: AtomicUsize,
    /// When a call last found that none had expired, in microseconds.
    none_expired_at: AtomicU64,
    pub(super) refused: AtomicU64,
}

/// How far a walk through the ids has got.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct IdCursor {
    shard: usize,
    within: LogCursor,
}

/// Uses bits that the index does not.
fn shard_of(digest: IdDigest) -> usize {
    usize::from(digest.0[15]) % SHARDS
}

impl Ids {
    pub(super) fn new() -> Self {
        let (bytes, none_expired_at, refused) = Default::default();
        Self {
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            bytes,
            none_expired_at,
            refused,
        }
    }
}

impl Memory {
    /// Changes the log of one shard, and keeps the totals right.
    fn change_ids<T>(&self, shard: usize, change: impl FnOnce(&mut IdLog) -> T) -> T {
        let mut log = self.ids.shards[shard].lock();
        let before = log.bytes();
        let result = change(&mut log);
        let after = log.bytes();
        if after != before {
            self.ids.bytes.fetch_add(after.wrapping_sub(before), Relaxed);
            self.budget.account().record(before, after);
        }
        result
    }

    pub(super) fn find_id(&self, digest: IdDigest, now: Micros) -> Option<SavedId> {
        self.ids.shards[shard_of(digest)].lock().find(digest, now).cloned()
    }

    /// What is under `digest`, in the form that says so if there is nothing.
    pub fn look_up_id(&self, digest: IdDigest) -> SavedId {
        self.find_id(digest, self.clock.read().time).unwrap_or_else(|| SavedId::removed(digest))
    }

    /// Makes memory remember the ids that are removed before their time.
    pub(super) fn start_saving_ids(&self) {
        self.ids.shards.iter().for_each(|it| it.lock().removed = Some(Vec::new()));
    }

    /// The most memory that it takes to keep one more id for `ttl`.
    pub(super) fn id_growth(&self, digest: IdDigest, key: &str, ttl: Micros) -> usize {
        self.ids.shards[shard_of(digest)].lock().growth(key, ttl)
    }

    /// Keeps an `id`, as a part of `holding`.
    pub(super) fn add_id(&self, id: SavedId, holding: Option<Arc<Holding>>, now: Micros) {
        self.change_ids(shard_of(id.digest), |log| log.add(id, holding, now));
    }

    pub(super) fn remove_id(&self, digest: IdDigest, now: Micros) {
        self.ids.shards[shard_of(digest)].lock().remove(digest, now);
    }

    /// Shows a few more live ids. Returns where to go on from, if anywhere.
    pub fn walk_ids(&self, at: IdCursor, show: impl FnMut(&SavedId)) -> Option<IdCursor> {
        let (now, log) = (self.clock.read().time, self.ids.shards.get(at.shard)?);
        Some(match log.lock().walk(at.within, now, show) {
            Some(within) => IdCursor { within, ..at },
            None => IdCursor { shard: at.shard + 1, ..IdCursor::default() },
        })
    }

    /// Shows the ids that have been added or removed since this was last called, and calls `between` now and then
    /// when no lock is held.
    pub fn take_new_ids(&self, mut show: impl FnMut(&SavedId), mut between: impl FnMut()) {
        let now = self.clock.read().time;
        for log in &self.ids.shards {
            while log.lock().take_new(now, &mut show) {
                between();
            }
        }
    }

    /// Takes in a saved id in place of any with its digest, unless it has expired since.
    pub fn restore_id(&self, id: SavedId) {
        let now = self.clock.read().time;
        if self.find_id(id.digest, now).as_ref() != Some(&id) {
            self.remove_id(id.digest, now);
            if id.forget_at > now {
                self.add_id(id, None, now);
            }
        }
    }

    /// Drops a chunk of expired ids from each shard, for a call that lacks room. Returns whether there were any.
    pub(super) fn free_some_ids(&self, now: Micros) -> bool {
        let since = now.get().abs_diff(self.ids.none_expired_at.load(Relaxed));
        if self.id_bytes() == 0 || since < LOOK_EVERY.get() {
            return false;
        }
        let freed = (0..SHARDS)
            .filter(|shard| self.change_ids(*shard, |log| log.drop_expired(now)))
            .count();
        if freed == 0 {
            self.ids.none_expired_at.store(now.get(), Relaxed);
        }
        freed > 0
    }

    /// Drops the ids that have expired. It tells `after_chunk` how many each piece of that work was.
    pub(super) fn sweep_ids(&self, mut after_chunk: impl FnMut(usize)) {
        let now = self.clock.read().time;
        for shard in 0..SHARDS {
            while self.change_ids(shard, |log| log.drop_expired(now)) {
                after_chunk(IDS_IN_CHUNK);
            }
        }
    }

    pub fn id_bytes(&self) -> usize {
        self.ids.bytes.load(Relaxed)
    }

    /// How many calls were refused since there was no room for their ids.
    pub fn ids_refused(&self) -> u64 {
        self.ids.refused.load(Relaxed)
    }
}
