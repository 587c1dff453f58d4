//! A map from names or keys that is cheap to copy, so that a change can be made on a copy and then
//! appear whole.
//!
//! Its entries are spread by hash over about √n parts, which copies share. Changing an entry copies
//! one part. A persistent tree would copy less, but would cost every request many more cache misses.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use smol_str::SmolStr;

use crate::table::{Hashed, Index, same_bytes};

#[derive(Clone)]
pub(crate) struct KeyMap<V> {
    /// A power of two of them, or none.
    parts: Vec<Arc<Part<V>>>,
    len: usize,
}

#[derive(Clone)]
struct Part<V> {
    index: Index,
    entries: Vec<(SmolStr, V)>,
    /// The places of the entries in key order, worked out when a listing first needs them.
    order: OnceLock<Box<[u32]>>,
}

/// A quick test that two values are clones of one. It may say no of two that are merely equal.
pub(crate) trait Same {
    fn is_same(&self, other: &Self) -> bool;
}

impl<T> Same for Arc<T> {
    fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(self, other)
    }
}

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        Self { parts: Vec::new(), len: 0 }
    }
}

impl<V> KeyMap<V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, key: &str) -> Option<&V> {
        self.find(Hashed::new(key))
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: Hashed) -> Option<&V> {
        let part = self.parts.get(self.part_of(key.hash))?;
        part.find(key).map(|place| &part.entries[place].1)
    }

    /// Starts loading the index slots of these keys into the processor's cache, with the misses
    /// overlapping. Returns the entries found by hash alone, which are nearly always the keys' own.
    pub(crate) fn prefetch(&self, keys: &[Hashed]) -> Vec<&(SmolStr, V)> {
        let parts = || {
            keys.iter().filter_map(|key| Some((self.parts.get(self.part_of(key.hash))?, key.hash)))
        };
        parts().for_each(|(part, hash)| part.index.prefetch(hash));
        parts()
            .filter_map(|(part, hash)| part.entries.get(part.index.find(hash, |_| true)?))
            .collect()
    }

    /// Keeps the `items` whose `hash` may be that of a key here. The cache misses overlap, as in `prefetch`.
    pub(crate) fn retain_likely<T>(&self, items: &mut Vec<T>, hash: impl Fn(&T) -> u64) {
        let index = |it: &T| self.parts.get(self.part_of(hash(it))).map(|part| &part.index);
        items.iter().for_each(|it| _ = index(it).map(|index| index.prefetch(hash(it))));
        items.retain(|it| index(it).is_some_and(|index| index.find(hash(it), |_| true).is_some()));
    }

    /// Every entry, in no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&SmolStr, &V)> {
        self.parts.iter().flat_map(|part| part.iter())
    }

    /// The entries that setting `key` would copy.
    pub(crate) fn beside(&self, key: &str) -> impl Iterator<Item = (&SmolStr, &V)> + use<'_, V> {
        self.parts.get(self.part_of(Hashed::new(key).hash)).into_iter().flat_map(|part| part.iter())
    }

    /// The entries whose keys sort after `key`, in order.
    pub(crate) fn sorted_after(&self, key: &str) -> impl Iterator<Item = (&SmolStr, &V)> {
        self.parts.iter().map(|part| part.sorted_after(key)).kmerge_by(|a, b| a.0 < b.0)
    }

    /// Each key that may differ in `newer`, with its value here and there. The parts that the two
    /// share are passed over, so this is quick after a small change.
    pub(crate) fn changes_to<'a>(
        &'a self,
        newer: &'a Self,
    ) -> impl Iterator<Item = (&'a SmolStr, Option<&'a V>, Option<&'a V>)>
    where
        V: Same,
    {
        let present = newer.changed_from(self).map(|(key, new)| (key, self.get(key), Some(new)));
        let removed = self.changed_from(newer).filter(|(key, _)| newer.get(key).is_none());
        present.chain(removed.map(|(key, old)| (key, Some(old), None)))
    }

    fn changed_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a SmolStr, &'a V)>
    where
        V: Same,
    {
        self.parts.iter().enumerate().flat_map(|(number, part)| {
            let twin = other.parts.get(number);
            let own =
                if twin.is_some_and(|twin| Arc::ptr_eq(twin, part)) { &[] } else { &*part.entries };
            // In a copied part, most entries are still at their old places.
            let is_changed = move |(place, (key, value)): &(usize, &(SmolStr, V))| {
                let there = twin.and_then(|twin| twin.entries.get(*place));
                !there.is_some_and(|(its_key, its)| its_key == key && its.is_same(value))
            };
            own.iter().enumerate().filter(is_changed).map(|(_, (key, value))| (key, value))
        })
    }

    /// Uses bits of the hash that the index does not. With no parts, the result is out of range.
    #[inline(always)]
    fn part_of(&self, hash: u64) -> usize {
        (hash >> 32) as usize & self.parts.len().wrapping_sub(1)
    }
}

impl<V: Clone> KeyMap<V> {
    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut V> {
        let (part, place) = self.unshare(Hashed::new(key))?;
        Some(&mut part.entries[place].1)
    }

