//! The stored form of catalog edits, shared by the state folder, backups and Redis.
//!
//! Postcard stores fields and variants by position, so these must stay as they are. A daemon cannot
//! skip a variant that it does not know, so a new kind of record goes inside [`Record::Newer`].

mod reader;
mod usage;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

pub(super) use reader::Reader;
pub(super) use usage::{IDS, UsageRecords, read_usage};

use crate::policy::{
    DEFAULT_ID_TTL, Edit, FileDigest, Generation, KeyType, OnStoreError, PolicyRecord,
};
use crate::rule::{Rule, Values};

/// The `entry` of a newer record that holds a tier's [`StoredValues`] starts with this, and then has its name.
pub(super) const TIER: &str = "tier:";
/// The same for an access entry's [`Listing`](crate::policy::Listing), and its key.
pub(super) const ACCESS: &str = "access:";
/// The `entry` of those that hold a policy's `id_ttl`, and the prefixes of an `ip` one. They come straight
/// after the policy's own record, which sets both to their defaults.
pub(super) const ID_TTL: &str = "id_ttl";
pub(super) const KEY_TYPE: &str = "key_type";

#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    Policy {
        name: &'a str,
        to: Option<StoredPolicy<'a>>,
    },
    Override {
        policy: &'a str,
        key: &'a str,
        to: Option<(StoredRule<'a>, Generation)>,
    },
    FileEntry {
        policy: &'a str,
        key: &'a str,
        to: Option<&'a str>,
    },
    FileHistory(Vec<FileDigest>),
    /// `entry` names a kind and a key within the policy, such as `tier:pro`, and `to` is its contents.
    Newer {
        policy: &'a str,
        entry: &'a str,
        to: Option<&'a [u8]>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPolicy<'a> {
    #[serde(borrow)]
    rule: StoredRule<'a>,
    shadow: bool,
    on_store_error: OnStoreError,
    max_keys: Option<u64>,
    epoch: Generation,
    generation: Generation,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRule<'a> {
    strategy: &'a str,
    config: StoredValues,
}

/// An option is stored as a number whose name is `NAME=VALUE`. A daemon that has no options then meets
/// a name that it does not know, and cannot decide by half of a rule.
#[derive(Serialize, Deserialize)]
struct StoredValues(Vec<(SmolStr, f64)>);

impl<'a> StoredRule<'a> {
    fn of(rule: &'a Rule) -> Self {
        let (strategy, values) = rule.as_given();
        Self { strategy, config: values.into() }
    }
}

impl From<Values> for StoredValues {
    fn from(Values { mut numbers, options }: Values) -> Self {
        numbers
            .extend(options.iter().map(|(name, value)| (format_smolstr!("{name}={value}"), 0.0)));
        Self(numbers)
    }
}

impl From<StoredValues> for Values {
    fn from(StoredValues(mut numbers): StoredValues) -> Self {
        let options = numbers.extract_if(.., |(name, _)| name.contains('='));
        let split = |(text, _): (SmolStr, _)| {
            text.split_once('=').map(|(name, it)| (name.into(), it.into()))
        };
        Self { options: options.filter_map(split).collect(), numbers }
    }
}

pub(super) fn encode(edit: &Edit, out: &mut Vec<u8>) {
    let record = match edit {
        Edit::Policy { name, to } => Record::Policy {
            name,
            to: to.as_ref().map(|PolicyRecord { policy, epoch, generation }| StoredPolicy {
                rule: StoredRule::of(&policy.rule),
                shadow: policy.shadow,
                on_store_error: policy.on_store_error,
                max_keys: policy.max_keys,
                epoch: *epoch,
                generation: *generation,
            }),
        },
        Edit::Override { policy, key, to } => {
            let to = to.as_ref().map(|it| (StoredRule::of(&it.rule), it.generation));
            Record::Override { policy, key, to }
        }
        Edit::Tier { policy, name, to } => {
            let values = to.as_deref().cloned().map(StoredValues::from);
            return encode_newer(policy, &format!("{TIER}{name}"), values, out);
        }
        Edit::Access { policy, key, to } => {
            return encode_newer(policy, &format!("{ACCESS}{key}"), to.as_ref(), out);
        }
        Edit::FileEntry { policy, key, to } => Record::FileEntry { policy, key, to: to.as_deref() },
        Edit::FileHistory(history) => Record::FileHistory(history.clone()),
        Edit::Newer { policy, entry, to } => Record::Newer { policy, entry, to: to.as_deref() },
    };
    // Plain data written to a `Vec` cannot fail.
    _ = postcard::to_io(&record, &mut *out);
    let Edit::Policy { name, to: Some(PolicyRecord { policy, .. }) } = edit else { return };
    if policy.id_ttl != DEFAULT_ID_TTL {
        encode_newer(name, ID_TTL, Some(policy.id_ttl), out);
    }
    if let KeyType(prefixes @ Some(_)) = policy.key_type {
        encode_newer(name, KEY_TYPE, prefixes, out);
    }
}

fn encode_newer(policy: &str, entry: &str, to: Option<impl Serialize>, out: &mut Vec<u8>) {
    let to = to.and_then(|contents| postcard::to_stdvec(&contents).ok());
    _ = postcard::to_io(&Record::Newer { policy, entry, to: to.as_deref() }, out);
}

/// The records that `bytes` holds end to end, each with its own bytes.
pub(super) fn each(mut bytes: &[u8]) -> impl Iterator<Item = anyhow::Result<(Record<'_>, &[u8])>> {
    std::iter::from_fn(move || {
        let all = std::mem::take(&mut bytes);
        let taken = (!all.is_empty()).then(|| postcard::take_from_bytes(all))?;
        Some(taken.context("a record cannot be read").map(|(record, rest): (_, &[u8])| {
            bytes = rest;
            (record, &all[..all.len() - rest.len()])
        }))
    })
}

/// Whether a log of `written` edits is worth replacing by the `live` entries that they add up to.
pub(super) fn is_bloated(written: usize, live: usize) -> bool {
    written > 2 * live + 1000
}
