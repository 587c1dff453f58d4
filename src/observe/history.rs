//! The last hour, minute by minute: each policy's verdicts, and the keys that were denied most.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use limiter_core::{Answer, Micros};
use smol_str::SmolStr;

use super::Observer;
use super::most_denied::{Denied, foremost, sum};

/// How many finished minutes are kept.
pub(crate) const MINUTES: usize = 60;
pub(crate) const MINUTE: Micros = Micros::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Verdicts {
    pub(crate) allowed: u32,
    pub(crate) denied: u32,
    pub(crate) shadow_denied: u32,
}

#[derive(Default)]
pub(super) struct History {
    /// The number of the minute that the threads are counting, since the Unix epoch.
    running: u64,
    finished: VecDeque<(u64, Arc<Minute>)>,
}

pub(crate) struct Minute {
    /// Only the policies that gave any.
    pub(crate) verdicts: Box<[(SmolStr, Verdicts)]>,
    pub(super) denied: Vec<Denied>,
}

/// The history as of one moment.
pub(crate) struct Hour {
    pub(crate) now: Micros,
    /// Each with its age, which is 0 for the running one.
    pub(crate) minutes: Vec<(usize, Arc<Minute>)>,
}

impl Verdicts {
    pub(super) fn count(&mut self, answer: &Answer) {
        let count = match (answer.allowed, answer.is_limited()) {
            (true, false) => &mut self.allowed,
            (true, true) => &mut self.shadow_denied,
            (false, _) => &mut self.denied,
        };
        *count = count.saturating_add(1);
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.allowed = self.allowed.saturating_add(other.allowed);
        self.denied = self.denied.saturating_add(other.denied);
        self.shadow_denied = self.shadow_denied.saturating_add(other.shadow_denied);
    }
}

pub(super) fn minute_of(time: Micros) -> u64 {
    time.get() / MINUTE.get()
}

impl Observer {
    pub(crate) fn last_hour(&self) -> Hour {
        let mut history = self.history.lock();
        let now = self.advance(&mut history);
        let age = |number: u64| history.running.saturating_sub(number) as usize;
        let finished = history.finished.iter().map(|(number, it)| (age(*number), it.clone()));
        Hour { now, minutes: finished.chain([(0, self.gather(false).into())]).collect() }
    }

    /// Finishes the running minute if it is over, and gives the time.
    pub(super) fn advance(&self, history: &mut History) -> Micros {
        let (now, History { running, finished }) = (self.limiter.now(), history);
        let number = minute_of(now);
        if number != *running {
            let Minute { verdicts, denied } = self.gather(true);
            let minute = Minute { verdicts, denied: foremost(denied) };
            finished.push_front((mem::replace(running, number), minute.into()));
            // What lies ahead of a clock that has stepped far back would never age.
            finished.retain(|(it, _)| number <= it + MINUTES as u64 && *it <= number + 1);
            finished.truncate(MINUTES);
        }
        now
    }

    /// What all threads have counted in the running minute.
    fn gather(&self, starts_the_next: bool) -> Minute {
        let (mut verdicts, mut denied) = (HashMap::<_, Verdicts>::default(), Vec::new());
        for tally in self.tallies.lock().iter() {
            let mut tally = tally.lock();
            for (policy, counts) in &mut tally.policies {
                if counts.this_minute != Verdicts::default() {
                    verdicts.entry(policy.clone()).or_default().add(counts.this_minute);
                }
                if starts_the_next {
                    counts.this_minute = Verdicts::default();
                }
            }
            denied.extend(tally.denied.keys());
            if starts_the_next {
                tally.denied.clear();
            }
        }
        let denied = sum(denied.iter().map(|it| (0, it)), 0..=0);
        Minute { verdicts: verdicts.into_iter().collect(), denied }
    }
}
