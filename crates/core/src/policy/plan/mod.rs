//! From an operator's change to the edits that carry it out.

mod files;
mod layers;
mod policies;

use itertools::Itertools;
pub(crate) use layers::MOST_CLEARED;
use smol_str::SmolStr;

use super::access::MAX_ACCESS_ENTRIES;
use super::caps::TEAM_DIVISOR;
use super::{Catalog, Change, EVERY_POLICY, Edit, EntryId, EntryKind, MAX_OVERRIDES};
use super::{MAX_POLICIES, Restored, Retired, Scope, team_of};
use crate::error::Error;
use crate::step::Now;

/// Makes the edits of one change, to a copy of the catalog.
struct Planner<'a> {
    before: &'a Catalog,
    /// With the edits so far.
    catalog: Catalog,
    now: Now,
    /// That of whoever makes the change, unless they may touch everything.
    scope: Option<&'a Scope>,
    /// The teams that the change is for. There are none if it speaks for the whole daemon.
    teams: Scope,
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
            scope: None,
            teams: change.teams(),
            record: &mut record,
            has_edited: false,
            with_tiers_to_check: Vec::new(),
        };
        planner.plan(change)?;
        planner.limit_retired();
        let Planner { catalog: next, has_edited: true, with_tiers_to_check, teams, .. } = planner
        else {
            return Ok(None);
        };
        for team in teams.widened_patterns() {
            next.counts_of(&team).check_team(self.counts_of(&team))?;
        }
        next.counts().check()?;
        self.check_credit_is_kept(&next, change)?;
        with_tiers_to_check.iter().try_for_each(|policy| self.check_tiers(policy, &next))?;
        Ok(Some(next))
    }
}

impl<'a> Planner<'a> {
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

    fn is_in_scope(&self, policy: &str) -> bool {
        self.scope.is_none_or(|it| it.contains(policy))
    }

    fn plan(&mut self, change: &'a Change) -> Result<(), Error> {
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
            Change::BackOff(back_offs) => self.back_off(back_offs)?,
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
            Change::Scoped(scope, change) => {
                self.scope = Some(scope);
                self.plan(change)?
            }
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

    /// Gives up retired policies once they hold more than live ones may: the oldest first, and before all others
    /// those of a team that has more than its part.
    fn limit_retired(&mut self) {
        let retired = self.catalog.retired.clone();
        if retired.ptr_eq(&self.before.retired) {
            return;
        }
        let size = |it: &Retired| it.entry.overrides.len() + it.entry.access.entries.len();
        let is_within = |count: usize, entries: usize| {
            count <= MAX_POLICIES && entries <= MAX_OVERRIDES + MAX_ACCESS_ENTRIES
        };
        let (mut count, mut entries) = (retired.len(), retired.values().map(size).sum::<usize>());
        if is_within(count, entries) {
            return;
        }
        let by_team = retired.values().into_grouping_map_by(|it| team_of(&it.entry.name));
        let by_team =
            by_team.fold((0, 0), |(count, entries), _, it| (count + 1, entries + size(it)));
        let is_modest = |it: &Retired| {
            let (count, entries) = by_team[&team_of(&it.entry.name)];
            is_within(count * TEAM_DIVISOR, entries * TEAM_DIVISOR)
        };
        for it in retired.values().sorted_by_cached_key(|it| (is_modest(it), it.retirement.at)) {
            if !is_within(count, entries) {
                self.remove(&it.entry.name, EntryKind::Retired, "");
                (count, entries) = (count - 1, entries - size(it));
            }
        }
    }
}
