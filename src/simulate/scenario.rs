//! The limits that are to be tried.

use std::sync::Arc;

use anyhow::ensure;
use limiter_core::policy::{FilePolicy, FileSource, PolicyFile};
use limiter_core::rule::Rule;

use crate::check::{Check, Limit};

pub(crate) struct Scenario {
    /// What a report calls it.
    pub(crate) name: String,
    pub(crate) check: Check,
    pub(super) policies: Arc<PolicyFile>,
}

impl Scenario {
    pub(crate) fn new(name: String, policies: PolicyFile, check: Check) -> anyhow::Result<Self> {
        let scenario = Self { name, check, policies: Arc::new(policies) };
        for (_, FilePolicy { policy, .. }) in scenario.limits() {
            let strategy = policy.rule.name();
            ensure!(
                !policy.rule.leases(),
                "{strategy} cannot be simulated: a log does not say how long each lease was held"
            );
        }
        Ok(scenario)
    }

    /// The check's limits in order, each with its policy.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (&Limit, &FilePolicy)> {
        self.check
            .limits
            .iter()
            .filter_map(|it| Some((it, &**self.policies.policies().get(&it.policy)?)))
    }

    /// The same scenario with another `rule`, for one that flags have made.
    pub(super) fn with_only(self, rule: Rule) -> Self {
        Self { policies: Arc::new(PolicyFile::of_one(rule, FileSource::Flags)), ..self }
    }
}
