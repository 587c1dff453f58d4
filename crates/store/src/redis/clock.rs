//! A server's clock, as read from here.

use limiter_core::clock::Clock;
use limiter_core::strategy::Micros;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A moment, and the server's time at it. This daemon's own time of day plays no part.
pub struct StoreClock(Mutex<(Instant, Micros)>);

impl Default for StoreClock {
    /// A clock that runs from time 0 until it is first corrected.
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), Micros::ZERO)))
    }
}

impl StoreClock {
    /// The server has just said `told`, in answer to a question from the moment `asked`. The
    /// estimate moves only as far as that proves it wrong, so a slow answer does not disturb it.
    pub(super) fn correct(&self, told: Micros, asked: Instant) {
        let time = self.now().clamp(told, told + asked.elapsed().into());
        *self.0.lock() = (Instant::now(), time);
    }
}

impl Clock for StoreClock {
    fn now(&self) -> Micros {
        let (moment, time) = *self.0.lock();
        time + moment.elapsed().into()
    }
}