    /// Sets `key` to `value` or, given none, removes it. Returns the value that it had.
    pub(crate) fn set(&mut self, key: SmolStr, value: Option<V>) -> Option<V> {
        match (self.unshare(Hashed::new(&*key)), value) {
            (Some((part, place)), Some(new)) => {
                Some(std::mem::replace(&mut part.entries[place].1, new))
            }
            (Some((part, place)), None) => {
                let old = part.remove(place);
                self.len -= 1;
                Some(old)
            }
            (None, Some(new)) => {
                if self.len >= self.parts.len().pow(2).max(self.parts.len() * 16) {
                    self.double_parts();
                }
                self.add(key, new);
                None
            }
            (None, None) => None,
        }
    }

    /// If `key` is present, its part as this map's own to change, and its place there.
    fn unshare(&mut self, key: Hashed) -> Option<(&mut Part<V>, usize)> {
        let number = self.part_of(key.hash);
        let part = self.parts.get_mut(number)?;
        let place = part.find(key)?;
        Some((Arc::make_mut(part), place))
    }

    fn add(&mut self, key: SmolStr, value: V) {
        let hashed = Hashed::new(&*key);
        let (number, hash) = (self.part_of(hashed.hash), hashed.hash);
        Arc::make_mut(&mut self.parts[number]).push(hash, key, value);
        self.len += 1;
    }

    fn double_parts(&mut self) {
        let empty =
            || Part { index: Index::default(), entries: Vec::new(), order: OnceLock::new() };
        let parts = (0..(self.parts.len() * 2).max(1)).map(|_| Arc::new(empty())).collect();
        for part in std::mem::replace(self, Self { parts, len: 0 }).parts {
            let entries = Arc::unwrap_or_clone(part).entries;
            entries.into_iter().for_each(|(key, value)| self.add(key, value));
        }
    }
}

impl<V> Part<V> {
    #[inline(always)]
    fn find(&self, key: Hashed) -> Option<usize> {
        self.index.find(key.hash, |place| same_bytes(self.entries[place].0.as_bytes(), key.bytes))
    }

    fn iter(&self) -> impl Iterator<Item = (&SmolStr, &V)> {
        self.entries.iter().map(|(key, value)| (key, value))
    }

    fn sorted_after(&self, key: &str) -> impl Iterator<Item = (&SmolStr, &V)> + use<'_, V> {
        let entry = |place: &u32| &self.entries[*place as usize];
        let places = || (0..self.entries.len() as u32).sorted_by_key(|place| &entry(place).0);
        let order = self.order.get_or_init(|| places().collect());
        let after = &order[order.partition_point(|place| *entry(place).0 <= *key)..];
        after.iter().map(entry).map(|(key, value)| (key, value))
    }

    fn push(&mut self, hash: u64, key: SmolStr, value: V) {
        // Doubling could leave a million overrides with as much spare room again.
        if self.entries.len() == self.entries.capacity() {
            self.entries.reserve_exact(self.entries.len() / 8 + 1);
        }
        self.index.fit(self.entries.len() + 1);
        self.index.insert(hash, self.entries.len());
        self.entries.push((key, value));
        self.order.take();
    }

    fn remove(&mut self, place: usize) -> V {
        let (key, value) = self.entries.swap_remove(place);
        self.index.remove(Hashed::new(&*key).hash, place);
        if let Some((moved, _)) = self.entries.get(place) {
            self.index.relocate(Hashed::new(&**moved).hash, self.entries.len(), place);
        }
        self.index.fit(self.entries.len());
        self.entries.shrink_to(self.entries.len() * 2);
        self.order.take();
        value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    impl Same for u32 {
        fn is_same(&self, other: &Self) -> bool {
            self == other
        }
    }

    #[test]
    fn agrees_with_a_plain_map_and_leaves_its_copies_alone() {
        let mut random = fastrand::Rng::with_seed(8);
        let (mut map, mut plain) = (KeyMap::default(), BTreeMap::new());
        let sorted = |map: &KeyMap<u32>, after: &str| -> Vec<_> {
            map.sorted_after(after).map(|(key, value)| (key.clone(), *value)).collect()
        };
        for round in 0..200 {
            let (copy, plain_copy) = (map.clone(), plain.clone());
            for _ in 0..random.usize(..40) {
                let key =
                    SmolStr::from(random.u32(..1500).to_string().repeat(random.usize(1..3) * 5));
                let value = (round < 150 && random.u8(..4) > 0).then(|| random.u32(..));
                let expected = match value {
                    Some(value) => plain.insert(key.clone(), value),
                    None => plain.remove(&key),
                };
                assert_eq!(map.set(key, value), expected);
            }
            let later = plain.clone().split_off("5");
            assert_eq!((sorted(&map, "5"), map.len()), (Vec::from_iter(later), plain.len()));
            assert_eq!(sorted(&copy, ""), Vec::from_iter(plain_copy.clone()));

            let keys = plain.keys().chain(plain_copy.keys());
            let all = keys.map(|key| (key, plain_copy.get(key), plain.get(key)));
            let differs = |(_, old, new): &(_, Option<&u32>, Option<&u32>)| old != new;
            let changes: BTreeSet<_> = copy.changes_to(&map).filter(differs).collect();
            assert_eq!(changes, all.filter(differs).collect());
        }
    }
}
