//! The only place that reads the time of day.
//!
//! Time that runs backwards could bring back a window that has ended, so a small step back is ridden
//! out. A large one means that the clock was wrong, and staying ahead would keep it wrong for good,
//! so that is followed. [`Usage::follow_clock`](crate::step::Usage::follow_clock) mends the keys.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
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

/// Readings sort in the order that they were taken, even across a step back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reading {
    /// How many large steps back the clock has taken.
    pub(crate) steps_back: u32,
    pub(crate) time: Micros,
    /// The size of the latest of them, or zero.
    pub(crate) last_step_back: Micros,
}

impl Timekeeper {
    /// The system's clock calibrates itself here, since that must not happen under a lock.
    pub(crate) fn new(custom: Option<Arc<dyn Clock>>) -> Self {
        custom.map_or_else(|| Self::System(&SYSTEM), |clock| Self::Custom(clock, Offset::default()))
    }

    #[inline(always)]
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
    steps_back: AtomicU32,
    last_step_back: AtomicU64,
    taking_large_step: Mutex<()>,
}

impl Offset {
    /// Loads in the reverse of the order in which `take_large_step` stores, so that a reading which
    /// tells of a step never has the time from before it.
    #[inline]
    fn add_to(&self, steady: Micros) -> Reading {
        Reading {
            steps_back: self.steps_back.load(Acquire),
            time: steady + Micros::new(self.micros.load(Relaxed)),
            last_step_back: Micros::new(self.last_step_back.load(Relaxed)),
        }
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

/// The system's monotonic clock, and its distance from the time of day.
///
/// Asking the kernel costs half as much as a decision, so each thread asks once a millisecond and
/// reads the processor's counter in between.
pub(crate) struct SystemClock {
    counter: quanta::Clock,
    /// The microseconds in 2³² ticks of the counter, so that converting is a multiply and a shift.
    tick_scale: u64,
    /// About a millisecond's worth.
    ticks_between_asks: u64,
    started: Instant,
    offset: Offset,
}

static SYSTEM: LazyLock<SystemClock> = LazyLock::new(|| {
    let counter = quanta::Clock::new();
    let tick_scale = counter.delta_as_nanos(0, 1 << 32) / 1000;
    let ticks_between_asks = (1000 << 32) / tick_scale.max(1);
    SystemClock {
        counter,
        tick_scale,
        ticks_between_asks,
        started: Instant::now(),
        offset: Offset::default(),
    }
});

thread_local! {
    /// The counter when this thread last asked the kernel, and the microseconds since `started` then.
    static LAST_ASKED: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

impl SystemClock {
    #[inline(always)]
    fn steady_time(&self) -> Micros {
        let counted = LAST_ASKED.get().and_then(|(then, micros)| {
            // A counter that has gone backwards wraps to a long time, so the kernel is asked.
            let ticks = self.counter.raw().wrapping_sub(then);
            (ticks < self.ticks_between_asks).then(|| micros + ((ticks * self.tick_scale) >> 32))
        });
        Micros::new(counted.unwrap_or_else(|| self.ask_the_kernel()))
    }

    /// Reads its clocks in an order that a pause between them can only make the result early.
    #[cold]
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    fn ask_the_kernel(&self) -> u64 {
        self.offset.follow(|| {
            let time_of_day = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            time_of_day.saturating_sub(self.started.elapsed()).into()
        });
        let micros = self.started.elapsed().as_micros() as u64;
        LAST_ASKED.set(Some((self.counter.raw(), micros)));
        micros
    }
}
