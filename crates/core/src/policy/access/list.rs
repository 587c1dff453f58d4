//! The access entries of one policy, or of `*`.

use imbl::{OrdMap, OrdSet};
use smol_str::SmolStr;

use super::AccessRule;
use crate::policy::{IpRange, entries_after};
use crate::strategy::Micros;

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, Default, PartialEq)]
pub struct AccessList {
    /// With those that have ended, until a later change removes them.
    pub entries: OrdMap<SmolStr, AccessRule>,
    /// The keys that are an address or a range in its one spelling, whatever the policy's key type. So an
    /// address that was blocked as text stays blocked when its policy becomes `ip`.
    ranges: OrdSet<IpRange>,
    /// The keys of the entries that end, the earliest first.
    endings: OrdSet<(Micros, SmolStr)>,
}

impl AccessList {
    pub fn get(&self, key: &str, now: Micros) -> Option<&AccessRule> {
        self.entries.get(key).filter(|it| it.is_live(now))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entries that have not ended and whose keys sort after `key`, in order.
    pub fn live_after<'a>(
        &'a self,
        key: &str,
        now: Micros,
    ) -> impl Iterator<Item = (&'a SmolStr, &'a AccessRule)> + use<'a> {
        entries_after(&self.entries, key).filter(move |(_, rule)| rule.is_live(now))
    }

    pub(super) fn ended_keys(&self, now: Micros) -> impl Iterator<Item = &SmolStr> {
        self.endings.iter().take_while(move |(end, _)| *end <= now).map(|(_, key)| key)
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

    /// Sets `key` to `rule` or, given none, removes it.
    pub(in crate::policy) fn set(&mut self, key: SmolStr, rule: Option<AccessRule>) {
        let range = IpRange::parse(&key).filter(|it| it.to_string() == key);
        if let Some(old) = self.entries.remove(&key) {
            old.ends_at.iter().for_each(|end| _ = self.endings.remove(&(*end, key.clone())));
            range.iter().for_each(|range| _ = self.ranges.remove(range));
        }
        if let Some(rule) = rule {
            self.endings.extend(rule.ends_at.map(|end| (end, key.clone())));
            self.ranges.extend(range);
            self.entries.insert(key, rule);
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
                true => IpRange::from(Ipv4Addr::from((bits >> 96) as u32)),
                false => IpRange::from(Ipv6Addr::from(bits)),
            };
            (address.widened_to(random.u8(..=address.prefix_len())), random.u8(..8))
        };
        for _ in 0..10_000 {
            let (range, choice) = any_range();
            // One that lasts, one that has ended, or none.
            let ttl = [9.0, 1.0].get(usize::from(choice)).copied();
            let rule = ttl.map(|_| AccessRule::new(Access::Block, ttl, "", Micros::ZERO).unwrap());
            list.set(range.to_string().into(), rule);
            plain.insert(range.to_string(), choice == 0);

            let (asked, _) = any_range();
            let mut wider = (0..=asked.prefix_len()).rev().map(|len| asked.widened_to(len));
            let expected = wider.find(|it| plain.get(&it.to_string()) == Some(&true));
            assert_eq!(list.narrowest(asked, now).map(|(range, _)| range), expected, "{asked}");
            found += usize::from(expected.is_some());
        }
        assert!((1000..9500).contains(&found), "{found}");
        plain.into_keys().for_each(|key| list.set(key.into(), None));
        assert!(list.ranges.is_empty() && list.endings.is_empty());
    }
}
