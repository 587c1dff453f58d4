//! Applying a config file: only the entries that differ from the file as last applied, so that a
//! reload does not undo what an admin call did to another entry.

use super::{FileEntry, PolicyFile};
use crate::policy::{AccessRule, Catalog, EVERY_POLICY, Edit, EntryId, EntryKind};

/// More files than are ever in use at once, even in a stack of unfinished deploys.
const HISTORY: usize = 16;

impl Catalog {
    pub(in crate::policy) fn plan_file(&self, file: &PolicyFile, edit: &mut dyn FnMut(Edit)) {
        if self.file_history.first() == Some(&file.digest) {
            return;
        }
        // A policy that an admin call has deleted stays so until its own entry changes. It then returns whole.
        let mut created = None;
        for (id, entry) in file.entries() {
            let digest = entry.digest();
            let is_changed = self.file_entries.get(&id) != Some(&digest);
            let exists = id.policy == EVERY_POLICY || self.policies.contains_key(&id.policy);
            if is_changed && !exists && id.kind == EntryKind::Policy {
                created = Some(id.policy.clone());
            }
            if (is_changed && exists) || created.as_ref() == Some(&id.policy) {
                self.put(id.clone(), entry).into_iter().for_each(&mut *edit);
            }
            if is_changed {
                edit(Edit::FileEntry { id, to: Some(digest) });
            }
        }
        for id in self.file_entries.keys().filter(|id| !file.has(id)) {
            edit(Edit::FileEntry { id: id.clone(), to: None });
            // Removing a policy removes its entries too.
            if id.kind == EntryKind::Policy || file.access(&id.policy).is_some() {
                edit(Edit::remove(id.clone()));
            }
        }
        let earlier = self.file_history.iter().copied().filter(|it| *it != file.digest);
        edit(Edit::FileHistory([file.digest].into_iter().chain(earlier).take(HISTORY).collect()));
    }

    /// The edit that makes an entry what the file says, if it takes one.
    fn put(&self, EntryId { policy, key, .. }: EntryId, entry: FileEntry) -> Option<Edit> {
        Some(match entry {
            FileEntry::Policy(to) => self.put_policy(&policy, to),
            FileEntry::Tier(values) => {
                Edit::Tier { policy, name: key, to: Some(values.clone().into()) }
            }
            FileEntry::Override(rule) => self.put_override(&policy, &key, rule),
            FileEntry::Access(access) => {
                // A file has no notes, so an entry that already does what it says keeps its own.
                let listed = self.access_list(&policy).ok().and_then(|list| list.entries.get(&key));
                if listed.is_some_and(|it| it.access == access && it.ends_at.is_none()) {
                    return None;
                }
                Edit::Access {
                    policy,
                    key,
                    to: Some(AccessRule { access, ends_at: None, note: None }),
                }
            }
        })
    }
}
