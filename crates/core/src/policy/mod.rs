//! Policies, tiers, overrides and access lists: what they are, and how they change.
//!
//! The [`Catalog`] holds them all, and is never changed in place. An operator's [`Change`] becomes
//! [`Edit`]s to a copy. A store can make those durable before the copy is put in force.

mod access;
mod address;
mod catalog;
mod difference;
mod file;
mod key_type;
mod plan;
mod restore;
mod settings;
mod tier;

use std::sync::Arc;

pub(crate) use access::AccessMatch;
pub use access::{Access, AccessEntry, AccessRule, EVERY_POLICY, MAX_ACCESS_ENTRIES};
pub use address::IpRange;
pub use catalog::{Catalog, CatalogEntry, CatalogSnapshot, entries_after};
pub use difference::{Difference, Fate, Loss};
pub use file::{Digest, FileAccess, FilePolicy, PolicyFile};
pub use key_type::KeyType;
pub use plan::Change;
pub use restore::Restored;
pub(crate) use settings::MAX_ID_TTL;
pub use settings::{DEFAULT_ID_TTL, OnStoreError, Policy, PolicySettings, check_id_ttl};
use smol_str::SmolStr;
pub use tier::check_tier_count;

use crate::rule::{Rule, Values};

/// What an empty policy name means.
pub const DEFAULT_POLICY: &str = "default";
pub(crate) const MAX_POLICIES: usize = 10_000;
pub(crate) const MAX_OVERRIDES: usize = 1_000_000;

/// Stored usage is labelled with a generation, so to start keys fresh is to take a new one. They
/// are random, so that daemons need not agree on a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(pub u64);

impl Generation {
    fn fresh() -> Self {
        Self(fastrand::u64(..))
    }
}

/// A policy as it is stored: its settings, and which usage belongs to it.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyRecord {
    pub policy: Policy,
    /// Renewed to start every key fresh, overridden ones too.
    pub epoch: Generation,
    /// Renewed to start fresh the keys that have no override.
    pub generation: Generation,
}

impl PolicyRecord {
    fn fresh(policy: Policy) -> Self {
        Self { policy, epoch: Generation::fresh(), generation: Generation::fresh() }
    }
}

/// One key's own rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub rule: Rule,
    /// Renewed to start this key fresh.
    pub generation: Generation,
}

/// Names one entry of a catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// The policy's name. For an access entry, this may be `*`.
    pub policy: SmolStr,
    pub kind: EntryKind,
    /// The tier's name, or the key of the override or the access entry. A policy's own is empty.
    pub key: SmolStr,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Enumeration)]
pub enum EntryKind {
    Policy = 0,
    Tier = 1,
    Override = 2,
    Access = 3,
}

/// One entry of the catalog set `to` a value, or removed.
#[derive(Clone, Debug)]
pub enum Edit {
    /// Removing a policy removes its tiers, overrides and access list.
    Policy {
        name: SmolStr,
        to: Option<PolicyRecord>,
    },
    Tier {
        policy: SmolStr,
        name: SmolStr,
        to: Option<Arc<Values>>,
    },
    Override {
        policy: SmolStr,
        key: SmolStr,
        to: Option<Override>,
    },
    Access {
        policy: SmolStr,
        key: SmolStr,
        to: Option<AccessRule>,
    },
    FileEntry {
        id: EntryId,
        to: Option<Digest>,
    },
    FileHistory(Vec<Digest>),
}

impl EntryId {
    pub fn new(policy: &str, kind: EntryKind, key: &str) -> Self {
        Self { policy: policy.into(), kind, key: key.into() }
    }
}

impl Edit {
    pub fn remove(EntryId { policy, kind, key }: EntryId) -> Self {
        match kind {
            EntryKind::Policy => Self::Policy { name: policy, to: None },
            EntryKind::Tier => Self::Tier { policy, name: key, to: None },
            EntryKind::Override => Self::Override { policy, key, to: None },
            EntryKind::Access => Self::Access { policy, key, to: None },
        }
    }
}
