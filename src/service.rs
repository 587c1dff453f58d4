//! The one service that every API calls. It knows no transport.
//!
//! It holds each request to its caller's scope, runs the [pipeline](limiter_core::pipeline) on the daemon's storage,
//! and counts the answers in the metrics.

use std::ops::ControlFlow;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::Either;
use limiter_core::pipeline::{InFlight, Mode, PendingAnswers, Prepared, check_policy};
use limiter_core::policy::{Catalog, Change, Tenure};
use limiter_core::waiting::check_max_wait;
use limiter_core::{Answer, Batch, Error, KeyView, Micros, Request};
use limiter_store::{Changed, Store};

use crate::auth::Caller;
use crate::observe::Recorder;
use crate::server::Account;
use crate::waiting::{Waiter, Waiting};

// These are set where a call comes in, so that no API has to hand them on.
tokio::task_local! {
    /// When the caller of the call in hand gives up.
    pub(crate) static DEADLINE: Option<Instant>;
    /// That of the connection which it came by.
    pub(crate) static ACCOUNT: Arc<Account>;
}

/// Each thread has its own, so that threads share no counter.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) store: Store,
    pub(crate) waiting: Arc<Waiting>,
    pub(crate) recorder: Recorder,
}

impl Service {
    /// The requests take their place in line when this is first polled. So one key's requests are decided in that
    /// order, even if several of these futures are waiting on a store.
    pub(crate) async fn run(
        &self,
        caller: &Caller,
        requests: &[Request<'_>],
        mode: Mode,
    ) -> Result<Batch, Error> {
        let started = self.recorder.start();
        let (in_flight, decided) = self.start(caller, requests, mode)?;
        let batch = in_flight.finish(decided.await);
        self.recorder.record(started, requests, &batch.answers);
        Ok(batch)
    }

    /// The same for a caller that will wait up to `max_wait_sec` for all of the requests to fit.
    pub(crate) fn run_within<'a>(
        &'a self,
        caller: &'a Caller,
        requests: &'a [Request<'a>],
        mode: Mode,
        max_wait_sec: f64,
    ) -> Result<impl Future<Output = Result<Batch, Error>>, Error> {
        match check_max_wait(max_wait_sec, requests)? {
            None => Ok(Either::Left(self.run(caller, requests, mode))),
            Some(_) if mode == Mode::Each => {
                Err(Error::invalid("max_wait_sec", "needs all_or_nothing"))
            }
            // Boxed, or its size would slow the calls that do not wait.
            Some(max_wait) => Ok(Either::Right(Box::pin(self.wait(caller, requests, max_wait)))),
        }
    }

    pub(crate) async fn run_one(
        &self,
        caller: &Caller,
        request: &Request<'_>,
    ) -> Result<Answer, Error> {
        self.run(caller, slice::from_ref(request), Mode::Each).await?.into_only()
    }

    /// A request that names no tier gets that of its key's last counted call.
    pub(crate) async fn inspect(
        &self,
        caller: &Caller,
        request: &Request<'_>,
    ) -> Result<KeyView, Error> {
        let view = self.inspect_as_asked(caller, request).await?;
        match request.in_tier_of(&view) {
            Some(request) => self.inspect_as_asked(caller, &request).await,
            None => Ok(view),
        }
    }

    /// The same under the tier that the request names, or else under none.
    pub(crate) async fn inspect_as_asked(
        &self,
        caller: &Caller,
        request: &Request<'_>,
    ) -> Result<KeyView, Error> {
        let (in_flight, decided) =
            self.start(caller, &[request.clone().inspection()], Mode::Each)?;
        in_flight.finish_inspection(decided.await)
    }

    /// Returns whether the back-off is stored. It holds at this daemon either way.
    pub(crate) async fn back_off(
        &self,
        caller: &Caller,
        policy: &str,
        key: &str,
        for_sec: f64,
    ) -> Result<bool, Error> {
        caller.check_policy(policy)?;
        self.store.catalog.check_ready()?;
        let back_off = self.store.limiter.back_off_for(policy, key, for_sec)?;
        self.recorder.record_back_off(check_policy(policy)?);
        let Some(back_off) = back_off else { return Ok(true) };
        self.store.back_off(back_off, deadline()).await
    }

    /// The policies that `caller` may see.
    pub(crate) fn catalog(&self, caller: &Caller) -> Catalog {
        self.store.limiter.snapshot().catalog.within(caller.policies())
    }

    /// That of an override or an access entry which `caller` sets now.
    pub(crate) fn tenure(
        &self,
        caller: &Caller,
        ttl_sec: Option<f64>,
        note: &str,
    ) -> Result<Tenure, Error> {
        Ok(Tenure::new(ttl_sec, note, self.store.limiter.now())?.set_by(caller.author().name()))
    }

    pub(crate) async fn change(&self, caller: &Caller, change: Change) -> Result<Changed, Error> {
        self.store.change(change.within(caller.policies()), caller.author()).await
    }

    /// Each attempt is prepared anew, so a waiter follows any change to its policies. Only the last is in the metrics.
    async fn wait(
        &self,
        caller: &Caller,
        requests: &[Request<'_>],
        max_wait: Micros,
    ) -> Result<Batch, Error> {
        let mut waiter = Waiter::new(&self.waiting, max_wait, deadline());
        let mut answer = loop {
            let retry_at = match self.attempt(caller, requests, &mut waiter).await {
                Ok(ControlFlow::Continue(time)) => time,
                Ok(ControlFlow::Break(batch)) => break Ok(batch),
                Err(error) => break Err(error),
            };
            waiter.sleep(retry_at, caller).await?;
        };
        waiter.finish(answer.as_mut().ok());
        answer
    }

    /// Gives the answer, or else the time of the next attempt.
    async fn attempt(
        &self,
        caller: &Caller,
        requests: &[Request<'_>],
        waiter: &mut Waiter<'_>,
    ) -> Result<ControlFlow<Batch, Instant>, Error> {
        let (started, asked_at) = (self.recorder.start(), Instant::now());
        let execute = |calls: &[Prepared], mode| waiter.attempt(calls, mode, deadline());
        let (in_flight, attempt) =
            self.start_with(caller, requests, Mode::AllOrNothing, execute)?;
        let mut batch = in_flight.finish(attempt.answers().await);
        if !batch.allowed() {
            let wants = self.store.limiter.wants(requests, &batch);
            let seat = || ACCOUNT.try_with(|it| it.seat(requests.len())).ok().flatten();
            if let Some(retry_at) = waiter.queue_up(asked_at, &mut batch, &wants, seat) {
                return Ok(ControlFlow::Continue(retry_at));
            }
        }
        self.recorder.record(started, requests, &batch.answers);
        Ok(ControlFlow::Break(batch))
    }

    /// For requests that do not wait.
    fn start(
        &self,
        caller: &Caller,
        requests: &[Request],
        mode: Mode,
    ) -> Result<(InFlight, PendingAnswers), Error> {
        self.start_with(caller, requests, mode, |calls, mode| {
            self.waiting.execute(calls, mode, deadline())
        })
    }

    fn start_with<T>(
        &self,
        caller: &Caller,
        requests: &[Request],
        mode: Mode,
        execute: impl FnOnce(&[Prepared], Mode) -> T,
    ) -> Result<(InFlight, T), Error> {
        requests.iter().try_for_each(|it| caller.check_policy(it.policy_and_key().0))?;
        self.store.catalog.check_ready()?;
        self.store.limiter.start(requests, mode, execute)
    }
}

fn deadline() -> Option<Instant> {
    DEADLINE.try_get().ok().flatten()
}
