//! Every policy, tier, override and access entry. This is the only place where they are kept.

use std::sync::Arc;

use itertools::Either;
use smol_str::SmolStr;

use super::access::AccessList;
use super::by_policy::ByPolicy;
use super::tier::Tier;
use super::{EVERY_POLICY, Edit, FileDigest, Generation, KeyMap, Override, PolicyRecord};
use crate::error::Error;
use crate::rule::Rule;
use crate::table::Hashed;

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub(crate) policies: KeyMap<Arc<CatalogEntry>>,
    pub(super) override_count: usize,
    tier_count: usize,
    /// The list of `*`.
    pub(super) for_every_policy: AccessList,
    /// In all lists.
    access_count: usize,
    ip_policy_count: usize,
    /// The config file as last applied, by policy and then by key, to tell what a new one changes.
    pub(super) file: ByPolicy<str>,
    pub(super) file_history: Vec<FileDigest>,
    /// The records of [`Edit::Newer`].
    newer: ByPolicy<[u8]>,
}

/// One policy with its tiers, overrides and access list.
#[derive(Clone)]
pub(crate) struct CatalogEntry {
    pub(crate) record: PolicyRecord,
    pub(crate) tiers: KeyMap<Tier>,
    pub(crate) overrides: KeyMap<Override>,
    pub(super) access: AccessList,
    /// How many overrides have a rule that this daemon does not know.
    unknown_overrides: usize,
}

impl CatalogEntry {
    fn is_ip(&self) -> bool {
        self.record.policy.key_type.0.is_some()
    }

    /// The rule for `key`, and the generation that goes with it.
    pub(crate) fn rule_for(&self, key: &str) -> (&Rule, Generation) {
        self.rule_given(self.overrides.get(key))
    }

    /// Whether the usage of `key` keeps its meaning when this policy becomes `next`.
    pub(crate) fn carries_over_to(&self, next: &Self, key: &str) -> bool {
        self.record.epoch == next.record.epoch
            && self.rule_for(key).0.carries_over_to(next.rule_for(key).0)
    }

    /// Whether its keys start fresh when it becomes `next`, but for the [exceptions](Self::exceptions).
    pub(crate) fn starts_fresh_as(&self, next: &Self) -> bool {
        let (old, new) = (&self.record, &next.record);
        (old.epoch, old.generation) != (new.epoch, new.generation)
    }

    /// The keys whose usage then does not go the way of the rest. Each has an override, before or after.
    pub(crate) fn exceptions<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = &'a SmolStr> {
        let (old, new, starts_fresh) =
            (&self.overrides, &next.overrides, self.starts_fresh_as(next));
        let added = new.iter().filter(|(key, _)| old.get(key).is_none());
        let candidates = match starts_fresh {
            true => Either::Left(old.iter().chain(added).map(|(key, _)| key)),
            false => Either::Right(old.changes_to(new).map(|(key, ..)| key)),
        };
        candidates.filter(move |key| self.carries_over_to(next, key) == starts_fresh)
    }

    /// The label that a state folder or a store puts on the usage of `key`.
    #[inline]
    pub(crate) fn usage_label(&self, key: &[u8]) -> Generation {
        // A save asks this for every key, so it is hashed only if there are overrides.
        let own = (self.overrides.len() > 0).then(|| self.overrides.find(Hashed::new(key)));
        Generation(self.record.epoch.0 ^ self.rule_given(own.flatten()).1.0)
    }

    /// The rule and generation for a key that has this override, or none.
    #[inline(always)]
    pub(crate) fn rule_given<'a>(&'a self, own: Option<&'a Override>) -> (&'a Rule, Generation) {
        match own {
            Some(Override { rule, generation }) => (rule, *generation),
            None => (&self.record.policy.rule, self.record.generation),
        }
    }
}

impl Catalog {
    pub(crate) fn get(&self, name: &str) -> Result<&CatalogEntry, Error> {
        self.policies.get(name).map(|it| &**it).ok_or_else(|| Error::UnknownPolicy(name.into()))
    }

    /// Whether a call to this policy must have its key normalised or looked up in a list.
    #[inline(always)]
    pub(crate) fn screens(&self, entry: &CatalogEntry) -> bool {
        self.screens_any()
            && (entry.is_ip() || entry.access.entries.len() > 0 || self.for_every_policy.has_text())
    }

    #[inline(always)]
    pub(crate) fn screens_any(&self) -> bool {
        self.access_count | self.ip_policy_count != 0
    }

    /// With those that have ended and are not yet removed.
    pub(crate) fn access_count(&self) -> usize {
        self.access_count
    }

    pub(crate) fn file_history(&self) -> &[FileDigest] {
        &self.file_history
    }

    /// What the config file said of this policy or override when it was last applied.
    pub(crate) fn file_entry(&self, policy: &str, key: &str) -> Option<&Arc<str>> {
        self.file.get(policy)?.get(key)
    }

