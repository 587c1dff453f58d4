//! Which key spaces memory has, by their addresses, and keeping that in step with the policies.
//!
//! A change to the policies moves no key. A space is opened when it is first used, and closed when it is empty and
//! unused, or when no policy has its namespace any more.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use foldhash::HashMap;
use itertools::{Itertools, chain};
use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use smol_str::SmolStr;

use super::Memory;
use crate::policy::{
    CatalogEntry, CatalogSnapshot, Label, Salts, UsageAddress, changes, first_name_of, team_of,
};
use crate::table::{Holding, KeySpace};

#[derive(Default)]
pub(super) struct Namespaces {
    pub(super) by_name: HashMap<SmolStr, Namespace>,
    teams: HashMap<SmolStr, Arc<Holding>>,
    salts: Salts,
}

#[derive(Default)]
pub(super) struct Namespace {
    /// Those in force that keep their usage here. There are two while a policy is being renamed.
    pub(super) policies: Vec<Arc<CatalogEntry>>,
    pub(super) spaces: HashMap<Label, Arc<KeySpace>>,
    holding: Arc<Holding>,
    /// Whether a restore is filling it, ahead of putting its policies in force.
    pub(super) is_staged: bool,
}

/// A policy before and after a change, and whether it is in force.
type Changed<'a> = (Option<&'a Arc<CatalogEntry>>, Option<&'a Arc<CatalogEntry>>, bool);

impl Namespace {
    /// How many keys of `space` are set aside at least.
    pub(super) fn set_aside_in(&self, space: &KeySpace) -> usize {
        let in_use = self.policies.iter().map(|it| it.most_keys_under(space.address.label));
        let in_use =
            if self.is_staged { usize::MAX } else { in_use.fold(0, usize::saturating_add) };
        space.key_count().saturating_sub(in_use)
    }
}

impl Namespaces {
    /// The namespace of this `name`. A new one counts towards the team of `policy`.
    fn open(&mut self, name: &SmolStr, policy: &str) -> &mut Namespace {
        self.by_name.entry(name.clone()).or_insert_with(|| {
            let team = team_of(policy).map(|it| self.teams.entry(it.into()).or_default().clone());
            Namespace { holding: Holding::new(team).into(), ..Namespace::default() }
        })
    }

    pub(super) fn space(&self, namespace: &str, label: Label) -> Option<&KeySpace> {
        self.by_name.get(namespace)?.spaces.get(&label).map(Arc::as_ref)
    }

    pub(super) fn space_at(&self, address: &UsageAddress) -> Option<&KeySpace> {
        self.space(&address.namespace, address.label)
    }

    pub(super) fn set_aside_keys(&self) -> usize {
        self.by_name
            .values()
            .flat_map(|it| it.spaces.values().map(|space| it.set_aside_in(space)))
            .sum()
    }

    /// Whether usage may be kept there. Envoy's is, even while this daemon lacks its rules.
    pub(super) fn is_kept(&self, namespace: &str) -> bool {
        self.by_name.contains_key(namespace) || self.salts.is_internal(namespace)
    }
}

impl Memory {
    /// Whether usage may still be kept in this `namespace`, which is so until its policy is erased.
    pub fn keeps_namespace(&self, namespace: &str) -> bool {
        self.namespaces.read().is_kept(namespace)
    }

