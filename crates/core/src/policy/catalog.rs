//! Every policy, tier, override and access entry. This is the only place where they are kept.

use std::borrow::Cow;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use itertools::Itertools;
use smol_str::SmolStr;

use super::access::AccessList;
use super::label::namespace_for;
use super::{
    AccessRule, CatalogEntry, Digest, Edit, EntryId, KnownFile, Label, Policy, PolicyRecord,
};
use super::{Retirement, Salts, ShapeLabels, UsageAddress};
use crate::error::Error;
use crate::rule::Rule;
use crate::strategy::Micros;

/// How long a retired policy is kept, even if none of its usage lasts.
const KEPT_AFTER_RETIRING: Micros = Micros::from_secs(35 * 86_400);

/// All the policies that are in force at one moment.
#[derive(Clone, Default)]
pub struct CatalogSnapshot {
    /// The operator's policies.
    pub catalog: Catalog,
    /// The policies that Envoy's rules count under. They belong to one daemon, so they are neither listed
    /// nor stored, and their names hold an `@`, which no caller's name can.
    pub internal: Catalog,
    /// By policy and key, the back-offs that hold at this daemon and are not in the catalog yet.
    pub unsaved_back_offs: OrdMap<(SmolStr, SmolStr), AccessRule>,
}

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, Default)]
pub struct Catalog {
    pub policies: OrdMap<SmolStr, Arc<CatalogEntry>>,
    pub retired: OrdMap<SmolStr, Retired>,
    /// The access list of `*`.
    pub(super) for_every_policy: AccessList,
    /// What a config file said of each entry when it was last applied, to tell what a new file changes.
    pub file_entries: OrdMap<EntryId, Digest>,
    /// The config files that daemons have had of late, the newest first.
    pub files: Arc<[KnownFile]>,
    pub salts: Salts,
}

/// A policy that is out of force, and is kept whole in case it comes back.
#[derive(Clone, PartialEq)]
pub struct Retired {
    pub entry: Arc<CatalogEntry>,
    pub(super) retirement: Retirement,
    pub(super) file_entries: OrdMap<EntryId, Digest>,
}

/// The policies in force by their namespaces, for reading many keys.
pub struct Namespaces(HashMap<SmolStr, Vec<Arc<CatalogEntry>>>);

/// The entries of `map` whose keys sort after `key`, in order.
pub fn entries_after<'a, V>(
    map: &'a OrdMap<SmolStr, V>,
    key: &str,
) -> impl Iterator<Item = (&'a SmolStr, &'a V)> + use<'a, V> {
    map.range((Excluded(SmolStr::from(key)), Unbounded))
}

/// Each key whose value differs in `new`, with its value before and after. The parts that the two maps share
/// are passed over, so this is quick after a small change.
pub(crate) fn changes<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, new) => (key, None, Some(new)),
        DiffItem::Update { old: (key, old), new: (_, new) } => (key, Some(old), Some(new)),
        DiffItem::Remove(key, old) => (key, Some(old), None),
    })
}

pub(super) fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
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

    pub fn all_policies(&self) -> impl Iterator<Item = &Arc<CatalogEntry>> {
        self.catalog.policies.values().chain(self.internal.policies.values())
    }

    /// These policies with another `catalog`, whose salt the internal ones then have.
    pub fn with_catalog(&self, catalog: Catalog) -> Self {
        let mut next = Self { catalog, ..self.clone() };
        if next.catalog.salts.internal != self.catalog.salts.internal {
            for (name, entry) in &self.internal.policies {
                next.set_internal(name, Some(entry.settings().clone()));
            }
        }
        next
    }

    /// The name of an internal policy says its shape, so its usage needs no label but 0.
    pub fn set_internal(&mut self, name: &str, policy: Option<Policy>) {
        let to = policy.map(|policy| {
            let labels = ShapeLabels::with_pinned(policy.shapes(), Label(0));
            PolicyRecord::new(policy, namespace_for(name, self.catalog.salts.internal), labels)
        });
        self.internal.edit(Edit::Policy { name: name.into(), to: to.map(Box::new) });
    }

    /// A test of whether usage in a namespace is in force or set aside, and not gone for good.
    pub fn namespace_is_kept(&self) -> impl Fn(&str) -> bool + Send + Sync + use<> {
        let (kept, salts): (HashSet<_>, _) =
            (self.catalog.namespaces().cloned().collect(), self.catalog.salts);
        move |namespace| kept.contains(namespace) || salts.is_internal(namespace)
    }
}

impl Namespaces {
    pub fn of<'a>(policies: impl IntoIterator<Item = &'a Arc<CatalogEntry>>) -> Self {
        let mut all = HashMap::<_, Vec<_>>::default();
        // While a policy has two names, its keys are put down to the new one.
        for entry in policies.into_iter().sorted_by_key(|it| it.record.renamed_from.is_none()) {
            all.entry(entry.namespace().clone()).or_default().push(entry.clone());
        }
        Self(all)
    }

    /// The one namespace that they all have, if there is only one.
    pub fn only(&self) -> Option<&SmolStr> {
        self.0.keys().exactly_one().ok()
    }

    /// The policy and the rule that read the usage of `key` at `address`. With none, that usage is set aside.
    pub fn reader_of<'a>(
        &'a self,
        address: &UsageAddress,
        key: &'a str,
    ) -> Option<(&'a CatalogEntry, Cow<'a, Rule>)> {
        let mut policies = self.0.get(&address.namespace)?.iter();
        policies.find_map(|it| Some((&**it, it.rule_at(key, address.label)?)))
    }
}

impl Catalog {
    pub fn get(&self, name: &str) -> Result<&CatalogEntry, Error> {
        self.policies.get(name).map(|it| &**it).ok_or_else(|| Error::UnknownPolicy(name.into()))
    }

    /// Those of the live policies and the retired ones.
    pub fn namespaces(&self) -> impl Iterator<Item = &SmolStr> {
        let retired = self.retired.values().map(|it| &it.entry);
        self.policies.values().chain(retired).map(|it| it.namespace())
    }

    /// The retired policies that are kept only for as long as some of their usage lasts.
    pub fn long_retired(&self, now: Micros) -> impl Iterator<Item = &CatalogEntry> {
        let is_old = move |it: &&Retired| it.retirement.at + KEPT_AFTER_RETIRING <= now;
        self.retired.values().filter(is_old).map(|it| &*it.entry)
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
        let live: usize = self.policies.values().map(|it| it.entry_count()).sum();
        let retired = self.retired.values();
        let retired: usize =
            retired.map(|it| it.entry.entry_count() + it.file_entries.len() + 1).sum();
        live + retired + self.for_every_policy.entries.len() + self.file_entries.len() + 2
    }
}

impl CatalogEntry {
    pub(super) fn entry_count(&self) -> usize {
        1 + self.tiers.len() + self.overrides.len() + self.access.entries.len()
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
