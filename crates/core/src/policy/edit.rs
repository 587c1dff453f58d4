//! The edits that every change to a catalog comes down to. They are what a folder or a store keeps.

use std::sync::Arc;

use itertools::{Itertools, chain};
use smol_str::SmolStr;

use super::access::AccessList;
use super::catalog::set;
use super::tier::Tier;
use super::{AccessRule, Catalog, CatalogEntry, Digest, EVERY_POLICY, KnownFile, Override};
use super::{PolicyRecord, Retired, Salts};
use crate::rule::Values;
use crate::strategy::Micros;

/// Names one entry of a catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// The policy's name. For an access entry, this may be `*`.
    pub policy: SmolStr,
    pub kind: EntryKind,
    /// The tier's name, or the key of the override or the access entry. A policy's own is empty.
    pub key: SmolStr,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Enumeration)]
pub enum EntryKind {
    Policy = 0,
    Tier = 1,
    Override = 2,
    Access = 3,
    TimedOverrides = 4,
    TimedAccess = 5,
    Retired = 6,
}

/// When a policy went out of force, and how.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retirement {
    pub at: Micros,
    /// Whether an admin call did it. If not, it left the config file.
    pub is_deleted: bool,
}

/// One entry of the catalog set `to` a value, or removed.
#[derive(Clone, Debug)]
pub enum Edit {
    /// Removing a policy removes its tiers, overrides and access list.
    Policy {
        name: SmolStr,
        /// Boxed, or it would swell the edits of a million overrides.
        to: Option<Box<PolicyRecord>>,
    },
    Tier {
        policy: SmolStr,
        name: SmolStr,
        to: Option<Arc<Values>>,
    },
    Override {
        policy: SmolStr,
        key: SmolStr,
        to: Option<Override>,
    },
    Access {
        policy: SmolStr,
        key: SmolStr,
        to: Option<AccessRule>,
    },
    TimedOverrides {
        policy: SmolStr,
        key: SmolStr,
        to: Vec<Override>,
    },
    TimedAccess {
        policy: SmolStr,
        key: SmolStr,
        to: Vec<AccessRule>,
    },
    /// Moves a policy among the retired ones, in place of any there. With nothing, it removes the retired one.
    Retire {
        name: SmolStr,
        to: Option<Retirement>,
    },
    /// Puts the retired policy `name` back in force, or else a copy of another policy, live or retired. A live
    /// one that is in the way is deleted.
    Adopt {
        name: SmolStr,
        from: SmolStr,
        at: Micros,
    },
    FileEntry {
        id: EntryId,
        to: Option<Digest>,
    },
    Files(Arc<[KnownFile]>),
    Salts(Salts),
}

impl EntryId {
    pub fn new(policy: &str, kind: EntryKind, key: &str) -> Self {
        Self { policy: policy.into(), kind, key: key.into() }
    }

    pub(super) fn of_policy(name: &str) -> Self {
        Self::new(name, EntryKind::Policy, "")
    }
}

impl Edit {
    pub fn remove(EntryId { policy, kind, key }: EntryId) -> Self {
        match kind {
            EntryKind::Policy => Self::Policy { name: policy, to: None },
            EntryKind::Tier => Self::Tier { policy, name: key, to: None },
            EntryKind::Override => Self::Override { policy, key, to: None },
            EntryKind::Access => Self::Access { policy, key, to: None },
            EntryKind::TimedOverrides => Self::TimedOverrides { policy, key, to: Vec::new() },
            EntryKind::TimedAccess => Self::TimedAccess { policy, key, to: Vec::new() },
            EntryKind::Retired => Self::Retire { name: policy, to: None },
        }
    }
}

impl CatalogEntry {
    /// The edits that build it from nothing.
    pub fn to_edits(&self) -> impl Iterator<Item = Edit> {
        let policy = || self.name.clone();
        let tiers = self.tiers.iter().map(move |(name, it)| Edit::Tier {
            policy: policy(),
            name: name.clone(),
            to: Some(it.values.clone()),
        });
        let lasting = self.overrides.lasting.iter().map(move |(key, to)| Edit::Override {
            policy: policy(),
            key: key.clone(),
            to: Some(to.clone()),
        });
        let timed = self.overrides.timed.iter().map(move |(key, to)| Edit::TimedOverrides {
            policy: policy(),
            key: key.clone(),
            to: to.to_vec(),
        });
        let own = Edit::Policy { name: policy(), to: Some(self.record.clone().into()) };
        chain!([own], tiers, lasting, timed, access_edits(&self.name, &self.access))
    }
}

fn access_edits(policy: &str, list: &AccessList) -> impl Iterator<Item = Edit> {
    let lasting = list.entries.lasting.iter().map(move |(key, to)| Edit::Access {
        policy: policy.into(),
        key: key.clone(),
        to: Some(to.clone()),
    });
    lasting.chain(list.entries.timed.iter().map(move |(key, to)| Edit::TimedAccess {
        policy: policy.into(),
        key: key.clone(),
        to: to.to_vec(),
    }))
}

fn file_entry_edit((id, digest): (&EntryId, &Digest)) -> Edit {
    Edit::FileEntry { id: id.clone(), to: Some(*digest) }
}

