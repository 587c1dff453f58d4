//! Seeing how a key stands, with the rule that it is under.

use super::screen::{apply_access, in_group, normalise};
use super::{Limiter, Request};
use crate::error::Error;
use crate::policy::{AccessEntry, Listing};
use crate::rule::Rule;
use crate::step::{Action, Answer, Source};
use crate::strategy::{Lease, Micros};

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
    pub(crate) degraded: bool,
    /// It differs from `at` if the request brought a time.
    pub(crate) clock_time: Micros,
}

/// What the policies say of a key, whatever its usage.
struct Terms {
    key: String,
    rule: Rule,
    listed: Option<(AccessEntry, Listing)>,
    now: Micros,
}

/// A request that only looks at its key, and the terms that were in force before it was decided.
pub(crate) struct Inspection<'a> {
    pub(crate) request: Request<'a>,
    terms: Terms,
}

impl Limiter {
    /// How the request's key stands under its policy, tier and options. It changes nothing.
    ///
    /// ```
    /// use limiterd::strategy::CalendarWindow;
    /// use limiterd::{Limiter, Request};
    ///
    /// let limiter = Limiter::with_strategy(CalendarWindow::new(1000, "month")?, Default::default());
    /// limiter.set_tier("", "pro", [("limit", 100_000.0)], [])?;
    ///
    /// let acme = Request::new("acme").tier("pro").options(&[("anchor", "2026-01-31")]);
    /// assert!(!limiter.decide(acme.clone().cost(5).request_id("order-7"))?.duplicate);
    /// assert!(limiter.decide(acme.clone().cost(5).request_id("order-7"))?.duplicate);
    /// let page = limiter.inspect(acme)?;
    /// assert_eq!((page.used, page.limit), (5, 100_000));
    /// # Ok::<(), limiterd::Error>(())
    /// ```
    pub fn inspect<'a>(&self, request: impl Into<Request<'a>>) -> Result<KeyView, Error> {
        let request = request.into();
        loop {
            let inspection = self.start_inspection(&request)?;
            let answer = self.decide(inspection.request.clone())?;
            if let Some(view) = self.finish_inspection(inspection, answer)? {
                return Ok(view);
            }
        }
    }

    pub(crate) fn start_inspection<'a>(
        &self,
        request: &Request<'a>,
    ) -> Result<Inspection<'a>, Error> {
        let request = request.clone().action(Action::Inspect).cost(0).request_id("");
        Ok(Inspection { terms: self.terms_for(&request)?, request })
    }

    /// Gives nothing if the terms have changed meanwhile, since the answer may then be under either.
    pub(crate) fn finish_inspection(
        &self,
        Inspection { request, terms: before }: Inspection,
        mut answer: Answer,
    ) -> Result<Option<KeyView>, Error> {
        let Terms { key, rule, listed, now } = self.terms_for(&request)?;
        listed.iter().for_each(|(_, listing)| apply_access(&mut answer, listing, now));
        Ok((rule.is_clone_of(&before.rule) && key == before.key).then(|| KeyView {
            key,
            rule,
            source: answer.source,
            limit: answer.limit,
            window: answer.window,
            used: answer.used,
            remaining: answer.remaining,
            reset_after: answer.reset_after,
            retry_after: answer.available_after(),
            at: answer.decided_at,
            degraded: answer.degraded,
            clock_time: now,
            access: listed.map(|(entry, _)| entry),
            leases: answer.leases.map(|leases| *leases).unwrap_or_default(),
        }))
    }

    fn terms_for(&self, request: &Request) -> Result<Terms, Error> {
        let (call, in_force, now) =
            (self.check(request)?, self.memory.in_force(), self.memory.now());
        let policy = in_force.get(call.policy)?;
        let (address, group) = normalise(policy, call)?;
        let listed = in_force.listed(policy, call, address, now);
        let listed = listed.map(|it| (it.to_entry(call.policy, call.key), it.listing.clone()));
        let call = in_group(call, &group);
        Ok(Terms { key: call.key.into(), rule: in_force.rule_for(&call)?, listed, now })
    }
}
