//! What the daemon has been deciding: counts, latency, the last hour, and the most denied keys.
//!
//! Each thread records into a tally of its own, and readers add the tallies up.

mod counts;
mod denial_log;
mod export;
mod history;
mod most_denied;
mod problems;
mod sketch;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use counts::Counts;
use denial_log::DenialLog;
pub(crate) use export::{Output, metrics};
use foldhash::HashMap;
use history::History;
pub(crate) use history::{Hour, MINUTE, MINUTES, Verdicts};
use limiter_core::limiter::Limiter;
use limiter_core::pipeline::{Request, group_of};
use limiter_core::step::{Action, Answer};
use limiter_core::strategy::Micros;
use limiter_core::{Error, Reason};
pub(crate) use most_denied::{Denied, spans};
use parking_lot::Mutex;
use sketch::{Denial, Sketch};
use smol_str::SmolStr;

/// Powers of two, from a microsecond to about a second.
const LATENCY_BUCKETS: usize = 21;

pub(crate) struct Observer {
    limiter: Arc<Limiter>,
    started: Instant,
    /// Whether anything reads the metrics, which alone need the time that a decision takes.
    is_timing: bool,
    history: Mutex<History>,
    denial_log: Option<DenialLog>,
    tallies: Mutex<Vec<Arc<Mutex<Tally>>>>,
    /// Successes and failures, by what was reloaded.
    reloads: Mutex<BTreeMap<&'static str, Reloads>>,
}

#[derive(Clone, Copy, Default)]
struct Reloads {
    done: u64,
    failed: u64,
    failing: bool,
}

#[derive(Default)]
struct Tally {
    policies: HashMap<SmolStr, Counts>,
    unknown_policy: u64,
    invalid: u64,
    latency: [u64; LATENCY_BUCKETS + 1],
    latency_nanos: u64,
    denied: Sketch,
    unlogged_denials: u64,
    /// When a key last found no room in memory.
    full_at: Option<Instant>,
}

impl Tally {
    fn count(&mut self, policy: &str, add: impl FnOnce(&mut Counts)) {
        // `entry` alone would copy the name for each decision.
        match self.policies.get_mut(policy) {
            Some(counts) => add(counts),
            None => add(self.policies.entry(policy.into()).or_default()),
        }
    }
}

/// One thread's way to record.
#[derive(Clone)]
pub(crate) struct Recorder {
    pub(crate) observer: Arc<Observer>,
    tally: Arc<Mutex<Tally>>,
}

impl Observer {
    /// An observer that logs up to `denials_a_second`, if that is above 0. It must not read the limiter's clock,
    /// which a store sets only when it opens.
    pub(crate) fn new(limiter: Arc<Limiter>, is_timing: bool, denials_a_second: u32) -> Arc<Self> {
        let denial_log = (denials_a_second > 0).then(|| DenialLog::new(denials_a_second));
        Arc::new(Self {
            limiter,
            started: Instant::now(),
            is_timing,
            history: Mutex::default(),
            denial_log,
            tallies: Mutex::default(),
            reloads: Mutex::default(),
        })
    }

    pub(crate) fn started_at(&self) -> Micros {
        self.limiter.now() - self.started.elapsed().into()
    }

    pub(crate) fn recorder(self: &Arc<Self>) -> Recorder {
        // What it records goes to the running minute, so that must be the present one.
        self.advance(&mut self.history.lock());
        let tally = Arc::<Mutex<Tally>>::default();
        self.tallies.lock().push(tally.clone());
        Recorder { observer: self.clone(), tally }
    }

    /// Starts the series for `what` at zero, so that its first failure shows as a rise.
    pub(crate) fn expect_reloads(&self, what: &'static str) {
        self.reloads.lock().entry(what).or_default();
    }

    pub(crate) fn reloaded(&self, what: &'static str, succeeded: bool) {
        let mut all = self.reloads.lock();
        let reloads = all.entry(what).or_default();
        *if succeeded { &mut reloads.done } else { &mut reloads.failed } += 1;
        reloads.failing = !succeeded;
    }

