//! The only place that reads the time of day.
//!
//! Time that runs backwards could bring back a window that has ended, so a small step back is ridden
//! out. A large one means that the clock was wrong, and staying ahead would keep it wrong for good,
//! so that is followed. [`Usage::follow_clock`](crate::step::Usage::follow_clock) mends the keys.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::strategy::Micros;

/// The largest step back that is ridden out.
pub(crate) const RIDE_OUT: Micros = Micros::from_secs(60);

/// A source of Unix time.
///
/// If it steps back by up to a minute, the limiter's time stands still until it has caught up. A
/// larger step is followed.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Micros;
}

/// The limiter's time, from the system or from an embedder's own clock.
pub(crate) enum Timekeeper {
    System(&'static SystemClock),
    Custom(Arc<dyn Clock>, Offset),
}

#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) time: Micros,
    /// The sum of all the steps back that have been followed. A change tells of a new one.
    pub(crate) stepped_back: Micros,
}

impl Timekeeper {
    /// The system's clock calibrates itself here, since that must not happen under a lock.
    pub(crate) fn new(custom: Option<Arc<dyn Clock>>) -> Self {
        custom.map_or_else(|| Self::System(&SYSTEM), |clock| Self::Custom(clock, Offset::default()))
    }

    #[inline]
    pub(crate) fn read(&self) -> Reading {
        match self {
            Self::System(clock) => clock.offset.add_to(clock.steady_time()),
            Self::Custom(clock, offset) => {
                offset.follow(|| clock.now());
                offset.add_to(Micros::ZERO)
            }
        }
    }
}

/// What is added to a time that never runs backwards, to make it Unix time.
#[derive(Default)]
pub(crate) struct Offset {
    micros: AtomicU64,
    stepped_back: AtomicU64,
    taking_large_step: Mutex<()>,
}

impl Offset {
    /// Loads in the reverse of the order in which `take_large_step` stores, so that a reading which
    /// tells of a step never has the time from before it.
    #[inline]
    fn add_to(&self, steady: Micros) -> Reading {
        let stepped_back = Micros::new(self.stepped_back.load(Acquire));
        Reading { time: steady + Micros::new(self.micros.load(Relaxed)), stepped_back }
    }

    /// Moves to what `measure` gives, unless that is a step back which is small enough to ride out.
    fn follow(&self, measure: impl Fn() -> Micros) {
        let mut held = self.micros.load(Relaxed);
        let measured = measure().get();
        while measured.abs_diff(held) <= RIDE_OUT.get() {
            if measured <= held {
                return;
            }
            match self.micros.compare_exchange(held, measured, Relaxed, Relaxed) {
                Ok(_) => return,
                Err(newer) => held = newer,
            }
        }
        self.take_large_step(measure);
    }

    /// Measures again under a lock, or a thread that measured before the step could undo it.
    #[cold]
    fn take_large_step(&self, measure: impl Fn() -> Micros) {
        let _alone = self.taking_large_step.lock();
        let measured = measure();
        let back = Micros::new(self.micros.fetch_max(measured.get(), Relaxed)) - measured;
        if back > RIDE_OUT {
            self.micros.store(measured.get(), Relaxed);
            self.stepped_back.fetch_add(back.get(), Release);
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

/// The system's monotonic clock, and its distance from the time of day.
///
/// Asking the kernel costs half as much as a decision, so each thread asks once a millisecond and
/// reads the processor's counter in between.
pub(crate) struct SystemClock {
    counter: quanta::Clock,
    started: Instant,
    offset: Offset,
}

const ASK_EVERY_NANOS: u64 = 1_000_000;

static SYSTEM: LazyLock<SystemClock> = LazyLock::new(|| SystemClock {
    counter: quanta::Clock::new(),
    started: Instant::now(),
    offset: Offset::default(),
});

thread_local! {
    /// The counter when this thread last asked the kernel, and the nanoseconds since `started` then.
    static LAST_ASKED: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

impl SystemClock {
    #[inline]
    fn steady_time(&self) -> Micros {
        let counted = LAST_ASKED.get().and_then(|(then, nanos)| {
            let now = self.counter.raw();
            let since = self.counter.delta_as_nanos(then, now);
            (now >= then && since < ASK_EVERY_NANOS).then_some(nanos + since)
        });
        Micros::new(counted.unwrap_or_else(|| self.ask_the_kernel()) / 1000)
    }

    /// Reads its clocks in an order that a pause between them can only make the result early.
    #[cold]
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    fn ask_the_kernel(&self) -> u64 {
        self.offset.follow(|| {
            let time_of_day = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            time_of_day.saturating_sub(self.started.elapsed()).into()
        });
        let nanos = self.started.elapsed().as_nanos() as u64;
        LAST_ASKED.set(Some((self.counter.raw(), nanos)));
        nanos
    }
}
