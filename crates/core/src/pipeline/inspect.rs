//! Seeing how a key stands, with the rule that it is under.

use super::prepare::apply_access;
use super::{Answers, InFlight, Prepared};
use crate::error::Error;
use crate::policy::{AccessEntry, AccessMatch, AccessRule, Layer, Tenure};
use crate::rule::Rule;
use crate::step::{Inspected, Source};
use crate::strategy::{Lease, Micros, Period};

/// How a key stands, as a usage page would show it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyView {
    /// What its usage goes by: the key itself, or an address's group.
    pub key: String,
    /// The strategy, config and options in force for it.
    pub rule: Rule,
    /// Where those come from.
    pub source: Source,
    /// The tier of its last counted call, or empty.
    pub last_tier: String,
    /// The limit or capacity, rounded down.
    pub limit: u64,
    /// The window, or capacity ÷ rate.
    pub window: Micros,
    /// What it has used, rounded up. That is above the limit while it is overdrawn.
    pub used: u64,
    /// The largest cost that would be allowed now.
    pub remaining: u64,
    /// The time until it is the same as a new key.
    pub reset_after: Micros,
    /// If a cost of 1 would be denied: when it will fit, unless it never will.
    pub retry_after: Option<Micros>,
    /// The time that all this is as of.
    pub at: Micros,
    /// The access entry that decides for it. `remaining` and the waits allow for that.
    pub access: Option<AccessEntry>,
    /// Up to 100 of the leases that it holds, the first to end first.
    pub leases: Vec<Lease>,
    /// Under `calendar-window`, its finished periods, newest first. They go back to the oldest that is kept and in
    /// which it used anything.
    pub periods: Vec<Period>,
    /// As in [`Answer`](crate::Answer).
    #[doc(hidden)]
    pub credit: Option<u64>,
    /// Whether the usual state could not be used.
    pub degraded: bool,
    /// The time by the limiter's clock. It differs from `at` if the request brought a time.
    pub clock_time: Micros,
    /// Its policy is a shadow, and so denies nothing.
    pub shadow: bool,
    /// When its topmost override ends, why it is there, and who set it.
    #[doc(hidden)]
    pub override_tenure: Option<Tenure>,
}

/// What the policies say of a key that is being inspected, whatever its usage.
pub(super) struct Subject {
    key: String,
    rule: Rule,
    listed: Option<(AccessEntry, AccessRule)>,
    override_tenure: Option<Tenure>,
    shadow: bool,
    now: Micros,
}

impl Subject {
    pub(super) fn new(call: &Prepared, listed: Option<AccessMatch>, now: Micros) -> Self {
        let listed = listed.map(|it| (it.to_entry(&call.policy.name, &call.key), it.rule.clone()));
        let topmost = call.policy.overrides.layers(&call.key, now).next();
        let (key, override_tenure) = (call.key.to_string(), topmost.map(|it| it.tenure().clone()));
        let shadow = call.policy.settings().shadow;
        Self { key, rule: Rule::clone(&call.rule), listed, override_tenure, shadow, now }
    }
}

impl InFlight {
    /// In place of `finish`, for one request that is an [inspection](super::Request::inspection).
    pub fn finish_inspection(mut self, decided: Answers) -> Result<KeyView, Error> {
        let mut answer = self.finish(decided).into_only()?;
        let subject = self.items.pop().and_then(|item| item.subject);
        let Subject { key, rule, listed, override_tenure, shadow, now } =
            *subject.ok_or_else(|| Error::invalid("the request", "is no inspection"))?;
        listed.iter().for_each(|(_, rule)| apply_access(&mut answer, rule, now));
        let Inspected { leases, tier, periods, .. } = *answer.inspected.take().unwrap_or_default();
        Ok(KeyView {
            key,
            rule,
            source: answer.source,
            limit: answer.limit,
            window: answer.window,
            last_tier: tier.into(),
            periods,
            credit: answer.credit,
            used: answer.used,
            remaining: answer.remaining,
            reset_after: answer.reset_after,
            retry_after: answer.available_after(),
            at: answer.decided_at,
            degraded: answer.degraded,
            clock_time: now,
            access: listed.map(|(entry, _)| entry),
            shadow,
            override_tenure,
            leases,
        })
    }
}
