//! The limits that are to be tried.

use std::sync::Arc;

use anyhow::ensure;
use limiter_core::Error;
use limiter_core::policy::{FilePolicy, PolicyFile};
use limiter_core::rule::Rule;

use crate::check::{Check, Limit};
use crate::config::ConfigFile;

pub(crate) struct Plan {
    /// What a report calls it.
    pub(crate) name: String,
    pub(crate) check: Check,
    pub(super) policies: Arc<PolicyFile>,
}

impl Plan {
    pub(crate) fn new(name: String, policies: PolicyFile, check: Check) -> anyhow::Result<Self> {
        let plan = Self { name, check, policies: Arc::new(policies) };
        for (_, FilePolicy { policy, .. }) in plan.limits() {
            let strategy = policy.rule.name();
            ensure!(
                !policy.rule.leases(),
                "{strategy} cannot be simulated: a log does not say how long each lease was held"
            );
        }
        Ok(plan)
    }

    /// The check's limits in order, each with its policy.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (&Limit, &FilePolicy)> {
        self.check
            .limits
            .iter()
            .filter_map(|it| Some((it, self.policies.policies().get(&it.policy)?)))
    }

    /// For a plan that flags have made: the same with another `rule`.
    pub(super) fn with_only(self, rule: Rule) -> Result<Self, Error> {
        Ok(Self { policies: Arc::new(ConfigFile::of_one(rule)?.policies), ..self })
    }
}
