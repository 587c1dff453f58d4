//! The calls that read and change policies. Each change appears whole, for all threads at once.

use super::Limiter;
use crate::error::Error;
use crate::pipeline::{check_key, check_policy, check_tier};
use crate::policy::{
    Change, DEFAULT_POLICY, OnSwitch, Override, Policy, PolicySettings, Tenure, check_id_ttl,
};
use crate::rule::{ConfigValue, Rule, Values};
use crate::strategy::Micros;

impl Limiter {
    /// Switches the `default` policy to the strategy `name`. Every key starts unused.
    pub fn use_strategy<'a>(
        &self,
        name: &str,
        config: impl IntoIterator<Item = (&'a str, impl Into<ConfigValue<'a>>)>,
    ) -> Result<(), Error> {
        self.switch_policy(DEFAULT_POLICY, self.registry().rule(name, config)?)
    }

    /// Creates a policy, or gives it another rule. Every key starts unused, overridden ones too, and what
    /// they had is set aside for [`undo`](Self::undo).
    pub fn switch_policy(&self, name: &str, rule: impl Into<Rule>) -> Result<(), Error> {
        let (policy, rule) = (check_policy(name)?.into(), rule.into());
        self.change_and_free(&Change::UseStrategy { policy, rule, usage: OnSwitch::StartFresh })
    }

    /// Creates a policy, or changes its rule and settings. What keys have used stays used. If the
    /// strategy, the window or the key type changes, it is set aside until that changes back.
    pub fn set_policy(&self, name: &str, policy: Policy) -> Result<(), Error> {
        check_id_ttl(policy.id_ttl.as_secs_f64())?;
        self.change_and_free(&Change::SetPolicy { policy: check_policy(name)?.into(), to: policy })
    }

    /// Changes only the numbers and options that `config` names. It cannot change the window or the period.
    pub fn update_policy<'a>(
        &self,
        name: &str,
        config: impl IntoIterator<Item = (&'a str, impl Into<ConfigValue<'a>>)>,
    ) -> Result<(), Error> {
        let (policy, values) = (check_policy(name)?.into(), self.values_under(name, config)?);
        self.change_and_free(&Change::UpdatePolicy {
            policy,
            settings: PolicySettings::default(),
            values,
        })
    }

    /// Deletes a policy. Its tiers, overrides, access list and usage are set aside for [`undo`](Self::undo).
    pub fn delete_policy(&self, name: &str) -> Result<(), Error> {
        self.change_and_free(&Change::DeletePolicy {
            policy: check_policy(name)?.into(),
            erase: false,
        })
    }

    /// Deletes a policy for good, and frees all its usage.
    pub fn erase_policy(&self, name: &str) -> Result<(), Error> {
        self.change_and_free(&Change::DeletePolicy {
            policy: check_policy(name)?.into(),
            erase: true,
        })
    }

    /// Puts back the rule and the usage from before a policy's latest switch or deletion. An undo of a switch is a
    /// switch itself, so a second one takes back the first.
    ///
    /// ```
    /// let limiter = limiter_core::Limiter::new("calendar-window", [("limit", "1000"), ("period", "month")])?;
    /// limiter.decide(limiter_core::Request::new("acme").cost(900))?;
    /// limiter.use_strategy("calendar-window", [("limit", "2000"), ("period", "month")])?;
    /// limiter.undo("default")?;
    /// limiter.update_policy("default", [("limit", 2000.0)])?;
    /// assert_eq!(limiter.inspect("acme")?.remaining, 1100);
    /// # Ok::<(), limiter_core::Error>(())
    /// ```
    pub fn undo(&self, name: &str) -> Result<(), Error> {
        self.change_and_free(&Change::Undo { policy: check_policy(name)?.into() })
    }

    /// Gives one key a whole rule of its own. Its usage stays if it can carry over, and is else set aside.
    pub fn set_override(
        &self,
        policy: &str,
        key: &str,
        rule: impl Into<Rule>,
    ) -> Result<(), Error> {
        let (policy, key) = (check_policy(policy)?.into(), check_key(key)?.into());
        let to = Override::whole(rule.into(), Tenure::default());
        self.change_and_free(&Change::SetOverride { policy, key, to })
    }

    /// Gives one key an override that lists only what differs from its policy or tier, for good or for `ttl`.
    /// A timed one lies over a lasting one.
    pub fn set_override_with<'a>(
        &self,
        policy: &str,
        key: &str,
        config: impl IntoIterator<Item = (&'a str, impl Into<ConfigValue<'a>>)>,
        ttl: impl Into<Option<Micros>>,
        note: &str,
    ) -> Result<(), Error> {
        let (values, ttl_sec) =
            (self.values_under(policy, config)?, ttl.into().map(Micros::as_secs_f64));
        let tenure = Tenure::new(ttl_sec, note, self.now())?;
        self.change_and_free(&self.to_set_override((policy, key), None, &values, tenure)?)
    }

    /// Puts a key back under its policy, with the usage that it has there.
    pub fn delete_override(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.change_and_free(&Self::to_delete_override(policy, key, false)?)
    }

    /// Ends the timed overrides of a key, and leaves any lasting one.
    pub fn delete_timed_override(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.change_and_free(&Self::to_delete_override(policy, key, true)?)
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

    /// A policy's overrides in key order, each with the rule that it makes of the policy's.
    pub fn overrides(&self, policy: &str) -> Result<Vec<(String, Rule)>, Error> {
        let (snapshot, now) = (self.snapshot(), self.now());
        let entry = snapshot.catalog.get(check_policy(policy)?)?;
        let rule_of = |key| entry.overridden(key, &entry.settings().rule, || now);
        let keys = entry.overrides.keys_after("");
        Ok(keys.filter_map(|key| Some((key.to_string(), rule_of(key)?.into_owned()))).collect())
    }

    /// Sorts a `config` into the numbers and options of the strategy that `policy` has.
    fn values_under<'a>(
        &self,
        policy: &str,
        config: impl IntoIterator<Item = (&'a str, impl Into<ConfigValue<'a>>)>,
    ) -> Result<Values, Error> {
        let names =
            self.snapshot().catalog.get(check_policy(policy)?)?.settings().rule.info().names;
        let config = config.into_iter().map(|(name, value)| (name, value.into()));
        Ok(Values::sorted(config, |it| names.option(it).is_some())?)
    }

    /// A program may never call `sweep`, so the keys that its change erases are freed at once.
    fn change_and_free(&self, change: &Change) -> Result<(), Error> {
        self.change(change).map(|_| self.memory.free_erased_keys())
    }
}

#[doc(hidden)]
impl Limiter {
    /// With no `strategy`, it is the one that the policy has now.
    pub fn to_set_override(
        &self,
        (policy, key): (&str, &str),
        strategy: Option<&str>,
        values: &Values,
        tenure: Tenure,
    ) -> Result<Change, Error> {
        let (policy, key, snapshot) = (check_policy(policy)?, check_key(key)?, self.snapshot());
        let entry = snapshot.catalog.get(policy)?;
        let own = &entry.settings().rule;
        let strategy = strategy.unwrap_or(own.name());
        // At the end of time, only a lasting override is left.
        let lasting = entry.rule_for(&entry.settings().key_type.name_of(key)?, Micros::NEVER);
        let under =
            if tenure.ends_at.is_some() && lasting.name() == strategy { &*lasting } else { own };
        let to = Override::new(strategy, values, under, tenure, self.registry())?;
        Ok(Change::SetOverride { policy: policy.into(), key: key.into(), to })
    }

    pub fn to_delete_override(policy: &str, key: &str, timed_only: bool) -> Result<Change, Error> {
        let (policy, key) = (check_policy(policy)?.into(), check_key(key)?.into());
        Ok(Change::DeleteOverride { policy, key, timed_only })
    }
}
