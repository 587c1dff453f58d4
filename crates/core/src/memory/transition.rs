//! Keeping memory in step with a change to the policies, which may start some keys fresh.
//!
//! A policy that starts fresh gets a new key space, and the sweep frees the old one. Only keys with an
//! override can go another way than the rest of their policy, and those are moved one by one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use smol_str::SmolStr;

use super::Memory;
use super::shard::{SHARDS, ShardState, shard_of};
use crate::policy::{CatalogEntry, CatalogSnapshot};
use crate::table::{Hashed, KeySpace};

/// What a change means for memory. Working it out stops no caller.
pub(crate) struct Transition {
    /// The policies that get another key space, or lose theirs.
    spaces: Vec<(SmolStr, Option<Arc<KeySpace>>)>,
    /// By shard.
    moves: Vec<Vec<KeyMove>>,
}

/// One key whose usage does not go the way of the rest of its policy's.
#[derive(Clone)]
pub(super) struct KeyMove {
    key: SmolStr,
    from: Arc<KeySpace>,
    /// The key space that the key moves to. With none, the key starts fresh.
    to: Option<Arc<KeySpace>>,
}

impl Memory {
    pub(crate) fn plan_transition(
        &self,
        old: &CatalogSnapshot,
        new: &CatalogSnapshot,
    ) -> Transition {
        let mut transition = Transition { spaces: Vec::new(), moves: vec![Vec::new(); SHARDS] };
        for (name, old, new) in old.changed_policies(new) {
            let from = self.spaces_by_policy.read().get(name).cloned();
            match (old.zip(from), new) {
                (Some((old, from)), Some(new)) => {
                    self.plan_policy(old, new, &from, &mut transition)
                }
                (_, new) => {
                    transition.spaces.push((name.clone(), new.map(|it| self.open_space(it, None))))
                }
            }
        }
        transition
    }

    fn plan_policy(
        &self,
        old: &CatalogEntry,
        new: &CatalogEntry,
        from: &Arc<KeySpace>,
        transition: &mut Transition,
    ) {
        let mut exceptions = old.exceptions(new).peekable();
        // A key can move only within its table, so the group then stays.
        let group = exceptions.peek().map(|_| from.group);
        let to = old.starts_fresh_as(new).then(|| self.open_space(new, group));
        transition.spaces.extend(to.clone().map(|space| (new.name.clone(), Some(space))));
        for key in exceptions {
            let moved = KeyMove { key: key.clone(), from: from.clone(), to: to.clone() };
            transition.moves[shard_of(Hashed::new(&**key))].push(moved);
        }
    }

    fn open_space(&self, policy: &CatalogEntry, group: Option<usize>) -> Arc<KeySpace> {
        let mut spaces = self.spaces.write();
        let group = group.unwrap_or_else(|| spaces.group_for(policy.settings().max_keys.is_some()));
        spaces.open(policy.name.clone(), policy.own_label(), group)
    }

    /// Makes the change, at one moment as callers see it. That is quick even if it moves a million keys, since
    /// each shard's are moved by whoever next locks it. Returns the key spaces for `end_transition`.
    pub(crate) fn begin_transition(&self, transition: Transition) -> Vec<Arc<KeySpace>> {
        let mut by_policy = self.spaces_by_policy.write();
        for (shard, moves) in
            transition.moves.into_iter().enumerate().filter(|(_, it)| !it.is_empty())
        {
            self.lock(shard).pending_moves = moves;
        }
        let replaced = transition.spaces.into_iter().filter_map(|(policy, space)| match space {
            Some(space) => by_policy.insert(policy, space),
            None => by_policy.remove(&policy),
        });
        replaced.collect()
    }

    /// Moves the keys that no caller has yet, and leaves the `replaced` key spaces to the sweep.
    pub(crate) fn end_transition(&self, replaced: Vec<Arc<KeySpace>>) {
        (0..SHARDS).for_each(|shard| drop(self.lock(shard)));
        let mut spaces = self.spaces.write();
        for space in replaced {
            let groups = u32::from(space.key_count() > 0) << space.group;
            spaces.retire(space);
            self.groups_with_dead_keys.fetch_or(groups, Release);
        }
        spaces.recycle();
    }

    pub(super) fn apply_pending_moves(&self, state: &mut ShardState) {
        let mut account = self.budget.account();
        for KeyMove { key, from, to } in std::mem::take(&mut state.pending_moves) {
            for slot in state.tables.within(Some(from.group)) {
                slot.table.move_key(Hashed::new(&*key), &from, to.as_deref(), &mut account);
            }
        }
    }
}
