//! Every policy, tier, override and access entry. This is the only place where they are kept.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use itertools::Either;
use smol_str::SmolStr;

use super::access::AccessList;
use super::tier::Tier;
use super::{Digest, EVERY_POLICY, Edit, EntryId, Generation, Override, Policy, PolicyRecord};
use crate::error::Error;
use crate::memory::SavedKey;
use crate::rule::Rule;

/// All the policies that are in force at one moment.
#[derive(Clone, Default)]
pub struct CatalogSnapshot {
    /// The operator's policies.
    pub catalog: Catalog,
    /// The policies that Envoy's rules count under. They belong to one daemon, so they are neither listed
    /// nor stored, and their names hold an `@`, which no caller's name can.
    pub internal: Catalog,
}

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, Default)]
pub struct Catalog {
    pub policies: OrdMap<SmolStr, Arc<CatalogEntry>>,
    /// The access list of `*`.
    pub(super) for_every_policy: AccessList,
    /// What the config file said of each entry when it was last applied, to tell what a new file changes.
    pub file_entries: OrdMap<EntryId, Digest>,
    /// The config files applied of late, the current one first.
    pub file_history: Vec<Digest>,
}

/// One policy with its tiers, overrides and access list.
#[derive(Clone, PartialEq)]
pub struct CatalogEntry {
    pub name: SmolStr,
    pub record: PolicyRecord,
    pub tiers: OrdMap<SmolStr, Tier>,
    pub overrides: OrdMap<SmolStr, Override>,
    pub(super) access: AccessList,
}

/// The entries of `map` whose keys sort after `key`, in order.
pub fn entries_after<'a, V>(
    map: &'a OrdMap<SmolStr, V>,
    key: &str,
) -> impl Iterator<Item = (&'a SmolStr, &'a V)> + use<'a, V> {
    map.range((Excluded(SmolStr::from(key)), Unbounded))
}

/// Each key whose value differs in `new`, with its value before and after. The parts that the two maps share
/// are passed over, so this is quick after a small change.
pub(super) fn changes<'a, V: PartialEq>(
    old: &'a OrdMap<SmolStr, V>,
    new: &'a OrdMap<SmolStr, V>,
) -> impl Iterator<Item = (&'a SmolStr, Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, new) => (key, None, Some(new)),
        DiffItem::Update { old: (key, old), new: (_, new) } => (key, Some(old), Some(new)),
        DiffItem::Remove(key, old) => (key, Some(old), None),
    })
}

fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl CatalogSnapshot {
    pub fn get(&self, name: &str) -> Result<&Arc<CatalogEntry>, Error> {
        let found = self.catalog.policies.get(name).or_else(|| self.internal.policies.get(name));
        found.ok_or_else(|| Error::UnknownPolicy(name.into()))
    }

    /// The policy of a saved key, unless it has gone or has started that key fresh since.
    pub fn owner_of(&self, saved: &SavedKey) -> Option<&Arc<CatalogEntry>> {
        self.get(&saved.policy).ok().filter(|it| it.usage_label(&saved.key) == saved.label)
    }

    /// Each policy that differs in `new`, before and after.
    pub(crate) fn changed_policies<'a>(
        &'a self,
        new: &'a Self,
    ) -> impl Iterator<Item = (&'a SmolStr, Option<&'a Arc<CatalogEntry>>, Option<&'a Arc<CatalogEntry>>)>
    {
        changes(&self.catalog.policies, &new.catalog.policies)
            .chain(changes(&self.internal.policies, &new.internal.policies))
    }
}

impl CatalogEntry {
    pub fn settings(&self) -> &Policy {
        &self.record.policy
    }

    /// The rule for `key`, and the generation that goes with it.
    pub fn rule_for(&self, key: &str) -> (&Rule, Generation) {
        match self.overrides.get(key) {
            Some(Override { rule, generation }) => (rule, *generation),
            None => (&self.settings().rule, self.record.generation),
        }
    }

    /// The label that a state folder or a store puts on the usage of `key`. Usage under any other is dead.
    pub fn usage_label(&self, key: &str) -> Generation {
        Generation(self.record.epoch.0 ^ self.rule_for(key).1.0)
    }

    /// The label of the keys that have no override.
    pub(crate) fn own_label(&self) -> Generation {
        Generation(self.record.epoch.0 ^ self.record.generation.0)
    }

    /// Whether the usage of `key` keeps its meaning when this policy becomes `next`.
    pub fn carries_over_to(&self, next: &Self, key: &str) -> bool {
        self.record.epoch == next.record.epoch
            && self.rule_for(key).0.carries_over_to(next.rule_for(key).0)
    }

    /// Whether its keys start fresh when it becomes `next`, but for the [exceptions](Self::exceptions).
    pub(crate) fn starts_fresh_as(&self, next: &Self) -> bool {
        self.own_label() != next.own_label()
    }

    /// The keys whose usage then does not go the way of the rest. Each has an override, before or after.
    pub fn exceptions<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = &'a SmolStr> {
        let (old, new, starts_fresh) =
            (&self.overrides, &next.overrides, self.starts_fresh_as(next));
        let candidates = match starts_fresh {
            true => {
                Either::Left(old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))))
            }
            false => Either::Right(changes(old, new).map(|(key, ..)| key)),
        };
        candidates.filter(move |key| self.carries_over_to(next, key) == starts_fresh)
    }
}

