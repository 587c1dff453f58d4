//! What a config file says, once it has been read.

mod digest;
mod plan;

use std::collections::BTreeMap;

pub use digest::Digest;
use smol_str::SmolStr;

use super::plan::check_counts;
use super::{Access, EVERY_POLICY, EntryId, EntryKind, Policy, PolicySettings};
use crate::error::Error;
use crate::rule::{Rule, Values};

/// A file's `block` and `exempt`, by key.
pub type FileAccess = BTreeMap<SmolStr, Access>;

#[derive(Debug)]
pub struct PolicyFile {
    policies: BTreeMap<SmolStr, FilePolicy>,
    for_every_policy: FileAccess,
    digest: Digest,
}

#[derive(Debug)]
pub struct FilePolicy {
    pub policy: Policy,
    pub tiers: BTreeMap<SmolStr, Values>,
    pub overrides: BTreeMap<SmolStr, Rule>,
    pub access: FileAccess,
}

/// What a file says under one [`EntryId`].
#[derive(Clone, Copy)]
enum FileEntry<'a> {
    Policy(&'a Policy),
    Tier(&'a Values),
    Override(&'a Rule),
    Access(Access),
}

impl FilePolicy {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            tiers: BTreeMap::new(),
            overrides: BTreeMap::new(),
            access: FileAccess::new(),
        }
    }
}

impl PolicyFile {
    pub fn new(
        policies: BTreeMap<SmolStr, FilePolicy>,
        for_every_policy: FileAccess,
    ) -> Result<Self, Error> {
        let overrides = policies.values().map(|it| it.overrides.len()).sum();
        let access =
            for_every_policy.len() + policies.values().map(|it| it.access.len()).sum::<usize>();
        check_counts(policies.len(), overrides, access)?;
        let file = Self { policies, for_every_policy, digest: Digest(0) };
        let digest = Digest::of_file(file.entries().map(|(id, entry)| (id, entry.digest())));
        Ok(Self { digest, ..file })
    }

    /// A file of one policy.
    pub fn of_one(name: &str, rule: Rule) -> Result<Self, Error> {
        Self::new([(name.into(), FilePolicy::new(Policy::new(rule)))].into(), FileAccess::new())
    }

    /// The access list of `policy`, which may be `*`, if the file has that policy.
    pub fn access(&self, policy: &str) -> Option<&FileAccess> {
        let own = || self.policies.get(policy).map(|it| &it.access);
        (policy == EVERY_POLICY).then_some(&self.for_every_policy).or_else(own)
    }

    pub fn policies(&self) -> &BTreeMap<SmolStr, FilePolicy> {
        &self.policies
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Each policy comes before its own entries.
    fn entries(&self) -> impl Iterator<Item = (EntryId, FileEntry<'_>)> {
        let policies = self.policies.iter().flat_map(|(name, it)| {
            let tiers = it.tiers.iter().map(|(key, it)| (&**key, FileEntry::Tier(it)));
            let overrides = it.overrides.iter().map(|(key, it)| (&**key, FileEntry::Override(it)));
            let access = it.access.iter().map(|(key, it)| (&**key, FileEntry::Access(*it)));
            let all = [("", FileEntry::Policy(&it.policy))]
                .into_iter()
                .chain(tiers)
                .chain(overrides)
                .chain(access);
            all.map(move |(key, entry)| (&**name, key, entry))
        });
        let shared = self
            .for_every_policy
            .iter()
            .map(|(key, it)| (EVERY_POLICY, &**key, FileEntry::Access(*it)));
        policies
            .chain(shared)
            .map(|(policy, key, entry)| (EntryId::new(policy, entry.kind(), key), entry))
    }

    fn has(&self, EntryId { policy, kind, key }: &EntryId) -> bool {
        let found = self.policies.get(policy);
        match kind {
            EntryKind::Policy => found.is_some(),
            EntryKind::Tier => found.is_some_and(|it| it.tiers.contains_key(key)),
            EntryKind::Override => found.is_some_and(|it| it.overrides.contains_key(key)),
            EntryKind::Access => self.access(policy).is_some_and(|it| it.contains_key(key)),
        }
    }
}

impl FileEntry<'_> {
    fn kind(self) -> EntryKind {
        match self {
            Self::Policy(_) => EntryKind::Policy,
            Self::Tier(_) => EntryKind::Tier,
            Self::Override(_) => EntryKind::Override,
            Self::Access(_) => EntryKind::Access,
        }
    }

    fn digest(self) -> Digest {
        let none = PolicySettings::default();
        match self {
            Self::Policy(it) => {
                Digest::of_entry(it.rule.name(), &it.rule.values(), &it.to_settings())
            }
            Self::Tier(values) => Digest::of_entry("", values, &none),
            Self::Override(rule) => Digest::of_entry(rule.name(), &rule.values(), &none),
            Self::Access(access) => Digest::of_entry(access.name(), &Values::default(), &none),
        }
    }
}
