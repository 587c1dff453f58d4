//! The calls that read and change policies. Each change appears whole, for all threads at once.

use super::Limiter;
use crate::error::Error;
use crate::pipeline::{check_key, check_policy, check_tier};
use crate::policy::{Change, DEFAULT_POLICY, Policy, check_id_ttl};
use crate::rule::{ConfigValue, Rule, Values};

impl Limiter {
    /// Switches the `default` policy to the strategy `name`. Every key starts fresh.
    pub fn use_strategy<'a>(
        &self,
        name: &str,
        config: impl IntoIterator<Item = (&'a str, impl Into<ConfigValue<'a>>)>,
    ) -> Result<(), Error> {
        self.switch_policy(DEFAULT_POLICY, self.registry().rule(name, config)?)
    }

    /// Creates a policy, or gives it another rule. Every key starts fresh, overridden ones too.
    pub fn switch_policy(&self, name: &str, rule: impl Into<Rule>) -> Result<(), Error> {
        let (policy, rule) = (check_policy(name)?.into(), rule.into());
        self.change_and_free(&Change::UseStrategy { policy, rule, keep_usage: false })
    }

    /// Creates a policy, or changes its rule and settings. What keys have used stays used, unless the
    /// strategy, the window or the key type changes.
    pub fn set_policy(&self, name: &str, policy: Policy) -> Result<(), Error> {
        check_id_ttl(policy.id_ttl.as_secs_f64())?;
        self.change_and_free(&Change::SetPolicy { policy: check_policy(name)?.into(), to: policy })
    }

    /// Deletes a policy, with its tiers, overrides, access list and usage.
    pub fn delete_policy(&self, name: &str) -> Result<(), Error> {
        self.change_and_free(&Change::DeletePolicy { policy: check_policy(name)?.into() })
    }

    /// Gives one key a rule of its own. Its usage stays if it can carry over.
    pub fn set_override(
        &self,
        policy: &str,
        key: &str,
        rule: impl Into<Rule>,
    ) -> Result<(), Error> {
        let (policy, key) = (check_policy(policy)?.into(), check_key(key)?.into());
        self.change_and_free(&Change::SetOverride { policy, key, rule: rule.into() })
    }

    /// Puts a key back under its policy. Its usage stays if it can carry over.
    pub fn delete_override(&self, policy: &str, key: &str) -> Result<(), Error> {
        let (policy, key) = (check_policy(policy)?.into(), check_key(key)?.into());
        self.change_and_free(&Change::DeleteOverride { policy, key })
    }

    /// Gives a policy a tier: numbers and options that are laid over its own, for the requests that
    /// name the tier. Usage must carry over between the two.
    pub fn set_tier<'a>(
        &self,
        policy: &str,
        tier: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), Error> {
        let (policy, tier) = (check_policy(policy)?.into(), check_tier(tier)?.into());
        self.change(&Change::SetTier { policy, tier, values: Values::new(config, options) })
            .map(drop)
    }

    /// Deletes a tier. Requests that still name it are decided by the policy's own config.
    pub fn delete_tier(&self, policy: &str, tier: &str) -> Result<(), Error> {
        let (policy, tier) = (check_policy(policy)?.into(), check_tier(tier)?.into());
        self.change(&Change::DeleteTier { policy, tier }).map(drop)
    }

    /// A policy's tiers in name order, each with the rule that it makes of the policy's.
    pub fn tiers(&self, policy: &str) -> Result<Vec<(String, Rule)>, Error> {
        let snapshot = self.snapshot();
        let entry = snapshot.catalog.get(check_policy(policy)?)?;
        let names = entry.tiers.keys();
        Ok(names.filter_map(|name| Some((name.to_string(), entry.tier(name)?.clone()))).collect())
    }

    /// The policies, in name order.
    pub fn policies(&self) -> Vec<(String, Policy)> {
        let snapshot = self.snapshot();
        let all = snapshot.catalog.policies.iter();
        all.map(|(name, entry)| (name.to_string(), entry.settings().clone())).collect()
    }

    /// A policy's overrides, in key order.
    pub fn overrides(&self, policy: &str) -> Result<Vec<(String, Rule)>, Error> {
        let snapshot = self.snapshot();
        let all = snapshot.catalog.get(check_policy(policy)?)?.overrides.iter();
        Ok(all.map(|(key, it)| (key.to_string(), it.rule.clone())).collect())
    }

    /// A program may never call `sweep`, so the keys that its change starts fresh are freed at once.
    fn change_and_free(&self, change: &Change) -> Result<(), Error> {
        self.change(change).map(|_| self.memory.free_retired_keys())
    }
}
