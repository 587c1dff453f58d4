//! The library's calls that spend and give back. Each takes the [pipeline](crate::pipeline) to memory.

use super::Limiter;
use crate::error::Error;
use crate::pipeline::{Answers, Batch, InFlight, KeyView, Mode, Request, Settled, Settlement};
use crate::step::{Action, Answer};
use crate::strategy::{LeaseId, Micros};

impl Limiter {
    /// Decides one request of `key` under the `default` policy, at the time `now` or, given `None`,
    /// by the clock. For anything more, see [`decide`](Self::decide).
    pub fn allow(&self, key: &str, now: impl Into<Option<Micros>>) -> Result<Answer, Error> {
        self.decide(Request::new(key).at(now))
    }

    /// Decides a request, and counts it if it is allowed.
    pub fn decide<'a>(&self, request: impl Into<Request<'a>>) -> Result<Answer, Error> {
        self.decide_each(&[request.into()])?.into_only()
    }

    /// Decides up to 1,000 requests in order, each by itself.
    pub fn decide_each(&self, requests: &[Request]) -> Result<Batch, Error> {
        self.run(requests, Mode::Each).map(|(in_flight, decided)| in_flight.finish(decided))
    }

    /// Counts up to 1,000 requests if all of them are allowed, and else none.
    ///
    /// Requests for one policy and key must share a time, a tier, a priority and options, and are decided as one
    /// summed cost. Those that fitted in a denied batch get
    /// [`Reason::BatchDenied`](crate::Reason::BatchDenied).
    pub fn decide_all_or_nothing(&self, requests: &[Request]) -> Result<Batch, Error> {
        self.run(requests, Mode::AllOrNothing).map(|(in_flight, decided)| in_flight.finish(decided))
    }

    /// Counts a cost that is known only afterwards, even past the limit.
    pub fn charge<'a>(&self, request: impl Into<Request<'a>>) -> Result<Answer, Error> {
        self.decide(request.into().action(Action::Charge))
    }

    /// Gives back up to the request's cost. With the `decided_at` of what was counted as
    /// `charged_at`, a late refund cannot free a later window; without, the newest usage is given back.
    ///
    /// A refund of a call's whole cost, under that call's request id, undoes it: a retry is decided afresh.
    pub fn refund<'a>(
        &self,
        request: impl Into<Request<'a>>,
        charged_at: impl Into<Option<Micros>>,
    ) -> Result<Answer, Error> {
        self.decide(request.into().action(Action::Refund { charged_at: charged_at.into() }))
    }

    /// Applies up to 1,000 charges and refunds, each of those with its `charged_at`. If one fails, none is applied.
    pub fn settle(
        &self,
        charges: &[Request],
        refunds: &[(Request, Option<Micros>)],
    ) -> Result<Settled, Error> {
        let refunds = refunds
            .iter()
            .cloned()
            .map(|(it, charged_at)| it.action(Action::Refund { charged_at }));
        let settlement = Settlement::new(charges.into(), refunds.collect())?;
        settlement.finish(self.decide_all_or_nothing(&settlement.requests)?)
    }

    /// Makes a [lease](Answer::lease) end its rule's `leaseSec` from now, given the request that acquired
    /// it. Returns false if it has ended.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use limiter_core::{Limiter, strategy::Concurrency};
    ///
    /// let limiter = Limiter::with_strategy(Concurrency::new(1, Duration::from_secs(30))?, Default::default());
    /// let lease = limiter.decide("acme")?.lease.expect("it was free");
    /// assert!(!limiter.decide("acme")?.allowed);
    /// assert!(limiter.renew("acme", lease)? && limiter.release("acme", lease)?);
    /// assert!(!limiter.release("acme", lease)? && limiter.decide("acme")?.allowed);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn renew<'a>(
        &self,
        request: impl Into<Request<'a>>,
        lease: LeaseId,
    ) -> Result<bool, Error> {
        Ok(self.decide(request.into().on_lease(Action::Renew, Some(lease)))?.lease.is_some())
    }

    /// Ends a lease, which frees its place. Returns false if it had ended already.
    pub fn release<'a>(
        &self,
        request: impl Into<Request<'a>>,
        lease: LeaseId,
    ) -> Result<bool, Error> {
        Ok(self.decide(request.into().on_lease(Action::Release, Some(lease)))?.lease.is_some())
    }

    /// Makes a key the same as a new one, but for its past periods.
    pub fn reset_key(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.decide(Request::new(key).policy(policy).action(Action::Reset)).map(drop)
    }

    /// How the request's key stands under its policy, tier and options. It changes nothing. With no tier, it
    /// uses that of the key's last counted call. At a time in one of the key's past periods, it shows that period.
    ///
    /// ```
    /// use limiter_core::strategy::CalendarWindow;
    /// use limiter_core::{Limiter, Request};
    ///
    /// let limiter = Limiter::with_strategy(CalendarWindow::new(1000, "month")?, Default::default());
    /// limiter.set_tier("", "pro", [("limit", 100_000.0)], [])?;
    ///
    /// let acme = Request::new("acme").tier("pro").options(&[("anchor", "2026-01-31")]);
    /// assert!(!limiter.decide(acme.clone().cost(5).request_id("order-7"))?.duplicate);
    /// assert!(limiter.decide(acme.clone().cost(5).request_id("order-7"))?.duplicate);
    /// let page = limiter.inspect(acme)?;
    /// assert_eq!((page.used, page.limit), (5, 100_000));
    /// # Ok::<(), limiter_core::Error>(())
    /// ```
    pub fn inspect<'a>(&self, request: impl Into<Request<'a>>) -> Result<KeyView, Error> {
        let look = |request: Request| {
            let (in_flight, decided) = self.run(&[request.inspection()], Mode::Each)?;
            in_flight.finish_inspection(decided)
        };
        let request = request.into();
        let view = look(request.clone())?;
        request.in_tier_of(&view).map(look).unwrap_or(Ok(view))
    }

    fn run(&self, requests: &[Request], mode: Mode) -> Result<(InFlight, Answers), Error> {
        self.start(requests, mode, |calls, mode| self.memory.decide(calls, mode))
    }
}
