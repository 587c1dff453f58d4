//! What an operator asks of the catalog.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::label::{namespace_for, new_salt};
use super::{AccessRule, Catalog, Digest, Edit, Override, Policy, PolicyFile, PolicyRecord};
use super::{IdSpace, PolicySettings, Salts, Scope, team_of};
use crate::rule::{Rule, Values};
use crate::step::IdDigest;
use crate::text::Quoted;

#[derive(Clone, Debug)]
pub enum Change {
    UseStrategy {
        policy: SmolStr,
        rule: Rule,
        usage: OnSwitch,
    },
    /// Sets all of a policy's settings, as a config file does.
    SetPolicy {
        policy: SmolStr,
        to: Policy,
    },
    UpdatePolicy {
        policy: SmolStr,
        settings: PolicySettings,
        values: Values,
    },
    DeletePolicy {
        policy: SmolStr,
        erase: bool,
    },
    Undo {
        policy: SmolStr,
    },
    /// Gives up a policy that was retired long ago, and has no usage left.
    ForgetRetired {
        policy: SmolStr,
    },
    SetOverride {
        policy: SmolStr,
        key: SmolStr,
        to: Override,
    },
    DeleteOverride {
        policy: SmolStr,
        key: SmolStr,
        timed_only: bool,
    },
    SetTier {
        policy: SmolStr,
        tier: SmolStr,
        values: Values,
    },
    DeleteTier {
        policy: SmolStr,
        tier: SmolStr,
    },
    /// The policy of these two may be `*`.
    SetAccess {
        policy: SmolStr,
        key: SmolStr,
        to: AccessRule,
    },
    DeleteAccess {
        policy: SmolStr,
        key: SmolStr,
        timed_only: bool,
    },
    /// The one change that callers make, and not operators.
    BackOff(BackOffs),
    /// Takes in a daemon's own file, as far as that has changed since it was last loaded.
    LoadFile(FileLoad),
    /// Makes what is in force equal to a file.
    ApplyFile(Arc<PolicyFile>),
    /// Replaces every policy, and all usage.
    Restore(Arc<Restored>),
    /// A change for some teams alone, which must keep to their parts of the caps. A file that it applies retires
    /// nothing outside the scope.
    Scoped(Scope, Box<Change>),
}

/// Timed blocks for some keys of one policy, in their usual spelling.
#[derive(Clone, Debug)]
pub struct BackOffs {
    pub policy: SmolStr,
    pub blocks: Vec<(SmolStr, AccessRule)>,
}

/// What a switch does with the policy's usage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnSwitch {
    /// Every key starts unused, and what it had is set aside.
    StartFresh,
    /// It stays, and the switch is refused if it cannot.
    Keep,
    /// It stays unless the shape changes, as when a config file is edited.
    KeepIfPossible,
    /// It goes for good, with all that was set aside.
    Erase,
}

#[derive(Clone, Debug)]
pub struct FileLoad {
    pub file: Arc<PolicyFile>,
    /// Whether its text has just changed, which makes it the newest even if the fleet has had it before.
    pub is_edited: bool,
    /// The same for each file of a folder.
    pub edited_teams: BTreeSet<SmolStr>,
    /// The files of the other daemons that are running, unless it is too soon to be sure that those are all.
    pub others: Option<Vec<Digest>>,
}

/// A backup's policies, on their way in. They get new namespaces, so that their usage can be written beside
/// what is in force, and then take its place in one change.
pub struct Restored {
    pub catalog: Catalog,
}

impl Change {
    /// The load of a `file` by a daemon that has no fleet.
    pub fn load_alone(file: Arc<PolicyFile>) -> Self {
        Self::LoadFile(FileLoad::alone(file))
    }

    /// The same change, made by someone who has only `scope`.
    pub fn within(self, scope: &Scope) -> Self {
        if scope.is_everything() { self } else { Self::Scoped(scope.clone(), self.into()) }
    }

    /// What it does, whatever its scope.
    pub fn unscoped(&self) -> &Self {
        if let Self::Scoped(_, change) = self { change } else { self }
    }

    /// The teams whose parts of the caps it must keep to.
    pub(super) fn teams(&self) -> Scope {
        match self {
            Self::Scoped(scope, _) => scope.clone(),
            Self::LoadFile(FileLoad { file, .. }) | Self::ApplyFile(file) => {
                Scope::of_teams(file.teams())
            }
            Self::BackOff(it) => Scope::of_teams(team_of(&it.policy)),
            _ => Scope::default(),
        }
    }

