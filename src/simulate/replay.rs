//! A limiter that lives in a log's time, so that its keys expire as they would have then.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use limiter_core::Error;
use limiter_core::clock::Clock;
use limiter_core::limiter::{Limiter, Options};
use limiter_core::policy::Change;
use limiter_core::rule::Registry;
use limiter_core::strategy::Micros;

use super::Scenario;

/// The fewest requests between two sweeps. With more keys than this there is a request for each, so that
/// sweeping takes a fixed share of the time.
const SWEEP_EVERY: usize = 1 << 16;
/// A simulation must not deny for want of memory, which says nothing about the limits.
const UNCAPPED: usize = usize::MAX / 4;

pub(super) struct Replay {
    pub(super) limiter: Limiter,
    clock: Arc<LogClock>,
    until_sweep: usize,
}

#[derive(Default)]
struct LogClock(AtomicU64);

impl Clock for LogClock {
    fn now(&self) -> Micros {
        Micros::new(self.0.load(Relaxed))
    }
}

/// When a request is decided.
#[derive(Clone, Copy)]
pub(super) struct When {
    pub(super) clock: Micros,
    /// How far a line that came too late is behind the clock, which never goes back.
    lag: Micros,
}

impl Replay {
    pub(super) fn new(scenario: &Scenario, registry: &Registry) -> Result<Self, Error> {
        let clock = Arc::<LogClock>::default();
        let mut options = Options::default();
        (options.registry, options.clock, options.max_memory) =
            (registry.clone(), Some(clock.clone() as _), UNCAPPED);
        let limiter = Limiter::with_options(options);
        limiter.change(&Change::load_alone(scenario.policies.clone()))?;
        Ok(Self { limiter, clock, until_sweep: SWEEP_EVERY })
    }

    /// Moves on to the `time` of the next request.
    pub(super) fn reach(&mut self, time: Micros) -> When {
        let clock = self.clock.now().max(time);
        self.clock.0.store(clock.get(), Relaxed);
        self.until_sweep -= 1;
        if self.until_sweep == 0 {
            self.limiter.memory().sweep_at_once();
            self.until_sweep = self.limiter.key_count().max(SWEEP_EVERY);
        }
        When { clock, lag: clock - time }
    }
}

impl When {
    /// A late line brings its own time, as a caller may. The others go by the clock.
    pub(super) fn caller_time(self) -> Option<Micros> {
        (self.lag > Micros::ZERO).then(|| self.clock - self.lag)
    }
}

#[cfg(test)]
mod tests {
    use limiter_core::strategy::TokenBucket;

    use super::*;
    use crate::check::{Check, Template};
    use limiter_core::policy::{FileSource, PolicyFile};

    #[test]
    fn keys_that_have_expired_in_the_logs_time_are_freed() {
        let file =
            PolicyFile::of_one(TokenBucket::new(5.0, 1.0).unwrap().into(), FileSource::Flags);
        let scenario =
            Scenario::new(String::new(), file, Check::of_policy("default", Template::ip()));
        let mut replay = Replay::new(&scenario.unwrap(), &Registry::default()).unwrap();
        for number in 0..2 * SWEEP_EVERY as u64 + 100 {
            replay.reach(Micros::from_secs(number / 100));
            replay.limiter.decide(&number.to_string()).unwrap();
        }
        assert!(replay.limiter.key_count() < 300, "{}", replay.limiter.key_count());
    }
}
