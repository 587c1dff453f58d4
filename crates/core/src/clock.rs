//! The only place that reads the time of day.
//!
//! A clock can be wrong for a while, and that must cost no usage. So a large step is in doubt for ten minutes:
//!
//! - A step forward is followed at once, since the machine may have been asleep or off. Until the doubt ends, memory
//!   keeps the usage that the [`Jump`] has freed, in case the clock comes back.
//! - A step back is ridden out on the monotonic clock, since it could bring back a window that has ended. If it lasts,
//!   it is followed, and `step/timing.rs` moves the keys back with it.
//!
//! A small step back is ridden out for good.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::strategy::Micros;

/// The largest step that is not a large one.
pub const RIDE_OUT: Micros = Micros::from_secs(60);
/// How long a large step may turn out to be a mistake.
const IN_DOUBT: Micros = Micros::from_secs(600);

/// A source of Unix time.
///
/// If it steps back by up to a minute, the limiter's time stands still until it has caught up. A
/// larger step is followed.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Micros;

    /// The time since some fixed moment, by a clock that never steps. Without one, no step can be told from
    /// time passing, so none is doubted.
    #[doc(hidden)]
    fn monotonic(&self) -> Option<Micros> {
        None
    }
}

/// The limiter's time, from the system or from an embedder's own clock.
pub struct Timekeeper {
    source: TimeSource,
    /// What is added to the source's monotonic time to make it Unix time, in microseconds.
    offset: AtomicU64,
    steps_back: AtomicU32,
    last_step_back: AtomicU64,
    /// The latest [`Jump`]'s two times, and the monotonic time at which the doubt about it ends.
    jump: [AtomicU64; 3],
    /// The monotonic time at which a large step back that is being ridden out will be followed; or else 0.
    riding_until: AtomicU64,
    taking_large_step: Mutex<()>,
}

enum TimeSource {
    System { started: Instant },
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
    pub(crate) jump: Jump,
}

/// A large step forward that may yet be taken back. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Jump {
    pub(crate) from: Micros,
    pub(crate) to: Micros,
}

impl Jump {
    pub(crate) fn is_none(self) -> bool {
        self.to == Micros::ZERO
    }
}

impl TimeSource {
    fn monotonic_time(&self) -> Option<Micros> {
        match self {
            Self::System { started } => Some(started.elapsed().into()),
            Self::Custom(clock) => clock.monotonic(),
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
            Self::Custom(clock) => clock.now() - clock.monotonic().unwrap_or_default(),
        }
    }
}

fn load(time: &AtomicU64) -> Micros {
    Micros::new(time.load(Acquire))
}

fn store(time: &AtomicU64, to: Micros) {
    time.store(to.get(), Release);
}

impl Timekeeper {
    pub fn new(custom: Option<Arc<dyn Clock>>) -> Self {
        let source =
            custom.map_or(TimeSource::System { started: Instant::now() }, TimeSource::Custom);
        let offset = source.offset().get().into();
        let (steps_back, last_step_back, jump, riding_until, taking_large_step) =
            Default::default();
        Self { source, offset, steps_back, last_step_back, jump, riding_until, taking_large_step }
    }

    pub fn read(&self) -> ClockReading {
        self.follow_source();
        let elapsed = self.source.monotonic_time().unwrap_or_default();
        // These loads are in the reverse order of the stores in `take_large_step`, so a reading never tells of a step
        // back with the time from before it, nor has the time after a jump without telling of that.
        ClockReading {
            steps_back: self.steps_back.load(Acquire),
            time: elapsed + load(&self.offset),
            last_step_back: load(&self.last_step_back),
            jump: self.jump_in_doubt(elapsed),
        }
    }

    /// Takes the time since an earlier run ended, at `saved`, as a step of the clock.
    pub(crate) fn resume_from(&self, saved: Micros) {
        let _alone = self.taking_large_step.lock();
        let Some(elapsed) = self.source.monotonic_time() else { return };
        let now = elapsed + load(&self.offset);
        if now - saved > RIDE_OUT {
            self.doubt(Jump { from: saved, to: now }, elapsed);
        } else if saved - now > RIDE_OUT {
            store(&self.offset, saved - elapsed);
        }
    }

    /// Takes the source's offset, unless that is a step back which is small enough to ride out.
    fn follow_source(&self) {
        let mut held = self.offset.load(Relaxed);
        let measured = self.source.offset().get();
        while measured.abs_diff(held) <= RIDE_OUT.get() {
            if self.riding_until.load(Relaxed) != 0 {
                self.riding_until.store(0, Relaxed);
            }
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
        let (measured, held) = (self.source.offset(), load(&self.offset));
        let elapsed = self.source.monotonic_time();
        if held - measured <= RIDE_OUT {
            if let Some(elapsed) = elapsed.filter(|_| measured - held > RIDE_OUT) {
                tracing::warn!("the clock stepped forward by {}s", whole_secs(measured - held));
                self.doubt(Jump { from: elapsed + held, to: elapsed + measured }, elapsed);
            }
            self.offset.fetch_max(measured.get(), Release);
        } else if elapsed.is_some_and(|elapsed| self.rides_out(elapsed, measured, held)) {
            return;
        } else {
            store(&self.offset, measured);
            store(&self.last_step_back, held - measured);
            self.steps_back.fetch_add(1, Release);
            self.jump[1].fetch_min((measured + elapsed.unwrap_or_default()).get(), Release);
            let secs = whole_secs(held - measured);
            tracing::warn!(
                "the clock stepped back by {secs}s; following it, with the keys counted meanwhile"
            );
        }
        store(&self.riding_until, Micros::ZERO);
    }

    /// Whether a step back from the offset `held` to the one `measured` is still in doubt. One that takes back a
    /// jump is not.
    fn rides_out(&self, elapsed: Micros, measured: Micros, held: Micros) -> bool {
        let jump = self.jump_in_doubt(elapsed);
        if !jump.is_none() && elapsed + measured + RIDE_OUT >= jump.from {
            return false;
        }
        if load(&self.riding_until) == Micros::ZERO {
            let secs = whole_secs(held - measured);
            tracing::warn!(
                "the clock is {secs}s behind where it was; it is followed if that lasts ten minutes"
            );
            store(&self.riding_until, elapsed + IN_DOUBT);
        }
        elapsed <= load(&self.riding_until)
    }

    /// A jump that comes while another is in doubt adds to that one.
    fn doubt(&self, Jump { from, to }: Jump, elapsed: Micros) {
        if self.jump_in_doubt(elapsed).is_none() {
            store(&self.jump[0], from);
        }
        store(&self.jump[1], to);
        store(&self.jump[2], elapsed + IN_DOUBT + Micros::new(1));
    }

    fn jump_in_doubt(&self, elapsed: Micros) -> Jump {
        let [from, to, until] = &self.jump;
        if elapsed < load(until) {
            Jump { from: load(from), to: load(to) }
        } else {
            Jump::default()
        }
    }
}

fn whole_secs(time: Micros) -> f64 {
    Duration::from(time).as_secs_f64().round()
}
