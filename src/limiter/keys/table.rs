//! Many keys, packed end to end in chunks and found through an index of their places.
//!
//! A hash table of whole entries would be half empty just after it grew; here only the small index
//! has gaps. Removal moves the last entry into the gap, so memory shrinks with the keys.

use super::index::Index;
use super::{Footprint, Hashed, Key, Keys, Micros, Usage};

/// Large enough that the list of chunks stays in the cache, and small enough to sweep at one go.
const CHUNK: usize = 256;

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
pub(crate) struct Table<S> {
    index: Index,
    chunks: Vec<Chunk<S>>,
    len: usize,
    long_key_bytes: usize,
}

impl<S> Table<S> {
    #[inline]
    fn entry(&self, place: usize) -> &Entry<S> {
        &self.chunks[place / CHUNK].entries[place % CHUNK]
    }

    /// The entries that the next insert makes room for. The first chunk doubles its way up, so
    /// that a policy with few keys stays small.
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

impl<S: Default + Send + 'static> Keys<S> for Table<S> {
    #[inline(always)]
    fn find(&self, key: Hashed) -> Option<usize> {
        self.index.find(
            key.hash,
            #[inline(always)]
            |place| self.entry(place).key.is(key.bytes),
        )
    }

    /// No branch waits on a first load, so the processor has several on their way at once.
    fn warm(&self, hashes: &[u64]) {
        hashes.iter().for_each(|&hash| self.index.warm(hash));
        for place in hashes.iter().filter_map(|&hash| self.index.find(hash, |_| true)) {
            std::hint::black_box(self.entry(place).usage.last);
        }
    }

    #[inline]
    fn get(&self, place: usize) -> &Usage<S> {
        &self.entry(place).usage
    }

    #[inline]
    fn update(&mut self, place: usize, forget_at: Micros) -> &mut Usage<S> {
        let chunk = &mut self.chunks[place / CHUNK];
        if forget_at < chunk.due {
            chunk.due = forget_at;
        }
        let usage = &mut chunk.entries[place % CHUNK].usage;
        usage.forget_at = forget_at;
        usage
    }

    fn need(&self, key: Hashed) -> Footprint {
        let mut bytes = Key::heap_bytes(key.bytes)
            + self.entry_growth() * size_of::<Entry<S>>()
            + self.index.growth(self.len + 1);
        if self.len == self.chunks.capacity() * CHUNK {
            bytes += self.chunks.capacity().max(1) * size_of::<Chunk<S>>();
        }
        Footprint { keys: 1, bytes }
    }

    fn insert(&mut self, key: Hashed) -> usize {
        let (place, growth) = (self.len, self.entry_growth());
        if place.is_multiple_of(CHUNK) {
            if self.chunks.len() == self.chunks.capacity() {
                self.chunks.reserve_exact(self.chunks.len().max(1));
            }
            self.chunks.push(Chunk { entries: Vec::new(), due: Micros::NEVER });
        }
        let entries = &mut self.chunks[place / CHUNK].entries;
        entries.reserve_exact(growth);
        entries.push(Entry { key: Key::new(key.bytes), usage: Usage::default() });
        self.long_key_bytes += Key::heap_bytes(key.bytes);
        self.len += 1;
        self.index.fit(self.len);
        self.index.insert(key.hash, place);
        place
    }

    fn remove(&mut self, place: usize) -> Usage<S> {
        self.index.remove(self.entry(place).key.hash(), place);
        let Some(mut entry) = self.pop() else { return Usage::default() };
        if place != self.len {
            self.index.relocate(entry.key.hash(), self.len, place);
            let chunk = &mut self.chunks[place / CHUNK];
            chunk.due = chunk.due.min(entry.usage.forget_at);
            std::mem::swap(&mut chunk.entries[place % CHUNK], &mut entry);
        }
        self.long_key_bytes -= Key::heap_bytes(entry.key.bytes());
        self.index.fit(self.len);
        entry.usage
    }

    /// Goes from the end, so that whatever fills a gap has been looked at already.
    fn sweep(&mut self, now: Micros, effort: &mut usize, mut gone: impl FnMut(Usage<S>)) -> Micros {
        let mut due = Micros::NEVER;
        for number in (0..self.chunks.len()).rev() {
            if self.chunks[number].due <= now {
                if *effort == 0 {
                    return Micros::ZERO;
                }
                *effort = effort.saturating_sub(CHUNK);
                let first = number * CHUNK;
                for place in (first..first + self.chunks[number].entries.len()).rev() {
                    if self.entry(place).usage.forget_at <= now {
                        gone(self.remove(place));
                    }
                }
                let Some(chunk) = self.chunks.get_mut(number) else { continue };
                let times = chunk.entries.iter().map(|entry| entry.usage.forget_at);
                chunk.due = times.min().unwrap_or(Micros::NEVER);
            }
            due = due.min(self.chunks[number].due);
        }
        due
    }

    /// Entries only ever move to lower places, so going downwards misses none.
    fn walk(&self, below: usize, count: usize, mut show: impl FnMut(&[u8], &Usage<S>)) -> usize {
        let end = below.min(self.len);
        let start = end.saturating_sub(count);
        (start..end)
            .map(|at| self.entry(at))
            .for_each(|entry| show(entry.key.bytes(), &entry.usage));
        start
    }

    fn footprint(&self) -> Footprint {
        let bytes = self.entry_capacity() * size_of::<Entry<S>>()
            + self.chunks.capacity() * size_of::<Chunk<S>>()
            + self.index.bytes()
            + self.long_key_bytes;
        Footprint { keys: self.len, bytes }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;
    use crate::strategy::{Algorithm, TokenBucket};

    #[test]
    fn a_bucket_key_fills_one_cache_line() {
        assert_eq!(size_of::<Entry<<TokenBucket as Algorithm>::State>>(), 64);
    }

    #[test]
    fn agrees_with_a_plain_map_and_ends_up_empty() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut table, mut plain) = (Table::<u64>::default(), HashMap::new());
        for now in 1..20_000 {
            let name = "k".repeat(random.usize(..40)) + &random.u8(..).to_string();
            let key = Hashed::new(&name);
            let found = table.find(key);
            assert_eq!(found.map(|at| table.get(at).forget_at), plain.get(&name).copied());
            let granted = table.footprint() + table.need(key);
            let place = found.unwrap_or_else(|| table.insert(key));
            assert!(table.footprint().bytes <= granted.bytes);
            let forget_at = Micros::new(now + random.u64(1..900));
            table.update(place, forget_at);
            plain.insert(name, forget_at);
            if now % 97 == 0 {
                while table.sweep(Micros::new(now), &mut 1, drop).get() <= now {}
                plain.retain(|_, forget_at| forget_at.get() > now);
                assert_eq!(table.footprint().keys, plain.len());
            }
        }
        table.sweep(Micros::new(30_000), &mut 100_000, drop);
        assert_eq!(table.footprint(), Footprint::NONE);
    }

    #[test]
    fn a_walk_misses_no_key_while_others_are_removed() {
        let mut table = Table::<u64>::default();
        (0..1000).for_each(|number| _ = table.insert(Hashed::new(&number.to_string())));
        let (mut below, mut seen) = (usize::MAX, HashSet::new());
        for doomed in (0..1000).step_by(10) {
            below = table.walk(below, 10, |key, _| _ = seen.insert(key.to_vec()));
            table.remove(table.find(Hashed::new(&doomed.to_string())).unwrap());
        }
        assert_eq!(below, 0);
        assert!((0..1000).all(|n| n % 10 == 0 || seen.contains(n.to_string().as_bytes())));
    }
}
