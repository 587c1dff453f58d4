//! From an operator's change to the edits that carry it out.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{Catalog, Edit, Generation, MAX_OVERRIDES, MAX_POLICIES, OnStoreError, Override};
use super::{Policy, PolicyFile, Settings};
use crate::limiter::{Error, Rule};
use crate::text::Quoted;

#[derive(Clone, Debug)]
pub(crate) enum Change {
    UseStrategy { policy: String, rule: Rule, keep_usage: bool },
    UpdatePolicy { policy: String, shadow: Option<bool>, on_store_error: Option<OnStoreError> },
    DeletePolicy { policy: String },
    SetOverride { policy: String, key: String, rule: Rule },
    DeleteOverride { policy: String, key: String },
    LoadFile(Arc<PolicyFile>),
}

impl Catalog {
    pub(crate) fn plan(&self, change: &Change) -> Result<Vec<Edit>, Error> {
        let edit = match change {
            Change::LoadFile(file) => return self.plan_file(file),
            Change::UseStrategy { policy, rule, keep_usage } => {
                put_policy(policy, self.switched(policy, rule, *keep_usage)?)
            }
            Change::UpdatePolicy { policy, shadow, on_store_error } => {
                let mut updated = Policy::clone(&self.get(policy)?.policy);
                let settings = &mut updated.settings;
                settings.shadow = shadow.unwrap_or(settings.shadow);
                settings.on_store_error = on_store_error.unwrap_or(settings.on_store_error);
                put_policy(policy, updated)
            }
            Change::DeletePolicy { policy } => {
                self.get(policy)?;
                Edit::Policy { name: policy.clone(), to: None }
            }
            Change::SetOverride { policy, key, rule } => {
                let is_new = !self.get(policy)?.overrides.contains_key(key);
                check_counts(0, self.override_count + usize::from(is_new))?;
                self.put_override(policy, key, rule)
            }
            Change::DeleteOverride { policy, key } => {
                if !self.get(policy)?.overrides.contains_key(key) {
                    return Err(Error::UnknownOverride(key.clone()));
                }
                Edit::Override { policy: policy.clone(), key: key.clone(), to: None }
            }
        };
        Ok(vec![edit])
    }

    /// The edits that add the internal policies in `wanted`, and those that remove the others.
    /// Their generation is fixed, so that every daemon on a store files their usage alike.
    pub(crate) fn plan_internal(
        &self,
        wanted: &BTreeMap<Arc<str>, Rule>,
    ) -> (Vec<Edit>, Vec<Edit>) {
        let added = wanted.iter().map(|(name, rule)| {
            let (epoch, generation) = Default::default();
            put_policy(name, Policy { settings: Settings::new(rule.clone()), epoch, generation })
        });
        let unwanted = self.internal_names().filter(|name| !wanted.contains_key(name.as_str()));
        let removed = unwanted.map(|name| Edit::Policy { name: name.clone(), to: None });
        (added.collect(), removed.collect())
    }

    fn switched(&self, name: &str, rule: &Rule, keep_usage: bool) -> Result<Policy, Error> {
        let Some(Policy { settings, .. }) = self.policies.get(name).map(|it| &*it.policy) else {
            check_counts(self.policies.len() + 1, 0)?;
            return Ok(Policy::fresh(Settings::new(rule.clone())));
        };
        if keep_usage && !settings.rule.carries_over_to(rule) {
            return Err(Error::CannotKeepUsage);
        }
        let settings = Settings { rule: rule.clone(), ..*settings };
        Ok(if keep_usage { self.retuned(name, settings) } else { Policy::fresh(settings) })
    }

    /// The policy with new settings, keeping all the usage that can carry over.
    pub(super) fn retuned(&self, name: &str, settings: Settings) -> Policy {
        let Some(old) = self.policies.get(name).map(|it| &it.policy) else {
            return Policy::fresh(settings);
        };
        let generation = carried((&old.settings.rule, old.generation), &settings.rule);
        Policy { settings, epoch: old.epoch, generation }
    }

    pub(super) fn put_override(&self, policy: &str, key: &str, rule: &Rule) -> Edit {
        let old = self.policies.get(policy).map(|listing| listing.in_force(key));
        let generation = old.map_or_else(Generation::fresh, |old| carried(old, rule));
        let to = Some(Override { rule: rule.clone(), generation });
        Edit::Override { policy: policy.into(), key: key.into(), to }
    }
}

fn carried((old, generation): (&Rule, Generation), new: &Rule) -> Generation {
    if old.carries_over_to(new) { generation } else { Generation::fresh() }
}

/// The edit that makes a new policy with the default settings.
pub(crate) fn create(name: &str, rule: Rule) -> Edit {
    put_policy(name, Policy::fresh(Settings::new(rule)))
}

pub(super) fn put_policy(name: &str, policy: Policy) -> Edit {
    Edit::Policy { name: name.into(), to: Some(Arc::new(policy)) }
}

pub(super) fn check_counts(policies: usize, overrides: usize) -> Result<(), Error> {
    if policies > MAX_POLICIES {
        Err(Error::TooMany(MAX_POLICIES, "policies"))
    } else if overrides > MAX_OVERRIDES {
        Err(Error::TooMany(MAX_OVERRIDES, "overrides"))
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
            Self::UpdatePolicy { policy, shadow, on_store_error } => {
                write!(f, "UpdatePolicy {policy}:")?;
                shadow.map_or(Ok(()), |shadow| write!(f, " shadow={shadow}"))?;
                on_store_error.map_or(Ok(()), |it| write!(f, " on_store_error={}", it.name()))
            }
            Self::DeletePolicy { policy } => write!(f, "DeletePolicy {policy}"),
            Self::SetOverride { policy, key, rule } => {
                write!(f, "SetOverride {policy} {}: {rule}", Quoted(key))
            }
            Self::DeleteOverride { policy, key } => {
                write!(f, "DeleteOverride {policy} {}", Quoted(key))
            }
            Self::LoadFile(file) => write!(f, "load of {} policies", file.policies().len()),
        }
    }
}