impl Catalog {
    pub fn get(&self, name: &str) -> Result<&CatalogEntry, Error> {
        self.policies.get(name).map(|it| &**it).ok_or_else(|| Error::UnknownPolicy(name.into()))
    }

    pub(super) fn override_count(&self) -> usize {
        self.policies.values().map(|it| it.overrides.len()).sum()
    }

    /// The entries in all access lists, with those that have ended and are not yet removed.
    pub fn access_count(&self) -> usize {
        self.access_lists().map(|(_, list)| list.entries.len()).sum()
    }

    /// How many edits `to_edits` gives.
    pub fn entry_count(&self) -> usize {
        let policies_and_tiers: usize = self.policies.values().map(|it| 1 + it.tiers.len()).sum();
        policies_and_tiers
            + self.override_count()
            + self.access_count()
            + self.file_entries.len()
            + 1
    }

    /// The edits that build this catalog from nothing.
    pub fn to_edits(&self) -> impl Iterator<Item = Edit> {
        let file = self
            .file_entries
            .iter()
            .map(|(id, to)| Edit::FileEntry { id: id.clone(), to: Some(*to) });
        self.to_backup().chain(file).chain([Edit::FileHistory(self.file_history.clone())])
    }

    /// The edits that a backup holds. What the config file last said is left out, since it is the target's
    /// own that tells what the target's next file changes.
    pub fn to_backup(&self) -> impl Iterator<Item = Edit> {
        let policies = self.policies.iter().flat_map(|(name, entry)| {
            let own = Edit::Policy { name: name.clone(), to: Some(entry.record.clone()) };
            let tiers = entry.tiers.iter().map(|(tier, it)| Edit::Tier {
                policy: name.clone(),
                name: tier.clone(),
                to: Some(it.values.clone()),
            });
            let overrides = entry.overrides.iter().map(|(key, to)| Edit::Override {
                policy: name.clone(),
                key: key.clone(),
                to: Some(to.clone()),
            });
            [own].into_iter().chain(tiers).chain(overrides)
        });
        policies.chain(self.access_lists().flat_map(|(policy, list)| {
            list.entries.iter().map(move |(key, to)| Edit::Access {
                policy: policy.into(),
                key: key.clone(),
                to: Some(to.clone()),
            })
        }))
    }

    /// An edit within a policy that does not exist does nothing.
    pub fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Policy { name, to: None } => _ = self.policies.remove(&name),
            Edit::Policy { name, to: Some(record) } => {
                let old = self.policies.get(&name);
                let tiers = old.iter().flat_map(|old| &old.tiers);
                let tiers = tiers.map(|(name, it)| {
                    (name.clone(), Tier::new(it.values.clone(), &record.policy.rule))
                });
                let (overrides, access) =
                    old.map(|it| (it.overrides.clone(), it.access.clone())).unwrap_or_default();
                let entry = CatalogEntry {
                    name: name.clone(),
                    tiers: tiers.collect(),
                    record,
                    overrides,
                    access,
                };
                self.policies.insert(name, entry.into());
            }
            Edit::Tier { policy, name, to } => self.edit_policy(&policy, |entry| {
                set(
                    &mut entry.tiers,
                    name,
                    to.map(|values| Tier::new(values, &entry.record.policy.rule)),
                );
            }),
            Edit::Override { policy, key, to } => {
                self.edit_policy(&policy, |it| set(&mut it.overrides, key, to))
            }
            Edit::Access { policy, key, to } if policy == EVERY_POLICY => {
                self.for_every_policy.set(key, to)
            }
            Edit::Access { policy, key, to } => {
                self.edit_policy(&policy, |it| it.access.set(key, to))
            }
            Edit::FileEntry { id, to } => set(&mut self.file_entries, id, to),
            Edit::FileHistory(history) => self.file_history = history,
        }
    }

    fn edit_policy(&mut self, name: &str, edit: impl FnOnce(&mut CatalogEntry)) {
        self.policies.get_mut(name).map(Arc::make_mut).map(edit);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A change that was missed here would leave a key's usage under a rule that cannot read it.
    #[test]
    fn every_change_to_a_copy_is_found_once() {
        let (mut random, mut map) = (fastrand::Rng::with_seed(8), OrdMap::new());
        for round in 0..300 {
            let copy = map.clone();
            for _ in 0..random.choice([1, 3, 40, 400]).unwrap() {
                let value = (round < 200 && random.u8(..4) > 0).then(|| random.u32(..));
                set(&mut map, SmolStr::from(random.u32(..5000).to_string()), value);
            }
            let keys: BTreeSet<_> = copy.keys().chain(map.keys()).collect();
            let all = keys.into_iter().map(|key| (key, copy.get(key), map.get(key)));
            assert!(
                changes(&copy, &map).eq(all.filter(|(_, old, new)| old != new)),
                "round {round}"
            );
        }
    }
}
