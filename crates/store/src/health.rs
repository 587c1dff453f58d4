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
    /// Changes that the store had taken and then lost, as in a failover, and that were sent again.
    pub(crate) resent_changes: AtomicU64,
    /// Keys that the store had lost, and whose last seen usage was sent again.
    pub(crate) restored_keys: AtomicU64,
}

impl Health {
    pub(crate) fn note_put_back(&self, changes: usize, keys: usize) {
        if changes > 0 {
            self.resent_changes.fetch_add(changes as u64, Relaxed);
            tracing::warn!(
                changes,
                "the store has lost recent writes, and this daemon is putting them back"
            );
        }
        if keys > 0 {
            self.restored_keys.fetch_add(keys as u64, Relaxed);
            tracing::warn!(
                keys,
                "the store has lost keys, and this daemon is putting back the usage that it last saw"
            );
        }
    }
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

    /// Whether one has come in the last ten to twenty seconds.
    pub(crate) fn is_recent(&self) -> bool {
        self.log.was_busy_within(QUIET)
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }
}
