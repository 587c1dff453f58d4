//! Counting and logging the calls that are refused for their tokens. Callers that fail open hide these otherwise.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use limiter_store::Author;
use limiter_store::plumbing::log_throttle::LogThrottle;

use crate::observe::Output;

const LOG_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Cause {
    NoToken,
    UnknownToken,
    Role,
    Scope,
}

const LABELS: [&str; 4] = ["no_token", "unknown_token", "role", "scope"];

/// Each cause has its own line in the log, so that a flood of one does not hide the others.
#[derive(Default)]
pub(super) struct Failures([(AtomicU64, LogThrottle); LABELS.len()]);

impl Failures {
    pub(super) fn add(&self, cause: Cause, by: &Author, problem: &str) {
        let ((count, throttle), reason) = (&self.0[cause as usize], LABELS[cause as usize]);
        let so_far = count.fetch_add(1, Relaxed) + 1;
        if throttle.is_due(LOG_EVERY) {
            let (subject, by) = (by.subject.as_deref(), &*by.from);
            tracing::warn!(by, subject, reason, so_far, "refused a call: {problem}");
        }
    }

    pub(super) fn export(&self, out: &mut Output) -> fmt::Result {
        let series = LABELS.iter().zip(&self.0);
        let series =
            series.map(|(label, (count, _))| (vec![("reason", *label)], count.load(Relaxed)));
        out.counters("auth_failures", "Calls that were refused for their token.", series)
    }
}
