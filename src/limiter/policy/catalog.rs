//! Every policy and override, in name order.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::{Edit, FileDigest, Generation, INTERNAL_MARK, OnStoreError, Override, Policy};
use crate::limiter::budget::Budget;
use crate::limiter::{Error, Rule};

#[derive(Default)]
pub(crate) struct Catalog {
    pub(super) policies: BTreeMap<String, Listing>,
    /// These belong to one daemon's front: they are neither listed nor stored.
    internal: BTreeMap<String, Listing>,
    pub(super) override_count: usize,
    /// The config file as last applied, by policy and key.
    pub(super) file: BTreeMap<(String, String), String>,
    pub(super) file_history: Vec<FileDigest>,
}

pub(crate) struct Listing {
    pub(crate) policy: Arc<Policy>,
    pub(crate) keys: Arc<Budget>,
    pub(super) overrides: BTreeMap<String, Override>,
}

/// All that is needed to decide for one key somewhere other than this daemon's memory.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    pub(crate) rule: Rule,
    pub(crate) filed_under: Generation,
    pub(crate) shadow: bool,
    pub(crate) on_store_error: OnStoreError,
}

impl Listing {
    /// The rule and generation in force for `key`.
    pub(crate) fn in_force(&self, key: &str) -> (&Rule, Generation) {
        match self.overrides.get(key) {
            Some(Override { rule, generation }) => (rule, *generation),
            None => (&self.policy.settings.rule, self.policy.generation),
        }
    }

    pub(crate) fn overrides_after(&self, key: &str) -> impl Iterator<Item = (&str, &Rule)> {
        let after = self.overrides.range::<str, _>((Excluded(key), Unbounded));
        after.map(|(key, it)| (key.as_str(), &it.rule))
    }
}

impl Catalog {
    pub(crate) fn get(&self, name: &str) -> Result<&Listing, Error> {
        let listing = self.policies.get(name).or_else(|| self.internal.get(name));
        listing.ok_or_else(|| Error::UnknownPolicy(name.into()))
    }

    pub(crate) fn resolve(&self, policy: &str, key: &str) -> Result<Resolved, Error> {
        let listing = self.get(policy)?;
        let (rule, generation) = listing.in_force(key);
        Ok(Resolved {
            rule: rule.clone(),
            filed_under: listing.policy.filed_under(generation),
            shadow: listing.policy.settings.shadow,
            on_store_error: listing.policy.settings.on_store_error,
        })
    }

    pub(crate) fn policies_after(&self, name: &str) -> impl Iterator<Item = (&str, &Policy)> {
        let after = self.policies.range::<str, _>((Excluded(name), Unbounded));
        after.map(|(name, listing)| (name.as_str(), &*listing.policy))
    }

    /// The keys that each policy holds in memory, internal ones included.
    pub(crate) fn key_counts(&self) -> impl Iterator<Item = (&str, usize)> {
        let all = self.policies.iter().chain(&self.internal);
        all.map(|(name, listing)| (name.as_str(), listing.keys.used()))
    }

    pub(super) fn internal_names(&self) -> impl Iterator<Item = &String> {
        self.internal.keys()
    }

    pub(crate) fn file_history(&self) -> &[FileDigest] {
        &self.file_history
    }

    /// How many edits `to_edits` gives.
    pub(crate) fn entry_count(&self) -> usize {
        self.policies.len() + self.override_count + self.file.len() + 1
    }

    /// The edits that build this catalog from nothing.
    pub(crate) fn to_edits(&self) -> impl Iterator<Item = Edit> {
        let policies = self.policies.iter().flat_map(|(name, listing)| {
            let own = Edit::Policy { name: name.clone(), to: Some(listing.policy.clone()) };
            let overrides = listing.overrides.iter().map(|(key, to)| Edit::Override {
                policy: name.clone(),
                key: key.clone(),
                to: Some(to.clone()),
            });
            [own].into_iter().chain(overrides)
        });
        let file = self.file.iter().map(|((policy, key), text)| Edit::FileEntry {
            policy: policy.clone(),
            key: key.clone(),
            to: Some(text.clone()),
        });
        policies.chain(file).chain([Edit::FileHistory(self.file_history.clone())])
    }

    /// The edits that turn this catalog into `target`.
    pub(crate) fn edits_to_become(&self, target: &Catalog) -> Vec<Edit> {
        let mut edits: Vec<Edit> = target.to_edits().collect();
        for (name, listing) in &self.policies {
            let Some(kept) = target.policies.get(name) else {
                edits.push(Edit::Policy { name: name.clone(), to: None });
                continue;
            };
            let gone = listing.overrides.keys().filter(|key| !kept.overrides.contains_key(*key));
            edits.extend(gone.map(|key| Edit::Override {
                policy: name.clone(),
                key: key.clone(),
                to: None,
            }));
        }
        let gone = self.file.keys().filter(|entry| !target.file.contains_key(*entry)).cloned();
        edits.extend(gone.map(|(policy, key)| Edit::FileEntry { policy, key, to: None }));
        edits
    }

    /// Returns the listing that the edit removed, which may be slow to free.
    pub(crate) fn apply(&mut self, edit: Edit) -> Option<Listing> {
        match edit {
            Edit::Policy { name, to: Some(policy) } => {
                let max_keys = policy.settings.max_keys.and_then(|max| usize::try_from(max).ok());
                let listing = self.shelf(&name).entry(name).or_insert_with(|| Listing {
                    policy: policy.clone(),
                    keys: Budget::new(0),
                    overrides: BTreeMap::new(),
                });
                listing.policy = policy;
                listing.keys.set_cap(max_keys.unwrap_or(usize::MAX));
            }
            Edit::Policy { name, to: None } => {
                let removed = self.shelf(&name).remove(&name)?;
                self.override_count -= removed.overrides.len();
                return Some(removed);
            }
            Edit::Override { policy, key, to } => {
                let overrides = &mut self.policies.get_mut(&policy)?.overrides;
                self.override_count -= overrides.len();
                put(overrides, key, to);
                self.override_count += overrides.len();
            }
            Edit::FileEntry { policy, key, to } => put(&mut self.file, (policy, key), to),
            Edit::FileHistory(history) => self.file_history = history,
        }
        None
    }

    fn shelf(&mut self, name: &str) -> &mut BTreeMap<String, Listing> {
        if name.contains(INTERNAL_MARK) { &mut self.internal } else { &mut self.policies }
    }
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
