//! Policies, tiers, overrides and access lists: what they are, and how they change.
//!
//! The [`Catalog`] holds them all, and is never changed in place. An operator's [`Change`] becomes
//! [`Edit`]s to a copy. A store can make those durable before the copy is put in force.

mod access;
mod address;
mod by_policy;
mod catalog;
#[cfg(feature = "daemon")]
mod difference;
#[cfg(feature = "daemon")]
mod file;
mod key_map;
mod key_type;
mod pick;
mod plan;
mod restore;
mod settings;
mod tier;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub use access::{Access, AccessEntry};
pub(crate) use access::{EVERY_POLICY, Listing, MAX_ACCESS_ENTRIES, Match};
pub(crate) use address::{Range, RangeText};
pub(crate) use catalog::{Catalog, CatalogEntry};
#[cfg(feature = "daemon")]
pub(crate) use difference::{Difference, Fate, Loss};
#[cfg(feature = "daemon")]
pub(crate) use file::{FileAccess, FilePolicy, PolicyFile, Section};
pub(crate) use key_map::KeyMap;
pub use key_type::KeyType;
pub(crate) use key_type::KeyTypeUpdate;
pub(crate) use pick::{Call, Picked};
pub(crate) use plan::Change;
pub(crate) use restore::Restored;
pub use settings::Policy;
pub(crate) use settings::{DEFAULT_ID_TTL, MAX_ID_TTL, OnStoreError, Update, check_id_ttl};
pub(crate) use tier::check_tier_count;

use crate::rule::{Rule, Values};

/// What an empty policy name means.
pub(crate) const DEFAULT_POLICY: &str = "default";
pub(crate) const MAX_POLICIES: usize = 10_000;
pub(crate) const MAX_OVERRIDES: usize = 1_000_000;

/// Stored usage is labelled with a generation, so to start keys fresh is to take a new one. They
/// are random, so that daemons need not agree on a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Generation(pub(crate) u64);

impl Generation {
    fn fresh() -> Self {
        Self(fastrand::u64(..))
    }
}

/// A policy as it is stored: its settings, and which usage belongs to it.
#[derive(Clone, Debug)]
pub(crate) struct PolicyRecord {
    pub(crate) policy: Policy,
    /// Renewed to start every key fresh, overridden ones too.
    pub(crate) epoch: Generation,
    /// Renewed to start fresh the keys that have no override.
    pub(crate) generation: Generation,
}

impl PolicyRecord {
    fn fresh(policy: Policy) -> Self {
        Self { policy, epoch: Generation::fresh(), generation: Generation::fresh() }
    }
}

/// One key's own rule.
#[derive(Clone, Debug)]
pub(crate) struct Override {
    pub(crate) rule: Rule,
    /// Renewed to start this key fresh.
    pub(crate) generation: Generation,
}

impl key_map::Same for Override {
    fn is_same(&self, other: &Self) -> bool {
        self.generation == other.generation && self.rule.is_clone_of(&other.rule)
    }
}

/// Stands for what a config file means, whatever its layout and comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileDigest(pub(crate) u64);

/// One entry of the catalog set `to` a value, or removed.
#[derive(Clone, Debug)]
pub(crate) enum Edit {
    /// Removing a policy removes its tiers, overrides, access list and newer records.
    Policy {
        name: SmolStr,
        to: Option<PolicyRecord>,
    },
    Override {
        policy: SmolStr,
        key: SmolStr,
        to: Option<Override>,
    },
    Tier {
        policy: SmolStr,
        name: SmolStr,
        to: Option<Arc<Values>>,
    },
    /// Here the policy may be `*`.
    Access {
        policy: SmolStr,
        key: SmolStr,
        to: Option<Listing>,
    },
    /// What the config file said when it was last applied. The empty key is the policy's own entry.
    FileEntry {
        policy: SmolStr,
        key: SmolStr,
        to: Option<Arc<str>>,
    },
    /// The config files applied of late, the current one first.
    FileHistory(Vec<FileDigest>),
    /// A kind of record that only a newer daemon knows. It is kept as it is, to be passed on.
    Newer {
        policy: SmolStr,
        /// Tells it apart from the policy's other such records.
        entry: SmolStr,
        to: Option<Arc<[u8]>>,
    },
}
