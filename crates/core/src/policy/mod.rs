//! Policies, tiers, overrides and access lists: what they are, and how they change.
//!
//! The [`Catalog`] holds them all, and is never changed in place. An operator's [`Change`] becomes
//! [`Edit`]s to a copy. A store can make those durable before the copy is put in force.

mod access;
mod address;
mod caps;
mod catalog;
mod change;
mod credits;
mod difference;
mod edit;
mod entry;
mod file;
mod key_type;
mod label;
mod layered;
mod overrides;
mod plan;
mod priorities;
mod scope;
mod settings;
mod thresholds;
mod tier;

use std::fmt;

pub use access::{Access, AccessEntry, AccessRule, EVERY_POLICY, MAX_ACCESS_ENTRIES};
pub(crate) use access::{AccessList, AccessMatch, MAX_BACK_OFFS};
pub use address::IpRange;
pub use caps::Counts;
pub(crate) use catalog::changes;
pub use catalog::{Catalog, CatalogSnapshot, Namespaces, Retired, entries_after};
pub use change::{BackOffs, Change, FileLoad, OnSwitch, Restored};
pub use difference::{Difference, Fate, Loss};
pub use edit::{Edit, EntryId, EntryKind, Retirement};
pub use entry::CatalogEntry;
pub use file::{Digest, FileAccess, FilePolicy, FileSource, KnownFile, KnownTeam, PolicyFile};
pub use key_type::KeyType;
pub(crate) use label::first_name_of;
pub use label::{IdSpace, Label, Salts, Shape, ShapeLabels, UsageAddress};
pub use layered::{Layer, Layered, Tenure};
pub use overrides::{Override, OverrideTerms};
pub(crate) use plan::MOST_CLEARED;
pub use priorities::{MAX_PRIORITIES, Priorities, Priority, PriorityFractions};
pub use scope::{Scope, check_team, team_of};
pub(crate) use settings::MAX_ID_TTL;
pub use settings::{
    DEFAULT_ID_TTL, OnStoreError, Policy, PolicySettings, check_borrow, check_id_ttl,
};
use smol_str::SmolStr;
pub use thresholds::{Percentages, Thresholds};
pub use tier::check_tier_count;

use crate::rule::Rule;

/// What an empty policy name means.
pub const DEFAULT_POLICY: &str = "default";
pub(crate) const MAX_POLICIES: usize = 10_000;
pub(crate) const MAX_OVERRIDES: usize = 1_000_000;

/// A policy as it is stored: its settings, and which usage belongs to it.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyRecord {
    pub policy: Policy,
    /// The name that its usage and request ids are kept under. It stays when the policy is renamed. Usage in a
    /// namespace that no policy has, live or retired, is gone for good.
    pub namespace: SmolStr,
    pub labels: ShapeLabels,
    /// The rule and the labels from before its latest switch.
    pub previous: Option<(Rule, ShapeLabels)>,
    /// The policy that it has taken over from, while its config file says so.
    pub renamed_from: Option<SmolStr>,
    /// Where its request ids are, if a restore has given it a namespace other than theirs.
    pub restored_ids: Option<IdSpace>,
}

impl PolicyRecord {
    pub fn new(policy: Policy, namespace: SmolStr, labels: ShapeLabels) -> Self {
        Self { policy, namespace, labels, previous: None, renamed_from: None, restored_ids: None }
    }
}

/// What a config file says of it.
impl fmt::Display for PolicyRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.policy.fmt(f)?;
        self.renamed_from.iter().try_for_each(|name| write!(f, " renamed_from={name}"))
    }
}
