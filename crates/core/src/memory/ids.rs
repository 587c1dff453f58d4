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

use super::Memory;
use super::id_log::{CHUNK as IDS_IN_CHUNK, IdLog, LogCursor, SavedId};
use super::shard::SHARDS;
use crate::step::{IdDigest, Receipt};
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
#[derive(Clone, Copy, Default)]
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
        self.ids.shards[shard_of(digest)].lock().find(digest, now).copied()
    }

    /// The most memory that it takes to keep one more id for `ttl`.
    pub(super) fn id_growth(&self, digest: IdDigest, ttl: Micros) -> usize {
        self.ids.shards[shard_of(digest)].lock().growth(ttl)
    }

    /// Keeps a receipt under `digest` until `forget_at`, as a part of `holding`.
    pub(super) fn add_id(
        &self,
        digest: IdDigest,
        (receipt, forget_at): (Receipt, Micros),
        holding: Option<Arc<Holding>>,
        now: Micros,
    ) {
        self.change_ids(shard_of(digest), |log| {
            log.add(SavedId { digest, forget_at, receipt }, holding, now)
        });
    }

    pub(super) fn remove_id(&self, digest: IdDigest, now: Micros) {
        let mut log = self.ids.shards[shard_of(digest)].lock();
        log.find(digest, now).into_iter().for_each(|it| it.forget_at = Micros::ZERO);
    }

    /// Shows a few more live ids. Returns where to go on from, if anywhere.
    pub fn walk_ids(&self, at: IdCursor, show: impl FnMut(&SavedId)) -> Option<IdCursor> {
        let (now, log) = (self.clock.read().time, self.ids.shards.get(at.shard)?);
        Some(match log.lock().walk(at.within, now, show) {
            Some(within) => IdCursor { within, ..at },
            None => IdCursor { shard: at.shard + 1, ..IdCursor::default() },
        })
    }

    /// Shows the ids that have been added since this was last called, and calls `between` now and then
    /// when no lock is held.
    pub fn take_new_ids(&self, mut show: impl FnMut(&SavedId), mut between: impl FnMut()) {
        let now = self.clock.read().time;
        for log in &self.ids.shards {
            while log.lock().take_new(now, &mut show) {
                between();
            }
        }
    }

    /// Takes in a saved id, unless it has expired since. Of two under one digest, the later one holds.
    pub fn restore_id(&self, SavedId { digest, forget_at, receipt }: SavedId) {
        let now = self.clock.read().time;
        if forget_at > self.find_id(digest, now).map_or(now, |held| held.forget_at) {
            self.remove_id(digest, now);
            self.add_id(digest, (receipt, forget_at), None, now);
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
