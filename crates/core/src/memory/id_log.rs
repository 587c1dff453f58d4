//! One shard of the request ids, oldest first.
//!
//! Ids are only ever added at the back and dropped from the front, a chunk at a time. An index finds
//! one among them, so a key with many is decided as fast as a key with one.

use std::collections::VecDeque;

use crate::policy::MAX_ID_TTL;
use crate::step::{IdDigest, Receipt};
use crate::strategy::Micros;
use crate::table::Index;

/// Few, so that 64 shards with a part-filled chunk each take only 56 KiB.
pub(super) const CHUNK: usize = 16;
/// Places count on for ever, and wrap at this.
const PLACES: usize = 1 << 31;

/// A request id that is remembered.
#[derive(Clone, Copy)]
pub struct SavedId {
    pub digest: IdDigest,
    pub forget_at: Micros,
    pub receipt: Receipt,
}

#[derive(Default)]
pub(super) struct IdLog {
    /// Ids that are kept for very different times are apart, or a long one would hold up the short.
    queues: Vec<Queue>,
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
}

struct Chunk {
    entries: Vec<SavedId>,
    /// The stamp of its newest id.
    stamp: u64,
}

/// Where a walk through the log has got to: a class, and a place in its queue.
pub(super) type LogCursor = (u32, usize);

impl SavedId {
    /// Whether the id is still remembered. An end that is too far ahead to be true dates from before the
    /// clock stepped back.
    fn is_live(&self, now: Micros) -> bool {
        now < self.forget_at && self.forget_at - now <= MAX_ID_TTL + MAX_ID_TTL
    }
}

fn hash(digest: IdDigest) -> u64 {
    u128::from_le_bytes(digest.0) as u64
}

impl IdLog {
    pub(super) fn find(&mut self, digest: IdDigest, now: Micros) -> Option<&mut SavedId> {
        self.queues.iter_mut().find_map(|queue| {
            let first = queue.first;
            let offset = |place: usize| place.wrapping_sub(first) % PLACES;
            let place = queue.index.find(hash(digest), |place| {
                let entry = &queue.chunks[offset(place) / CHUNK].entries[offset(place) % CHUNK];
                entry.digest == digest && entry.is_live(now)
            })?;
            Some(&mut queue.chunks[offset(place) / CHUNK].entries[offset(place) % CHUNK])
        })
    }

    /// Adds an id, with a `stamp` that orders it among those of all shards.
    pub(super) fn add(&mut self, entry: SavedId, stamp: u64, now: Micros) {
        let class = (entry.forget_at - now).get().checked_ilog2().unwrap_or(0);
        let number = self.queues.binary_search_by_key(&class, |it| it.class).unwrap_or_else(|at| {
            self.queues.insert(at, Queue { class, ..Queue::default() });
            at
        });
        let queue = &mut self.queues[number];
        if queue.len.is_multiple_of(CHUNK) {
            queue.chunks.push_back(Chunk { entries: Vec::with_capacity(CHUNK), stamp });
        }
        let chunk = &mut queue.chunks[queue.len / CHUNK];
        chunk.entries.push(entry);
        chunk.stamp = stamp;
        queue.index.fit(queue.len + 1);
        queue.index.insert(hash(entry.digest), (queue.first + queue.len) % PLACES);
        queue.len += 1;
        // A program that embeds the limiter may never sweep.
        if queue.len.is_multiple_of(CHUNK) && self.drop_expired(now) {
            self.drop_expired(now);
        }
    }

    /// Drops one chunk whose ids have all expired. Returns whether there was one.
    pub(super) fn drop_expired(&mut self, now: Micros) -> bool {
        let has_expired = |it: &Queue| !it.chunks[0].entries.iter().any(|entry| entry.is_live(now));
        self.queues.iter().position(has_expired).map(|queue| self.drop_front(queue)).is_some()
    }

    /// Drops the oldest chunk. Returns how many of its ids had not expired.
    pub(super) fn drop_oldest(&mut self, now: Micros) -> usize {
        let oldest = (0..self.queues.len()).min_by_key(|it| self.queues[*it].chunks[0].stamp);
        let dropped = oldest.map(|queue| self.drop_front(queue)).unwrap_or_default();
        dropped.iter().filter(|entry| entry.is_live(now)).count()
    }

    pub(super) fn oldest_stamp(&self) -> Option<u64> {
        self.queues.iter().map(|queue| queue.chunks[0].stamp).min()
    }

    pub(super) fn bytes(&self) -> usize {
        let bytes = |Queue { chunks, index, .. }: &Queue| {
            let entries = chunks.len() * CHUNK * size_of::<SavedId>();
            entries + chunks.capacity() * size_of::<Chunk>() + index.bytes()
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
        let entries = queue.chunks.range(chunks.clone()).flat_map(|chunk| &chunk.entries);
        entries.filter(|entry| entry.is_live(now)).for_each(show);
        Some(match chunks.end < queue.chunks.len() {
            true => (queue.class, queue.first + chunks.end * CHUNK),
            false => (queue.class + 1, 0),
        })
    }

    /// Shows the live ids among the next few that have not been saved, which then count as saved.
    /// Returns whether there may be more.
    pub(super) fn take_new(&mut self, now: Micros, mut show: impl FnMut(&SavedId)) -> bool {
        self.queues.iter_mut().any(|queue| {
            let from = queue.unsaved.saturating_sub(queue.first);
            let until = (from + 16 * CHUNK).min(queue.len);
            let entries = (from..until).map(|at| &queue.chunks[at / CHUNK].entries[at % CHUNK]);
            entries.filter(|entry| entry.is_live(now)).for_each(&mut show);
            queue.unsaved = queue.first + until;
            until < queue.len
        })
    }

    fn drop_front(&mut self, number: usize) -> Vec<SavedId> {
        let queue = &mut self.queues[number];
        let entries = queue.chunks.pop_front().map(|chunk| chunk.entries).unwrap_or_default();
        for entry in &entries {
            queue.index.remove(hash(entry.digest), queue.first % PLACES);
            (queue.first, queue.len) = (queue.first + 1, queue.len - 1);
        }
        queue.index.fit(queue.len);
        if queue.len == 0 {
            self.queues.remove(number);
        } else if queue.chunks.len() < queue.chunks.capacity() / 4 {
            queue.chunks.shrink_to(queue.chunks.len() * 2);
        }
        entries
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
                let (forget_at, receipt) = (Micros::new(end), Receipt::default());
                log.add(
                    SavedId { digest: IdDigest(digest), forget_at, receipt },
                    now,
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
        assert_eq!((log.bytes(), log.oldest_stamp()), (0, None));
    }
}
