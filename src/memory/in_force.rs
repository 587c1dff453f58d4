//! One version of the policies, with the key space that each has in memory.

use std::cell::OnceCell;
use std::sync::Arc;

use super::SavedKey;
use crate::error::Error;
use crate::policy::{Call, Catalog, CatalogEntry, DEFAULT_POLICY, KeyMap, Picked};
use crate::rule::{KnownOptions, Rule};
use crate::table::{Hashed, KeySpace};

/// Aligned so that its `Arc`'s count, which batches write, is apart from what every call reads.
#[derive(Clone, Default)]
#[repr(align(128))]
pub(crate) struct InForce {
    pub(super) version: u64,
    /// The operator's policies.
    pub(crate) catalog: Catalog,
    /// The policies that a front door such as Envoy's keeps for itself. They belong to one daemon, so
    /// they are neither listed nor stored, and their names hold an `@`, which no caller's name can.
    pub(crate) internal: Catalog,
    /// The policies of both catalogs, by name.
    pub(super) active: KeyMap<ActivePolicy>,
    /// The commonest of `active` again, to be found without a lookup.
    pub(super) default: Option<ActivePolicy>,
    pub(super) known_options: KnownOptions,
}

/// A policy, and where its keys are.
#[derive(Clone)]
pub(crate) struct ActivePolicy {
    pub(crate) entry: Arc<CatalogEntry>,
    pub(super) space: Arc<KeySpace>,
}

impl ActivePolicy {
    /// Its keys in memory, with those that have expired and wait to be swept.
    pub(crate) fn key_count(&self) -> usize {
        self.space.key_count()
    }
}

impl InForce {
    #[inline(always)]
    pub(crate) fn get(&self, policy: &str) -> Result<&ActivePolicy, Error> {
        let active = match policy {
            DEFAULT_POLICY => self.default.as_ref(),
            _ => self.active.get(policy),
        };
        active.ok_or_else(|| Error::UnknownPolicy(policy.into()))
    }

    /// Whether a call to this policy must be screened. One to a front door's own policy never is.
    #[inline(always)]
    pub(crate) fn screens(&self, policy: &ActivePolicy, call: &Call) -> bool {
        self.catalog.screens(&policy.entry) && call.own_rule.is_none()
    }

    /// The call's policy, and what [picking](CatalogEntry::pick) there gives.
    #[inline(always)]
    pub(crate) fn pick<'a>(
        &'a self,
        call: &Call<'a>,
        key: Hashed,
        made: &'a OnceCell<Rule>,
    ) -> Result<(&'a ActivePolicy, Picked<'a>), Error> {
        let active = self.get(call.policy)?;
        Ok((active, active.entry.pick(call, key, &self.known_options, made)?))
    }

    /// The rule that the call would be decided by.
    pub(crate) fn rule_for(&self, call: &Call) -> Result<Rule, Error> {
        Ok(self.pick(call, Hashed::new(call.key), &OnceCell::new())?.1.rule.clone())
    }

    /// Whether this is the label that the key's usage has here.
    pub(crate) fn owns(&self, saved: &SavedKey) -> bool {
        self.get(saved.policy).is_ok_and(|it| it.entry.usage_label(saved.key) == saved.label)
    }

    /// The keys that each policy holds in memory, in no order.
    pub(crate) fn key_counts(&self) -> impl Iterator<Item = (&str, usize)> {
        self.active.iter().map(|(name, active)| (name.as_str(), active.key_count()))
    }
}
