//! Putting changed policies in force: whole, at one moment, and without stopping callers.
//!
//! 1. With no shard locked, work out which keys the change moves or starts fresh.
//! 2. Give each shard its part of that, as a [`PendingChange`].
//! 3. Raise the version. This is the moment at which the change appears.
//! 4. Whoever next locks a shard sees that it is behind, and applies its part first.
//!
//! So no call sees half of a change, and a change never holds two shards at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use smol_str::SmolStr;

use super::in_force::ActivePolicy;
use super::shard::{SHARDS, ShardState, shard_of};
use super::{InForce, Memory};
use crate::policy::{Catalog, CatalogEntry, DEFAULT_POLICY};
use crate::table::{Hashed, KeySpace};

pub(super) struct PendingChange {
    next: Arc<InForce>,
    moves: Vec<Move>,
}

/// One key whose usage does not go the way of the rest of its policy's.
struct Move {
    key: SmolStr,
    from: Arc<KeySpace>,
    /// With none, the key starts fresh.
    to: Option<Arc<KeySpace>>,
}

/// What a change means for memory.
struct Plan {
    next: InForce,
    /// By shard.
    moves: [Vec<Move>; SHARDS],
    retired: Vec<Arc<KeySpace>>,
}

impl Memory {
    /// Puts in force the catalog that `update` makes from the present one, if it makes one. No other
    /// change can come between. Returns whether there was one.
    pub(crate) fn update_catalog<E>(
        &self,
        update: impl FnOnce(&Catalog) -> Result<Option<Catalog>, E>,
    ) -> Result<bool, E> {
        let _one_at_a_time = self.changing.lock();
        let old = self.in_force();
        let Some(catalog) = update(&old.catalog)? else { return Ok(false) };
        self.publish(&old, InForce { catalog, ..InForce::clone(&old) });
        Ok(true)
    }

    /// Puts in force a catalog that comes from a state folder or a store.
    pub(crate) fn install_catalog(&self, catalog: Catalog) {
        _ = self.update_catalog::<std::convert::Infallible>(|_| Ok(Some(catalog)));
    }

    /// Changes the policies that a front door keeps for itself.
    pub(crate) fn update_internal(&self, update: impl FnOnce(&mut Catalog)) {
        let _one_at_a_time = self.changing.lock();
        let old = self.in_force();
        let mut next = InForce::clone(&old);
        update(&mut next.internal);
        self.publish(&old, next);
    }

    fn publish(&self, old: &InForce, next: InForce) {
        let Plan { next, moves, retired } = self.plan(old, next);
        let next = Arc::new(next);
        for (shard, moves) in self.shards.iter().zip(moves) {
            shard.state.lock().pending =
                Some(Box::new(PendingChange { next: next.clone(), moves }));
        }
        {
            // Under this lock, nobody can list the new policies before they decide, and no call is
            // between being screened and being decided.
            let mut in_force = self.in_force.write();
            self.version.store(next.version, Release);
            *in_force = next;
        }
        self.shards.iter().for_each(|shard| drop(self.lock(shard)));
        self.retire(retired);
    }

    fn plan(&self, old: &InForce, next: InForce) -> Plan {
        let catalogs =
            [(&old.catalog, next.catalog.clone()), (&old.internal, next.internal.clone())];
        let mut plan =
            Plan { next, moves: std::array::from_fn(|_| Vec::new()), retired: Vec::new() };
        for (before, after) in &catalogs {
            for (name, _, entry) in before.policies.changes_to(&after.policies) {
                let active = match (old.active.get(name), entry) {
                    (Some(was), Some(entry)) if Arc::ptr_eq(&was.entry, entry) => continue,
                    (was, Some(entry)) => {
                        let space = self.space_for(name, was, entry, &mut plan);
                        Some(ActivePolicy { entry: entry.clone(), space })
                    }
                    (was, None) => {
                        plan.retired.extend(was.map(|it| it.space.clone()));
                        None
                    }
                };
                plan.next.active.set(name.clone(), active);
            }
        }
        plan.next.default = plan.next.active.get(DEFAULT_POLICY).cloned();
        plan.next.version += 1;
        plan
    }

    /// The key space for a policy that becomes `new`. Unless the policy starts every key fresh, a key
    /// keeps its usage if that carries over from its old rule to its new one.
    fn space_for(
        &self,
        name: &SmolStr,
        was: Option<&ActivePolicy>,
        new: &CatalogEntry,
        plan: &mut Plan,
    ) -> Arc<KeySpace> {
        let open = |group: Option<usize>| {
            let mut spaces = self.spaces.write();
            let group =
                group.unwrap_or_else(|| spaces.group_for(new.record.policy.max_keys.is_some()));
            spaces.open(name.clone(), group)
        };
        let Some(ActivePolicy { entry: old, space: from }) = was else { return open(None) };
        let mut add_move = |key: &SmolStr, to: Option<&Arc<KeySpace>>| {
            let moved = Move { key: key.clone(), from: from.clone(), to: to.cloned() };
            plan.moves[shard_of(Hashed::new(&**key))].push(moved);
        };

        if !old.starts_fresh_as(new) {
            old.exceptions(new).for_each(|key| add_move(key, None));
            return from.clone();
        }
        plan.retired.push(from.clone());
        if old.record.epoch != new.record.epoch || old.overrides.len() + new.overrides.len() == 0 {
            return open(None);
        }
        // Only keys with an override, before or after, can outlive the policy's own generation. They
        // move within their table, so the group stays.
        let to = open(Some(from.group));
        old.exceptions(new).for_each(|key| add_move(key, Some(&to)));
        to
    }

    #[cold]
    pub(super) fn apply_pending_change(&self, state: &mut ShardState) {
        let Some(pending) = state.pending.take() else { return };
        let mut account = self.account();
        for Move { key, from, to } in &pending.moves {
            for slot in state.tables.within(Some(from.group)) {
                slot.table.move_key(Hashed::new(&**key), from, to.as_deref(), &mut account);
            }
        }
        state.in_force = pending.next;
    }

    /// Leaves the keys of these spaces to the sweep.
    fn retire(&self, retired: Vec<Arc<KeySpace>>) {
        let mut spaces = self.spaces.write();
        for space in retired {
            let groups = u32::from(space.key_count() > 0) << space.group;
            spaces.retire(space);
            self.groups_with_dead_keys.fetch_or(groups, Release);
        }
        spaces.recycle();
    }
}