    /// For a folder, where one team's file can still be bad after another's has been reloaded.
    pub(crate) fn set_failing(&self, what: &'static str, is_failing: bool) {
        self.reloads.lock().entry(what).or_default().failing = is_failing;
    }

    /// Starts the next second of `--log-denials`, and the next minute of the history if that is due.
    pub(crate) fn next_second(&self) {
        self.advance(&mut self.history.lock());
        self.denial_log.iter().for_each(|log| log.next_second(self.unlogged_denials()));
    }

    fn unlogged_denials(&self) -> u64 {
        self.tallies.lock().iter().map(|tally| tally.lock().unlogged_denials).sum()
    }

    /// Drops the counts of deleted policies, so that the series do not pile up.
    pub(crate) fn prune(&self) {
        for tally in self.tallies.lock().iter() {
            let mut tally = tally.lock();
            let snapshot = self.limiter.snapshot();
            tally.policies.retain(|name, _| snapshot.get(name).is_ok());
        }
    }
}

impl Recorder {
    /// The time to pass to `record`.
    pub(crate) fn start(&self) -> Option<Instant> {
        self.observer.is_timing.then(Instant::now)
    }

    pub(crate) fn record_back_off(&self, policy: &str) {
        self.tally.lock().count(policy, |it| it.back_offs += 1);
    }

    /// Records answers that were decided together.
    pub(crate) fn record(
        &self,
        started: Option<Instant>,
        requests: &[Request],
        answers: &[Result<Answer, Error>],
    ) {
        let (mut tally, mut now, mut decided) = (self.tally.lock(), None::<Micros>, 0);
        for (request, answer) in requests.iter().zip(answers) {
            let (policy, key) = request.policy_and_key();
            if let Ok(answer) = answer
                && !answer.crossed.is_empty()
                && !answer.duplicate
            {
                log_thresholds(policy, key, answer);
            }
            match (request.real_action(), answer) {
                (Some(Action::Allow | Action::Hit), _) => {}
                // These have no verdict to count.
                (Some(Action::Charge | Action::Refund { .. }), Ok(answer)) => {
                    tally.count(policy, |it| it.add_call(answer));
                    continue;
                }
                (Some(_), Err(Error::UnknownPolicy(_))) => {
                    tally.unknown_policy += 1;
                    continue;
                }
                _ => continue,
            }
            decided += 1;
            match answer {
                Ok(answer) => {
                    if answer.is_limited() {
                        let now = *now.get_or_insert_with(|| self.observer.limiter.now());
                        let group = group_of(key, answer);
                        tally.denied.add(
                            policy,
                            group.as_deref().unwrap_or(key),
                            Denial::new(answer, now),
                        );
                        if let Some(log) = &self.observer.denial_log {
                            tally.unlogged_denials += u64::from(!log.try_log(policy, key, answer));
                        }
                    }
                    if answer.reason == Some(Reason::MemoryFull) {
                        tally.full_at = Some(Instant::now());
                    }
                    tally.count(policy, |it| it.add(answer));
                }
                Err(Error::UnknownPolicy(_)) => tally.unknown_policy += 1,
                Err(_) => tally.invalid += 1,
            }
        }
        if let Some(started) = started {
            let nanos = started.elapsed().as_nanos() as u64;
            let bucket = nanos.div_ceil(1000).next_power_of_two().trailing_zeros() as usize;
            tally.latency[bucket.min(LATENCY_BUCKETS)] += decided;
            tally.latency_nanos = tally.latency_nanos.wrapping_add(nanos.saturating_mul(decided));
        }
    }
}

#[cold]
fn log_thresholds(policy: &str, key: &str, answer: &Answer) {
    let group = group_of(key, answer);
    let (key, used) = (group.as_deref().unwrap_or(key), answer.used);
    for threshold in &answer.crossed {
        tracing::info!(policy, key, threshold, used, "a key has crossed {threshold}% of its limit");
    }
}