    /// Whether this daemon knows all that decides a call to `policy` under `rule`.
    pub(crate) fn understands(&self, policy: &str, rule: &Rule) -> bool {
        rule.as_unknown().is_none() && (self.newer.len() == 0 || self.newer.get(policy).is_none())
    }

    /// How many policies, overrides and other records this daemon does not know.
    pub(crate) fn unknown_count(&self) -> usize {
        let in_policy = |entry: &CatalogEntry| {
            entry.unknown_overrides + usize::from(entry.record.policy.rule.as_unknown().is_some())
        };
        self.newer.len() + self.policies.iter().map(|(_, entry)| in_policy(entry)).sum::<usize>()
    }

    /// How many edits `to_edits` gives.
    pub(crate) fn entry_count(&self) -> usize {
        let in_force = self.policies.len() + self.tier_count + self.override_count;
        in_force + self.access_count + self.file.len() + self.newer.len() + 1
    }

    /// The edits that build this catalog from nothing.
    pub(crate) fn to_edits(&self) -> impl Iterator<Item = Edit> {
        let policies = self.policies.iter().flat_map(|(name, entry)| {
            let own = Edit::Policy { name: name.clone(), to: Some(entry.record.clone()) };
            let overrides = entry.overrides.iter().map(|(key, to)| Edit::Override {
                policy: name.clone(),
                key: key.clone(),
                to: Some(to.clone()),
            });
            let tiers = entry.tiers.iter().map(|(tier, it)| Edit::Tier {
                policy: name.clone(),
                name: tier.clone(),
                to: Some(it.values.clone()),
            });
            [own].into_iter().chain(tiers).chain(overrides)
        });
        let newer =
            self.newer.entries().map(|(policy, entry, to)| Edit::Newer { policy, entry, to });
        let file = self.file.entries().map(|(policy, key, to)| Edit::FileEntry { policy, key, to });
        let access = self.access_entries().map(|(policy, (key, to))| Edit::Access {
            policy: policy.into(),
            key: key.clone(),
            to: Some(to.clone()),
        });
        let history = Edit::FileHistory(self.file_history.clone());
        policies.chain(access).chain(newer).chain(file).chain([history])
    }

    pub(crate) fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Policy { name, to: Some(record) } => {
                let (old, mut tiers) = (self.policies.get(&name), KeyMap::default());
                for (name, tier) in old.iter().flat_map(|old| old.tiers.iter()) {
                    tiers.set(
                        name.clone(),
                        Some(Tier::new(tier.values.clone(), &record.policy.rule)),
                    );
                }
                let (overrides, access, unknown_overrides) = old
                    .map(|old| (old.overrides.clone(), old.access.clone(), old.unknown_overrides))
                    .unwrap_or_default();
                let entry = CatalogEntry { record, tiers, overrides, access, unknown_overrides };
                self.ip_policy_count += usize::from(entry.is_ip());
                let old = self.policies.set(name, Some(entry.into()));
                self.ip_policy_count -= usize::from(old.is_some_and(|old| old.is_ip()));
            }
            Edit::Policy { name, to: None } => {
                self.newer.remove_policy(name.clone());
                if let Some(old) = self.policies.set(name, None) {
                    self.override_count -= old.overrides.len();
                    self.tier_count -= old.tiers.len();
                    self.access_count -= old.access.entries.len();
                    self.ip_policy_count -= usize::from(old.is_ip());
                }
            }
            Edit::Access { policy, key, to } => {
                let list = match self.policies.get_mut(&policy) {
                    Some(entry) => &mut Arc::make_mut(entry).access,
                    None if policy == EVERY_POLICY => &mut self.for_every_policy,
                    None => return,
                };
                self.access_count -= list.entries.len();
                list.set(key, to);
                self.access_count += list.entries.len();
            }
            Edit::Tier { policy, name, to } => {
                let Some(entry) = self.policies.get_mut(&policy).map(Arc::make_mut) else { return };
                let tier = to.map(|values| Tier::new(values, &entry.record.policy.rule));
                self.tier_count += usize::from(tier.is_some());
                self.tier_count -= usize::from(entry.tiers.set(name, tier).is_some());
            }
            Edit::Override { policy, key, to } => {
                let Some(entry) = self.policies.get_mut(&policy).map(Arc::make_mut) else { return };
                let is_unknown = |it: &Override| it.rule.as_unknown().is_some();
                self.override_count += usize::from(to.is_some());
                entry.unknown_overrides += usize::from(to.as_ref().is_some_and(is_unknown));
                let old = entry.overrides.set(key, to);
                self.override_count -= usize::from(old.is_some());
                entry.unknown_overrides -= usize::from(old.as_ref().is_some_and(is_unknown));
            }
            Edit::FileEntry { policy, key, to } => self.file.set(policy, key, to),
            Edit::FileHistory(history) => self.file_history = history,
            Edit::Newer { policy, entry, to } => self.newer.set(policy, entry, to),
        }
    }
}
