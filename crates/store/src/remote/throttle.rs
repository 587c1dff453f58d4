//! How much work this daemon may have in flight to the store.
//!
//! A store that is given too much at once falls silent for each of its clients in turn, and even a
//! daemon with one call then waits. So each daemon sends less while its exchanges queue there, and callers wait here.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::queue::KEY_WEIGHT;

/// In the queue's weights. The least, about 50 keys, lets a hundred daemons share a store with waits
/// of under 100 ms. The most, about 1,600, keeps a store busy from 10 ms away.
const LIMITS: RangeInclusive<usize> = 64 * KEY_WEIGHT..=2048 * KEY_WEIGHT;
/// Where the limit starts, so that a burst on many daemons at once meets the store gently.
const FIRST_LIMIT: usize = 128 * KEY_WEIGHT;
/// A limit that has not been needed for this long says nothing about the store any more.
const STALE_AFTER: Duration = Duration::from_secs(1);
/// How long an exchange may queue before that counts as too much, unless the timeout is very short.
const TOLERATED: Duration = Duration::from_millis(25);

pub(super) struct Throttle {
    limit: usize,
    tolerated: Duration,
    lowered_at: Instant,
    /// When at least half of the limit was last in flight.
    needed_at: Instant,
}

impl Throttle {
    pub(super) fn new(timeout: Duration, now: Instant) -> Self {
        Self {
            limit: FIRST_LIMIT,
            tolerated: TOLERATED.min(timeout / 4),
            lowered_at: now,
            needed_at: now,
        }
    }

    /// The weight that may be in flight.
    pub(super) fn limit(&mut self, now: Instant) -> usize {
        if now - self.needed_at > STALE_AFTER {
            self.limit = self.limit.min(FIRST_LIMIT);
        }
        self.limit
    }

    pub(super) fn note_in_flight(&mut self, weight: usize, now: Instant) {
        if 2 * weight >= self.limit {
            self.needed_at = now;
        }
    }

    /// An exchange of this `weight` has been answered.
    pub(super) fn note_answer(
        &mut self,
        weight: usize,
        sent: Instant,
        queued_for: Duration,
        now: Instant,
    ) {
        if queued_for <= self.tolerated / 4 {
            self.limit += weight.div_ceil(2);
        } else if queued_for <= self.tolerated {
            self.limit += weight.div_ceil(8);
        } else if sent >= self.lowered_at {
            // Those that were sent before this have the same news, and must not halve it again.
            (self.limit, self.lowered_at) = (self.limit / 2, now);
        }
        self.limit = self.limit.clamp(*LIMITS.start(), *LIMITS.end());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(100);

    /// In each round every daemon sends all that it may, and waits while the store does it all.
    /// Returns how long each round took.
    fn saturate(fleet: &mut [Throttle], now: &mut Instant, seed: u64) -> Vec<Duration> {
        let mut random = fastrand::Rng::with_seed(seed);
        let round = |_| {
            let weight: usize = fleet.iter_mut().map(|it| it.limit(*now)).sum();
            let (sent, took) = (*now, Duration::from_nanos(weight as u64 * random.u64(1500..2500)));
            *now += took;
            for daemon in fleet.iter_mut() {
                daemon.note_in_flight(daemon.limit, sent);
                let half = daemon.limit / 2;
                (0..2).for_each(|_| daemon.note_answer(half, sent, took, *now));
            }
            took
        };
        (0..200).map(round).collect()
    }

    #[test]
    fn a_fleet_keeps_its_store_busy_and_within_the_timeout() {
        for daemons in [2, 8, 16, 100] {
            let mut now = Instant::now();
            let mut fleet: Vec<_> = (0..daemons).map(|_| Throttle::new(TIMEOUT, now)).collect();
            for took in &saturate(&mut fleet, &mut now, daemons)[5..] {
                assert!((TIMEOUT / 20..TIMEOUT).contains(took), "{daemons} daemons: {took:?}");
            }
            // The last one left gets the whole store again.
            saturate(&mut fleet[..1], &mut now, 0);
            assert_eq!(fleet[0].limit, *LIMITS.end());
            assert_eq!(fleet[0].limit(now + 2 * STALE_AFTER), FIRST_LIMIT);
        }
    }
}
