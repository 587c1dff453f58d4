//! From an operator's change to the edits that carry it out.

use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use super::access::MAX_ACCESS_ENTRIES;
use super::{AccessRule, Catalog, Edit, Generation, MAX_OVERRIDES, MAX_POLICIES, Override};
use super::{Policy, PolicyRecord, PolicySettings, Restored};
use crate::error::Error;
use crate::rule::{Rule, Values};
use crate::strategy::Micros;
use crate::text::Quoted;

/// What an operator asks of the catalog.
#[derive(Clone, Debug)]
pub enum Change {
    UseStrategy {
        policy: SmolStr,
        rule: Rule,
        keep_usage: bool,
    },
    /// Sets all of a policy's settings as a config file does, keeping the usage that can carry over.
    SetPolicy {
        policy: SmolStr,
        to: Policy,
    },
    UpdatePolicy {
        policy: SmolStr,
        update: PolicySettings,
    },
    DeletePolicy {
        policy: SmolStr,
    },
    SetOverride {
        policy: SmolStr,
        key: SmolStr,
        rule: Rule,
    },
    DeleteOverride {
        policy: SmolStr,
        key: SmolStr,
    },
    SetTier {
        policy: SmolStr,
        tier: SmolStr,
        values: Values,
    },
    DeleteTier {
        policy: SmolStr,
        tier: SmolStr,
    },
    /// The policy of these two may be `*`. They are made `now`, by the limiter's clock.
    SetAccess {
        policy: SmolStr,
        key: SmolStr,
        to: AccessRule,
        now: Micros,
    },
    DeleteAccess {
        policy: SmolStr,
        key: SmolStr,
        now: Micros,
    },
    LoadFile(Arc<super::PolicyFile>),
    /// Replaces every policy, and starts every key fresh.
    Restore(Arc<Restored>),
}

impl Catalog {
    /// The catalog that `change` leads to, or none if it changes nothing. Each edit is shown to
    /// `record` on the way, so that the million of a large file are never all held at once.
    pub fn apply(
        &self,
        change: &Change,
        mut record: impl FnMut(&Edit),
    ) -> Result<Option<Catalog>, Error> {
        let (mut next, mut with_tiers_to_check) = (None, Vec::new());
        self.plan(change, &mut |edit| {
            record(&edit);
            if let Edit::Policy { name: policy, .. } | Edit::Tier { policy, .. } = &edit
                && with_tiers_to_check.last() != Some(policy)
            {
                with_tiers_to_check.push(policy.clone());
            }
            next.get_or_insert_with(|| self.clone()).edit(edit);
        })?;
        if let Some(next) = &next {
            check_counts(next.policies.len(), next.override_count(), next.access_count())?;
            with_tiers_to_check.iter().try_for_each(|policy| self.check_tiers(policy, next))?;
        }
        Ok(next)
    }

    fn plan(&self, change: &Change, edit: &mut dyn FnMut(Edit)) -> Result<(), Error> {
        match change {
            Change::UseStrategy { policy, rule, keep_usage } => {
                edit(self.switch(policy, rule, *keep_usage)?);
            }
            Change::SetPolicy { policy, to } => edit(self.put_policy(policy, to)),
            Change::UpdatePolicy { policy, update } => {
                let to = update.applied_to(self.get(policy)?.settings())?;
                edit(self.put_policy(policy, &to));
            }
            Change::DeletePolicy { policy } => {
                self.get(policy)?;
                edit(Edit::Policy { name: policy.clone(), to: None });
            }
            Change::SetOverride { policy, key, rule } => {
                let key = self.get(policy)?.settings().key_type.name_of(key)?;
                edit(self.put_override(policy, &key, rule));
            }
            Change::DeleteOverride { policy, key } => {
                // A key is also taken exactly as it is listed, since the key type may have changed.
                let entry = self.get(policy)?;
                let (has, key_type) =
                    (|key: &str| entry.overrides.get(key).is_some(), entry.settings().key_type);
                let key = if has(key) { key.clone() } else { key_type.name_of(key)? };
                if !has(&key) {
                    return Err(Error::UnknownOverride(key.into()));
                }
                edit(Edit::Override { policy: policy.clone(), key, to: None });
            }
            Change::SetAccess { policy, key, to, now } => {
                self.plan_set_access((policy, key), to, *now, edit)?
            }
            Change::DeleteAccess { policy, key, now } => {
                edit(self.plan_delete_access((policy, key), *now)?)
            }
            Change::SetTier { policy, tier, values } => {
                let to = Some(self.get(policy)?.settings().rule.tidy(values)?.into());
                edit(Edit::Tier { policy: policy.clone(), name: tier.clone(), to });
            }
            Change::DeleteTier { policy, tier } => {
                if self.get(policy)?.tiers.get(tier).is_none() {
                    return Err(Error::UnknownTier(tier.to_string()));
                }
                edit(Edit::Tier { policy: policy.clone(), name: tier.clone(), to: None });
            }
            Change::LoadFile(file) => self.plan_file(file, edit),
            Change::Restore(restored) => self.plan_restore(restored, edit),
        }
        Ok(())
    }

