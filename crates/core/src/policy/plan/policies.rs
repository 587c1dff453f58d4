//! Creating, switching and deleting policies, and undoing that.

use itertools::Itertools;
use smol_str::SmolStr;

use super::Planner;
use crate::error::Error;
use crate::policy::label::{namespace_for, new_salt};
use crate::policy::{Edit, EntryId, EntryKind, OnSwitch, Policy, PolicyRecord, PolicySettings};
use crate::policy::{Retired, Retirement, Salts, Shape, ShapeLabels, team_of};
use crate::rule::{Rule, Values};

impl PolicyRecord {
    /// The record with other settings. If those have another shape, the old one's usage is set aside.
    pub(super) fn with_policy(&self, policy: Policy) -> Self {
        let mut labels = self.labels.clone();
        if policy.shapes() != self.policy.shapes() {
            // The new ones too, or their pins could be the next to make way.
            [self.policy.shapes(), policy.shapes()]
                .concat()
                .into_iter()
                .for_each(|it| labels.pin(it));
        }
        Self { policy, labels, ..self.clone() }
    }
}

impl Planner<'_> {
    pub(super) fn record_of(&self, name: &str) -> Option<PolicyRecord> {
        self.catalog.policies.get(name).map(|it| it.record.clone())
    }

    /// A policy that is switched to a strategy which does not lend stops borrowing.
    pub(super) fn put_record(&mut self, name: &SmolStr, mut record: PolicyRecord) {
        record.policy.borrow = record.policy.borrow.filter(|_| record.policy.rule.lends());
        self.edit(Edit::Policy { name: name.clone(), to: Some(record.into()) });
    }

    /// The record of a new policy. With default `labels`, every daemon would make the same one.
    pub(super) fn new_record(
        &self,
        name: &str,
        policy: Policy,
        labels: ShapeLabels,
    ) -> PolicyRecord {
        let usual = namespace_for(name, self.catalog.salts.policies);
        let is_taken = self.before.namespaces().any(|it| *it == usual);
        let namespace = if is_taken { namespace_for(name, new_salt()) } else { usual };
        PolicyRecord::new(policy, namespace, labels)
    }

    pub(super) fn retire(&mut self, name: &SmolStr, is_deleted: bool) {
        let to = Some(Retirement { at: self.now.time, is_deleted });
        self.edit(Edit::Retire { name: name.clone(), to });
    }

    /// The retired policy of this `name`. To its own team it is gone, if a rename has given its usage to another.
    pub(super) fn revivable(&self, name: &str) -> Option<&Retired> {
        let retired = self.catalog.retired.get(name)?;
        let is_foreign =
            |other: &str| !self.teams.contains(other) || team_of(other) != team_of(name);
        let mut sharing =
            self.catalog.policies.values().filter(|it| it.namespace() == retired.entry.namespace());
        (self.teams.is_empty() || !sharing.any(|it| is_foreign(&it.name))).then_some(retired)
    }

    /// The record is written again, so that a daemon which could not read the retired one still has the policy.
    pub(super) fn adopt(&mut self, name: &SmolStr, from: &SmolStr) {
        self.edit(Edit::Adopt { name: name.clone(), from: from.clone(), at: self.now.time });
        self.record_of(name).into_iter().for_each(|record| self.put_record(name, record));
    }

    /// Brings back a retired policy for an admin call. No config file can then take it away by not naming it.
    pub(super) fn revive_by_hand(&mut self, name: &SmolStr) {
        self.adopt(name, name);
        let id = EntryId::of_policy(name);
        if !self.before.file_entries.contains_key(&id) {
            self.edit(Edit::FileEntry { id, to: None });
        }
    }

    /// A call that wants to keep usage brings back a policy which only left the file, if that has its shape.
    fn revive_to_keep_usage(&mut self, name: &SmolStr, rule: &Rule) {
        let Some(retired) = self.revivable(name) else { return };
        if !self.before.policies.contains_key(name)
            && !retired.retirement.is_deleted
            && retired.entry.settings().rule.carries_over_to(rule)
        {
            self.revive_by_hand(name);
        }
    }

    pub(super) fn set_policy(&mut self, name: &SmolStr, policy: &Policy) {
        self.revive_to_keep_usage(name, &policy.rule);
        let record = match self.record_of(name) {
            Some(old) => old.with_policy(policy.clone()),
            None => self.new_record(name, policy.clone(), ShapeLabels::fresh()),
        };
        self.put_record(name, record);
    }

    pub(super) fn update_policy(
        &mut self,
        name: &SmolStr,
        settings: &PolicySettings,
        values: &Values,
    ) -> Result<(), Error> {
        let old = self.before.get(name)?.settings();
        let rule = old.rule.with_values(values)?;
        if !old.rule.carries_over_to(&rule) {
            return Err(Error::ChangesShape);
        }
        self.set_policy(name, &Policy { rule, ..settings.applied_to(old)? });
        Ok(())
    }

    pub(super) fn switch(
        &mut self,
        name: &SmolStr,
        rule: &Rule,
        usage: OnSwitch,
    ) -> Result<(), Error> {
        match usage {
            OnSwitch::Keep | OnSwitch::KeepIfPossible => self.revive_to_keep_usage(name, rule),
            OnSwitch::Erase => self.erase_retired(name),
            OnSwitch::StartFresh => {}
        }
        let Some(old) = self.record_of(name) else {
            let record = self.new_record(name, Policy::new(rule.clone()), ShapeLabels::fresh());
            self.put_record(name, record);
            return Ok(());
        };
        let mut new = old.with_policy(Policy { rule: rule.clone(), ..old.policy.clone() });
        match usage {
            OnSwitch::Keep if !old.policy.rule.carries_over_to(rule) => {
                return Err(Error::CannotKeepUsage);
            }
            OnSwitch::Keep | OnSwitch::KeepIfPossible => {}
            OnSwitch::StartFresh => {
                let kinds = self.catalog.get(name)?.override_kinds().chain([rule.usage_kind()]);
                let used = kinds.flat_map(|it| Shape::both(it, old.policy.key_type)).collect_vec();
                new.labels.start_fresh(|shape| used.contains(&shape));
            }
            OnSwitch::Erase => {
                new.policy.credits &= rule.periods_kept().is_some();
                let erased = self.new_record(name, new.policy, ShapeLabels::fresh());
                self.put_record(name, PolicyRecord { renamed_from: old.renamed_from, ..erased });
                return Ok(());
            }
        }
        // A switch that changes nothing must not use up the undo of the one before.
        if new != old {
            new.previous = Some((old.policy.rule, old.labels));
        }
        self.put_record(name, new);
        Ok(())
    }

    pub(super) fn delete_policy(&mut self, name: &SmolStr, erase: bool) -> Result<(), Error> {
        if !(erase && self.before.retired.contains_key(name)) {
            self.before.get(name)?;
        }
        if erase {
            self.erase_retired(name);
            self.remove(name, EntryKind::Policy, "");
        } else {
            self.retire(name, true);
        }
        Ok(())
    }

    /// Removes the retired policy of this name, and any that would keep the live one's usage.
    fn erase_retired(&mut self, name: &str) {
        let before = self.before;
        let own = [before.policies.get(name), before.retired.get(name).map(|it| &it.entry)];
        for (other, retired) in &before.retired {
            let is_shared =
                own.iter().flatten().any(|it| it.namespace() == retired.entry.namespace());
            if is_shared && self.is_in_scope(other) {
                self.remove(other, EntryKind::Retired, "");
            }
        }
        self.edit(Edit::Salts(Salts { policies: new_salt(), ..before.salts }));
    }

    /// It swaps the present for the past, so that an undo which was a mistake loses nothing either.
    pub(super) fn undo(&mut self, name: &SmolStr) -> Result<(), Error> {
        match self.record_of(name) {
            Some(PolicyRecord { previous: Some((rule, labels)), .. }) => {
                let now = self.before.get(name)?.record.clone();
                let policy = Policy { rule, ..now.policy };
                let previous = Some((now.policy.rule.clone(), now.labels.clone()));
                self.put_record(name, PolicyRecord { policy, labels, previous, ..now });
            }
            _ if self.revivable(name).is_some() => self.revive_by_hand(name),
            Some(_) => return Err(Error::NothingToUndo(name.to_string())),
            None => return Err(Error::UnknownPolicy(name.to_string())),
        }
        Ok(())
    }
}
