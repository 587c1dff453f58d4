//! From a key's hash to its place in a list of entries.
//!
//! hashbrown keeps its tags apart from its values, which is a second cache miss on every lookup.
//! Here one word holds both, and holds enough of the hash that resizing never visits a key.

use std::ops::Range;

use prefetch_index::prefetch_index;

/// A walk has 4,096 blocks, so one holds 19 keys when a daemon has 5,000,000.
const BLOCK_BITS: u32 = 12;

/// Linear probing. A slot is 0 if empty, and else the hash's low half above the place plus one.
#[derive(Clone, Default)]
pub struct Index {
    slots: Box<[u64]>,
}

impl Index {
    /// How many values the part of a hash that it goes by can have.
    pub(crate) const HASHES: u64 = 1 << 32;

    /// The place for which `is_key` holds, among those whose key has this `hash`.
    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_key: impl FnMut(usize) -> bool) -> Option<usize> {
        let mut at = self.home(hash << 32);
        loop {
            let slot = *self.slots.get(at)?;
            let place = (slot as u32).checked_sub(1)? as usize;
            if (slot >> 32) as u32 == hash as u32 && is_key(place) {
                return Some(place);
            }
            at = self.after(at);
        }
    }

    /// Prefetches the slot at which a search for `hash` starts.
    pub(super) fn prefetch(&self, hash: u64) {
        prefetch_index(&self.slots, self.home(hash << 32));
    }

    /// The places on a `stretch` of a walk through all hashes.
    ///
    /// The walk takes blocks of hashes in bit-reversed order. Keys that were listed in the order of their
    /// hashes, and then inserted again as a restore does, would pile up in one run and take quadratic time.
    pub(crate) fn places_along(&self, stretch: Range<u64>) -> impl Iterator<Item = usize> {
        let is_whole = stretch == (0..Self::HASHES);
        let size = if is_whole { Self::HASHES } else { Self::HASHES >> BLOCK_BITS };
        (stretch.start / size..stretch.end.div_ceil(size)).flat_map(move |number| {
            let block = (number.reverse_bits() >> (u64::BITS - BLOCK_BITS)) * size;
            let within = |at: u64| block + at.saturating_sub(number * size).min(size);
            self.places_within(within(stretch.start)..within(stretch.end))
        })
    }

    /// The places whose keys have that part of their hash within `hashes`.
    fn places_within(&self, hashes: Range<u64>) -> impl Iterator<Item = usize> {
        let [first, last] =
            [hashes.start, hashes.end.saturating_sub(1)].map(|it| self.home(it << 32));
        let (before, from_first) = self.slots.split_at(first);
        // Past the last home, they can only be in the run that goes on from there.
        let slots = (first..).zip(from_first.iter().chain(before));
        let slots = slots.take_while(move |(at, slot)| *at <= last || **slot != 0).map(|it| *it.1);
        slots
            .filter(move |slot| *slot != 0 && hashes.contains(&(slot >> 32)))
            .map(|slot| slot as u32 as usize - 1)
    }

    /// The bytes that `fit` adds, to hold `count` places.
    pub(crate) fn growth(&self, count: usize) -> usize {
        self.size_for(count).saturating_sub(self.slots.len()) * size_of::<u64>()
    }

    /// Resizes, if need be, to hold `count` places. It must come before an `insert`.
    pub fn fit(&mut self, count: usize) {
        let size = self.size_for(count);
        if size != self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![0; size].into());
            old.iter().filter(|slot| **slot != 0).for_each(|slot| self.put(*slot));
        }
    }

    /// Adds the `place` of a key that has this `hash`.
    pub fn insert(&mut self, hash: u64, place: usize) {
        self.put(slot(hash, place));
    }

    pub(crate) fn relocate(&mut self, hash: u64, from: usize, to: usize) {
        let at = self.probe(slot(hash, from));
        self.slots[at] = slot(hash, to);
    }

    /// Closes the gap with later slots of its run, so that no tombstones build up.
    pub(crate) fn remove(&mut self, hash: u64, place: usize) {
        let mut gap = self.probe(slot(hash, place));
        let mut at = self.after(gap);
        while self.slots[at] != 0 {
            // Wrapping keeps the order of two distances, whatever the size.
            if at.wrapping_sub(self.home(self.slots[at])) >= at.wrapping_sub(gap) {
                self.slots[gap] = self.slots[at];
                gap = at;
            }
            at = self.after(at);
        }
        self.slots[gap] = 0;
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.slots)
    }

    /// A large index is 3/5 to 4/5 full as it grows: 10 to 13 bytes a key. A small one is kept
    /// emptier, since there a second probe costs more than the memory. Some slot is always empty.
    fn size_for(&self, count: usize) -> usize {
        let (size, spare) = (self.slots.len(), (count * 3).min(256));
        let fits = (count + count / 4 + spare..=count * 5 + spare).contains(&size);
        if fits { size } else { count + count * 2 / 3 + spare }
    }

    fn put(&mut self, slot: u64) {
        let at = self.probe(slot);
        self.slots[at] = slot;
    }

    /// Where `slot` is, or would go.
    fn probe(&self, slot: u64) -> usize {
        let mut at = self.home(slot);
        while self.slots[at] != slot && self.slots[at] != 0 {
            at = self.after(at);
        }
        at
    }

    fn home(&self, slot: u64) -> usize {
        (((slot >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }
}

fn slot(hash: u64, place: usize) -> u64 {
    hash << 32 | (place as u64 + 1)
}
