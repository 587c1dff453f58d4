//! Which waiters a change to the policies concerns. Back-offs can come many times a second, and must not wake them all.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::policy::{Access, AccessList, Catalog, CatalogEntry, EVERY_POLICY, changes};
use crate::strategy::Micros;

/// The namespaces whose waiters may now get another answer: each with one key, or with none for all of its keys.
pub fn affected_keys<'a>(
    before: &'a Catalog,
    after: &'a Catalog,
    now: Micros,
) -> Vec<(&'a SmolStr, Option<&'a SmolStr>)> {
    let access_matters =
        |policy: &str| match (before.access_list(policy), after.access_list(policy)) {
            (Ok(old), Ok(new)) => !only_adds_timed_blocks(old, new, now),
            _ => true,
        };
    if access_matters(EVERY_POLICY) {
        return before.policies.values().map(|it| (it.namespace(), None)).collect();
    }
    let mut affected = Vec::new();
    for (name, old, new) in changes(&before.policies, &after.policies) {
        let Some(old) = old else { continue };
        let is_alike =
            |new: &&Arc<CatalogEntry>| old.record == new.record && old.tiers == new.tiers;
        match new.filter(is_alike).filter(|_| !access_matters(name)) {
            None => affected.push((old.namespace(), None)),
            Some(new) => {
                let keys = old.overrides.changed_keys(&new.overrides);
                affected.extend(keys.map(|key| (old.namespace(), Some(key))));
            }
        }
    }
    affected
}

/// A waiter finds out about such a block at its next attempt.
fn only_adds_timed_blocks(old: &AccessList, new: &AccessList, now: Micros) -> bool {
    old.entries.changed_keys(&new.entries).all(|key| match (old.get(key, now), new.get(key, now)) {
        (old, new) if old == new => true,
        (old, Some(new)) if new.access == Access::Block && new.tenure.ends_at.is_some() => {
            old.is_none_or(|it| new.blocks_as_long_as(it))
        }
        _ => false,
    })
}