    fn switch(&self, name: &SmolStr, rule: &Rule, keep_usage: bool) -> Result<Edit, Error> {
        let old = self.policies.get(name).map(|it| it.settings());
        let new =
            old.map_or(Policy::new(rule.clone()), |old| Policy { rule: rule.clone(), ..*old });
        match keep_usage {
            true if old.is_some_and(|old| !old.rule.carries_over_to(rule)) => {
                Err(Error::CannotKeepUsage)
            }
            true => Ok(self.put_policy(name, &new)),
            false => Ok(Edit::Policy { name: name.clone(), to: Some(PolicyRecord::fresh(new)) }),
        }
    }

    /// Gives a policy these settings, and keeps all the usage that can carry over.
    pub(super) fn put_policy(&self, name: &SmolStr, policy: &Policy) -> Edit {
        let old = self.policies.get(name).map(|it| &it.record);
        let record = match old.filter(|old| old.policy.key_type == policy.key_type) {
            None => PolicyRecord::fresh(policy.clone()),
            Some(old) => {
                let generation = generation_after((&old.policy.rule, old.generation), &policy.rule);
                PolicyRecord { policy: policy.clone(), epoch: old.epoch, generation }
            }
        };
        Edit::Policy { name: name.clone(), to: Some(record) }
    }

    pub(super) fn put_override(&self, policy: &SmolStr, key: &SmolStr, rule: &Rule) -> Edit {
        let old = self.policies.get(policy).map(|entry| entry.rule_for(key));
        let generation = old.map_or_else(Generation::fresh, |old| generation_after(old, rule));
        let to = Some(Override { rule: rule.clone(), generation });
        Edit::Override { policy: policy.clone(), key: key.clone(), to }
    }
}

/// Usage keeps its generation if it carries over to the `new` rule.
fn generation_after((old, generation): (&Rule, Generation), new: &Rule) -> Generation {
    if old.carries_over_to(new) { generation } else { Generation::fresh() }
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

/// For the log.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UseStrategy { policy, rule, keep_usage } => {
                write!(f, "UseStrategy {policy}: {rule} keep_usage={keep_usage}")
            }
            Self::SetPolicy { policy, to } => write!(f, "SetPolicy {policy}: {to}"),
            Self::UpdatePolicy { policy, update } => write!(f, "UpdatePolicy {policy}:{update}"),
            Self::DeletePolicy { policy } => write!(f, "DeletePolicy {policy}"),
            Self::SetOverride { policy, key, rule } => {
                write!(f, "SetOverride {policy} {}: {rule}", Quoted(key))
            }
            Self::DeleteOverride { policy, key } => {
                write!(f, "DeleteOverride {policy} {}", Quoted(key))
            }
            Self::SetTier { policy, tier, values } => write!(f, "SetTier {policy} {tier}:{values}"),
            Self::DeleteTier { policy, tier } => write!(f, "DeleteTier {policy} {tier}"),
            Self::SetAccess { policy, key, to, .. } => {
                write!(f, "SetAccess {policy} {}: {to}", Quoted(key))
            }
            Self::DeleteAccess { policy, key, .. } => {
                write!(f, "DeleteAccess {policy} {}", Quoted(key))
            }
            Self::LoadFile(file) => write!(f, "load of {} policies", file.policies().len()),
            Self::Restore(it) => write!(f, "Restore of {} policies", it.catalog.policies.len()),
        }
    }
}