    /// Opens the spaces at these addresses, but for those whose usage is gone for good.
    pub(super) fn open_spaces(
        &self,
        addresses: impl IntoIterator<Item = UsageAddress>,
    ) -> RwLockReadGuard<'_, Namespaces> {
        let mut all = self.namespaces.write();
        for address in addresses {
            if all.is_kept(&address.namespace) {
                let Namespace { policies, spaces, holding, .. } =
                    all.open(&address.namespace, first_name_of(&address.namespace));
                let has_max_keys = policies.iter().any(|it| it.settings().max_keys.is_some());
                spaces.entry(address.label).or_insert_with(|| {
                    self.spaces.write().open(address, holding.clone(), has_max_keys)
                });
            }
        }
        RwLockWriteGuard::downgrade(all)
    }

    /// No call may be decided meanwhile under the `old` policies.
    pub(crate) fn follow_catalog(&self, old: &CatalogSnapshot, new: &CatalogSnapshot) {
        let mut all = self.namespaces.write();
        let mut may_have_lost =
            std::mem::replace(&mut all.salts, new.catalog.salts) != new.catalog.salts;
        for (before, after, is_in_force) in changed_policies(old, new) {
            if let Some(before) = before {
                let name = &before.name;
                let retired = new.catalog.retired.get(name).map(|it| &it.entry);
                may_have_lost |=
                    chain(new.get(name), retired).all(|it| it.namespace() != before.namespace());
                if let Some(namespace) =
                    all.by_name.get_mut(before.namespace()).filter(|_| is_in_force)
                {
                    namespace.policies.retain(|it| it.name != *name);
                }
            }
            if let Some(after) = after {
                let namespace = all.open(after.namespace(), &after.name);
                namespace.policies.extend(is_in_force.then(|| after.clone()));
            }
        }
        if may_have_lost {
            self.close_lost(&mut all, new);
        }
        self.eviction.count_again();
    }

    /// Lets a restore fill these `namespaces`, or ends that. Those that `snapshot` then lacks are freed.
    pub(crate) fn set_staged(
        &self,
        namespaces: &[SmolStr],
        is_staged: bool,
        snapshot: &CatalogSnapshot,
    ) {
        let mut all = self.namespaces.write();
        for name in namespaces {
            all.open(name, first_name_of(name)).is_staged = is_staged;
        }
        self.close_lost(&mut all, snapshot);
    }

    fn close_lost(&self, all: &mut Namespaces, snapshot: &CatalogSnapshot) {
        let (is_kept, mut spaces) = (snapshot.namespace_is_kept(), self.spaces.write());
        let lost = all.by_name.extract_if(|name, it| !it.is_staged && !is_kept(name));
        for space in lost.flat_map(|(_, it)| it.spaces.into_values()) {
            let groups = u32::from(space.key_count() > 0) << space.group;
            spaces.close(space);
            self.groups_with_dead_keys.fetch_or(groups, Release);
        }
        spaces.recycle();
        all.teams.retain(|_, it| Arc::strong_count(it) > 1);
    }

    /// Closes the spaces that are empty, and that no key would use, so that their numbers can be used again.
    pub(super) fn close_unused(&self) {
        let is_unused = |namespace: &Namespace, space: &KeySpace| {
            let label = space.address.label;
            space.key_count() == 0
                && namespace.policies.iter().all(|it| it.most_keys_under(label) == 0)
        };
        let unused = |all: &Namespaces| {
            let each = all
                .by_name
                .values()
                .flat_map(|it| it.spaces.values().filter(move |space| is_unused(it, space)));
            each.cloned().collect_vec()
        };
        // Calls wait for the write lock, so it is taken only if it is needed.
        if unused(&self.namespaces.read()).is_empty() {
            return;
        }
        let mut all = self.namespaces.write();
        for space in unused(&all) {
            all.by_name
                .get_mut(&space.address.namespace)
                .map(|it| it.spaces.remove(&space.address.label));
            self.spaces.write().close(space);
        }
    }

    /// How many keys each policy holds, with those that have expired and wait to be swept.
    pub fn key_counts(&self) -> HashMap<SmolStr, usize> {
        let all = self.namespaces.read();
        let policies =
            all.by_name.values().flat_map(|it| it.policies.iter().map(move |policy| (it, policy)));
        let count = |(namespace, policy): (&Namespace, &Arc<CatalogEntry>)| {
            let each = namespace
                .spaces
                .iter()
                .map(|(label, it)| it.key_count().min(policy.most_keys_under(*label)));
            (policy.name.clone(), each.sum())
        };
        policies.map(count).collect()
    }

    /// The same for all of them, where a policy that has two names counts once.
    pub(crate) fn key_count(&self) -> usize {
        let all = self.namespaces.read();
        let spaces = all.by_name.values().flat_map(|it| it.spaces.values());
        spaces.map(|it| it.key_count()).sum::<usize>().saturating_sub(all.set_aside_keys())
    }

    /// How many keys hold usage that is set aside.
    pub fn set_aside_keys(&self) -> usize {
        self.namespaces.read().set_aside_keys()
    }

    /// How many keys there are at `address`.
    pub fn key_count_at(&self, address: &UsageAddress) -> usize {
        self.namespaces.read().space_at(address).map_or(0, KeySpace::key_count)
    }
}

fn changed_policies<'a>(
    old: &'a CatalogSnapshot,
    new: &'a CatalogSnapshot,
) -> impl Iterator<Item = Changed<'a>> {
    let live = chain(
        changes(&old.catalog.policies, &new.catalog.policies),
        changes(&old.internal.policies, &new.internal.policies),
    );
    let retired = changes(&old.catalog.retired, &new.catalog.retired)
        .map(|(_, old, new)| (old.map(|it| &it.entry), new.map(|it| &it.entry), false));
    live.map(|(_, old, new)| (old, new, true)).chain(retired)
}
