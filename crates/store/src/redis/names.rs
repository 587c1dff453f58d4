//! The names of the Redis keys.

use std::fmt::{self, Write};
use std::sync::{Arc, LazyLock};

use anyhow::ensure;
use limiter_core::policy::{Label, UsageAddress};
use limiter_core::step::IdDigest;
use percent_encoding::percent_decode_str;

use crate::remote::LaneId;
use crate::storage::Span;

/// What Redis Cluster hashes keys into.
pub(super) const SLOTS: usize = 16384;

/// Request ids are named as if this were their namespace. No policy's name has a `%`.
pub(super) const IDS: &str = "%id";

/// For each slot, the lowest number whose scratch key is in it.
static SCRATCH_NUMBERS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let (mut numbers, mut missing) = (vec![u32::MAX; SLOTS], SLOTS);
    for number in 0.. {
        let known = &mut numbers[slot(&format!("{{%{number}}}"))];
        missing -= usize::from(*known == u32::MAX);
        *known = number.min(*known);
        if missing == 0 {
            break;
        }
    }
    numbers
});

pub(crate) struct Names {
    prefix: String,
    /// No user's key can make this tag, since its `%` would be escaped.
    pub(crate) policies: String,
}

impl Names {
    pub(super) fn new(prefix: &str) -> anyhow::Result<Self> {
        let plain = |byte: u8| byte.is_ascii_graphic() && !b"{}".contains(&byte);
        let accepted = (1..=128).contains(&prefix.len()) && prefix.bytes().all(plain);
        ensure!(
            accepted,
            "--store-prefix must be 1 to 128 ASCII characters, with no spaces or braces"
        );
        Ok(Self { prefix: prefix.into(), policies: format!("{prefix}:{{%policies}}") })
    }

    pub(crate) fn usage(&self, namespace: &str, label: Label, key: &str) -> Arc<str> {
        self.beside(key, format_args!("{namespace}:{:x}", label.0), namespace.len() + 17)
    }

    /// The address and the key that `usage` made `name` of, if it did.
    pub(super) fn parse_usage(&self, name: &str) -> Option<(UsageAddress, String)> {
        let (key, rest) = self.split(name)?;
        let (namespace, label) = rest.rsplit_once(':')?;
        let label = Label(u64::from_str_radix(label, 16).ok()?);
        let address = UsageAddress { namespace: namespace.into(), label };
        (*self.usage(namespace, label, &key) == *name).then_some((address, key))
    }

    /// The same for `request_id`.
    pub(super) fn parse_id(&self, name: &str) -> Option<(IdDigest, String)> {
        let (key, rest) = self.split(name)?;
        let digits = rest.strip_prefix(IDS)?.strip_prefix(':')?;
        Some((IdDigest(u128::from_str_radix(digits, 16).ok()?.to_be_bytes()), key))
    }

    /// What `beside` made `name` of.
    fn split<'a>(&self, name: &'a str) -> Option<(String, &'a str)> {
        let (key, rest) = name.strip_prefix(&self.prefix)?.strip_prefix(":{")?.split_once("}:")?;
        Some((percent_decode_str(key).decode_utf8().ok()?.into(), rest))
    }

    /// A pattern for `SCAN` that matches at least the usage in one `namespace`, or in all.
    pub(super) fn usage_pattern(&self, namespace: Option<&str>) -> String {
        let escaped =
            |text: &str| text.chars().flat_map(|letter| ['\\', letter]).collect::<String>();
        format!("{}:{{*}}:{}*", escaped(&self.prefix), namespace.map(escaped).unwrap_or_default())
    }

    pub(super) fn request_id(&self, key: &str, digest: IdDigest) -> Arc<str> {
        self.beside(key, format_args!("{IDS}:{:032x}", u128::from_be_bytes(digest.0)), 36)
    }

    /// The user's key is the hash tag, so that all of its policies and ids share a slot.
    fn beside(&self, key: &str, rest: fmt::Arguments, rest_bytes: usize) -> Arc<str> {
        let mut name = String::with_capacity(self.prefix.len() + key.len() + rest_bytes + 4);
        name.extend([&self.prefix, ":{"]);
        for letter in key.chars() {
            if matches!(letter, '{' | '}' | '%' | ' ') || letter.is_ascii_control() {
                _ = write!(name, "%{:02X}", u32::from(letter));
            } else {
                name.push(letter);
            }
        }
        _ = write!(name, "}}:{rest}");
        name.into()
    }

    pub(super) fn scratch(&self, number: u32) -> String {
        format!("{}:{{%{number}}}", self.prefix)
    }

    /// A scratch key whose slot is one of those that a server `serves`.
    pub(super) fn probe(&self, serves: impl Fn(usize) -> bool) -> String {
        // This many names reach every slot.
        (0..1 << 20)
            .map(|number| self.scratch(number))
            .find(|name| serves(slot(name)))
            .unwrap_or_default()
    }

    /// The record of one of a `daemon`'s lanes, and the epoch of its partition. If the store `is_partitioned`, both are in
    /// that slot.
    pub(super) fn lane_and_epoch(
        &self,
        daemon: u64,
        lane: LaneId,
        is_partitioned: bool,
    ) -> [String; 2] {
        let in_slot = is_partitioned
            .then(|| self.scratch(SCRATCH_NUMBERS[usize::from(lane.partition) % SLOTS]));
        let start = in_slot.as_ref().unwrap_or(&self.policies);
        [format!("{start}:%lane:{daemon:x}:{}", lane.index), format!("{start}:%epoch")]
    }

    /// Lists the latest keys that have been reset.
    pub(super) fn resets(&self) -> String {
        format!("{}:resets", self.policies)
    }

    /// Holds what each running daemon can read.
    pub(super) fn vocabularies(&self) -> String {
        format!("{}:vocabularies", self.policies)
    }

    /// Holds the keys that a daemon has lately denied most.
    pub(super) fn report(&self, span: Span, daemon: &str) -> String {
        format!("{}:denied:{}:{daemon}", self.policies, span as u8)
    }

    /// Holds the daemons that are running, with their config files.
    pub(super) fn daemons(&self) -> String {
        format!("{}:daemons", self.policies)
    }
}

/// The cluster slot of a name made here.
pub(super) fn slot(name: &str) -> usize {
    let tag = name.split(['{', '}']).nth(1).unwrap_or(name);
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes())) % SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_a_probe_key_for_every_slot() {
        let unseen = std::cell::RefCell::new((0..SLOTS).collect::<std::collections::HashSet<_>>());
        let is_the_last = |slot| unseen.borrow_mut().remove(&slot) && unseen.borrow().is_empty();
        assert!(Names::new("limiterd").unwrap().probe(is_the_last).starts_with("limiterd:{%"));
    }
}
