//! The one service that every API calls. It knows no transport.
//!
//! It runs the [pipeline](limiter_core::pipeline) on the daemon's storage, and counts the answers in the metrics.

use std::slice;
use std::time::Instant;

use limiter_core::pipeline::{InFlight, Mode, PendingAnswers};
use limiter_core::{Answer, Batch, Error, KeyView, Request};
use limiter_store::Store;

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
    pub(crate) async fn run(&self, requests: &[Request<'_>], mode: Mode) -> Result<Batch, Error> {
        let started = self.recorder.start();
        let (in_flight, decided) = self.start(requests, mode)?;
        let batch = in_flight.finish(decided.await);
        self.recorder.record(started, requests, &batch.answers);
        Ok(batch)
    }

    pub(crate) async fn run_one(&self, request: &Request<'_>) -> Result<Answer, Error> {
        self.run(slice::from_ref(request), Mode::Each).await?.into_only()
    }

    pub(crate) async fn inspect(&self, request: &Request<'_>) -> Result<KeyView, Error> {
        let (in_flight, decided) = self.start(&[request.clone().inspection()], Mode::Each)?;
        in_flight.finish_inspection(decided.await)
    }

    fn start(&self, requests: &[Request], mode: Mode) -> Result<(InFlight, PendingAnswers), Error> {
        self.store.catalog.check_ready()?;
        let (Store { limiter, usage, .. }, deadline) =
            (&self.store, DEADLINE.try_get().ok().flatten());
        limiter.start(requests, mode, |calls, mode| usage.execute(calls, mode, deadline))
    }
}
