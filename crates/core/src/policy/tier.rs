//! Tiers: named changes to a policy's config, which a request picks among.

use std::sync::{Arc, OnceLock};

use super::{Catalog, CatalogEntry};
use crate::error::Error;
use crate::rule::{Rule, Values};
use crate::strategy::ConfigError;
use crate::tier_name::TierName;

pub(crate) const MAX_TIERS: usize = 100;

#[derive(Clone)]
pub struct Tier {
    /// What it changes in its policy's config.
    pub values: Arc<Values>,
    /// The values laid over the policy's rule. A change that would make this an error is refused, but
    /// a retired policy can return with another strategy, and repairing a store can join two changes. The tier then
    /// counts as unknown.
    pub(super) rule: Result<Rule, Box<ConfigError>>,
    /// It is made when a request first names the tier, so a file that is only compared leaves nothing behind.
    name: OnceLock<TierName>,
}

impl PartialEq for Tier {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values && self.rule == other.rule
    }
}

impl Tier {
    pub(super) fn new(values: Arc<Values>, policy: &Rule) -> Self {
        Self { rule: policy.varied(&values).map_err(Box::new), values, name: OnceLock::new() }
    }
}

pub fn check_tier_count(tiers: usize) -> Result<(), Error> {
    if tiers <= MAX_TIERS { Ok(()) } else { Err(Error::TooMany(MAX_TIERS, "tiers in a policy")) }
}

impl CatalogEntry {
    /// The rule of the tier `name`, if it has one.
    pub fn tier(&self, name: &str) -> Option<&Rule> {
        self.tiers.get(name)?.rule.as_ref().ok()
    }

    /// The same with its name, for a key to remember.
    pub(crate) fn named_tier(&self, name: &str) -> Option<(&Rule, TierName)> {
        let tier = self.tiers.get(name)?;
        Some((tier.rule.as_ref().ok()?, *tier.name.get_or_init(|| TierName::new(name))))
    }
}

impl Catalog {
    /// Refuses the catalog `next` if `policy` has too many tiers there, or one that has stopped fitting.
    pub(super) fn check_tiers(&self, policy: &str, next: &Catalog) -> Result<(), Error> {
        let Some(entry) = next.policies.get(policy) else { return Ok(()) };
        // Nobody could have deleted the tier of a policy that was retired, so that must not keep it from returning.
        let is_excused = |name| {
            let old = self.policies.get(policy).map(|it| it.tiers.get(name));
            old.is_none_or(|tier| tier.is_some_and(|it| it.rule.is_err()))
        };
        for (name, tier) in &entry.tiers {
            if let Err(cause) = &tier.rule
                && !is_excused(name)
            {
                let (policy, tier, cause) = (policy.into(), name.to_string(), cause.clone());
                return Err(Error::TierDoesNotFit { policy, tier, cause });
            }
        }
        let old_count = self.policies.get(policy).map_or(0, |it| it.tiers.len());
        if entry.tiers.len() > old_count { check_tier_count(entry.tiers.len()) } else { Ok(()) }
    }
}
