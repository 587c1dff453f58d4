//! What a config file says, once it has been read.

mod digest;
mod known;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use digest::Digest;
use itertools::chain;
pub use known::{KnownFile, KnownTeam};
use smol_str::SmolStr;

use super::{
    Access, Counts, DEFAULT_POLICY, EVERY_POLICY, EntryId, EntryKind, Override, Policy,
    PolicySettings,
};
use crate::error::Error;
use crate::rule::{Rule, Values};

/// A file's `block` and `exempt`, by key.
pub type FileAccess = BTreeMap<SmolStr, Access>;

/// One file, or the files of a folder together.
#[derive(Debug)]
pub struct PolicyFile {
    policies: BTreeMap<SmolStr, Arc<FilePolicy>>,
    /// For a folder, the digest of each team's file. One that has none is bad, and its policies stay as they are.
    teams: BTreeMap<SmolStr, Option<Digest>>,
    for_every_policy: FileAccess,
    source: FileSource,
    digest: Digest,
}

/// What a daemon was given for its policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSource {
    Config,
    /// `--strategy` and `--set`, which speak only for the rule of the default policy.
    Flags,
    /// Nothing. Its default policy is only for a storage that has never had any.
    Default,
}

#[derive(Debug)]
pub struct FilePolicy {
    pub policy: Policy,
    pub renamed_from: Option<SmolStr>,
    pub tiers: BTreeMap<SmolStr, Values>,
    pub overrides: BTreeMap<SmolStr, Override>,
    pub access: FileAccess,
}

