//! For logging a sample of something that may come with every request.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Threads only read it until it is due, so they do not slow each other.
#[derive(Default)]
pub struct LogThrottle {
    due_at_millis: AtomicU64,
}

impl LogThrottle {
    /// True the first time, and then at most once in each `period`.
    pub fn is_due(&self, period: Duration) -> bool {
        let now = START.elapsed().as_millis() as u64;
        let next = |due_at| (now >= due_at).then_some(now + period.as_millis() as u64);
        self.due_at_millis.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Whether it is holding back now, or stopped less than `time` ago.
    pub(crate) fn was_busy_within(&self, time: Duration) -> bool {
        let due_at = self.due_at_millis.load(Relaxed);
        due_at > 0 && START.elapsed() < Duration::from_millis(due_at) + time
    }
}
