//! The only place that reads the time of day.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::strategy::Micros;

/// A source of Unix time.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Micros;
}

/// Unix time that follows the system's clock forward, and carries on steadily if that steps back.
///
/// Asking the kernel costs half as much as a decision, so each thread asks once a millisecond and
/// reads the processor's counter in between.
pub(crate) struct SystemClock;

const ANCHOR_NANOS: u64 = 1_000_000;

struct Source {
    counter: quanta::Clock,
    started: Instant,
    /// The Unix time of `started`, in nanoseconds. It only rises.
    offset: AtomicU64,
}

static SOURCE: LazyLock<Source> = LazyLock::new(|| Source {
    counter: quanta::Clock::new(),
    started: Instant::now(),
    offset: AtomicU64::new(0),
});

thread_local! {
    /// A counter reading, and the Unix time just before it.
    static ANCHOR: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Micros {
        let source = &*SOURCE;
        let interpolated = ANCHOR.get().and_then(|(reading, unix_nanos)| {
            let now = source.counter.raw();
            let since = source.counter.delta_as_nanos(reading, now);
            (now >= reading && since < ANCHOR_NANOS).then_some(unix_nanos + since)
        });
        Micros::new(interpolated.unwrap_or_else(|| source.anchor()) / 1000)
    }
}

impl Source {
    /// Reads its clocks in an order that a pause between them can only make the result early.
    #[cold]
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    fn anchor(&self) -> u64 {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let steady = self.started.elapsed().as_nanos() as u64;
        let offset = (wall as u64).saturating_sub(steady);
        let unix_nanos = steady + self.offset.fetch_max(offset, Relaxed).max(offset);
        ANCHOR.set(Some((self.counter.raw(), unix_nanos)));
        unix_nanos
    }
}
