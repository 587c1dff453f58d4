//! The access entries of one policy, or of `*`.

use smol_str::SmolStr;

use super::Listing;
use super::ranges::Ranges;
use crate::policy::KeyMap;
use crate::policy::address::Range;
use crate::strategy::Micros;
use crate::table::Hashed;

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, Default)]
pub(crate) struct AccessList {
    /// With those that have ended, until a later change removes them.
    pub(crate) entries: KeyMap<Listing>,
    /// The keys that are an address or a range in its one spelling, whatever the policy's key type. So an
    /// address that was blocked as text stays blocked when its policy becomes `ip`.
    pub(super) ranges: Ranges,
    pub(super) range_count: usize,
}

impl AccessList {
    /// Whether it has a key that is not an address or a range.
    #[inline(always)]
    pub(crate) fn has_text(&self) -> bool {
        self.entries.len() > self.range_count
    }

    pub(crate) fn get(&self, key: &str, now: Micros) -> Option<&Listing> {
        (self.entries.len() > 0).then(|| self.entries.get(key))?.filter(|it| it.is_live(now))
    }

    /// The entries that have not ended and whose keys sort after `key`, in order.
    pub(crate) fn live_after(
        &self,
        key: &str,
        now: Micros,
    ) -> impl Iterator<Item = (&SmolStr, &Listing)> {
        self.entries.sorted_after(key).filter(move |(_, listing)| listing.is_live(now))
    }

    /// The narrowest entry that holds `range` and has not ended.
    #[inline]
    pub(super) fn narrowest(&self, range: Range, now: Micros) -> Option<(Range, &Listing)> {
        self.ranges.find_narrowest(range, |wider| {
            let listing = self.entries.find(Hashed::new(wider.text().as_bytes()))?;
            listing.is_live(now).then_some((wider, listing))
        })
    }

    /// Sets `key` to `listing` or, given none, removes it.
    pub(in crate::policy) fn set(&mut self, key: SmolStr, listing: Option<Listing>) {
        let (range, is_listed) =
            (Range::parse(&key).filter(|it| *it.text() == *key), listing.is_some());
        let was_listed = self.entries.set(key, listing).is_some();
        if let Some(range) = range.filter(|_| is_listed != was_listed) {
            self.ranges.flip(range);
            self.range_count = self.range_count + usize::from(is_listed) - usize::from(was_listed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;
    use crate::policy::Access;

    #[test]
    fn the_narrowest_entry_is_the_one_that_trying_every_length_finds() {
        let (mut random, now) = (fastrand::Rng::with_seed(16), Micros::from_secs(5));
        let (mut list, mut plain, mut found) = (AccessList::default(), BTreeMap::new(), 0);
        // With few bits set, many ranges lie within each other.
        let mut any_range = || {
            let bits = (0..2).fold(0, |bits, _| bits | 1 << (random.u8(..16) * 8 + 7));
            let address = match random.bool() {
                true => Range::from(Ipv4Addr::from((bits >> 96) as u32)),
                false => Range::from(Ipv6Addr::from(bits)),
            };
            (address.widened_to(random.u8(..=address.len())), random.u8(..8))
        };
        for _ in 0..10_000 {
            let (range, choice) = any_range();
            // One that lasts, one that has ended, or none.
            let ttl = [9.0, 1.0].get(usize::from(choice)).copied();
            let listing = ttl.map(|_| Listing::new(Access::Block, ttl, "", Micros::ZERO).unwrap());
            list.set(range.to_string().into(), listing);
            plain.insert(range.to_string(), choice == 0);

            let (asked, _) = any_range();
            let mut wider = (0..=asked.len()).rev().map(|len| asked.widened_to(len));
            let expected = wider.find(|it| plain.get(&*it.text()) == Some(&true));
            assert_eq!(list.narrowest(asked, now).map(|(range, _)| range), expected, "{asked}");
            assert!(expected.is_none() || list.ranges.suspects(&[asked]).count() > 0, "{asked}");
            found += usize::from(expected.is_some());
        }
        assert!((1000..9500).contains(&found), "{found}");
        plain.into_keys().for_each(|key| list.set(key.into(), None));
        assert!(list.ranges.is_empty() && list.range_count == 0);
    }
}
