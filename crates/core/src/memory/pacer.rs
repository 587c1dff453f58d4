//! Pauses in background work, for the sake of callers.

use std::time::{Duration, Instant};

use crate::table::CHUNK;

const PAUSE: Duration = Duration::from_micros(100);
const LONGEST_WORK: Duration = Duration::from_millis(4);

/// Work that never paused would keep callers off a busy core, and be descheduled there with a shard's
/// lock held.
#[derive(Default)]
pub struct Pacer {
    since_pause: usize,
    /// The time before which work that must keep up does not pause.
    busy_until: Option<Instant>,
}

impl Pacer {
    /// For work that grows with the calls. A pause lasts far longer than was asked on a core that they fill,
    /// so this then works for four times as long as its last pause overran.
    pub fn keeping_up() -> Self {
        Self { since_pause: 0, busy_until: Some(Instant::now()) }
    }

    /// Pauses now and then. It is told of each piece of work, on this many `keys`, when no lock is held.
    pub fn after(&mut self, keys: usize) {
        self.since_pause += keys;
        // Most pieces are a chunk, give or take a few keys.
        if self.since_pause < CHUNK * 3 / 4 {
            return;
        }
        self.since_pause = 0;
        let started = Instant::now();
        if self.busy_until.is_none_or(|until| until <= started) {
            std::thread::sleep(PAUSE);
            let paused = started.elapsed();
            let work = (4 * paused.saturating_sub(PAUSE)).min(LONGEST_WORK);
            self.busy_until = self.busy_until.map(|_| started + paused + work);
        }
    }
}