/// What a file says under one [`EntryId`].
#[derive(Clone, Copy)]
pub(super) enum FileEntry<'a> {
    Policy(&'a FilePolicy),
    Tier(&'a Values),
    Override(&'a Override),
    Access(Access),
}

impl FilePolicy {
    pub fn new(policy: Policy) -> Self {
        let (tiers, overrides, access) = Default::default();
        Self { policy, renamed_from: None, tiers, overrides, access }
    }
}

impl PolicyFile {
    pub fn new(
        policies: BTreeMap<SmolStr, FilePolicy>,
        for_every_policy: FileAccess,
    ) -> Result<Self, Error> {
        Counts::of_file(policies.values(), &for_every_policy).check()?;
        Ok(Self::from_source(policies, for_every_policy, FileSource::Config))
    }

    /// A folder, from each team's file if that is good. Whether they fit the caps together shows when it is loaded.
    pub fn of_teams<'a>(files: impl Iterator<Item = (&'a SmolStr, Option<&'a Self>)>) -> Self {
        let (mut policies, mut teams) = (BTreeMap::new(), BTreeMap::new());
        for (team, file) in files {
            policies.extend(file.into_iter().flat_map(|it| it.policies.clone()));
            teams.insert(team.clone(), file.map(Self::digest));
        }
        let (source, for_every_policy) = (FileSource::Config, FileAccess::new());
        let each =
            teams.iter().map(|(team, it)| (EntryId::of_policy(team), it.unwrap_or(Digest(0))));
        Self { digest: Digest::of_file(source, each), policies, teams, for_every_policy, source }
    }

    /// What stands in for a file: the default policy, with this `rule`.
    pub fn of_one(rule: Rule, source: FileSource) -> Self {
        let policies = [(DEFAULT_POLICY.into(), FilePolicy::new(Policy::new(rule)))];
        Self::from_source(policies.into(), FileAccess::new(), source)
    }

    fn from_source(
        policies: BTreeMap<SmolStr, FilePolicy>,
        for_every_policy: FileAccess,
        source: FileSource,
    ) -> Self {
        let policies = policies.into_iter().map(|(name, it)| (name, it.into())).collect();
        let file =
            Self { policies, teams: BTreeMap::new(), for_every_policy, source, digest: Digest(0) };
        let own = file
            .policies
            .iter()
            .map(|(name, it)| (EntryId::of_policy(name), FileEntry::Policy(it)));
        let names = file.policies.keys().map(SmolStr::as_str).chain([EVERY_POLICY]);
        let entries = own.chain(names.flat_map(|name| file.entries_of(name)));
        let digest = Digest::of_file(source, entries.map(|(id, entry)| (id, entry.digest())));
        Self { digest, ..file }
    }

    /// The access list of `policy`, which may be `*`, if the file has that policy.
    pub fn access(&self, policy: &str) -> Option<&FileAccess> {
        let own = || self.policies.get(policy).map(|it| &it.access);
        (policy == EVERY_POLICY).then_some(&self.for_every_policy).or_else(own)
    }

    pub fn policies(&self) -> &BTreeMap<SmolStr, Arc<FilePolicy>> {
        &self.policies
    }

    pub fn counts(&self) -> Counts {
        Counts::of_file(self.policies.values().map(Arc::as_ref), &self.for_every_policy)
    }

    /// There are none unless it is a folder.
    pub fn teams(&self) -> impl Iterator<Item = &str> {
        self.teams.keys().map(SmolStr::as_str)
    }

    pub fn is_folder(&self) -> bool {
        !self.teams.is_empty()
    }

    pub fn source(&self) -> FileSource {
        self.source
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The tiers, overrides and access entries of `policy`, which may be `*`.
    pub(super) fn entries_of<'a>(
        &'a self,
        policy: &'a str,
    ) -> impl Iterator<Item = (EntryId, FileEntry<'a>)> {
        let (own, id) =
            (self.policies.get(policy), move |kind, key| EntryId::new(policy, kind, key));
        let tiers = own.into_iter().flat_map(|it| &it.tiers);
        let overrides = own.into_iter().flat_map(|it| &it.overrides);
        let access = self.access(policy).into_iter().flatten();
        chain!(
            tiers.map(move |(key, it)| (id(EntryKind::Tier, key), FileEntry::Tier(it))),
            overrides.map(move |(key, it)| (id(EntryKind::Override, key), FileEntry::Override(it))),
            access.map(move |(key, it)| (id(EntryKind::Access, key), FileEntry::Access(*it))),
        )
    }

    pub(super) fn has(&self, EntryId { policy, kind, key }: &EntryId) -> bool {
        let found = self.policies.get(policy);
        match kind {
            EntryKind::Policy => found.is_some(),
            EntryKind::Tier => found.is_some_and(|it| it.tiers.contains_key(key)),
            EntryKind::Override => found.is_some_and(|it| it.overrides.contains_key(key)),
            EntryKind::Access => self.access(policy).is_some_and(|it| it.contains_key(key)),
            EntryKind::TimedOverrides | EntryKind::TimedAccess | EntryKind::Retired => false,
        }
    }
}

impl FileEntry<'_> {
    pub(super) fn digest(self) -> Digest {
        let of = |name, values: &Values| Digest::of_entry(name, values, &PolicySettings::default());
        match self {
            Self::Policy(FilePolicy { policy, renamed_from, .. }) => {
                let rule = &policy.rule;
                let digest = Digest::of_entry(rule.name(), &rule.values(), &policy.to_settings());
                renamed_from.iter().fold(digest, |digest, name| digest.and(name))
            }
            Self::Tier(values) => of("", values),
            Self::Override(it) => match &it.0.listed {
                Some(listed) => of(it.strategy(), listed).and("listed"),
                None => Self::digest_of_whole(&it.0.rule),
            },
            Self::Access(access) => of(access.name(), &Values::default()),
        }
    }

    /// Whether the same text had this `digest` before 0.2.0, when an override took nothing from its policy. Such
    /// a stored override keeps its meaning until its text changes.
    pub(super) fn was_once(self, digest: Digest) -> bool {
        let Self::Override(Override(terms)) = self else { return false };
        let alone = terms.listed.as_ref().and_then(|it| terms.rule.with_only(it).ok());
        alone.is_some_and(|it| Self::digest_of_whole(&it) == digest)
    }

    fn digest_of_whole(rule: &Rule) -> Digest {
        Digest::of_entry(rule.name(), &rule.values(), &PolicySettings::default())
    }
}
