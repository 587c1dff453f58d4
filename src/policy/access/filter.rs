//! Tells that no range holds an address, without reading the trie.
//!
//! Nearly all addresses are on no list. The nodes for a million ranges take 60 MB, so each look at one misses
//! the processor's cache. This Bloom filter over them takes 2 MB.

use std::sync::Arc;

use crate::policy::KeyMap;
use crate::table::Hashed;

const NODES_IN_WORD: usize = 4;

/// A node's hash picks a word, and how far its bits are rotated. It sets one bit for each of the 64 ways
/// that an address can go on from the node and lie in one of its ranges.
#[derive(Clone, Default)]
pub(super) struct Filter {
    /// A power of two of them, or none.
    words: Arc<[u64]>,
    /// How many ranges have been removed since it was built. Their bits are still set.
    stale: usize,
}

impl Filter {
    /// Whether the node with this `hash` may have a range for an address that goes on with these six bits.
    #[inline(always)]
    pub(super) fn may_hold(&self, hash: u64, next_bits: u8) -> bool {
        let (place, turn) = place_of(hash, self.words.len());
        self.words.get(place).is_some_and(|word| word.rotate_right(turn) >> next_bits & 1 == 1)
    }

    /// Starts loading the word that `may_hold` will read.
    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        std::hint::black_box(self.words.get(place_of(hash, self.words.len()).0).copied());
    }

    /// Takes in that the node with this `hash` has gone from `old` to `new`, and is so among `nodes`.
    pub(super) fn note(&mut self, hash: u64, old: u128, new: u128, nodes: &KeyMap<u128>) {
        self.stale += usize::from(new < old);
        if nodes.len() > self.words.len() * NODES_IN_WORD || self.stale > nodes.len() {
            let mut words = vec![0; nodes.len().div_ceil(NODES_IN_WORD).next_power_of_two()];
            nodes.iter().for_each(|(path, node)| add(&mut words, Hashed::new(&**path).hash, *node));
            *self = Self { words: words.into(), stale: 0 };
        } else if new > old {
            add(Arc::make_mut(&mut self.words), hash, new ^ old);
        }
    }
}

#[inline(always)]
fn place_of(hash: u64, words: usize) -> (usize, u32) {
    (hash as usize & words.wrapping_sub(1), (hash >> 58) as u32)
}

/// The number of a bit in `ranges` is a 1, and then the bits that its range goes on with.
fn add(words: &mut [u64], hash: u64, mut ranges: u128) {
    let (place, turn) = place_of(hash, words.len());
    while let Some(number @ 1..) = ranges.checked_ilog2() {
        ranges ^= 1 << number;
        let (more, width) = (number.ilog2(), 64 >> number.ilog2());
        let ways = u64::MAX >> (64 - width) << ((number - (1 << more)) * width);
        words[place] |= ways.rotate_left(turn);
    }
}
