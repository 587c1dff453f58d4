//! Applying a config file: only the entries that differ from the file as last applied, so that a
//! reload does not undo what an admin call did to another entry.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;

use ring::digest;
use smol_str::SmolStr;

use super::plan::{check_counts, put_policy};
use super::tier::policy_of_tiers;
use super::{Catalog, Edit, FileDigest, KeyMap, Policy, tiers_in_file};
use crate::error::Error;
use crate::intern::Interner;
use crate::rule::{Rule, Values};

/// More files than are ever in use at once, even in a stack of unfinished deploys.
const HISTORY: usize = 16;

#[derive(Debug)]
pub(crate) struct PolicyFile {
    policies: BTreeMap<SmolStr, FilePolicy>,
    digest: FileDigest,
}

#[derive(Debug)]
pub(crate) struct FilePolicy {
    pub(crate) policy: Policy,
    pub(crate) tiers: BTreeMap<SmolStr, Values>,
    /// In key order.
    overrides: Vec<(SmolStr, Rule)>,
}

impl FilePolicy {
    pub(crate) fn new(
        policy: Policy,
        tiers: BTreeMap<SmolStr, Values>,
        mut overrides: Vec<(SmolStr, Rule)>,
    ) -> Self {
        overrides.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self { policy, tiers, overrides }
    }

    pub(crate) fn overrides(&self) -> &[(SmolStr, Rule)] {
        &self.overrides
    }

    fn has_override(&self, key: &SmolStr) -> bool {
        self.overrides.binary_search_by(|it| it.0.cmp(key)).is_ok()
    }

    /// Shows each entry's key, its rule if it is an override, and the text that stores remember it
    /// by. The policy's own entry comes first, under the empty key.
    fn show_entries(&self, mut show: impl FnMut(&SmolStr, Option<&Rule>, &str)) {
        let mut text = String::new();
        let mut show = |key: &SmolStr, rule, entry: &dyn Display| {
            text.clear();
            _ = write!(text, "{entry}");
            show(key, rule, &text);
        };
        show(&SmolStr::default(), None, &self.policy);
        self.overrides.iter().for_each(|(key, rule)| show(key, Some(rule), rule));
    }
}

impl PolicyFile {
    pub(crate) fn new(policies: BTreeMap<SmolStr, FilePolicy>) -> Result<Self, Error> {
        check_counts(policies.len(), policies.values().map(|it| it.overrides.len()).sum())?;
        let mut sha = digest::Context::new(&digest::SHA256);
        let mut add = |parts: [&str; 3]| {
            for part in parts {
                sha.update(part.as_bytes());
                // No text holds this byte.
                sha.update(&[0xff]);
            }
        };
        for (name, policy) in &policies {
            policy.show_entries(|key, _, text| add([name, key, text]));
            for (tier, values) in &policy.tiers {
                add([&tiers_in_file(name), tier, &values.to_string()]);
            }
        }
        let start = sha.finish().as_ref().first_chunk().copied().unwrap_or_default();
        Ok(Self { policies, digest: FileDigest(u64::from_be_bytes(start)) })
    }

    /// A file of one policy.
    pub(crate) fn of_one(name: &str, rule: Rule) -> Result<Self, Error> {
        Self::new(
            [(name.into(), FilePolicy::new(Policy::new(rule), BTreeMap::new(), Vec::new()))].into(),
        )
    }

    pub(crate) fn policies(&self) -> &BTreeMap<SmolStr, FilePolicy> {
        &self.policies
    }

    pub(crate) fn digest(&self) -> FileDigest {
        self.digest
    }
}

