//! Many keys with their usage, packed end to end in chunks and found through an index of their places.
//!
//! A hash table of whole entries would be half empty just after it grew; here only the small index
//! has gaps. Removal moves the last entry into the gap, so memory shrinks with the keys, and a place
//! stays valid only until the next removal.

use std::mem::take;

use prefetch_index::prefetch_index;

use super::changes::Marks;
use super::index::Index;
use super::key::Key;
use super::{Hashed, Prefetch, SpaceId};
use crate::step::Usage;
use crate::strategy::Micros;

/// Large enough that the list of chunks stays in the cache, and small enough to sweep at one go.
pub const CHUNK: usize = 256;
/// The marks of an entry that is as it was loaded.
const SAVED: [bool; 3] = [false; 3];

struct Entry<S> {
    key: Key,
    usage: Usage<S>,
}

struct Chunk<S> {
    entries: Vec<Entry<S>>,
    /// Nothing here is forgotten before this, so a sweep can pass over the chunk.
    due: Micros,
    /// The entries that have changed since they were saved.
    changed: Marks,
    /// The changed entries that may now be forgotten sooner than their saved usage says, as after a refund.
    shortened: Marks,
    /// The entries that the state folder's latest compaction has copied.
    copied: Marks,
}

/// An entry that has been removed.
pub(super) struct Taken<S> {
    pub(super) key: Key,
    pub(super) usage: Usage<S>,
    pub(super) was_shortened: bool,
}

impl<S> Chunk<S> {
    /// Gives the entry at `place` these marks, and returns those that it had.
    fn swap_marks(&mut self, place: usize, mut new: [bool; 3]) -> [bool; 3] {
        let all = [&mut self.changed, &mut self.shortened, &mut self.copied];
        for (marks, is_marked) in all.into_iter().zip(&mut new) {
            let was_marked = marks.has(place);
            marks.set(place, std::mem::replace(is_marked, was_marked));
        }
        new
    }
}

#[derive(Default)]
pub(super) struct Entries<S> {
    index: Index,
    chunks: Vec<Chunk<S>>,
    len: usize,
    long_key_bytes: usize,
}

impl<S: Default> Entries<S> {
    pub(super) fn find(&self, space: SpaceId, key: Hashed) -> Option<usize> {
        self.index.find(key.hash_in(space), |place| self.entry(place).key.is(space, key.bytes))
    }

    /// The same, but it looks at the place `guess` first.
    pub(super) fn find_from(&self, guess: usize, space: SpaceId, key: Hashed) -> Option<usize> {
        let is_right = guess < self.len && self.entry(guess).key.is(space, key.bytes);
        if is_right { Some(guess) } else { self.find(space, key) }
    }

    pub(super) fn prefetch(&self, hash: u64, stage: Prefetch) {
        match stage {
            Prefetch::Index => self.index.prefetch(hash),
            Prefetch::Entry => {
                if let Some(place) = self.index.find(hash, |_| true) {
                    prefetch_index(&self.chunks[place / CHUNK].entries, place % CHUNK);
                }
            }
        }
    }

    pub(super) fn key(&self, place: usize) -> (SpaceId, &[u8]) {
        self.entry(place).key.parts()
    }

    pub(super) fn usage(&self, place: usize) -> &Usage<S> {
        &self.entry(place).usage
    }

    /// Changes the usage at `place`. Returns when it is then forgotten.
    pub(super) fn change(&mut self, place: usize, change: impl FnOnce(&mut Usage<S>)) -> Micros {
        let chunk = &mut self.chunks[place / CHUNK];
        let usage = &mut chunk.entries[place % CHUNK].usage;
        let before = usage.stamp.forget_at();
        change(usage);
        chunk.changed.set(place, true);
        if usage.stamp.forget_at() < before {
            chunk.shortened.set(place, true);
        }
        if usage.stamp.forget_at() < chunk.due {
            chunk.due = usage.stamp.forget_at();
        }
        usage.stamp.forget_at()
    }

    pub(super) fn mark_saved(&mut self, place: usize) {
        self.chunks[place / CHUNK].swap_marks(place, SAVED);
    }

    /// Returns whether it was not marked so already.
    pub(super) fn mark_copied(&mut self, place: usize) -> bool {
        let copied = &mut self.chunks[place / CHUNK].copied;
        let is_first = !copied.has(place);
        copied.set(place, true);
        is_first
    }

    pub(super) fn forget_copies(&mut self) {
        self.chunks.iter_mut().for_each(|chunk| chunk.copied = Marks::default());
    }

