//! The one service that every front door calls. It knows no transport.
//!
//! A request passes these stages once each, wherever its usage is kept:
//!
//! | stage | written in |
//! |---|---|
//! | check the fields | `limiter/request.rs` |
//! | normalise the key, and the access lists | `limiter/screen.rs` |
//! | pick the rule | `policy/pick.rs` |
//! | request id | `step/request_id.rs` |
//! | step, and apply the effect | `step/` |
//! | shadow | `step/answer.rs` |
//! | metrics | `observe/` |
//!
//! The library's [`Limiter`] runs the same stages, with no store and no metrics.

use std::slice;

use crate::error::Error;
use crate::limiter::{Batch, KeyView, Limiter, Request};
use crate::observe::Recorder;
use crate::step::Answer;
use crate::store::Store;

/// Each thread has its own, so that threads share no counter.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) store: Store,
    pub(crate) recorder: Recorder,
}

impl Service {
    pub(crate) async fn run(&self, request: &Request<'_>) -> Result<Answer, Error> {
        let started = self.recorder.start();
        let answer = self.store.run(request).await;
        self.recorder.record(started, slice::from_ref(request), slice::from_ref(&answer));
        answer
    }

    /// Decides each request by itself. They all start when this is first polled, so one key's
    /// requests are decided in that order even if several of these futures are waiting on a store.
    pub(crate) async fn run_each(&self, requests: &[Request<'_>]) -> Result<Batch, Error> {
        let started = self.recorder.start();
        let batch = self.store.run_each(requests).await?;
        self.recorder.record(started, requests, &batch.answers);
        Ok(batch)
    }

    pub(crate) async fn run_all_or_nothing(
        &self,
        requests: &[Request<'_>],
    ) -> Result<Batch, Error> {
        let started = self.recorder.start();
        let batch = self.store.run_all_or_nothing(requests).await?;
        self.recorder.record(started, requests, &batch.answers);
        Ok(batch)
    }

    pub(crate) async fn inspect(&self, request: &Request<'_>) -> Result<KeyView, Error> {
        loop {
            let inspection = self.limiter().start_inspection(request)?;
            let answer = self.run(&inspection.request).await?;
            if let Some(view) = self.limiter().finish_inspection(inspection, answer)? {
                return Ok(view);
            }
        }
    }

    fn limiter(&self) -> &Limiter {
        &self.store.limiter
    }
}
