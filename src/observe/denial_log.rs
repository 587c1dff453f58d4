//! `--log-denials`: a line for each denial, up to a number in each second, and then a count of the rest.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use limiter_core::step::Answer;

use super::counts::reason_label;

pub(super) struct DenialLog {
    in_a_second: u32,
    /// Threads only read it once it is 0, so a flood does not make them slow each other.
    left: AtomicU32,
    /// The denials that were left out before this second.
    left_out: AtomicU64,
}

impl DenialLog {
    pub(super) fn new(in_a_second: u32) -> Self {
        Self { in_a_second, left: in_a_second.into(), left_out: 0.into() }
    }

    /// Returns whether there was room for the line.
    pub(super) fn try_log(&self, policy: &str, key: &str, answer: &Answer) -> bool {
        let has_room = self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if has_room {
            let (reason, shadow) = (reason_label(answer.reason), answer.shadow.then_some(true));
            tracing::info!(policy, key, reason, shadow, "denied");
        }
        has_room
    }

    /// Starts a new second's allowance. `left_out` is how many denials have gone unlogged since the daemon
    /// started.
    pub(super) fn next_second(&self, left_out: u64) {
        let count = left_out.saturating_sub(self.left_out.fetch_max(left_out, Relaxed));
        if count > 0 {
            tracing::info!(count, "{count} more denials were not logged");
        }
        self.left.store(self.in_a_second, Relaxed);
    }
}
