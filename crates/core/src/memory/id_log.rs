//! One shard of the request ids, oldest first.
//!
//! Ids are only ever added at the back and dropped from the front, a chunk at a time. An index finds
//! one among them, so a key with many is decided as fast as a key with one.

use std::collections::VecDeque;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::pipeline::CREDIT_ID_TTL;
use crate::policy::MAX_ID_TTL;
use crate::step::{IdDigest, Receipt};
use crate::strategy::Micros;
use crate::table::{Holding, Index};

/// Few, so that 64 shards with a part-filled chunk each take only about 100 KiB.
pub(super) const CHUNK: usize = 16;
/// Places count on for ever, and wrap at this.
const PLACES: usize = 1 << 31;

/// A request id that is remembered.
#[derive(Clone, PartialEq)]
pub struct SavedId {
    pub digest: IdDigest,
    /// A store keeps an id beside its key, so a backup must say which that is. It is empty if that is not known.
    pub key: SmolStr,
    pub forget_at: Micros,
    pub receipt: Receipt,
}

#[derive(Default)]
pub(super) struct IdLog {
    /// Ids that are kept for very different times are apart, or a long one would hold up the short.
    queues: Vec<Queue>,
    /// Those that have been removed since the last save. They are noted only for a state folder.
    pub(super) removed: Option<Vec<IdDigest>>,
}

/// The ids whose times to live have the same highest bit, which is its `class`.
#[derive(Default)]
struct Queue {
    class: u32,
    /// There is at least one, and all but the last are full.
    chunks: VecDeque<Chunk>,
    /// How many ids have been dropped, which is the place of the first.
    first: usize,
    len: usize,
    /// The place of the first that has not been saved.
    unsaved: usize,
    index: Index,
    long_key_bytes: usize,
}

type Chunk = Vec<Entry>;

struct Entry {
    id: SavedId,
    /// That of its policy. An id that was loaded from a folder does not say whose it is.
    holding: Option<Arc<Holding>>,
}

/// Where a walk through the log has got to: a class, and a place in its queue.
pub(super) type LogCursor = (u32, usize);

impl SavedId {
    /// What overwrites the saved form of an id that has been removed.
    pub(super) fn removed(digest: IdDigest) -> Self {
        Self {
            digest,
            key: SmolStr::default(),
            forget_at: Micros::ZERO,
            receipt: Receipt::default(),
        }
    }

    /// Whether the id is still remembered. An end that is too far ahead to be true dates from before the
    /// clock stepped back.
    fn is_live(&self, now: Micros) -> bool {
        let longest = if self.receipt.credit().is_some() { CREDIT_ID_TTL } else { MAX_ID_TTL };
        now < self.forget_at && self.forget_at - now <= longest + longest
    }
}

/// About what a `key` takes beyond its entry.
fn heap_bytes(key: &str) -> usize {
    if key.len() < size_of::<SmolStr>() { 0 } else { key.len() + 24 }
}

fn hash(digest: IdDigest) -> u64 {
    u128::from_le_bytes(digest.0) as u64
}

fn class_of(ttl: Micros) -> u32 {
    ttl.get().checked_ilog2().unwrap_or(0)
}

impl IdLog {
    pub(super) fn find(&mut self, digest: IdDigest, now: Micros) -> Option<&mut SavedId> {
        self.queues.iter_mut().find_map(|queue| {
            let first = queue.first;
            let offset = |place: usize| place.wrapping_sub(first) % PLACES;
            let place = queue.index.find(hash(digest), |place| {
                let Entry { id, .. } = &queue.chunks[offset(place) / CHUNK][offset(place) % CHUNK];
                id.digest == digest && id.is_live(now)
            })?;
            Some(&mut queue.chunks[offset(place) / CHUNK][offset(place) % CHUNK].id)
        })
    }

    pub(super) fn remove(&mut self, digest: IdDigest, now: Micros) {
        if let Some(id) = self.find(digest, now) {
            id.forget_at = Micros::ZERO;
            self.removed.iter_mut().for_each(|it| it.push(digest));
        }
    }

    /// About the most that adding an id which lasts `ttl` adds to [`bytes`](Self::bytes).
    pub(super) fn growth(&self, key: &str, ttl: Micros) -> usize {
        let empty = Queue::default();
        let Queue { chunks, len, index, .. } =
            self.queues.iter().find(|it| it.class == class_of(ttl)).unwrap_or(&empty);
        let list = if chunks.len() == chunks.capacity() { chunks.len().max(4) } else { 0 };
        let chunk = CHUNK * size_of::<Entry>() + list * size_of::<Chunk>();
        heap_bytes(key) + index.growth(len + 1) + if len.is_multiple_of(CHUNK) { chunk } else { 0 }
    }

    pub(super) fn add(&mut self, id: SavedId, holding: Option<Arc<Holding>>, now: Micros) {
        let class = class_of(id.forget_at - now);
        let number = self.queues.binary_search_by_key(&class, |it| it.class).unwrap_or_else(|at| {
            self.queues.insert(at, Queue { class, ..Queue::default() });
            at
        });
        let queue = &mut self.queues[number];
        if queue.len.is_multiple_of(CHUNK) {
            queue.chunks.push_back(Vec::with_capacity(CHUNK));
        }
        holding.iter().for_each(|it| it.record(0, size_of::<Entry>() + heap_bytes(&id.key)));
        queue.long_key_bytes += heap_bytes(&id.key);
        queue.index.fit(queue.len + 1);
        queue.index.insert(hash(id.digest), (queue.first + queue.len) % PLACES);
        queue.chunks[queue.len / CHUNK].push(Entry { id, holding });
        queue.len += 1;
        // A program that embeds the limiter may never sweep.
        if queue.len.is_multiple_of(CHUNK) && self.drop_expired(now) {
            self.drop_expired(now);
        }
    }

