//! Many keys with their usage, packed end to end in chunks and found through an index of their places.
//!
//! A hash table of whole entries would be half empty just after it grew; here only the small index
//! has gaps. Removal moves the last entry into the gap, so memory shrinks with the keys, and a place
//! stays valid only until the next removal.

use std::ops::Range;

use super::index::Index;
use super::key::Key;
use super::{Hashed, SpaceId};
use crate::step::Usage;
use crate::strategy::Micros;

/// Large enough that the list of chunks stays in the cache, and small enough to sweep at one go.
pub(crate) const CHUNK: usize = 256;

struct Entry<S> {
    key: Key,
    usage: Usage<S>,
}

struct Chunk<S> {
    entries: Vec<Entry<S>>,
    /// Nothing here is forgotten before this, so a sweep can pass over the chunk.
    due: Micros,
}

#[derive(Default)]
pub(super) struct Entries<S> {
    index: Index,
    chunks: Vec<Chunk<S>>,
    len: usize,
    long_key_bytes: usize,
}

impl<S: Default> Entries<S> {
    #[inline(always)]
    pub(super) fn find(&self, space: SpaceId, key: Hashed) -> Option<usize> {
        self.index.find(
            key.hash_in(space),
            #[inline(always)]
            |place| self.entry(place).key.is(space, key.bytes),
        )
    }

    pub(super) fn prefetch_index(&self, hash: u64) {
        self.index.prefetch(hash);
    }

    /// It compares no key, since a branch on the entry would make the next load wait for this one.
    pub(super) fn prefetch_entry(&self, hash: u64) {
        if let Some(place) = self.index.find(hash, |_| true) {
            std::hint::black_box(self.entry(place).usage.last);
        }
    }

    pub(super) fn key(&self, place: usize) -> (SpaceId, &[u8]) {
        self.entry(place).key.parts()
    }

    #[inline(always)]
    pub(super) fn usage(&self, place: usize) -> &Usage<S> {
        &self.entry(place).usage
    }

    /// Changes the usage at `place`. Returns when it is then forgotten.
    #[inline(always)]
    pub(super) fn change(&mut self, place: usize, change: impl FnOnce(&mut Usage<S>)) -> Micros {
        let chunk = &mut self.chunks[place / CHUNK];
        let usage = &mut chunk.entries[place % CHUNK].usage;
        change(usage);
        if usage.forget_at < chunk.due {
            chunk.due = usage.forget_at;
        }
        usage.forget_at
    }

    /// The most that `insert` adds to [`bytes`](Self::bytes).
    pub(super) fn growth(&self, space: SpaceId, key: Hashed) -> usize {
        let mut bytes = Key::heap_bytes(space, key.bytes)
            + self.entry_growth() * size_of::<Entry<S>>()
            + self.index.growth(self.len + 1);
        if self.len == self.chunks.capacity() * CHUNK {
            bytes += self.chunks.capacity().max(1) * size_of::<Chunk<S>>();
        }
        bytes
    }

    /// Adds a key that is not there, with no usage. Returns its place.
    pub(super) fn insert(&mut self, space: SpaceId, key: Hashed) -> usize {
        let (place, growth) = (self.len, self.entry_growth());
        if place.is_multiple_of(CHUNK) {
            if self.chunks.len() == self.chunks.capacity() {
                self.chunks.reserve_exact(self.chunks.len().max(1));
            }
            self.chunks.push(Chunk { entries: Vec::new(), due: Micros::NEVER });
        }
        let entries = &mut self.chunks[place / CHUNK].entries;
        entries.reserve_exact(growth);
        entries.push(Entry { key: Key::new(space, key.bytes), usage: Usage::default() });
        self.long_key_bytes += Key::heap_bytes(space, key.bytes);
        self.len += 1;
        self.index.fit(self.len);
        self.index.insert(key.hash_in(space), place);
        place
    }

    pub(super) fn remove(&mut self, place: usize) -> Usage<S> {
        self.unlist(place);
        let Some(mut entry) = self.pop() else { return Usage::default() };
        if place != self.len {
            self.index.relocate(entry.key.hash(), self.len, place);
            let chunk = &mut self.chunks[place / CHUNK];
            chunk.due = chunk.due.min(entry.usage.forget_at);
            std::mem::swap(&mut chunk.entries[place % CHUNK], &mut entry);
        }
        self.index.fit(self.len);
        entry.usage
    }

    /// Puts the `key` at `place` into another space, which must not have it. Its place stays the same.
    pub(super) fn move_to(&mut self, place: usize, space: SpaceId, key: Hashed) {
        self.unlist(place);
        self.chunks[place / CHUNK].entries[place % CHUNK].key = Key::new(space, key.bytes);
        self.long_key_bytes += Key::heap_bytes(space, key.bytes);
        self.index.insert(key.hash_in(space), place);
    }

    /// Sweeps one chunk that is due by `now`: removes the entries that are `dead`, and hands each to
    /// `removed`. Returns how many it looked at.
    ///
    /// It goes from the end, so that whatever fills a gap has been looked at already.
    pub(super) fn sweep_chunk(
        &mut self,
        now: Micros,
        dead: impl Fn(SpaceId, &Usage<S>) -> bool,
        mut removed: impl FnMut(SpaceId, Usage<S>),
    ) -> usize {
        let Some(number) = self.chunks.iter().rposition(|chunk| chunk.due <= now) else { return 0 };
        let (first, count) = (number * CHUNK, self.chunks[number].entries.len());
        for place in (first..first + count).rev() {
            let (space, _) = self.key(place);
            if dead(space, self.usage(place)) {
                removed(space, self.remove(place));
            }
        }
        if let Some(chunk) = self.chunks.get_mut(number) {
            let times = chunk.entries.iter().map(|entry| entry.usage.forget_at);
            chunk.due = times.min().unwrap_or(Micros::NEVER);
        }
        count
    }

