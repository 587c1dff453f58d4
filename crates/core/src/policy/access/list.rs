//! The access entries of one policy, or of `*`.
//!
//! Ranges are a sorted set, whose copies share their memory as the catalog needs. Copying a million in the prefix-trie
//! crate takes over 100 ms. An entry that has ended is removed only when a later one is set, so no timer writes to a store.

use imbl::OrdSet;
use itertools::Itertools;
use smol_str::SmolStr;

use super::AccessRule;
use crate::policy::{IpRange, Layered};
use crate::strategy::Micros;

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, Default)]
pub struct AccessList {
    pub entries: Layered<AccessRule>,
    /// The keys that are an address or a range in its one spelling, whatever the policy's key type. So an
    /// address that was blocked as text stays blocked when its policy becomes `ip`.
    ranges: OrdSet<IpRange>,
}

impl AccessList {
    /// The entry that decides for `key`. A block that lies over a longer one ends only when that does, so it is
    /// that one. The same goes for exemptions.
    pub fn get(&self, key: &str, now: Micros) -> Option<&AccessRule> {
        let mut layers = self.entries.layers(key, now).peekable();
        let access = layers.peek()?.access;
        layers.peeking_take_while(|it| it.access == access).last()
    }

    /// The entries that decide for the keys which sort after `key`, in order.
    pub fn live_after<'a>(
        &'a self,
        key: &str,
        now: Micros,
    ) -> impl Iterator<Item = (&'a SmolStr, &'a AccessRule)> + use<'a> {
        self.entries.keys_after(key).filter_map(move |key| Some((key, self.get(key, now)?)))
    }

    /// The narrowest entry that holds `range` and has not ended.
    ///
    /// A range sorts before all that it holds. So the listed range just before `range` either holds it, or
    /// lies within every one that does.
    pub(super) fn narrowest(
        &self,
        mut range: IpRange,
        now: Micros,
    ) -> Option<(IpRange, &AccessRule)> {
        loop {
            let before = *self.ranges.get_prev(&range)?;
            if !before.holds(range) {
                range = range.common_with(before)?;
            } else if let Some(rule) = self.get(&before.to_string(), now) {
                return Some((before, rule));
            } else {
                range = before.widened_to(before.prefix_len().checked_sub(1)?);
            }
        }
    }

    /// Makes a `change` to the entries of `key`.
    pub(in crate::policy) fn edit(
        &mut self,
        key: &str,
        change: impl FnOnce(&mut Layered<AccessRule>),
    ) {
        change(&mut self.entries);
        if let Some(range) = IpRange::parse(key).filter(|it| it.to_string() == key) {
            match self.get(key, Micros::ZERO) {
                Some(_) => self.ranges.insert(range),
                None => self.ranges.remove(&range),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;
    use crate::policy::{Access, Tenure};

    fn set(list: &mut AccessList, key: &str, rule: Option<AccessRule>) {
        list.edit(key, |it| it.set_timed(key.into(), rule.into_iter().collect()));
    }

    #[test]
    fn the_narrowest_entry_is_the_one_that_trying_every_length_finds() {
        let (mut random, now) = (fastrand::Rng::with_seed(16), Micros::from_secs(5));
        let (mut list, mut plain, mut found) = (AccessList::default(), BTreeMap::new(), 0);
        // With few bits set, many ranges lie within each other.
        let mut any_range = || {
            let bits = (0..2).fold(0, |bits, _| bits | 1 << (random.u8(..16) * 8 + 7));
            let address = match random.bool() {
                true => IpRange::from(Ipv4Addr::from((bits >> 96) as u32)),
                false => IpRange::from(Ipv6Addr::from(bits)),
            };
            (address.widened_to(random.u8(..=address.prefix_len())), random.u8(..8))
        };
        for _ in 0..10_000 {
            let (range, choice) = any_range();
            // One that lasts, one that has ended, or none.
            let ttl = [9.0, 1.0].get(usize::from(choice)).copied();
            let tenure = Tenure::new(ttl, "", Micros::ZERO).unwrap();
            set(
                &mut list,
                &range.to_string(),
                ttl.map(|_| AccessRule { access: Access::Block, tenure }),
            );
            plain.insert(range.to_string(), choice == 0);

            let (asked, _) = any_range();
            let mut wider = (0..=asked.prefix_len()).rev().map(|len| asked.widened_to(len));
            let expected = wider.find(|it| plain.get(&it.to_string()) == Some(&true));
            assert_eq!(list.narrowest(asked, now).map(|(range, _)| range), expected, "{asked}");
            found += usize::from(expected.is_some());
        }
        assert!((1000..9500).contains(&found), "{found}");
        plain.into_keys().for_each(|key| set(&mut list, &key, None));
        assert!(list.ranges.is_empty() && list.entries == Layered::default());
    }
}
