//! The circuit breaker for one server: whether calls may go to it, and when to probe it again.

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

/// How often a server is probed, whether it is up or down.
pub(super) const PROBE_EVERY: Duration = Duration::from_millis(200);
/// The wait before a server that has failed is probed. It doubles while the server keeps passing
/// its probe and then failing real calls, each of which may wait out the timeout.
const PAUSES: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_millis(640);
/// A server that was up for this long before it failed starts again from the shortest pause.
const STEADY_AFTER: Duration = Duration::from_secs(5);

/// Whether a server counts as up. It holds the connection `C` only then, so no call can reach one that is
/// down.
pub(super) struct Breaker<C> {
    up: Option<(C, Instant)>,
    pause: Duration,
    probe_at: Instant,
}

impl<C> Breaker<C> {
    /// The server counts as down until it has passed a probe.
    pub(super) fn new(now: Instant) -> Self {
        Self { up: None, pause: Duration::ZERO, probe_at: now }
    }

    pub(super) fn connection(&self) -> Option<&C> {
        self.up.as_ref().map(|(connection, _)| connection)
    }

    pub(super) fn probe_at(&self) -> Instant {
        self.probe_at
    }

    pub(super) fn start_probe(&mut self, now: Instant) {
        self.probe_at = now + PROBE_EVERY;
    }

    /// A write has worked on this new connection.
    pub(super) fn close(&mut self, connection: C, now: Instant) {
        self.up = Some((connection, now));
    }

    /// A connection has failed. Returns whether it was the one in use: late news of an earlier one
    /// changes nothing.
    pub(super) fn open(&mut self, is_the_failed: impl Fn(&C) -> bool, now: Instant) -> bool {
        let Some((_, up_since)) = self.up.take_if(|(it, _)| is_the_failed(it)) else {
            return false;
        };
        let pause = if now - up_since < STEADY_AFTER { 2 * self.pause } else { Duration::ZERO };
        self.pause = pause.clamp(*PAUSES.start(), *PAUSES.end());
        self.probe_at = now + self.pause;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// A breaker with its prober, and one call in each millisecond. Connections are numbered.
    struct Rig {
        breaker: Breaker<u32>,
        now: Instant,
        connections: u32,
    }

    impl Rig {
        fn new() -> Self {
            let now = Instant::now();
            Self { breaker: Breaker::new(now), now, connections: 0 }
        }

        /// Returns for how many of the milliseconds the server counted as up.
        fn run(&mut self, millis: u32, probes_pass: bool, calls_work: bool) -> u32 {
            let tick = |_: &u32| {
                self.now += MILLISECOND;
                if self.breaker.probe_at() <= self.now {
                    self.breaker.start_probe(self.now);
                    if probes_pass && self.breaker.connection().is_none() {
                        self.connections += 1;
                        self.breaker.close(self.connections, self.now);
                    }
                }
                let was_up = self.breaker.connection().is_some();
                self.breaker.open(|it| !calls_work || *it < self.connections, self.now);
                was_up
            };
            (0..millis).filter(tick).count() as u32
        }
    }

    #[test]
    fn whatever_came_before_a_healthy_server_is_up_within_a_second_and_stays_up() {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(1), Rig::new());
        for _ in 0..200 {
            for _ in 0..random.u32(1..5) {
                rig.run(random.u32(1..3000), random.bool(), false);
            }
            rig.run(1000, true, true);
            assert_eq!(rig.run(300, true, true), 300);
        }
    }

    #[test]
    fn a_server_that_fails_its_probes_gets_no_call() {
        let mut rig = Rig::new();
        rig.run(100, true, true);
        assert_eq!(rig.run(5000, false, false), 1, "only the call that found out");
    }

    #[test]
    fn a_server_that_passes_probes_and_fails_calls_is_tried_ever_less() {
        let mut rig = Rig::new();
        assert_eq!(rig.run(1000, true, false), 7);
        assert_eq!(rig.run(6400, true, false), 10);
        rig.run(6000, true, true);
        rig.run(1, true, false);
        assert_eq!(rig.run(20, true, true), 11, "after a steady spell, one failure costs little");
    }
}
