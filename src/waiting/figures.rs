//! The metrics of waiting.

use std::fmt;
use std::time::Duration;

use limiter_core::Limiter;

use super::Waiting;
use crate::observe::Output;

const BUCKET_SECS: [f64; 13] =
    [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, f64::INFINITY];

/// How a wait ended.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Allowed,
    Denied,
    /// The caller hung up.
    Abandoned,
    /// By a shutdown or an error.
    Interrupted,
}

const OUTCOME_LABELS: [&str; 4] = ["allowed", "denied", "abandoned", "interrupted"];

#[derive(Clone)]
pub(super) struct Figures {
    max_waiters: usize,
    outcomes: [u64; OUTCOME_LABELS.len()],
    buckets: [(f64, u64); BUCKET_SECS.len()],
    total_secs: f64,
}

impl Figures {
    pub(super) fn new(max_waiters: usize) -> Self {
        Self {
            max_waiters,
            outcomes: Default::default(),
            buckets: BUCKET_SECS.map(|it| (it, 0)),
            total_secs: 0.0,
        }
    }

    pub(super) fn add(&mut self, outcome: Outcome, waited: Duration) {
        let secs = waited.as_secs_f64();
        self.outcomes[outcome as usize] += 1;
        self.buckets[BUCKET_SECS.partition_point(|it| *it < secs)].1 += 1;
        self.total_secs += secs;
    }
}

impl Waiting {
    pub(crate) fn export(&self, limiter: &Limiter, out: &mut Output) -> fmt::Result {
        let (counts, figures) = (self.queue.read().counts().clone(), self.figures.lock().clone());
        let snapshot = limiter.snapshot();
        let count = |name: &str| counts.get(name).map_or(0.0, |it| *it as f64);
        let by_policy =
            snapshot.catalog.policies.keys().map(|name| (vec![("policy", &**name)], count(name)));
        out.gauges("waiters", "Calls that are waiting for their turn.", by_policy)?;
        out.gauge("waiters_limit", "The value of --max-waiters.", figures.max_waiters as f64)?;
        let outcomes = OUTCOME_LABELS
            .iter()
            .zip(figures.outcomes)
            .map(|(label, it)| (vec![("outcome", *label)], it));
        out.counters("waits", "Waits that have ended.", outcomes)?;
        out.histogram(
            "wait_duration_seconds",
            "How long those lasted.",
            figures.total_secs,
            &figures.buckets,
        )
    }
}
