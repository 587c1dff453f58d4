//! Finding the ranges that hold an address, in a time that does not grow with their number.
//!
//! This is a trie that takes seven bits at a step, with its nodes in a [`KeyMap`] under their paths. A
//! search goes straight to each depth that has any node: at most 5 for IPv4, and 19 for IPv6.

use smol_str::SmolStr;

use super::filter::Filter;
use crate::policy::KeyMap;
use crate::policy::address::Range;
use crate::table::Hashed;

/// Seven bits are an ASCII character, and a node's 127 ranges are one `u128`.
const STEP: usize = 7;
/// Zero bits that go before an address, so that the lengths 26 to 32 of IPv4 share one node.
const PADDING: usize = 2;
const DEPTHS: usize = (PADDING + 128) / STEP + 1;

#[derive(Clone, Default)]
pub(super) struct Ranges {
    /// A node has a bit for each range that ends fewer than `STEP` bits past its path.
    nodes: KeyMap<u128>,
    /// How many nodes there are at each depth, for IPv6 and for IPv4.
    counts: [[u32; DEPTHS]; 2],
    /// A bit for each of those counts that is above 0.
    depths: [u32; 2],
    filter: Filter,
}

/// An address's family, and then its bits in steps.
struct Path([u8; 1 + DEPTHS]);

impl Path {
    /// It is filled in as far as a node at `depth` needs.
    #[inline(always)]
    fn of(range: Range, depth: usize) -> Self {
        let (mut steps, mut rest) = ([0; 1 + DEPTHS], range.bits() << (STEP - PADDING));
        (steps[0], steps[1]) =
            (range.is_v4().into(), (range.bits() >> (128 - STEP + PADDING)) as u8);
        for step in &mut steps[2..][..depth] {
            (*step, rest) = ((rest >> (128 - STEP)) as u8, rest << STEP);
        }
        Self(steps)
    }

    #[inline(always)]
    fn to_node(&self, depth: usize) -> &[u8] {
        &self.0[..=depth]
    }

    /// The bit, in the node at `depth`, for the range that goes on for `more` bits along this path.
    #[inline(always)]
    fn bit(&self, depth: usize, more: usize) -> u128 {
        1 << ((1 << STEP | self.0[depth + 1]) >> (STEP - more))
    }
}

/// The depth of a range's node, and how many bits it goes on from there.
#[inline(always)]
fn place_of(range: Range) -> (usize, usize) {
    let len = PADDING + usize::from(range.len());
    (len / STEP, len % STEP)
}

impl Ranges {
    /// Shows `accept` each range that holds `range`, the narrowest first, until it gives something.
    #[inline(always)]
    pub(super) fn find_narrowest<T>(
        &self,
        range: Range,
        accept: impl Fn(Range) -> Option<T>,
    ) -> Option<T> {
        let (path, (own_depth, own_more)) =
            (Path::of(range, self.depths_for(range).next()?), place_of(range));
        for depth in self.depths_for(range) {
            let key = Hashed::new(path.to_node(depth));
            let may_hold = self.filter.may_hold(key.hash, path.0[depth + 1] >> 1);
            let Some(node) = may_hold.then(|| self.nodes.find(key)).flatten() else { continue };
            let most = if depth == own_depth { own_more } else { STEP - 1 };
            let mut listed = (0..=most).rev().filter(|more| node & path.bit(depth, *more) != 0);
            let found = listed
                .find_map(|more| accept(range.widened_to((depth * STEP + more - PADDING) as u8)));
            if found.is_some() {
                return found;
            }
        }
        None
    }

    /// The places of those `addresses` that a range may hold, some more than once. Each loop does one load
    /// for all of them, so that the cache misses overlap.
    pub(super) fn suspects(&self, addresses: &[Range]) -> impl Iterator<Item = usize> + use<> {
        let mut probes = Vec::new();
        for (place, &address) in addresses.iter().enumerate() {
            let Some(deepest) = self.depths_for(address).next() else { continue };
            let path = Path::of(address, deepest);
            for depth in self.depths_for(address) {
                let hash = Hashed::new(path.to_node(depth)).hash;
                probes.push((hash, path.0[depth + 1] >> 1, place as u32));
            }
        }
        probes.iter().for_each(|(hash, ..)| self.filter.prefetch(*hash));
        probes.retain(|(hash, next_bits, _)| self.filter.may_hold(*hash, *next_bits));
        self.nodes.retain_likely(&mut probes, |(hash, ..)| *hash);
        probes.into_iter().map(|(.., place)| place as usize)
    }

    /// The depths that have a node which could hold `range`, the deepest first.
    #[inline(always)]
    fn depths_for(&self, range: Range) -> impl Iterator<Item = usize> {
        let mut depths = self.depths[usize::from(range.is_v4())] & ((2 << place_of(range).0) - 1);
        std::iter::from_fn(move || {
            depths.checked_ilog2().inspect(|depth| depths ^= 1 << depth).map(|it| it as usize)
        })
    }

    /// Adds a range that is not there, or removes one that is.
    pub(super) fn flip(&mut self, range: Range) {
        let ((depth, more), family) = (place_of(range), usize::from(range.is_v4()));
        let path = Path::of(range, depth);
        let key: SmolStr = path.to_node(depth).iter().map(|step| char::from(*step)).collect();
        let old = self.nodes.get(&key).copied().unwrap_or(0);
        let new = old ^ path.bit(depth, more);
        self.nodes.set(key, (new != 0).then_some(new));
        self.filter.note(Hashed::new(path.to_node(depth)).hash, old, new, &self.nodes);
        let count = &mut self.counts[family][depth];
        *count = *count + u32::from(old == 0) - u32::from(new == 0);
        self.depths[family] = self.depths[family] & !(1 << depth) | u32::from(*count > 0) << depth;
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.len() == 0 && self.depths == [0; 2]
    }
}
