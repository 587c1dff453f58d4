//! How the store is doing, for metrics and the log.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::plumbing::log_throttle::LogThrottle;

const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Health {
    pub(crate) failed_writes: Faults,
    /// State files that were found deleted or replaced.
    pub(crate) repairs: Faults,
    pub(crate) store_errors: Faults,
    pub(crate) unreadable_values: Faults,
    pub(crate) overloads: Faults,
    /// Config files that had to wait for the store, and were refused then.
    pub(crate) refused_files: Faults,
}

/// A fault that may come with every request: each is counted, and few are logged.
#[derive(Default)]
pub struct Faults {
    count: AtomicU64,
    log: LogThrottle,
}

impl Faults {
    pub fn report(&self, fault: impl Display) {
        let so_far = self.count.fetch_add(1, Relaxed) + 1;
        if self.log.is_due(QUIET) {
            tracing::error!(so_far, "{fault}");
        }
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }
}
