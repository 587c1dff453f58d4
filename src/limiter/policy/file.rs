//! Applying a config file: only the entries that differ from the file as last applied.

use std::collections::BTreeMap;

use ring::digest;
use serde::{Deserialize, Serialize};

use super::plan::{check_counts, put_policy};
use super::{Catalog, Edit, Settings};
use crate::limiter::{Error, Rule};

/// More files than are ever in use at once, even in a stack of unfinished deploys.
const HISTORY: usize = 16;

#[derive(Debug)]
pub(crate) struct PolicyFile {
    policies: BTreeMap<String, FilePolicy>,
    /// Each entry as text, by policy and key. The empty key is the policy's own entry.
    entries: BTreeMap<(String, String), String>,
    digest: FileDigest,
}

#[derive(Debug)]
pub(crate) struct FilePolicy {
    pub(crate) settings: Settings,
    pub(crate) overrides: BTreeMap<String, Rule>,
}

/// Stands for what a file means, whatever its layout and comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileDigest(pub(crate) u64);

impl PolicyFile {
    pub(crate) fn new(policies: BTreeMap<String, FilePolicy>) -> Result<Self, Error> {
        check_counts(policies.len(), policies.values().map(|it| it.overrides.len()).sum())?;
        let entries: BTreeMap<_, _> = policies
            .iter()
            .flat_map(|(name, policy)| {
                let overrides = policy.overrides.iter().map(|(key, it)| (&**key, it.to_string()));
                let entries = [("", policy.settings.to_string())].into_iter().chain(overrides);
                entries.map(|(key, text)| ((name.clone(), key.to_owned()), text))
            })
            .collect();
        let mut sha = digest::Context::new(&digest::SHA256);
        for part in entries.iter().flat_map(|((policy, key), text)| [policy, key, text]) {
            sha.update(part.as_bytes());
            // No text holds this byte.
            sha.update(&[0xff]);
        }
        let start = sha.finish().as_ref().first_chunk().copied().unwrap_or_default();
        Ok(Self { policies, entries, digest: FileDigest(u64::from_be_bytes(start)) })
    }

    /// A file of one policy.
    pub(crate) fn of_one(name: &str, rule: Rule) -> Result<Self, Error> {
        let policy = FilePolicy { settings: Settings::new(rule), overrides: BTreeMap::new() };
        Self::new([(name.into(), policy)].into())
    }

    pub(crate) fn policies(&self) -> &BTreeMap<String, FilePolicy> {
        &self.policies
    }

    pub(crate) fn digest(&self) -> FileDigest {
        self.digest
    }
}

impl Catalog {
    /// An override is set before its policy changes and removed after, so that its key keeps its
    /// usage whenever that can carry from the old rule in force to the new one.
    pub(super) fn plan_file(&self, file: &PolicyFile) -> Result<Vec<Edit>, Error> {
        if self.file_history.first() == Some(&file.digest) {
            return Ok(Vec::new());
        }
        let (mut first, mut then, mut remembered) = (Vec::new(), Vec::new(), Vec::new());
        let (mut policies, mut overrides) = (self.policies.len(), self.override_count);
        let mut remember = |(policy, key): &(String, String), to: Option<&String>| {
            let (policy, key, to) = (policy.clone(), key.clone(), to.cloned());
            remembered.push(Edit::FileEntry { policy, key, to });
        };

        let changed = file.entries.iter().filter(|(id, text)| self.file.get(*id) != Some(text));
        for (id @ (name, key), text) in changed {
            remember(id, Some(text));
            let Some(wanted) = file.policies.get(name) else { continue };
            match (self.policies.get(name), wanted.overrides.get(key)) {
                (Some(listing), Some(rule)) => {
                    overrides += usize::from(!listing.overrides.contains_key(key));
                    first.push(self.put_override(name, key, rule));
                }
                // The policy is either about to be made whole, or was deleted by a later writer.
                (None, Some(_)) => {}
                (listing, None) => {
                    then.push(put_policy(name, self.retuned(name, wanted.settings.clone())));
                    if listing.is_none() {
                        policies += 1;
                        overrides += wanted.overrides.len();
                        let all = wanted.overrides.iter();
                        then.extend(all.map(|(key, rule)| self.put_override(name, key, rule)));
                    }
                }
            }
        }

        for id @ (name, key) in self.file.keys().filter(|id| !file.entries.contains_key(*id)) {
            remember(id, None);
            let Some(listing) = self.policies.get(name) else { continue };
            if key.is_empty() {
                policies -= 1;
                overrides -= listing.overrides.len();
                then.push(Edit::Policy { name: name.clone(), to: None });
            } else if file.policies.contains_key(name) && listing.overrides.contains_key(key) {
                overrides -= 1;
                then.push(Edit::Override { policy: name.clone(), key: key.clone(), to: None });
            }
        }

        check_counts(policies, overrides)?;
        let earlier = self.file_history.iter().copied().filter(|it| *it != file.digest);
        let history = [file.digest].into_iter().chain(earlier).take(HISTORY).collect();
        Ok(first
            .into_iter()
            .chain(then)
            .chain(remembered)
            .chain([Edit::FileHistory(history)])
            .collect())
    }
}
