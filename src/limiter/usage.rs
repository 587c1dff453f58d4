//! The calls that spend and give back, and the stages that they pass.

use super::{Batch, Limiter, Merged, Request};
use crate::error::Error;
use crate::policy::Call;
use crate::step::{Action, Answer, Decision};
use crate::strategy::Micros;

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
        Ok(Batch::new(self.memory.run_each(&self.check_each(requests)?)))
    }

    /// Counts up to 1,000 requests if all of them are allowed, and else none.
    ///
    /// Requests for one policy and key must share a time, a tier and options, and are decided as one
    /// summed cost. Those that fitted in a denied batch get
    /// [`Reason::BatchDenied`](crate::Reason::BatchDenied).
    pub fn decide_all_or_nothing(&self, requests: &[Request]) -> Result<Batch, Error> {
        let batch = self.check_and_merge(requests)?;
        let answers = self.memory.run_all_or_nothing(&batch.calls, batch.is_vetoed());
        Ok(batch.answer(&answers))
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

    /// Makes a key the same as a new one.
    pub fn reset_key(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.decide(Request::new(key).policy(policy).action(Action::Reset)).map(drop)
    }

    /// Returns a `part` of the answer, which saves copying the whole of it first.
    #[inline(always)]
    fn run<T>(&self, request: &Request, part: impl FnOnce(Answer) -> T) -> Result<T, Error> {
        request.check(self.options.caller_time)?;
        let mut answer = Answer::BLANK;
        self.memory.run_into(&mut answer, &request.call, Default::default())?;
        answer.apply_shadow();
        Ok(part(answer))
    }

    #[inline(always)]
    pub(crate) fn check<'r, 'a>(&self, request: &'r Request<'a>) -> Result<&'r Call<'a>, Error> {
        request.check(self.options.caller_time).map(|()| &request.call)
    }

    /// A fault in one request is that request's alone. Only the batch's size can fail them all.
    pub(crate) fn check_each<'r, 'a>(
        &self,
        requests: &'r [Request<'a>],
    ) -> Result<Vec<Result<&'r Call<'a>, Error>>, Error> {
        check_batch_size(requests.len())?;
        Ok(requests.iter().map(|request| self.check(request)).collect())
    }

    pub(crate) fn check_and_merge<'a>(
        &self,
        requests: &[Request<'a>],
    ) -> Result<Merged<'a>, Error> {
        let calls = self.check_each(requests)?;
        if requests.windows(2).any(|pair| pair[0].is_dry_run() != pair[1].is_dry_run()) {
            let problem = "must be the same throughout an all_or_nothing batch";
            return Err(Error::invalid("dry_run", problem));
        }
        Ok(Merged::new(calls))
    }
}