impl Catalog {
    pub(super) fn plan_file(&self, file: &PolicyFile, edit: &mut dyn FnMut(Edit)) {
        if self.file_history.first() == Some(&file.digest) {
            return;
        }
        let mut texts = Interner::default();
        for (name, wanted) in &file.policies {
            self.plan_changed_entries(name, wanted, &mut texts, edit);
        }
        self.plan_removed_entries(file, edit);
        let earlier = self.file_history.iter().copied().filter(|it| *it != file.digest);
        edit(Edit::FileHistory([file.digest].into_iter().chain(earlier).take(HISTORY).collect()));
    }

    /// Overrides are set before their policy changes, and removed after. A key's usage then survives
    /// whenever it can, even for an older daemon that applies a store's edits one by one.
    fn plan_changed_entries(
        &self,
        name: &SmolStr,
        wanted: &FilePolicy,
        texts: &mut Interner<Arc<str>>,
        edit: &mut dyn FnMut(Edit),
    ) {
        let (applied, exists) = (self.file.get(name), self.policies.get(name).is_some());
        let mut policy_changed = false;
        wanted.show_entries(|key, rule, text| {
            if applied.and_then(|entries| entries.get(key)).is_some_and(|old| **old == *text) {
                return;
            }
            let to = Some(texts.intern(text.as_bytes(), text.into()));
            edit(Edit::FileEntry { policy: name.clone(), key: key.clone(), to });
            match rule {
                None => policy_changed = true,
                Some(rule) if exists => edit(self.put_override(name, key, rule)),
                // The policy is either about to be made whole, or was deleted by a later writer.
                Some(_) => {}
            }
        });
        if policy_changed {
            edit(put_policy(name, self.retuned(name, &wanted.policy)));
        }
        if policy_changed && !exists {
            wanted
                .overrides
                .iter()
                .for_each(|(key, rule)| edit(self.put_override(name, key, rule)));
        }
        for (tier, values) in &wanted.tiers {
            let (policy, text) = (tiers_in_file(name), values.to_string());
            let is_changed = self.file_entry(&policy, tier).is_none_or(|old| **old != text);
            if is_changed {
                edit(Edit::FileEntry { policy, key: tier.clone(), to: Some(text.into()) });
            }
            if (exists && is_changed) || (!exists && policy_changed) {
                let to = Some(values.clone().into());
                edit(Edit::Tier { policy: name.clone(), name: tier.clone(), to });
            }
        }
    }

    /// `applied` has the tiers that the last file gave `policy`.
    fn plan_removed_tiers(
        &self,
        policy: &str,
        applied: &KeyMap<Arc<str>>,
        file: &PolicyFile,
        edit: &mut dyn FnMut(Edit),
    ) {
        let is_kept =
            |tier| file.policies.get(policy).is_some_and(|it| it.tiers.contains_key(tier));
        for (tier, _) in applied.iter().filter(|(tier, _)| !is_kept(*tier)) {
            edit(Edit::FileEntry { policy: tiers_in_file(policy), key: tier.clone(), to: None });
            edit(Edit::Tier { policy: policy.into(), name: tier.clone(), to: None });
        }
    }

    fn plan_removed_entries(&self, file: &PolicyFile, edit: &mut dyn FnMut(Edit)) {
        for (name, applied) in self.file.iter() {
            if let Some(policy) = policy_of_tiers(name) {
                self.plan_removed_tiers(policy, applied, file, edit);
                continue;
            }
            let (wanted, entry) = (file.policies.get(name), self.policies.get(name));
            let is_kept =
                |key: &SmolStr| wanted.is_some_and(|it| key.is_empty() || it.has_override(key));
            for (key, _) in applied.iter().filter(|(key, _)| !is_kept(key)) {
                edit(Edit::FileEntry { policy: name.clone(), key: key.clone(), to: None });
                let Some(entry) = entry else { continue };
                if key.is_empty() {
                    edit(Edit::Policy { name: name.clone(), to: None });
                } else if wanted.is_some() && entry.overrides.get(key).is_some() {
                    edit(Edit::Override { policy: name.clone(), key: key.clone(), to: None });
                }
            }
        }
    }
}
