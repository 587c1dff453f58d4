//! Putting a config file in force.
//!
//! A daemon *loads* its own file. That touches only the entries which differ from the file as last loaded, so it
//! does not undo what an admin call did to another entry. Each policy comes from the newest file that names it,
//! among those of the daemons that are running, and is retired when none of them does.
//!
//! An operator *applies* a file. That is an admin change, which makes every lasting entry what the file says.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashSet;
use itertools::{Itertools, chain};
use smol_str::SmolStr;

use super::Planner;
use crate::policy::file::FileEntry;
use crate::policy::{Access, AccessRule, EVERY_POLICY, Edit, EntryId, EntryKind, FileLoad};
use crate::policy::{
    FilePolicy, FileSource, KnownFile, Policy, PolicyFile, PolicyRecord, ShapeLabels, Tenure,
    changes,
};

impl Planner<'_> {
    pub(super) fn load_file(&mut self, load: &FileLoad) {
        let (file, before) = (&*load.file, self.before);
        if file.source() == FileSource::Default {
            if before.policies.is_empty()
                && before.retired.is_empty()
                && before.file_entries.is_empty()
            {
                file.policies().keys().for_each(|name| self.load_policy(name, file, true));
            }
            return;
        }
        let files = load.order_among(&before.files);
        let running = files.iter().filter(|it| it.policies.is_some()).collect_vec();
        let own_place = running.iter().take_while(|it| it.digest != file.digest()).count();
        for name in file.policies().keys() {
            let is_newer = |place: &usize| {
                let [other, own] = [*place, own_place].map(|at| running[at].team_file_of(name));
                let by_team =
                    other.zip(own).map_or(Ordering::Equal, |(a, b)| a.sequence.cmp(&b.sequence));
                by_team.then(own_place.cmp(place)).is_gt()
            };
            let newer = (0..running.len()).filter(is_newer).map(|at| running[at]);
            let naming = newer.filter(|it| it.names(name)).collect_vec();
            // Flags speak only for the rule, so they leave the rest to a config file.
            if naming.iter().all(|it| it.source != FileSource::Config) {
                self.load_policy(name, file, naming.is_empty());
            }
        }
        if file.source() == FileSource::Config {
            if running[..own_place].iter().all(|it| it.source != FileSource::Config) {
                self.load_entries(EVERY_POLICY, file, false);
            }
            if load.others.is_some() {
                self.retire_unnamed(&running);
            }
        }
        // With this among its edits, a change can be told from an admin call's.
        if self.has_edited || *files != *before.files {
            self.edit(Edit::Files(files.into()));
        }
    }

    fn load_policy(&mut self, name: &SmolStr, file: &PolicyFile, sets_rule: bool) {
        let Some(policy) = file.policies().get(name) else { return };
        let (id, digest) = (EntryId::of_policy(name), FileEntry::Policy(policy).digest());
        let last_loaded = self.catalog.file_entries.get(&id).copied();
        let mut is_created = false;
        // A policy that an admin call has deleted stays so until its own entry changes.
        if sets_rule && last_loaded != Some(digest) {
            self.find_usage(name, file, last_loaded.is_none());
            is_created = !self.catalog.policies.contains_key(name);
            if is_created || self.catalog.file_entries.get(&id) != Some(&digest) {
                self.put_policy(name, policy, file.source());
                self.edit(Edit::FileEntry { id, to: Some(digest) });
            }
        }
        if file.source() == FileSource::Config && self.catalog.policies.contains_key(name) {
            self.load_entries(name, file, is_created);
        }
    }

    /// Loads the tiers, overrides and access entries of one policy, or of `*`.
    fn load_entries(&mut self, policy: &str, file: &PolicyFile, is_created: bool) {
        for (id, entry) in file.entries_of(policy) {
            let (digest, last_loaded) = (entry.digest(), self.catalog.file_entries.get(&id));
            if is_created || last_loaded.is_none_or(|it| *it != digest && !entry.was_once(*it)) {
                self.put_entry(id.clone(), entry);
                self.edit(Edit::FileEntry { id, to: Some(digest) });
            }
        }
        let gone = self.catalog.file_entries_of(policy).map(|(id, _)| id);
        for id in gone.filter(|id| !file.has(id)).collect_vec() {
            self.edit(Edit::FileEntry { id: id.clone(), to: None });
            self.edit(Edit::remove(id));
        }
    }

    fn retire_unnamed(&mut self, files: &[&KnownFile]) {
        let named: HashSet<_> =
            files.iter().flat_map(|it| it.policies.as_deref()).flatten().collect();
        let loaded = self.catalog.file_entries.keys().filter(|id| id.kind == EntryKind::Policy);
        let has_bad_file = |name: &str| {
            files.iter().filter_map(|it| it.team_file_of(name)).any(|it| it.digest.is_none())
        };
        let unnamed =
            loaded.map(|id| &id.policy).filter(|it| !named.contains(it) && !has_bad_file(it));
        for name in unnamed.cloned().collect_vec() {
            // To refuse the load would hold up the files of daemons that never had the policy.
            if self.catalog.is_needed_for_credit(&name) {
                continue;
            }
            if self.catalog.policies.contains_key(&name) {
                self.retire(&name, false);
            }
            for (id, _) in self.catalog.file_entries_of(&name).collect_vec() {
                self.edit(Edit::FileEntry { id, to: None });
            }
        }
    }

    pub(super) fn apply_file(&mut self, file: &PolicyFile) {
        for (name, policy) in file.policies() {
            self.find_usage(name, file, false);
            self.put_policy(name, policy, FileSource::Config);
            self.apply_entries(name, file);
        }
        if self.scope.is_none() && !file.is_folder() {
            self.apply_entries(EVERY_POLICY, file);
        }
        let before = self.before;
        for name in before.policies.keys() {
            if self.is_in_scope(name) && !file.policies().contains_key(name) {
                self.retire(name, true);
            }
        }
        // What the daemons' own files last said must stay, or their next load would undo this.
        for (id, was, _) in changes(&before.file_entries, &self.catalog.file_entries.clone()) {
            self.edit(Edit::FileEntry { id: id.clone(), to: was.copied() });
        }
    }

    /// An entry that is for another key type matches nothing, and no file could list it, so it stays.
    fn apply_entries(&mut self, policy: &str, file: &PolicyFile) {
        file.entries_of(policy).for_each(|(id, entry)| self.put_entry(id, entry));
        let entry = self.catalog.get(policy).ok();
        let key_type = entry.map(|it| it.settings().key_type);
        let tiers = entry.iter().flat_map(|it| it.tiers.keys());
        let overrides = entry.iter().flat_map(|it| it.overrides.lasting.keys());
        let overrides = overrides
            .filter(|key| key_type.is_some_and(|it| it.name_of(key).is_ok_and(|it| it == **key)));
        let access = self.catalog.access_list(policy).into_iter();
        let access = access.flat_map(|it| it.entries.lasting.keys());
        let access =
            access.filter(|key| Access::key_for(key, key_type).is_ok_and(|it| it == **key));
        let ids = chain!(
            tiers.map(|key| EntryId::new(policy, EntryKind::Tier, key)),
            overrides.map(|key| EntryId::new(policy, EntryKind::Override, key)),
            access.map(|key| EntryId::new(policy, EntryKind::Access, key)),
        );
        for id in ids.filter(|id| !file.has(id)).collect_vec() {
            self.edit(Edit::remove(id));
        }
    }

    /// Gives a policy of `file` all that it had before it was retired, or under the name that it had then.
    /// If it `is_newly_named`, that goes before a policy which an admin call has made in its place meanwhile.
    fn find_usage(&mut self, name: &SmolStr, file: &PolicyFile, is_newly_named: bool) {
        let catalog = &self.catalog;
        let retired_as = |name| self.revivable(name).map(|it| &it.entry);
        let (live, retired) = (catalog.policies.get(name), retired_as(name));
        let old_name = file.policies().get(name).and_then(|it| it.renamed_from.as_ref());
        if let Some(old_name) = old_name
            && let Some(old) = catalog.policies.get(old_name).or_else(|| retired_as(old_name))
        {
            let has_taken_over = live
                .or(retired)
                .is_some_and(|it| it.record.renamed_from.as_ref() == Some(old_name));
            if !has_taken_over && live.is_none_or(|it| it.namespace() != old.namespace()) {
                return self.adopt(name, old_name);
            }
        }
        let Some(retired) = self.revivable(name) else { return };
        // After a rename, the old name may be given to another policy, which must not share the usage.
        let is_unrelated = |(other, it): (&SmolStr, &Arc<FilePolicy>)| {
            other != name && it.renamed_from.as_ref() != Some(name) && old_name != Some(other)
        };
        let sharing =
            self.before.policies.values().filter(|it| it.namespace() == retired.entry.namespace());
        let mut sharing = sharing.filter_map(|it| file.policies().get_key_value(&it.name));
        let goes_first = live.is_none() || is_newly_named && !retired.retirement.is_deleted;
        if goes_first && !sharing.any(is_unrelated) {
            self.adopt(name, name);
        }
    }

    fn put_policy(&mut self, name: &SmolStr, from_file: &FilePolicy, source: FileSource) {
        let (old, mut policy) = (self.record_of(name), from_file.policy.clone());
        let mut renamed_from = from_file.renamed_from.clone();
        if let Some(old) = old.as_ref().filter(|_| source != FileSource::Config) {
            policy = Policy { rule: policy.rule, ..old.policy.clone() };
            renamed_from.clone_from(&old.renamed_from);
        }
        let record = match &old {
            Some(old) => old.with_policy(policy),
            None => self.new_record(name, policy, ShapeLabels::default()),
        };
        let record = PolicyRecord { renamed_from, ..record };
        if old.as_ref() != Some(&record) {
            self.put_record(name, record);
        }
    }

    /// A file has no notes, so an entry that already does what it says keeps its own.
    fn put_entry(&mut self, EntryId { policy, key, .. }: EntryId, entry: FileEntry) {
        let own = self.catalog.get(&policy).ok();
        let edit = match entry {
            FileEntry::Policy(_) => None,
            FileEntry::Tier(values) => own
                .filter(|it| it.tiers.get(&key).is_none_or(|it| *it.values != *values))
                .map(|_| Edit::Tier { policy, name: key, to: Some(values.clone().into()) }),
            FileEntry::Override(to) => own
                .filter(|own| {
                    let old = own.overrides.lasting.get(&key);
                    old.is_none_or(|it| !it.means_the_same(to, &own.settings().rule))
                })
                .map(|_| Edit::Override { policy, key, to: Some(to.clone()) }),
            FileEntry::Access(access) => (self.catalog.access_list(&policy).ok())
                .filter(|it| it.entries.lasting.get(&key).is_none_or(|it| it.access != access))
                .map(|_| {
                    let to = Some(AccessRule { access, tenure: Tenure::default() });
                    Edit::Access { policy, key, to }
                }),
        };
        edit.into_iter().for_each(|edit| self.edit(edit));
    }
}
