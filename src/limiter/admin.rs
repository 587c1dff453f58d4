//! Changing policies while calls go on.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLockReadGuard;

use super::decide::Locked;
use super::policy::{Catalog, Change, Edit, Override};
use super::shard::{SHARDS, shard_of};
use super::slot::Slot;
use super::{Account, Error, Hashed, Limiter, Micros, Rule};

/// Edits made under one taking of the locks: about a millisecond's worth.
const EDITS_AT_ONCE: usize = 1000;

impl Limiter {
    /// No call may be made on the limiter while this is held.
    pub(crate) fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    /// Plans `change`, has `keep` make it durable, and applies it. Returns whether it edited anything.
    pub(crate) fn change(
        &self,
        change: &Change,
        keep: impl FnOnce(&[Edit]) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let _one_at_a_time = self.admin.lock();
        let edits = self.catalog().plan(change)?;
        if edits.is_empty() {
            return Ok(false);
        }
        keep(&edits)?;
        self.apply(edits);
        Ok(true)
    }

    /// Makes `wanted` the internal policies. During `swap`, both the old and the new ones exist.
    pub(crate) fn set_internal(&self, wanted: &BTreeMap<Arc<str>, Rule>, swap: impl FnOnce()) {
        let _one_at_a_time = self.admin.lock();
        let (added, removed) = self.catalog().plan_internal(wanted);
        self.apply(added);
        swap();
        self.apply(removed);
    }

    /// Holds every shard's lock while it edits, which is what makes a switch atomic.
    pub(crate) fn apply(&self, edits: Vec<Edit>) {
        let mut edits = edits.into_iter();
        while edits.len() > 0 {
            // Declared first, so that it is freed after the locks are off.
            let mut retired: Vec<Box<dyn Send>> = Vec::new();
            let mut locked = self.lock(u64::MAX);
            let mut catalog = self.catalog.write();
            for edit in edits.by_ref().take(EDITS_AT_ONCE) {
                match &edit {
                    Edit::Policy { name, to } if catalog.get(name).is_ok() => {
                        for shard in 0..SHARDS {
                            let times = locked.times;
                            let slots = locked.get(shard);
                            if let Some((slot, policy)) = slots.get(name).zip(to.as_ref()) {
                                retired.push(Box::new(slot.switch(policy.clone(), times)));
                            } else if let Some(mut slot) = slots.remove(name) {
                                slot.close();
                                retired.push(Box::new(slot));
                            }
                        }
                    }
                    Edit::Override { policy, key, to } => {
                        self.set_override(&mut locked, &catalog, policy, key, to.as_ref());
                    }
                    _ => {}
                }
                if let Some(listing) = catalog.apply(edit) {
                    retired.push(Box::new(listing));
                }
            }
        }
    }

    fn set_override(
        &self,
        locked: &mut Locked,
        catalog: &Catalog,
        policy: &str,
        key: &str,
        to: Option<&Override>,
    ) {
        let Ok(listing) = catalog.get(policy) else { return };
        let (old_rule, old_generation) = listing.in_force(key);
        let keep_usage = match to {
            Some(new) => new.generation == old_generation,
            None => old_rule.carries_over_to(&listing.policy.settings.rule),
        };
        let (key, times) = (Hashed::new(key), locked.times);
        let slots = locked.get(shard_of(key));
        slots.changed = true;
        let slot = match slots.get(policy) {
            Some(slot) => slot,
            None => {
                let account = Account::new(self.memory.clone(), listing.keys.clone());
                slots.insert(policy, Slot::new(listing.policy.clone(), account))
            }
        };
        slot.set_override(key, to, keep_usage, times);
        self.shards[shard_of(key)].note_due(Micros::ZERO);
    }
}
