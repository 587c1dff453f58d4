//! Applying a config file: only the entries that differ from the file as last applied, so that a
//! reload does not undo what an admin call did to another entry.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{FileAccess, FilePolicy, PolicyFile, Section};
use crate::intern::Interner;
use crate::policy::plan::put_policy;
use crate::policy::{Catalog, EVERY_POLICY, Edit, Listing};

/// More files than are ever in use at once, even in a stack of unfinished deploys.
const HISTORY: usize = 16;

struct Planner<'a> {
    catalog: &'a Catalog,
    texts: Interner<Arc<str>>,
    edit: &'a mut dyn FnMut(Edit),
}

/// Which of a policy's overrides, tiers and access entries a load sets.
#[derive(Clone, Copy)]
enum Sets {
    /// The policy exists.
    Changed,
    /// The load makes it.
    All,
    /// A later writer has deleted it.
    None,
}

impl Sets {
    fn includes(self, is_changed: bool) -> bool {
        match self {
            Self::Changed => is_changed,
            Self::All => true,
            Self::None => false,
        }
    }
}

impl Catalog {
    pub(in crate::policy) fn plan_file(&self, file: &PolicyFile, edit: &mut dyn FnMut(Edit)) {
        if self.file_history.first() == Some(&file.digest) {
            return;
        }
        let mut planner = Planner { catalog: self, texts: Interner::default(), edit };
        file.policies.iter().for_each(|(name, wanted)| planner.set_policy(name, wanted));
        planner.set_access(&EVERY_POLICY.into(), &file.for_every_policy, Sets::Changed);
        planner.remove_the_rest(file);
        let earlier = self.file_history.iter().copied().filter(|it| *it != file.digest);
        edit(Edit::FileHistory([file.digest].into_iter().chain(earlier).take(HISTORY).collect()));
    }
}

impl Planner<'_> {
    /// Remembers what the file says of an entry. Returns whether that has changed.
    fn note(&mut self, section: &SmolStr, key: &SmolStr, text: &str) -> bool {
        let is_changed = self.catalog.file_entry(section, key).is_none_or(|old| **old != *text);
        if is_changed {
            let to = Some(self.texts.intern(text.as_bytes(), text.into()));
            (self.edit)(Edit::FileEntry { policy: section.clone(), key: key.clone(), to });
        }
        is_changed
    }

    /// Overrides are set before their policy changes, and removed after. A key's usage then survives
    /// whenever it can, even for an older daemon that applies a store's edits one by one.
    fn set_policy(&mut self, name: &SmolStr, wanted: &FilePolicy) {
        let catalog = self.catalog;
        let (exists, mut policy_changed) = (catalog.policies.get(name).is_some(), false);
        wanted.show_entries(|key, rule, text| match (self.note(name, key, text), rule) {
            (is_changed, None) => policy_changed = is_changed,
            (true, Some(rule)) if exists => (self.edit)(catalog.put_override(name, key, rule)),
            _ => {}
        });
        if policy_changed {
            (self.edit)(put_policy(name, catalog.retuned(name, &wanted.policy)));
        }
        let sets = match (exists, policy_changed) {
            (true, _) => Sets::Changed,
            (false, true) => Sets::All,
            (false, false) => Sets::None,
        };
        if let Sets::All = sets {
            wanted
                .overrides
                .iter()
                .for_each(|(key, rule)| (self.edit)(catalog.put_override(name, key, rule)));
        }
        for (tier, values) in &wanted.tiers {
            if sets.includes(self.note(&Section::Tiers.of(name), tier, &values.to_string())) {
                let to = Some(values.clone().into());
                (self.edit)(Edit::Tier { policy: name.clone(), name: tier.clone(), to });
            }
        }
        self.set_access(name, &wanted.access, sets);
    }

    fn set_access(&mut self, policy: &SmolStr, wanted: &FileAccess, sets: Sets) {
        let (section, list) = (Section::Access.of(policy), self.catalog.access_list(policy).ok());
        for (key, access) in wanted {
            // A file has no notes, so an entry that already does what it says keeps its own.
            let listed = list.and_then(|list| list.entries.get(key));
            let is_so = listed.is_some_and(|it| it.access == *access && it.ends_at().is_none());
            if sets.includes(self.note(&section, key, access.name())) && !is_so {
                let to = Some(Listing::lasting(*access));
                (self.edit)(Edit::Access { policy: policy.clone(), key: key.clone(), to });
            }
        }
    }

    /// Removes what the last file had and `file` has not.
    fn remove_the_rest(&mut self, file: &PolicyFile) {
        for (name, applied) in self.catalog.file.iter() {
            let (policy, section) = Section::named(name).unzip();
            let policy = SmolStr::from(policy.unwrap_or(name));
            let (wanted, list) = (file.policies.get(&policy), file.access(&policy));
            let is_kept = |key: &SmolStr| match section {
                None => wanted.is_some_and(|it| key.is_empty() || it.has_override(key)),
                Some(Section::Tiers) => wanted.is_some_and(|it| it.tiers.contains_key(key)),
                Some(Section::Access) => list.is_some_and(|it| it.contains_key(key)),
            };
            let entry = self.catalog.policies.get(&policy);
            for (key, _) in applied.iter().filter(|(key, _)| !is_kept(key)) {
                (self.edit)(Edit::FileEntry { policy: name.clone(), key: key.clone(), to: None });
                let (policy, key) = (policy.clone(), key.clone());
                (self.edit)(match (section, entry) {
                    (Some(Section::Tiers), _) => Edit::Tier { policy, name: key, to: None },
                    (Some(Section::Access), _) => Edit::Access { policy, key, to: None },
                    (None, Some(_)) if key.is_empty() => Edit::Policy { name: policy, to: None },
                    (None, Some(entry))
                        if wanted.is_some() && entry.overrides.get(&key).is_some() =>
                    {
                        Edit::Override { policy, key, to: None }
                    }
                    (None, _) => continue,
                });
            }
        }
    }
}
