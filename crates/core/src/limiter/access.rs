//! The calls that read and change access lists.

use super::Limiter;
use crate::error::Error;
use crate::pipeline::{check_key, check_policy};
use crate::policy::{Access, AccessEntry, AccessRule, Change, EVERY_POLICY, IpRange, Tenure};
use crate::strategy::Micros;

/// The policy that `name` means, which here may be `*`.
pub fn check_list_name(name: &str) -> Result<&str, Error> {
    if name == EVERY_POLICY { Ok(name) } else { check_policy(name) }
}

impl Limiter {
    /// Blocks or exempts a key, for good or for `ttl`. Under an [`ip`](crate::KeyType::IP) policy it may be
    /// a range, and the narrowest entry wins. The policy `*` means every policy.
    ///
    /// An entry with a `ttl` lies over the key's others, which hold again when it ends.
    ///
    /// ```
    /// use limiter_core::strategy::TokenBucket;
    /// use limiter_core::{Access, KeyType, Limiter, Micros, Options, Policy, Reason};
    ///
    /// let (limiter, mut policy) = (Limiter::with_options(Options::default()), Policy::new(TokenBucket::new(10.0, 1.0)?));
    /// policy.key_type = KeyType::IP;
    /// limiter.set_policy("default", policy)?;
    /// limiter.set_access("*", "203.0.113.0/24", Access::Block, Micros::from_secs(3600), "a scraper")?;
    /// limiter.set_access("default", "203.0.113.7", Access::Exempt, None, "our monitor")?;
    ///
    /// assert_eq!(limiter.decide("203.0.113.9:5000")?.reason, Some(Reason::Blocked));
    /// assert!(limiter.decide("::ffff:203.0.113.7")?.exempt);
    /// # Ok::<(), limiter_core::Error>(())
    /// ```
    pub fn set_access(
        &self,
        policy: &str,
        key: &str,
        access: Access,
        ttl: impl Into<Option<Micros>>,
        note: &str,
    ) -> Result<(), Error> {
        let tenure = Tenure::new(ttl.into().map(Micros::as_secs_f64), note, self.now())?;
        self.change(&Self::to_set_access((policy, key), access, tenure)?).map(drop)
    }

    /// Takes a key or a range off the list of `policy`.
    pub fn delete_access(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.change(&Self::to_delete_access(policy, key, false)?).map(drop)
    }

    /// Ends the timed entries of a key or a range, and leaves any lasting one.
    pub fn delete_timed_access(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.change(&Self::to_delete_access(policy, key, true)?).map(drop)
    }

    /// The entries of `policy` that have not ended, in key order.
    pub fn access_entries(&self, policy: &str) -> Result<Vec<AccessEntry>, Error> {
        let (policy, snapshot) = (check_list_name(policy)?, self.snapshot());
        let entries = snapshot.catalog.access_list(policy)?.live_after("", self.now());
        Ok(entries.map(|(key, rule)| rule.to_entry(policy, key)).collect())
    }
}

#[doc(hidden)]
impl Limiter {
    /// Whether the list of `*` blocks `address` now.
    pub fn blocks_everywhere(&self, address: IpRange) -> bool {
        let (now, snapshot) = (self.now(), self.hold_catalog());
        snapshot
            .catalog
            .access_by_range(None, address, now)
            .is_some_and(|it| it.rule.access == Access::Block)
    }

    pub fn to_set_access(
        (policy, key): (&str, &str),
        access: Access,
        tenure: Tenure,
    ) -> Result<Change, Error> {
        let (policy, key) = (check_list_name(policy)?.into(), check_key(key)?.into());
        Ok(Change::SetAccess { policy, key, to: AccessRule { access, tenure } })
    }

    pub fn to_delete_access(policy: &str, key: &str, timed_only: bool) -> Result<Change, Error> {
        let (policy, key) = (check_list_name(policy)?.into(), check_key(key)?.into());
        Ok(Change::DeleteAccess { policy, key, timed_only })
    }
}