impl Catalog {
    /// The edits that build this catalog from nothing.
    pub fn to_edits(&self) -> impl Iterator<Item = Edit> {
        let retired = self.retired.iter().flat_map(|(name, it)| {
            let retire = Edit::Retire { name: name.clone(), to: Some(it.retirement) };
            chain!(it.entry.to_edits(), it.file_entries.iter().map(file_entry_edit), [retire])
        });
        let rest = [Edit::Files(self.files.clone()), Edit::Salts(self.salts)];
        chain!(retired, self.live_edits(), self.file_entries.iter().map(file_entry_edit), rest)
    }

    /// The edits that build what is in force.
    pub fn live_edits(&self) -> impl Iterator<Item = Edit> {
        let policies = self.policies.values().flat_map(|it| it.to_edits());
        policies.chain(access_edits(EVERY_POLICY, &self.for_every_policy))
    }

    /// An edit within a policy that does not exist does nothing.
    pub fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Policy { name, to: None } => _ = self.policies.remove(&name),
            Edit::Policy { name, to: Some(record) } => {
                let entry = CatalogEntry::new(name.clone(), *record, self.get(&name).ok());
                self.policies.insert(name, entry.into());
            }
            Edit::Tier { policy, name, to } => self.edit_policy(&policy, |entry| {
                let tier = to.map(|values| Tier::new(values, &entry.record.policy.rule));
                set(&mut entry.tiers, name, tier);
            }),
            Edit::Override { policy, key, to } => self.edit_policy(&policy, |entry| {
                entry.edit_overrides(&key, |it| set(&mut it.lasting, key.clone(), to))
            }),
            Edit::TimedOverrides { policy, key, to } => self.edit_policy(&policy, |entry| {
                entry.edit_overrides(&key, |it| it.set_timed(key.clone(), to))
            }),
            Edit::Access { policy, key, to } => self.edit_list(&policy, |list| {
                list.edit(&key, |it| set(&mut it.lasting, key.clone(), to))
            }),
            Edit::TimedAccess { policy, key, to } => {
                self.edit_list(&policy, |list| list.edit(&key, |it| it.set_timed(key.clone(), to)))
            }
            Edit::Retire { name, to: None } => _ = self.retired.remove(&name),
            Edit::Retire { name, to: Some(retirement) } => self.retire(name, retirement),
            Edit::Adopt { name, from, at } => self.adopt(name, &from, at),
            Edit::FileEntry { id, to } => set(&mut self.file_entries, id, to),
            Edit::Files(files) => self.files = files,
            Edit::Salts(salts) => self.salts = salts,
        }
    }

    fn edit_policy(&mut self, name: &str, edit: impl FnOnce(&mut CatalogEntry)) {
        self.policies.get_mut(name).map(Arc::make_mut).map(edit);
    }

    fn edit_list(&mut self, policy: &str, edit: impl FnOnce(&mut AccessList)) {
        match policy {
            EVERY_POLICY => edit(&mut self.for_every_policy),
            _ => self.edit_policy(policy, |it| edit(&mut it.access)),
        }
    }

    /// A policy that leaves the file takes along what the file said of it. So when it returns, only the entries
    /// that the file has changed since then replace those that admin calls set.
    fn retire(&mut self, name: SmolStr, retirement: Retirement) {
        let Some(entry) = self.policies.remove(&name) else { return };
        let file_entries = match retirement.is_deleted {
            true => imbl::OrdMap::new(),
            false => self.take_file_entries(&name),
        };
        self.retired.insert(name, Retired { entry, retirement, file_entries });
    }

    fn adopt(&mut self, name: SmolStr, from: &str, at: Micros) {
        let (entry, file_entries) = match self.policies.get(from).filter(|_| from != name) {
            Some(live) => (live.clone(), self.file_entries_of(from).collect()),
            None => {
                let Some(retired) = self.retired.get(from).cloned() else { return };
                (retired.entry, retired.file_entries)
            }
        };
        if from == name {
            self.retired.remove(from);
        }
        self.retire(name.clone(), Retirement { at, is_deleted: true });
        if from != name || !file_entries.is_empty() {
            self.take_file_entries(&name);
        }
        let renamed = |(id, digest)| (EntryId { policy: name.clone(), ..id }, digest);
        self.file_entries.extend(file_entries.into_iter().map(renamed));
        let mut entry = Arc::unwrap_or_clone(entry);
        entry.name = name.clone();
        self.policies.insert(name, entry.into());
    }

    /// What the config file last said of `policy` and of its entries.
    pub(super) fn file_entries_of<'a>(
        &'a self,
        policy: &'a str,
    ) -> impl Iterator<Item = (EntryId, Digest)> {
        let rest = self.file_entries.range(EntryId::of_policy(policy)..);
        rest.take_while(move |(id, _)| id.policy == policy).map(|(id, it)| (id.clone(), *it))
    }

    fn take_file_entries(&mut self, policy: &str) -> imbl::OrdMap<EntryId, Digest> {
        let taken = self.file_entries_of(policy).collect_vec();
        taken.iter().for_each(|(id, _)| _ = self.file_entries.remove(id));
        taken.into_iter().collect()
    }
}
