//! The one service that every API calls. It knows no transport.
//!
//! It holds each request to its caller's scope, runs the [pipeline](limiter_core::pipeline) on the daemon's storage,
//! and counts the answers in the metrics.

use std::slice;
use std::time::Instant;

use limiter_core::pipeline::{InFlight, Mode, PendingAnswers};
use limiter_core::policy::{Catalog, Change};
use limiter_core::{Answer, Batch, Error, KeyView, Request};
use limiter_store::{Changed, Store};

use crate::auth::Caller;
use crate::observe::Recorder;

tokio::task_local! {
    /// When the caller of the call in hand gives up. It is set where a call comes in, so that no API has to hand it on.
    pub(crate) static DEADLINE: Option<Instant>;
}

/// Each thread has its own, so that threads share no counter.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) store: Store,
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

    pub(crate) async fn run_one(
        &self,
        caller: &Caller,
        request: &Request<'_>,
    ) -> Result<Answer, Error> {
        self.run(caller, slice::from_ref(request), Mode::Each).await?.into_only()
    }

    pub(crate) async fn inspect(
        &self,
        caller: &Caller,
        request: &Request<'_>,
    ) -> Result<KeyView, Error> {
        let (in_flight, decided) =
            self.start(caller, &[request.clone().inspection()], Mode::Each)?;
        in_flight.finish_inspection(decided.await)
    }

    /// The policies that `caller` may see.
    pub(crate) fn catalog(&self, caller: &Caller) -> Catalog {
        self.store.limiter.snapshot().catalog.within(caller.policies())
    }

    pub(crate) async fn change(&self, caller: &Caller, change: Change) -> Result<Changed, Error> {
        self.store.change(change.within(caller.policies()), caller.author()).await
    }

    fn start(
        &self,
        caller: &Caller,
        requests: &[Request],
        mode: Mode,
    ) -> Result<(InFlight, PendingAnswers), Error> {
        requests.iter().try_for_each(|it| caller.check_policy(it.policy_and_key().0))?;
        self.store.catalog.check_ready()?;
        let (Store { limiter, usage, .. }, deadline) =
            (&self.store, DEADLINE.try_get().ok().flatten());
        limiter.start(requests, mode, |calls, mode| usage.execute(calls, mode, deadline))
    }
}