    /// What one key takes, without its state's heap or any spare room.
    pub(super) fn bytes_for(space: SpaceId, key: &[u8]) -> usize {
        size_of::<Entry<S>>() + Key::heap_bytes(space, key)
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
            let (entries, changed, shortened, copied) = Default::default();
            self.chunks.push(Chunk { entries, due: Micros::NEVER, changed, shortened, copied });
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

    pub(super) fn remove(&mut self, place: usize) -> Option<Taken<S>> {
        self.unlist(place);
        let mut marks = self.chunks.last_mut()?.swap_marks(self.len - 1, SAVED);
        let mut entry = self.pop()?;
        if place != self.len {
            self.index.relocate(entry.key.hash(), self.len, place);
            let chunk = &mut self.chunks[place / CHUNK];
            chunk.due = chunk.due.min(entry.usage.stamp.forget_at());
            std::mem::swap(&mut chunk.entries[place % CHUNK], &mut entry);
            marks = chunk.swap_marks(place, marks);
        }
        self.index.fit(self.len);
        let [_, was_shortened, _] = marks;
        Some(Taken { key: entry.key, usage: entry.usage, was_shortened })
    }

    /// The last chunk that is due by `now`.
    pub(super) fn due_chunk(&self, now: Micros) -> Option<usize> {
        self.chunks.iter().rposition(|chunk| chunk.due <= now)
    }

    /// Removes the entries that are `dead` from the chunk with this `number`, if there is one. Returns how many it
    /// looked at, and those that it removed. The chunk is then not due again by `now`.
    ///
    /// It goes from the end, so that whatever fills a gap from the same chunk has been looked at already.
    pub(super) fn sweep_chunk(
        &mut self,
        number: usize,
        now: Micros,
        dead: impl Fn(SpaceId, &[u8], &Usage<S>) -> bool,
    ) -> Option<(usize, Vec<Taken<S>>)> {
        let (first, count, mut taken) =
            (number * CHUNK, self.chunks.get(number)?.entries.len(), Vec::new());
        for place in (first..first + count).rev() {
            let (space, key) = self.key(place);
            if dead(space, key, self.usage(place)) {
                taken.extend(self.remove(place));
            }
        }
        if let Some(chunk) = self.chunks.get_mut(number) {
            let times = chunk.entries.iter().map(|entry| entry.usage.stamp.forget_at());
            chunk.due = times.min().unwrap_or(Micros::NEVER).max(now + Micros::new(1));
        }
        Some((count, taken))
    }

    /// No key is forgotten before this.
    pub(super) fn due(&self) -> Micros {
        self.chunks.iter().map(|chunk| chunk.due).min().unwrap_or(Micros::NEVER)
    }

    /// Makes the next sweep look at every key.
    pub(super) fn make_all_due(&mut self) {
        self.chunks.iter_mut().for_each(|chunk| chunk.due = Micros::ZERO);
    }

    /// Shows about `count` more places of a walk that has got down to `below`, in the index's order for
    /// walks. Returns where to go on from. A key's hash never changes, so a key that is there throughout is
    /// met exactly once.
    pub(super) fn walk(&self, below: u64, count: usize, show: impl FnMut(usize)) -> u64 {
        let width = (count as u64 * Index::HASHES).div_ceil(self.len.max(1) as u64);
        let from = below.saturating_sub(width);
        self.index.places_along(from..below).for_each(show);
        from
    }

    /// Marks as saved the changed entries of the next few chunks under the number `below`, and shows
    /// those that need saving. Returns the number to go on from. Entries only ever move to lower places,
    /// so going down misses none.
    pub(super) fn take_changed(
        &mut self,
        below: u64,
        now: Micros,
        mut show: impl FnMut(usize),
    ) -> u64 {
        let (mut number, mut taken) = (below.min(self.chunks.len() as u64) as usize, 0);
        while number > 0 && taken < CHUNK {
            number -= 1;
            let chunk = &mut self.chunks[number];
            if chunk.changed.is_empty() {
                continue;
            }
            let (changed, shortened) = (take(&mut chunk.changed), take(&mut chunk.shortened));
            for at in (0..chunk.entries.len()).filter(|at| changed.has(*at)) {
                taken += 1;
                // Else it has expired, and so has whatever was saved of it.
                if chunk.entries[at].usage.is_live(now) || shortened.has(at) {
                    show(number * CHUNK + at);
                }
            }
        }
        number as u64
    }

    /// The same for the live entries that have not been copied, which it marks as copied.
    pub(super) fn take_uncopied(
        &mut self,
        below: u64,
        now: Micros,
        show: impl FnMut(usize),
    ) -> u64 {
        let Some(number) = (below.min(self.chunks.len() as u64) as usize).checked_sub(1) else {
            return 0;
        };
        let Chunk { entries, copied, .. } = &mut self.chunks[number];
        let uncopied = copied.fill();
        let places =
            (0..entries.len()).filter(|at| uncopied.has(*at) && entries[*at].usage.is_live(now));
        places.map(|at| number * CHUNK + at).for_each(show);
        number as u64
    }

    /// All the memory held here, apart from what the states have on the heap.
    pub(super) fn bytes(&self) -> usize {
        self.entry_capacity() * size_of::<Entry<S>>()
            + self.chunks.capacity() * size_of::<Chunk<S>>()
            + self.index.bytes()
            + self.long_key_bytes
    }

    fn entry(&self, place: usize) -> &Entry<S> {
        &self.chunks[place / CHUNK].entries[place % CHUNK]
    }

    /// Takes the key at `place` out of the index and the count of bytes, ahead of removing it.
    fn unlist(&mut self, place: usize) {
        let (space, bytes) = self.key(place);
        self.long_key_bytes -= Key::heap_bytes(space, bytes);
        self.index.remove(self.entry(place).key.hash(), place);
    }

    /// The entries that the next insert makes room for. A flood ends with every shard full to its
    /// last entry, so a step must be well under the part of the memory that is left for other policies.
    fn entry_growth(&self) -> usize {
        let step = (self.len / 32).clamp(1, CHUNK - self.len % CHUNK);
        if self.len < self.entry_capacity() { 0 } else { step }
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
mod tests;
