//! The calls that spend and give back, and the stages that they pass.

use super::{Batch, Limiter, Request, Screened};
use crate::error::Error;
use crate::memory::InForce;
use crate::policy::Call;
use crate::step::{Action, Answer, Decision};
use crate::strategy::{LeaseId, Micros};

pub(crate) const MAX_BATCH: usize = 1000;

pub(crate) fn check_batch_size(requests: usize) -> Result<(), Error> {
    Error::at_most("requests", MAX_BATCH, requests)
}

impl Limiter {
    /// Decides one request of `key` under the `default` policy, at the time `now` or, given `None`,
    /// by the clock. For anything more, see [`decide`](Self::decide).
    #[inline]
    pub fn allow(&self, key: &str, now: impl Into<Option<Micros>>) -> Result<Decision, Error> {
        self.run(&Request::new(key).at(now), |answer| answer.decision)
    }

    /// Decides a request, and counts it if it is allowed.
    pub fn decide<'a>(&self, request: impl Into<Request<'a>>) -> Result<Answer, Error> {
        self.run(&request.into(), |answer| answer)
    }

    /// Decides up to 1,000 requests in order, each by itself.
    pub fn decide_each(&self, requests: &[Request]) -> Result<Batch, Error> {
        check_batch_size(requests.len())?;
        let calls: Vec<_> = requests.iter().map(|request| self.check(request)).collect();
        let in_force = self.memory.hold_policies();
        if !in_force.screens_any(&calls) {
            return Ok(Batch::new(self.memory.run_each(&in_force, &calls)));
        }
        let screened = Screened::new(&in_force, calls.into_iter(), || self.memory.now());
        Ok(screened.decide_each(|calls| self.memory.run_each(&in_force, calls)))
    }

    /// Counts up to 1,000 requests if all of them are allowed, and else none.
    ///
    /// Requests for one policy and key must share a time, a tier and options, and are decided as one
    /// summed cost. Those that fitted in a denied batch get
    /// [`Reason::BatchDenied`](crate::Reason::BatchDenied).
    pub fn decide_all_or_nothing(&self, requests: &[Request]) -> Result<Batch, Error> {
        let in_force = self.memory.hold_policies();
        let screened = self.screen_all_or_nothing(&in_force, requests)?;
        let merged = screened.merged();
        let decided = self.memory.run_all_or_nothing(&merged.calls, merged.is_vetoed);
        Ok(screened.answer_all_or_nothing(merged, decided))
    }

    /// Counts a cost that is known only afterwards, even past the limit.
    pub fn charge<'a>(&self, request: impl Into<Request<'a>>) -> Result<Answer, Error> {
        self.decide(request.into().action(Action::Charge))
    }

    /// Gives back up to the request's cost. With the `decided_at` of what was counted as
    /// `charged_at`, a late refund cannot free a later window; without, the newest usage is given back.
    pub fn refund<'a>(
        &self,
        request: impl Into<Request<'a>>,
        charged_at: impl Into<Option<Micros>>,
    ) -> Result<Answer, Error> {
        self.decide(request.into().action(Action::Refund { charged_at: charged_at.into() }))
    }

    /// Makes a [lease](Decision::lease) end its rule's `leaseSec` from now, given the request that acquired
    /// it. Returns false if it has ended.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use limiterd::{Limiter, strategy::Concurrency};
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

    /// Makes a key the same as a new one.
    pub fn reset_key(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.decide(Request::new(key).policy(policy).action(Action::Reset)).map(drop)
    }

    /// Returns a `part` of the answer, which saves copying the whole of it first.
    #[inline(always)]
    pub(crate) fn run<T>(
        &self,
        request: &Request,
        part: impl FnOnce(Answer) -> T,
    ) -> Result<T, Error> {
        request.check(self.options.caller_time)?;
        let mut answer = Answer::BLANK;
        if !self.memory.run_unscreened(&mut answer, &request.call)? {
            std::hint::cold_path();
            self.screen_and_run(&mut answer, &request.call)?;
        }
        answer.apply_shadow();
        Ok(part(answer))
    }

    #[inline(never)]
    fn screen_and_run(&self, answer: &mut Answer, call: &Call) -> Result<(), Error> {
        let in_force = self.memory.hold_policies();
        *answer = in_force.run_screened(call, self.memory.now(), |call| self.memory.run(call))?;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn check<'r, 'a>(&self, request: &'r Request<'a>) -> Result<&'r Call<'a>, Error> {
        request.check(self.options.caller_time).map(|()| &request.call)
    }

    /// Takes `requests` through the stages that come before a storage. A fault in one request is that
    /// request's alone. Only the batch's size can fail them all.
    pub(crate) fn screen<'a>(
        &self,
        in_force: &InForce,
        requests: &'a [Request],
    ) -> Result<Screened<'a>, Error> {
        check_batch_size(requests.len())?;
        Ok(Screened::new(in_force, requests.iter().map(|it| self.check(it)), || self.memory.now()))
    }

    pub(crate) fn screen_all_or_nothing<'a>(
        &self,
        in_force: &InForce,
        requests: &'a [Request],
    ) -> Result<Screened<'a>, Error> {
        let screened = self.screen(in_force, requests)?;
        if requests.windows(2).any(|pair| pair[0].is_dry_run() != pair[1].is_dry_run()) {
            let problem = "must be the same throughout an all_or_nothing batch";
            return Err(Error::invalid("dry_run", problem));
        }
        Ok(screened)
    }
}