    /// Whether the usage that it drops must also leave the storage.
    pub fn erases(&self) -> bool {
        matches!(
            self.unscoped(),
            Self::UseStrategy { usage: OnSwitch::Erase, .. }
                | Self::DeletePolicy { erase: true, .. }
        )
    }
}

impl FileLoad {
    /// A fleet fills in the `others` for itself.
    pub fn alone(file: Arc<PolicyFile>) -> Self {
        Self { file, is_edited: false, edited_teams: BTreeSet::new(), others: Some(Vec::new()) }
    }
}

impl Restored {
    pub fn new(backup: &Catalog) -> Self {
        let (mut catalog, salt) = (backup.clone(), new_salt());
        // Two names that share a namespace go on doing so.
        let mut renewed = HashMap::default();
        for (name, entry) in &backup.policies {
            let namespace = renewed
                .entry(entry.namespace())
                .or_insert_with(|| namespace_for(name, salt))
                .clone();
            let (made_for, mask) = entry.id_space();
            let restored_ids = Some(IdSpace { namespace: made_for.clone(), mask: mask ^ salt });
            let to =
                PolicyRecord { namespace, previous: None, restored_ids, ..entry.record.clone() };
            catalog.edit(Edit::Policy { name: name.clone(), to: Some(to.into()) });
        }
        catalog.salts = Salts { policies: salt, internal: salt };
        Self { catalog }
    }

    /// What the digest of one of the backup's request ids becomes.
    pub fn renewed(&self, digest: IdDigest) -> IdDigest {
        digest.masked(self.catalog.salts.policies)
    }
}

impl fmt::Debug for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restored").finish_non_exhaustive()
    }
}

/// For the log.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |is_set: &bool, text| if *is_set { text } else { "" };
        match self {
            Self::UseStrategy { policy, rule, usage } => {
                let usage = match usage {
                    OnSwitch::StartFresh => "keep_usage=false",
                    OnSwitch::Keep => "keep_usage=true",
                    OnSwitch::KeepIfPossible => "keep_usage_if_possible",
                    OnSwitch::Erase => "erase",
                };
                write!(f, "UseStrategy {policy}: {rule} {usage}")
            }
            Self::SetPolicy { policy, to } => write!(f, "SetPolicy {policy}: {to}"),
            Self::UpdatePolicy { policy, settings, values } => {
                write!(f, "UpdatePolicy {policy}:{values}{settings}")
            }
            Self::DeletePolicy { policy, erase } => {
                write!(f, "DeletePolicy {policy}{}", flag(erase, " erase"))
            }
            Self::Undo { policy } => write!(f, "Undo {policy}"),
            Self::ForgetRetired { policy } => write!(f, "end of the retired policy {policy}"),
            Self::SetOverride { policy, key, to } => {
                write!(f, "SetOverride {policy} {}: {to}", Quoted(key))
            }
            Self::DeleteOverride { policy, key, timed_only } => {
                write!(
                    f,
                    "DeleteOverride {policy} {}{}",
                    Quoted(key),
                    flag(timed_only, " timed_only")
                )
            }
            Self::SetTier { policy, tier, values } => write!(f, "SetTier {policy} {tier}:{values}"),
            Self::DeleteTier { policy, tier } => write!(f, "DeleteTier {policy} {tier}"),
            Self::SetAccess { policy, key, to } => {
                write!(f, "SetAccess {policy} {}: {to}", Quoted(key))
            }
            Self::DeleteAccess { policy, key, timed_only } => {
                write!(
                    f,
                    "DeleteAccess {policy} {}{}",
                    Quoted(key),
                    flag(timed_only, " timed_only")
                )
            }
            Self::BackOff(it) => write!(f, "BackOff {}: {} keys", it.policy, it.blocks.len()),
            Self::LoadFile(load) => write!(f, "load of {} policies", load.file.policies().len()),
            Self::ApplyFile(file) => write!(f, "ApplyConfig of {} policies", file.policies().len()),
            Self::Restore(it) => write!(f, "Restore of {} policies", it.catalog.policies.len()),
            Self::Scoped(_, change) => change.fmt(f),
        }
    }
}