    /// No key is forgotten before this.
    pub(super) fn due(&self) -> Micros {
        self.chunks.iter().map(|chunk| chunk.due).min().unwrap_or(Micros::NEVER)
    }

    /// Makes the next sweep look at every key.
    pub(super) fn make_all_due(&mut self) {
        self.chunks.iter_mut().for_each(|chunk| chunk.due = Micros::ZERO);
    }

    /// The next `count` places of a walk that has got down to `below`. Entries only ever move to lower
    /// places, so such a walk sees every key that is there throughout.
    pub(super) fn places_below(&self, below: usize, count: usize) -> Range<usize> {
        let end = below.min(self.len);
        end.saturating_sub(count)..end
    }

    /// All the memory held here, apart from what the states have on the heap.
    pub(super) fn bytes(&self) -> usize {
        self.entry_capacity() * size_of::<Entry<S>>()
            + self.chunks.capacity() * size_of::<Chunk<S>>()
            + self.index.bytes()
            + self.long_key_bytes
    }

    #[inline(always)]
    fn entry(&self, place: usize) -> &Entry<S> {
        &self.chunks[place / CHUNK].entries[place % CHUNK]
    }

    /// Takes the key at `place` out of the index and the count of bytes, ahead of replacing it.
    fn unlist(&mut self, place: usize) {
        let (space, bytes) = self.key(place);
        self.long_key_bytes -= Key::heap_bytes(space, bytes);
        self.index.remove(self.entry(place).key.hash(), place);
    }

    /// The entries that the next insert makes room for. The first chunk doubles its way up, so
    /// that a table with few keys stays small.
    fn entry_growth(&self) -> usize {
        if self.len < self.entry_capacity() { 0 } else { self.len.clamp(1, CHUNK) }
    }

    fn entry_capacity(&self) -> usize {
        let last = self.chunks.last().map_or(0, |chunk| chunk.entries.capacity());
        self.chunks.len().saturating_sub(1) * CHUNK + last
    }

    /// Takes the last entry, and gives back the memory that is then well past what is needed.
    fn pop(&mut self) -> Option<Entry<S>> {
        let entries = &mut self.chunks.last_mut()?.entries;
        let entry = entries.pop();
        self.len -= 1;
        if entries.is_empty() {
            self.chunks.pop();
            self.chunks.shrink_to(self.chunks.len() * 4);
        } else if self.len <= entries.capacity() / 4 {
            entries.shrink_to(entries.capacity() / 2);
        }
        entry
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;
    use crate::strategy::{Algorithm, TokenBucket};

    fn sweep(table: &mut Entries<u64>, now: u64) {
        let now = Micros::new(now);
        while table.sweep_chunk(now, |_, usage| !usage.is_live(now), |_, _| {}) > 0 {}
    }

    #[test]
    fn a_bucket_key_fills_one_cache_line() {
        assert_eq!(size_of::<Entry<<TokenBucket as Algorithm>::State>>(), 64);
    }

    #[test]
    fn agrees_with_a_plain_map_and_ends_up_empty() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut table, mut plain) = (Entries::<u64>::default(), HashMap::new());
        for now in 1..20_000 {
            let name = "k".repeat(random.usize(..40)) + &random.u8(..).to_string();
            let key = Hashed::new(&name);
            let [mut space, other] = [(); 2].map(|()| SpaceId(random.u32(..3) * 40_000));
            let found = table.find(space, key);
            let expected = plain.remove(&(space.0, name.clone()));
            assert_eq!(found.map(|at| table.usage(at).forget_at), expected);
            let granted = table.bytes() + table.growth(space, key);
            let place = found.unwrap_or_else(|| table.insert(space, key));
            assert!(table.bytes() <= granted);
            if now % 5 == 0 && table.find(other, key).is_none() {
                table.move_to(place, other, key);
                space = other;
            }
            let forget_at = Micros::new(now + random.u64(1..900));
            table.change(place, |usage| usage.forget_at = forget_at);
            plain.insert((space.0, name), forget_at);
            if now % 97 == 0 {
                sweep(&mut table, now);
                plain.retain(|_, forget_at| forget_at.get() > now);
                assert_eq!(table.len, plain.len());
            }
        }
        sweep(&mut table, 30_000);
        assert_eq!((table.len, table.bytes()), (0, 0));
    }

    #[test]
    fn a_walk_misses_no_key_while_others_are_removed() {
        let (mut table, space) = (Entries::<u64>::default(), SpaceId(0));
        (0..1000).for_each(|number| _ = table.insert(space, Hashed::new(&number.to_string())));
        let (mut below, mut seen) = (usize::MAX, HashSet::new());
        for doomed in (0..1000).step_by(10) {
            let places = table.places_below(below, 10);
            below = places.start;
            seen.extend(places.map(|place| table.key(place).1.to_vec()));
            table.remove(table.find(space, Hashed::new(&doomed.to_string())).unwrap());
        }
        assert_eq!(below, 0);
        assert!((0..1000).all(|n| n % 10 == 0 || seen.contains(n.to_string().as_bytes())));
    }
}
