//! Overrides: one key's own terms, which are laid over its policy's or its tier's.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::{CatalogEntry, Layer, Tenure};
use crate::error::Error;
use crate::rule::{Registry, Rule, Values};
use crate::strategy::Micros;

/// One key's own config. Clones share one copy.
#[derive(Clone, Debug, PartialEq)]
pub struct Override(pub Arc<OverrideTerms>);

#[derive(Debug, PartialEq)]
pub struct OverrideTerms {
    /// The rule that it made when it was set. That holds by itself under a policy of another strategy.
    pub rule: Rule,
    /// The values that it lists, if it takes the rest from the rule under it.
    pub listed: Option<Values>,
    pub tenure: Tenure,
}

impl Layer for Override {
    fn tenure(&self) -> &Tenure {
        &self.0.tenure
    }
}

impl Override {
    /// One that takes nothing from its policy.
    pub fn whole(rule: Rule, tenure: Tenure) -> Self {
        Self(Arc::new(OverrideTerms { rule, listed: None, tenure }))
    }

    /// One of `strategy` that lists these `values`. If the rule `under` it has that strategy, the rest are that
    /// rule's.
    pub fn new(
        strategy: &str,
        values: &Values,
        under: &Rule,
        tenure: Tenure,
        registry: &Registry,
    ) -> Result<Self, Error> {
        if strategy != under.name() {
            return Ok(Self::whole(registry.rule_of(strategy, values)?, tenure));
        }
        let rule = under.with_values(values)?;
        let all = rule.all_values();
        let listed = Some(all.only_those_in(values)).filter(|listed| *listed != all);
        Ok(Self(Arc::new(OverrideTerms { rule, listed, tenure })))
    }

    pub fn strategy(&self) -> &'static str {
        self.0.rule.name()
    }

    /// The rule that it makes of the one `under` it.
    pub(crate) fn over(&self, under: &Rule) -> Cow<'_, Rule> {
        let OverrideTerms { rule, listed, .. } = &*self.0;
        let listed = listed.as_ref().filter(|_| rule.strategy() == under.strategy());
        let made = listed.map(|it| under.cached(&self.0, |_| {}, || under.with_values(it)));
        made.and_then(Result::ok).map_or(Cow::Borrowed(rule), Cow::Owned)
    }

    /// The values that a config file must list to mean the same, under a policy with this rule.
    pub fn values_under(&self, policy: &Rule) -> Values {
        let OverrideTerms { rule, listed, .. } = &*self.0;
        let inherits = || policy.with_values(&rule.values()).is_ok_and(|it| it != *rule);
        match listed {
            _ if rule.name() != policy.name() => rule.values(),
            Some(listed) => listed.clone(),
            None if inherits() => rule.all_values(),
            None => rule.values(),
        }
    }

    pub(super) fn means_the_same(&self, other: &Self, policy: &Rule) -> bool {
        self == other
            || self.strategy() == other.strategy()
                && self.values_under(policy) == other.values_under(policy)
    }
}

/// Its strategy and what it lists, as on the command line.
impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.listed {
            Some(listed) => write!(f, "{}{listed}{}", self.strategy(), self.tenure()),
            None => write!(f, "{}{}", self.0.rule, self.tenure()),
        }
    }
}

impl CatalogEntry {
    /// The rule that the overrides of `key` make of `base`, which is the policy's or a tier's, if it has any.
    pub(crate) fn overridden<'a>(
        &'a self,
        key: &str,
        base: &Rule,
        now: impl FnOnce() -> Micros,
    ) -> Option<Cow<'a, Rule>> {
        let lasting = self.overrides.lasting.get(key).map(|it| it.over(base));
        let timed = self.overrides.timed.contains_key(key).then(now);
        let Some(timed) = timed.and_then(|now| self.overrides.timed_layers(key, now).next()) else {
            return lasting;
        };
        let lasting = lasting.filter(|it| it.name() == timed.strategy());
        Some(timed.over(lasting.as_deref().unwrap_or(base)))
    }

    /// The rule for a request of `key` that names no tier.
    pub fn rule_for(&self, key: &str, now: Micros) -> Cow<'_, Rule> {
        self.rule_in_tier(key, "", now)
    }

    /// The same for one that names `tier`.
    pub fn rule_in_tier(&self, key: &str, tier: &str, now: Micros) -> Cow<'_, Rule> {
        let base = self.tier(tier).unwrap_or(&self.settings().rule);
        self.overridden(key, base, || now).unwrap_or(Cow::Borrowed(base))
    }

    /// Each rule that `key` has, or gets when one of its overrides ends or is deleted.
    pub(super) fn rules_for<'a>(&'a self, key: &'a str) -> impl Iterator<Item = Cow<'a, Rule>> {
        let ends = self.overrides.layers(key, Micros::ZERO).filter_map(|it| it.tenure().ends_at);
        let overridden = [Micros::ZERO].into_iter().chain(ends).map(|at| self.rule_for(key, at));
        [Cow::Borrowed(&self.settings().rule)].into_iter().chain(overridden)
    }
}
