//! Many keys, packed end to end in chunks and found through an index of their places.
//!
//! A hash table of whole entries would be half empty just after it grew. Here only the index is,
//! at five bytes a slot. Removal moves the last entry into the gap, so memory shrinks with the keys.

use hashbrown::HashTable;

use super::{Footprint, Hashed, Key, Keys, Micros, Usage};

/// 64 entries of a bucket are one page of memory.
const CHUNK: usize = 64;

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
    index: HashTable<u32>,
    chunks: Vec<Chunk<S>>,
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
        match self.index.len() {
            0 => 1,
            len if len < self.entry_capacity() => 0,
            len => len.min(CHUNK),
        }
    }

    fn entry_capacity(&self) -> usize {
        let last = self.chunks.last().map_or(0, |chunk| chunk.entries.capacity());
        self.chunks.len().saturating_sub(1) * CHUNK + last
    }

    /// Reads the entries in order, where the index's own growth would jump about among them.
    fn rebuild_index(&mut self, capacity: usize) {
        self.index = HashTable::new();
        let mut index = HashTable::with_capacity(capacity);
        let entries = self.chunks.iter().flat_map(|chunk| &chunk.entries);
        for (place, entry) in (0..).zip(entries) {
            index.insert_unique(entry.key.hash(), place, |&at| self.entry(at as usize).key.hash());
        }
        self.index = index;
    }

    fn pop(&mut self) -> Option<Entry<S>> {
        let chunk = self.chunks.last_mut()?;
        let entry = chunk.entries.pop();
        if chunk.entries.is_empty() {
            self.chunks.pop();
        }
        entry
    }
}

impl<S: Default + Send + 'static> Keys<S> for Table<S> {
    #[inline]
    fn find(&self, key: Hashed) -> Option<usize> {
        let is_key = |&place: &u32| self.entry(place as usize).key.bytes() == key.bytes;
        self.index.find(key.hash, is_key).map(|&place| place as usize)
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
        let mut bytes = Key::heap_bytes(key.bytes) + self.entry_growth() * size_of::<Entry<S>>();
        if self.index.len() == self.index.capacity() {
            bytes += self.index.allocation_size().max(size_of::<Self>());
        }
        if self.index.len() == self.chunks.capacity() * CHUNK {
            bytes += self.chunks.capacity().max(1) * size_of::<Chunk<S>>();
        }
        Footprint { keys: 1, bytes }
    }

    fn insert(&mut self, key: Hashed) -> usize {
        let (place, growth) = (self.index.len(), self.entry_growth());
        if place == self.index.capacity() {
            self.rebuild_index(place + place / 2 + 1);
        }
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
        let chunks = &self.chunks;
        let rehash =
            |&at: &u32| chunks[at as usize / CHUNK].entries[at as usize % CHUNK].key.hash();
        self.index.insert_unique(key.hash, place as u32, rehash);
        place
    }

    fn remove(&mut self, place: usize) -> Usage<S> {
        let hash = self.entry(place).key.hash();
        if let Ok(slot) = self.index.find_entry(hash, |&at| at as usize == place) {
            slot.remove();
        }
        let Some(mut entry) = self.pop() else { return Usage::default() };
        let last = self.index.len();
        if place != last {
            if let Some(at) = self.index.find_mut(entry.key.hash(), |&at| at as usize == last) {
                *at = place as u32;
            }
            let chunk = &mut self.chunks[place / CHUNK];
            chunk.due = chunk.due.min(entry.usage.forget_at);
            std::mem::swap(&mut chunk.entries[place % CHUNK], &mut entry);
        }
        self.long_key_bytes -= Key::heap_bytes(entry.key.bytes());
        if last < self.index.num_buckets().div_ceil(8) {
            self.rebuild_index(last * 2);
            self.chunks.shrink_to_fit();
        }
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
        let end = below.min(self.index.len());
        let start = end.saturating_sub(count);
        (start..end)
            .map(|at| self.entry(at))
            .for_each(|entry| show(entry.key.bytes(), &entry.usage));
        start
    }

    fn footprint(&self) -> Footprint {
        let bytes = self.entry_capacity() * size_of::<Entry<S>>()
            + self.chunks.capacity() * size_of::<Chunk<S>>()
            + self.index.allocation_size()
            + self.long_key_bytes;
        Footprint { keys: self.index.len(), bytes }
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
            let name = "k".repeat(random.usize(..40)) + &random.u8(..30).to_string();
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
