//! The store's clock, as read from here.

use std::time::Instant;

use parking_lot::Mutex;

use crate::clock::{RIDE_OUT, log_step_back};
use crate::strategy::Micros;

/// A moment, and the store's time at it. This daemon's own time of day plays no part.
pub(super) struct StoreClock(Mutex<(Instant, Micros)>);

impl StoreClock {
    pub(super) fn new() -> Self {
        Self(Mutex::new((Instant::now(), Micros::ZERO)))
    }

    pub(super) fn now(&self) -> Micros {
        let (moment, time) = *self.0.lock();
        time + moment.elapsed().into()
    }

    /// The store has just said `told`, in answer to a question from the moment `asked`. The
    /// estimate moves only as far as that proves it wrong, so a slow answer does not disturb it.
    pub(super) fn correct(&self, told: Micros, asked: Instant) {
        let estimate = self.now();
        let time = estimate.clamp(told, told + asked.elapsed().into());
        if estimate - time > RIDE_OUT {
            log_step_back("the store's clock", estimate - time);
        }
        *self.0.lock() = (Instant::now(), time);
    }
}
