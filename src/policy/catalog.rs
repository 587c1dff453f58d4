//! Every policy and override. This is the only place where they are kept.

use std::sync::Arc;

use super::{Edit, FileDigest, Generation, KeyMap, Override, PolicyRecord};
use crate::error::Error;
use crate::rule::Rule;
use crate::table::Hashed;

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    pub(crate) policies: KeyMap<Arc<CatalogEntry>>,
    pub(super) override_count: usize,
    /// The config file as last applied, by policy and then by key, to tell what a new one changes.
    pub(super) file: KeyMap<Arc<KeyMap<Arc<str>>>>,
    file_entry_count: usize,
    pub(super) file_history: Vec<FileDigest>,
}

/// One policy with its overrides.
#[derive(Clone)]
pub(crate) struct CatalogEntry {
    pub(crate) record: PolicyRecord,
    pub(crate) overrides: KeyMap<Override>,
}

impl CatalogEntry {
    /// The rule for `key`, and the generation that goes with it.
    pub(crate) fn rule_for(&self, key: &str) -> (&Rule, Generation) {
        self.rule_given(self.overrides.get(key))
    }

    /// Whether the usage of `key` keeps its meaning when this policy becomes `next`.
    pub(crate) fn carries_over_to(&self, next: &Self, key: &str) -> bool {
        self.rule_for(key).0.carries_over_to(next.rule_for(key).0)
    }

    /// The label that a state folder or a store puts on the usage of `key`.
    #[inline]
    pub(crate) fn usage_label(&self, key: &[u8]) -> Generation {
        // A snapshot asks this for every key, so it is hashed only if there are overrides.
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

    pub(crate) fn file_history(&self) -> &[FileDigest] {
        &self.file_history
    }

    /// How many edits `to_edits` gives.
    pub(crate) fn entry_count(&self) -> usize {
        self.policies.len() + self.override_count + self.file_entry_count + 1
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
            [own].into_iter().chain(overrides)
        });
        let file = self.file.iter().flat_map(|(policy, entries)| {
            entries.iter().map(|(key, text)| Edit::FileEntry {
                policy: policy.clone(),
                key: key.clone(),
                to: Some(text.clone()),
            })
        });
        policies.chain(file).chain([Edit::FileHistory(self.file_history.clone())])
    }

    pub(crate) fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Policy { name, to } => {
                let old = self.policies.get(&name).map(|it| it.overrides.clone());
                let overrides = old.unwrap_or_default();
                if to.is_none() {
                    self.override_count -= overrides.len();
                }
                self.policies.set(name, to.map(|record| CatalogEntry { record, overrides }.into()));
            }
            Edit::Override { policy, key, to } => {
                let Some(entry) = self.policies.get_mut(&policy) else { return };
                self.override_count += usize::from(to.is_some());
                let old = Arc::make_mut(entry).overrides.set(key, to);
                self.override_count -= usize::from(old.is_some());
            }
            Edit::FileEntry { policy, key, to } => {
                if self.file.get(&policy).is_none() {
                    self.file.set(policy.clone(), Some(Arc::default()));
                }
                let Some(entries) = self.file.get_mut(&policy).map(Arc::make_mut) else { return };
                self.file_entry_count += usize::from(to.is_some());
                self.file_entry_count -= usize::from(entries.set(key, to).is_some());
                if entries.len() == 0 {
                    self.file.set(policy, None);
                }
            }
            Edit::FileHistory(history) => self.file_history = history,
        }
    }
}
