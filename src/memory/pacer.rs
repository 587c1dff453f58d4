//! Pauses in background work, for the sake of callers.

use std::time::Duration;

use crate::table::CHUNK;

const PAUSE: Duration = Duration::from_micros(100);

/// Work that never paused would keep callers off a busy core, and be descheduled there with a shard's
/// lock held.
#[derive(Default)]
pub(crate) struct Pacer {
    since_pause: usize,
}

impl Pacer {
    /// Pauses now and then. It is told of each piece of work, on this many `keys`, when no lock is held.
    pub(crate) fn after(&mut self, keys: usize) {
        self.since_pause += keys;
        // Most pieces are a chunk, give or take a few keys.
        if self.since_pause >= CHUNK * 3 / 4 {
            self.since_pause = 0;
            std::thread::sleep(PAUSE);
        }
    }
}
