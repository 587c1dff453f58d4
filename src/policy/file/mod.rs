//! What a config file says, once it has been read.

mod plan;

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use ring::digest;
use smol_str::{SmolStr, format_smolstr};

use super::plan::check_counts;
use super::{Access, EVERY_POLICY, FileDigest, Policy};
use crate::error::Error;
use crate::rule::{Rule, Values};

/// A file's `block` and `exempt`, by key.
pub(crate) type FileAccess = BTreeMap<SmolStr, Access>;

/// A part of a policy whose entries are remembered under a name of their own, in the file as last applied.
/// An override's key can be any text, so they cannot go beside those. But no policy's name has an `@`.
#[derive(Clone, Copy)]
pub(crate) enum Section {
    Tiers,
    Access,
}

impl Section {
    pub(crate) fn of(self, policy: &str) -> SmolStr {
        format_smolstr!("{policy}{}", self.suffix())
    }

    /// The policy and the section that `name` was made for, if it was.
    fn named(name: &str) -> Option<(&str, Self)> {
        [Self::Tiers, Self::Access]
            .into_iter()
            .find_map(|it| Some((name.strip_suffix(it.suffix())?, it)))
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Tiers => "@tiers",
            Self::Access => "@access",
        }
    }
}

#[derive(Debug)]
pub(crate) struct PolicyFile {
    policies: BTreeMap<SmolStr, FilePolicy>,
    for_every_policy: FileAccess,
    digest: FileDigest,
}

#[derive(Debug)]
pub(crate) struct FilePolicy {
    pub(crate) policy: Policy,
    pub(crate) tiers: BTreeMap<SmolStr, Values>,
    pub(crate) access: FileAccess,
    /// In key order.
    overrides: Vec<(SmolStr, Rule)>,
}

impl FilePolicy {
    pub(crate) fn new(
        policy: Policy,
        tiers: BTreeMap<SmolStr, Values>,
        access: FileAccess,
        mut overrides: Vec<(SmolStr, Rule)>,
    ) -> Self {
        overrides.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self { policy, tiers, access, overrides }
    }

    pub(crate) fn overrides(&self) -> &[(SmolStr, Rule)] {
        &self.overrides
    }

    fn has_override(&self, key: &SmolStr) -> bool {
        self.overrides.binary_search_by(|it| it.0.cmp(key)).is_ok()
    }

    /// Shows each entry's key, its rule if it is an override, and the text that stores remember it
    /// by. The policy's own entry comes first, under the empty key.
    fn show_entries(&self, mut show: impl FnMut(&SmolStr, Option<&Rule>, &str)) {
        let mut text = String::new();
        let mut show = |key: &SmolStr, rule, entry: &dyn Display| {
            text.clear();
            _ = write!(text, "{entry}");
            show(key, rule, &text);
        };
        show(&SmolStr::default(), None, &self.policy);
        self.overrides.iter().for_each(|(key, rule)| show(key, Some(rule), rule));
    }
}

impl PolicyFile {
    pub(crate) fn new(
        policies: BTreeMap<SmolStr, FilePolicy>,
        for_every_policy: FileAccess,
    ) -> Result<Self, Error> {
        let lists = policies.iter().map(|(name, it)| (&**name, &it.access));
        let lists = lists.chain([(EVERY_POLICY, &for_every_policy)]);
        let overrides = policies.values().map(|it| it.overrides.len()).sum();
        check_counts(policies.len(), overrides, lists.clone().map(|(_, list)| list.len()).sum())?;
        let mut sha = digest::Context::new(&digest::SHA256);
        let mut add = |parts: [&str; 3]| {
            for part in parts {
                sha.update(part.as_bytes());
                // No text holds this byte.
                sha.update(&[0xff]);
            }
        };
        for (name, policy) in &policies {
            policy.show_entries(|key, _, text| add([name, key, text]));
            for (tier, values) in &policy.tiers {
                add([&Section::Tiers.of(name), tier, &values.to_string()]);
            }
        }
        for (name, list) in lists {
            let section = Section::Access.of(name);
            list.iter().for_each(|(key, access)| add([&section, key, access.name()]));
        }
        let start = sha.finish().as_ref().first_chunk().copied().unwrap_or_default();
        Ok(Self { policies, for_every_policy, digest: FileDigest(u64::from_be_bytes(start)) })
    }

    /// A file of one policy.
    pub(crate) fn of_one(name: &str, rule: Rule) -> Result<Self, Error> {
        let policy =
            FilePolicy::new(Policy::new(rule), BTreeMap::new(), FileAccess::new(), Vec::new());
        Self::new([(name.into(), policy)].into(), FileAccess::new())
    }

    /// The list of `policy`, which may be `*`, if the file has that policy.
    pub(crate) fn access(&self, policy: &str) -> Option<&FileAccess> {
        let own = || self.policies.get(policy).map(|it| &it.access);
        (policy == EVERY_POLICY).then_some(&self.for_every_policy).or_else(own)
    }

    pub(crate) fn policies(&self) -> &BTreeMap<SmolStr, FilePolicy> {
        &self.policies
    }

    pub(crate) fn digest(&self) -> FileDigest {
        self.digest
    }
}
