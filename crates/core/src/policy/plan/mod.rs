//! From an operator's change to the edits that carry it out.

mod files;
mod layers;
mod policies;

use itertools::Itertools;
use smol_str::SmolStr;

use super::access::MAX_ACCESS_ENTRIES;
use super::{Catalog, Change, EVERY_POLICY, Edit, EntryId, EntryKind, MAX_OVERRIDES};
use super::{MAX_POLICIES, Restored};
use crate::error::Error;
use crate::step::Now;

/// Makes the edits of one change, to a copy of the catalog.
struct Planner<'a> {
    before: &'a Catalog,
    /// With the edits so far.
    catalog: Catalog,
    now: Now,
    record: &'a mut dyn FnMut(&Edit),
    has_edited: bool,
    with_tiers_to_check: Vec<SmolStr>,
}

impl Catalog {
    /// The catalog that `change` leads to, or none if it changes nothing. Each edit is shown to
    /// `record` on the way, so that the million of a large file are never all held at once.
    pub fn apply(
        &self,
        change: &Change,
        now: Now,
        mut record: impl FnMut(&Edit),
    ) -> Result<Option<Catalog>, Error> {
        let mut planner = Planner {
            before: self,
            catalog: self.clone(),
            now,
            record: &mut record,
            has_edited: false,
            with_tiers_to_check: Vec::new(),
        };
        planner.plan(change)?;
        planner.limit_retired();
        let Planner { catalog: next, has_edited: true, with_tiers_to_check, .. } = planner else {
            return Ok(None);
        };
        check_counts(next.policies.len(), next.override_count(), next.access_count())?;
        with_tiers_to_check.iter().try_for_each(|policy| self.check_tiers(policy, &next))?;
        Ok(Some(next))
    }
}

impl Planner<'_> {
    fn edit(&mut self, edit: Edit) {
        (self.record)(&edit);
        if let Edit::Policy { name: policy, .. } | Edit::Tier { policy, .. } = &edit
            && self.with_tiers_to_check.last() != Some(policy)
        {
            self.with_tiers_to_check.push(policy.clone());
        }
        self.catalog.edit(edit);
        self.has_edited = true;
    }

    fn remove(&mut self, policy: &str, kind: EntryKind, key: &str) {
        self.edit(Edit::remove(EntryId::new(policy, kind, key)));
    }

    fn plan(&mut self, change: &Change) -> Result<(), Error> {
        match change {
            Change::UseStrategy { policy, rule, usage } => self.switch(policy, rule, *usage)?,
            Change::SetPolicy { policy, to } => self.set_policy(policy, to),
            Change::UpdatePolicy { policy, settings, values } => {
                self.update_policy(policy, settings, values)?
            }
            Change::DeletePolicy { policy, erase } => self.delete_policy(policy, *erase)?,
            Change::Undo { policy } => self.undo(policy)?,
            Change::ForgetRetired { policy } => {
                if self.before.long_retired(self.now.trusted_time()).any(|it| it.name == *policy) {
                    self.remove(policy, EntryKind::Retired, "");
                }
            }
            Change::SetOverride { policy, key, to } => self.set_override(policy, key, to)?,
            Change::DeleteOverride { policy, key, timed_only } => {
                self.delete_override(policy, key, *timed_only)?
            }
            Change::SetAccess { policy, key, to } => self.set_access(policy, key, to)?,
            Change::DeleteAccess { policy, key, timed_only } => {
                self.delete_access(policy, key, *timed_only)?
            }
            Change::SetTier { policy, tier, values } => {
                let to = Some(self.before.get(policy)?.settings().rule.tidy(values)?.into());
                self.edit(Edit::Tier { policy: policy.clone(), name: tier.clone(), to });
            }
            Change::DeleteTier { policy, tier } => {
                if self.before.get(policy)?.tiers.get(tier).is_none() {
                    return Err(Error::UnknownTier(tier.to_string()));
                }
                self.remove(policy, EntryKind::Tier, tier);
            }
            Change::LoadFile(load) => self.load_file(load),
            Change::ApplyFile(file) => self.apply_file(file),
            Change::Restore(restored) => self.restore(restored),
        }
        Ok(())
    }

    /// What the config file last said stays, since that tells what this daemon's next file changes.
    fn restore(&mut self, Restored { catalog: restored }: &Restored) {
        let Catalog { policies, retired, for_every_policy, .. } = self.before;
        policies.keys().for_each(|name| self.remove(name, EntryKind::Policy, ""));
        retired.keys().for_each(|name| self.remove(name, EntryKind::Retired, ""));
        for key in for_every_policy.entries.keys_after("") {
            self.remove(EVERY_POLICY, EntryKind::Access, key);
            self.remove(EVERY_POLICY, EntryKind::TimedAccess, key);
        }
        restored.live_edits().for_each(|edit| self.edit(edit));
        self.edit(Edit::Salts(restored.salts));
    }

    /// Gives up the policies that were retired first, once the retired ones hold more than live ones may.
    fn limit_retired(&mut self) {
        let retired = self.catalog.retired.clone();
        if retired.ptr_eq(&self.before.retired) {
            return;
        }
        let sizes = retired
            .values()
            .map(|it| it.entry.overrides.len() + it.entry.access.entries.len())
            .collect_vec();
        let is_within = |count: usize, entries: usize| {
            count <= MAX_POLICIES && entries <= MAX_OVERRIDES + MAX_ACCESS_ENTRIES
        };
        let (mut count, mut entries) = (retired.len(), sizes.iter().sum::<usize>());
        if is_within(count, entries) {
            return;
        }
        for (it, size) in retired.values().zip(sizes).sorted_by_key(|(it, _)| it.retirement.at) {
            if !is_within(count, entries) {
                self.remove(&it.entry.name, EntryKind::Retired, "");
                (count, entries) = (count - 1, entries - size);
            }
        }
    }
}

pub(super) fn check_counts(policies: usize, overrides: usize, access: usize) -> Result<(), Error> {
    if policies > MAX_POLICIES {
        Err(Error::TooMany(MAX_POLICIES, "policies"))
    } else if overrides > MAX_OVERRIDES {
        Err(Error::TooMany(MAX_OVERRIDES, "overrides"))
    } else if access > MAX_ACCESS_ENTRIES {
        Err(Error::TooMany(MAX_ACCESS_ENTRIES, "access entries"))
    } else {
        Ok(())
    }
}
