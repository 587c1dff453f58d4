//! When each request is sent.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Flags;

/// Timers are good to about a millisecond, so the last stretch of a wait is spent yielding.
const TIMER_SLACK: Duration = Duration::from_millis(2);

pub(super) struct Pace {
    started: Instant,
    duration: Duration,
    rate: Option<u64>,
    size: u64,
    most: u64,
    sent: Cell<u64>,
    /// Only the lane that is next watches the clock.
    queue: tokio::sync::Mutex<()>,
}

/// Some requests to send together.
pub(super) struct Shot {
    /// Latency counts from here, so time spent behind a slow answer is not hidden.
    pub(super) due: Instant,
    pub(super) size: u64,
}

impl Pace {
    pub(super) fn new(flags: &Flags, size: u64, started: Instant) -> Self {
        let scheduled = flags.rate.map(|rate| (rate as f64 * flags.duration.as_secs_f64()) as u64);
        let most = flags.requests.into_iter().chain(scheduled).min().unwrap_or(u64::MAX);
        let (sent, queue) = Default::default();
        Self { started, duration: flags.duration, rate: flags.rate, size, most, sent, queue }
    }

    /// Waits for the next shot, if there is one. Dropping the wait loses none.
    pub(super) async fn next(&self) -> Option<Shot> {
        let Some(rate) = self.rate else {
            return self
                .take(Instant::now())
                .filter(|shot| shot.due < self.started + self.duration);
        };
        let _next = self.queue.lock().await;
        let due = self.started + Duration::from_secs_f64(self.sent.get() as f64 / rate as f64);
        // A daemon that cannot keep up gets as long again, and then the rest go unsent.
        if self.sent.get() == self.most || self.started.elapsed() > 2 * self.duration {
            return None;
        }
        while let Some(wait) = due.checked_duration_since(Instant::now()) {
            match wait.checked_sub(TIMER_SLACK) {
                Some(most_of_it) => tokio::time::sleep(most_of_it).await,
                None => tokio::task::yield_now().await,
            }
        }
        self.take(due)
    }

    /// The requests of a fixed rate whose turn never came.
    pub(super) fn unsent(&self) -> u64 {
        self.rate.map_or(0, |_| self.most - self.sent.get())
    }

    fn take(&self, due: Instant) -> Option<Shot> {
        let size = self.size.min(self.most - self.sent.get());
        self.sent.set(self.sent.get() + size);
        (size > 0).then_some(Shot { due, size })
    }
}
