//! Request ids in memory, within their share of the memory cap.
//!
//! They have shards of their own, picked by digest, so that a busy key's are spread out. An id is only
//! read and written with its key's shard locked, which is what makes it one step with the count.
//!
//! Keys never wait for room that ids hold. Ids have a quarter of the cap, or what the keys leave of it
//! if that is less, and past that the oldest go early.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::Memory;
use super::id_log::{CHUNK as IDS_IN_CHUNK, IdLog, LogCursor, SavedId};
use super::shard::SHARDS;
use crate::step::{IdDigest, Receipt};
use crate::strategy::Micros;

const NO_IDS: u64 = u64::MAX;

pub(super) struct Ids {
    shards: Vec<Mutex<IdLog>>,
    /// The stamp of each shard's oldest chunk, so that finding the oldest of all takes no lock.
    oldest: [AtomicU64; SHARDS],
    /// A counter that rises with each new chunk, and so orders ids by age even while the clock stands still.
    stamp: AtomicU64,
    bytes: AtomicUsize,
    dropped_early: AtomicU64,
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
        let (stamp, bytes, dropped_early) = Default::default();
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        let oldest = std::array::from_fn(|_| NO_IDS.into());
        Self { shards, oldest, stamp, bytes, dropped_early }
    }

    /// Changes the log of one shard, and keeps the totals right.
    fn change<T>(&self, shard: usize, change: impl FnOnce(&mut IdLog) -> T) -> T {
        let mut log = self.shards[shard].lock();
        let before = log.bytes();
        let result = change(&mut log);
        let (after, oldest) = (log.bytes(), log.oldest_stamp().unwrap_or(NO_IDS));
        if after != before {
            self.bytes.fetch_add(after.wrapping_sub(before), Relaxed);
            self.stamp.fetch_add(1, Relaxed);
        }
        if self.oldest[shard].load(Relaxed) != oldest {
            self.oldest[shard].store(oldest, Relaxed);
        }
        result
    }
}

impl Memory {
    pub(super) fn find_id(&self, digest: IdDigest, now: Micros) -> Option<SavedId> {
        self.ids.shards[shard_of(digest)].lock().find(digest, now).copied()
    }

    /// Keeps a receipt under `digest` until the time beside it, or else removes the one that is there.
    pub(super) fn set_receipt(
        &self,
        digest: IdDigest,
        receipt: Option<(Receipt, Micros)>,
        now: Micros,
    ) {
        self.ids.change(shard_of(digest), |log| match receipt {
            None => log.find(digest, now).into_iter().for_each(|it| it.forget_at = Micros::ZERO),
            Some((receipt, forget_at)) => {
                log.add(SavedId { digest, forget_at, receipt }, self.ids.stamp.load(Relaxed), now);
            }
        });
        self.trim_ids(now);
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
            self.set_receipt(digest, None, now);
            self.set_receipt(digest, Some((receipt, forget_at)), now);
        }
    }

    /// Brings the ids within their share, unless keys have taken much of it at once. That is the
    /// sweep's to clear, and not a caller's.
    pub(super) fn trim_ids(&self, now: Micros) {
        (0..64).all(|_| self.drop_oldest_ids(now));
    }

    /// Drops a chunk if the ids are past their share. Returns whether they were.
    fn drop_oldest_ids(&self, now: Micros) -> bool {
        let (ids, cap) = (&self.ids, self.budget.cap());
        if self.id_bytes() <= (cap / 4).min(cap.saturating_sub(self.budget.used())) {
            return false;
        }
        let oldest = (0..SHARDS).min_by_key(|shard| ids.oldest[*shard].load(Relaxed));
        let early = ids.change(oldest.unwrap_or(0), |log| log.drop_oldest(now));
        ids.dropped_early.fetch_add(early as u64, Relaxed);
        true
    }

    /// Drops the ids that have expired or are past their share. It tells `after_chunk` how many each
    /// piece of that work was.
    pub(super) fn sweep_ids(&self, mut after_chunk: impl FnMut(usize)) {
        let (ids, now) = (&self.ids, self.clock.read().time);
        for shard in (0..SHARDS).filter(|shard| ids.oldest[*shard].load(Relaxed) != NO_IDS) {
            while ids.change(shard, |log| log.drop_expired(now)) {
                after_chunk(IDS_IN_CHUNK);
            }
        }
        while self.drop_oldest_ids(now) {
            after_chunk(IDS_IN_CHUNK);
        }
    }

    pub fn id_bytes(&self) -> usize {
        self.ids.bytes.load(Relaxed)
    }

    /// How many ids have had to go before their time.
    pub fn ids_dropped_early(&self) -> u64 {
        self.ids.dropped_early.load(Relaxed)
    }
}