    /// Drops one chunk whose ids have all expired. Returns whether there was one.
    pub(super) fn drop_expired(&mut self, now: Micros) -> bool {
        let has_expired = |it: &Queue| !it.chunks[0].iter().any(|entry| entry.id.is_live(now));
        self.queues.iter().position(has_expired).map(|queue| self.drop_front(queue)).is_some()
    }

    pub(super) fn bytes(&self) -> usize {
        let bytes = |Queue { chunks, index, long_key_bytes, .. }: &Queue| {
            let entries = chunks.len() * CHUNK * size_of::<Entry>();
            entries + chunks.capacity() * size_of::<Chunk>() + index.bytes() + long_key_bytes
        };
        self.queues.iter().map(bytes).sum()
    }

    /// Shows the live ids among the next few after `cursor`. Returns where to go on from, if anywhere.
    pub(super) fn walk(
        &self,
        (class, place): LogCursor,
        now: Micros,
        show: impl FnMut(&SavedId),
    ) -> Option<LogCursor> {
        let queue = self.queues.iter().find(|queue| queue.class >= class)?;
        let from = if queue.class == class { place.saturating_sub(queue.first) / CHUNK } else { 0 };
        let chunks = from.min(queue.chunks.len())..(from + 16).min(queue.chunks.len());
        let ids = queue.chunks.range(chunks.clone()).flatten().map(|entry| &entry.id);
        ids.filter(|id| id.is_live(now)).for_each(show);
        Some(match chunks.end < queue.chunks.len() {
            true => (queue.class, queue.first + chunks.end * CHUNK),
            false => (queue.class + 1, 0),
        })
    }

    /// Shows those that have been removed, and then the live ids among the next few that have not been saved.
    /// Returns whether there may be more.
    pub(super) fn take_new(&mut self, now: Micros, mut show: impl FnMut(&SavedId)) -> bool {
        self.removed.iter_mut().flat_map(std::mem::take).for_each(|it| show(&SavedId::removed(it)));
        self.queues.iter_mut().any(|queue| {
            let from = queue.unsaved.saturating_sub(queue.first);
            let until = (from + 16 * CHUNK).min(queue.len);
            let ids = (from..until).map(|at| &queue.chunks[at / CHUNK][at % CHUNK].id);
            ids.filter(|id| id.is_live(now)).for_each(&mut show);
            queue.unsaved = queue.first + until;
            until < queue.len
        })
    }

    fn drop_front(&mut self, number: usize) {
        let queue = &mut self.queues[number];
        for Entry { id, holding } in queue.chunks.pop_front().unwrap_or_default() {
            holding.iter().for_each(|it| it.record(size_of::<Entry>() + heap_bytes(&id.key), 0));
            queue.long_key_bytes -= heap_bytes(&id.key);
            queue.index.remove(hash(id.digest), queue.first % PLACES);
            (queue.first, queue.len) = (queue.first + 1, queue.len - 1);
        }
        queue.index.fit(queue.len);
        if queue.len == 0 {
            self.queues.remove(number);
        } else if queue.chunks.len() < queue.chunks.capacity() / 4 {
            queue.chunks.shrink_to(queue.chunks.len() * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    #[test]
    fn agrees_with_a_plain_map_across_the_wrap_of_its_places_and_ends_up_empty() {
        let (mut random, mut log) = (fastrand::Rng::with_seed(15), IdLog::default());
        let mut plain = HashMap::<[u8; 16], u64>::new();
        let nearly_wrapped = Queue { class: 12, first: PLACES - 8 * CHUNK, ..Queue::default() };
        log.queues.push(nearly_wrapped);
        for now in 1..20_000 {
            // Many digests share the bits that the index goes by.
            let digest =
                (u128::from(random.u8(..30)) << 64 | u128::from(random.u8(..)) << 24).to_le_bytes();
            let found = log.find(IdDigest(digest), Micros::new(now)).map(|it| it.forget_at.get());
            assert_eq!(found, plain.get(&digest).copied().filter(|end| *end > now));
            if found.is_none() {
                let end =
                    now + if now == 1 { 5000 } else { random.choice([9, 700, 5000]).unwrap() };
                let (forget_at, key) = (Micros::new(end), "k".repeat(random.usize(..50)).into());
                log.add(
                    SavedId { forget_at, key, ..SavedId::removed(IdDigest(digest)) },
                    None,
                    Micros::new(now),
                );
                plain.insert(digest, end);
            }
            log.drop_expired(Micros::new(now));
        }
        let (mut seen, now) = (HashSet::new(), Micros::new(20_000));
        let mut cursor = Some(LogCursor::default());
        while let Some(from) = cursor {
            cursor = log.walk(from, now, |entry| assert!(seen.insert(entry.digest.0)));
        }
        plain.retain(|_, end| *end > 20_000);
        assert!(seen.len() > 500 && seen == plain.into_keys().collect());
        while log.drop_expired(Micros::new(25_000)) {}
        assert_eq!(log.bytes(), 0);
    }
}
