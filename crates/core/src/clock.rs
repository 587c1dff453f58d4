//! The only place that reads the time of day.
//!
//! Time that runs backwards could bring back a window that has ended, so a small step back is ridden
//! out. A large one means that the clock was wrong, and staying ahead would keep it wrong for good,
//! so that is followed. `Usage::follow_clock` moves the keys back with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::strategy::Micros;

/// The largest step back that is ridden out.
pub const RIDE_OUT: Micros = Micros::from_secs(60);

/// A source of Unix time.
///
/// If it steps back by up to a minute, the limiter's time stands still until it has caught up. A
/// larger step is followed.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Micros;
}

/// The limiter's time, from the system or from an embedder's own clock.
pub struct Timekeeper {
    source: TimeSource,
    /// What is added to the source's monotonic time to make it Unix time, in microseconds.
    offset: AtomicU64,
    steps_back: AtomicU32,
    last_step_back: AtomicU64,
    taking_large_step: Mutex<()>,
}

enum TimeSource {
    System {
        started: Instant,
    },
    /// A clock that the user gave. It has no monotonic time, so the offset is all of its time.
    Custom(Arc<dyn Clock>),
}

/// One look at the clock. Readings sort in the order that they were taken, even across a step back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClockReading {
    /// How many large steps back the clock has taken.
    pub(crate) steps_back: u32,
    pub time: Micros,
    /// The size of the latest of them, or zero.
    pub last_step_back: Micros,
}

impl TimeSource {
    fn monotonic_time(&self) -> Micros {
        match self {
            Self::System { started } => started.elapsed().into(),
            Self::Custom(_) => Micros::ZERO,
        }
    }

    /// Unix time less monotonic time. A pause between reading the two can only make it too small, which
    /// is ridden out.
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    fn offset(&self) -> Micros {
        match self {
            Self::System { started } => {
                let unix_time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                unix_time.saturating_sub(started.elapsed()).into()
            }
            Self::Custom(clock) => clock.now(),
        }
    }
}

impl Timekeeper {
    pub fn new(custom: Option<Arc<dyn Clock>>) -> Self {
        let source =
            custom.map_or(TimeSource::System { started: Instant::now() }, TimeSource::Custom);
        let (offset, steps_back, last_step_back, taking_large_step) = Default::default();
        Self { source, offset, steps_back, last_step_back, taking_large_step }
    }

    pub fn read(&self) -> ClockReading {
        self.follow_source();
        // These loads are in the reverse order of the stores in `take_large_step`, so a reading that
        // tells of a step never has the time from before it.
        ClockReading {
            steps_back: self.steps_back.load(Acquire),
            time: self.source.monotonic_time() + Micros::new(self.offset.load(Relaxed)),
            last_step_back: Micros::new(self.last_step_back.load(Relaxed)),
        }
    }

    /// Takes the source's offset, unless that is a step back which is small enough to ride out.
    fn follow_source(&self) {
        let mut held = self.offset.load(Relaxed);
        let measured = self.source.offset().get();
        while measured.abs_diff(held) <= RIDE_OUT.get() {
            if measured <= held {
                return;
            }
            match self.offset.compare_exchange(held, measured, Relaxed, Relaxed) {
                Ok(_) => return,
                Err(newer) => held = newer,
            }
        }
        self.take_large_step();
    }

    /// Measures again under a lock, or a thread that measured before the step could undo it.
    fn take_large_step(&self) {
        let _alone = self.taking_large_step.lock();
        let measured = self.source.offset();
        let back = Micros::new(self.offset.fetch_max(measured.get(), Relaxed)) - measured;
        if back > RIDE_OUT {
            self.offset.store(measured.get(), Relaxed);
            self.last_step_back.store(back.get(), Relaxed);
            self.steps_back.fetch_add(1, Release);
            log_step_back("the clock", back);
        }
    }
}

pub(crate) fn log_step_back(clock: &str, by: Micros) {
    let secs = Duration::from(by).as_secs_f64().round();
    tracing::warn!(
        "{clock} stepped back by {secs}s; following it, with the keys counted meanwhile"
    );
}
