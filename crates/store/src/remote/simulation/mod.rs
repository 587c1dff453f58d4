//! Fleets of real engines on a store that fails, in simulated time.
//!
//! A seed picks the fleet, its policy, its calls and the faults. `network` moves the daemons and the store through
//! time, and `callers` makes the calls and keeps account of the answers. So does `books`, under a policy with credits.
//! `loans` puts a borrower above each engine.
//!
//! `SEEDS=100000` runs that many, and `SEED=7` runs that one and prints what happens.

mod books;
mod callers;
mod exchanges;
mod faults;
mod loans;
mod network;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use books::Customers;
use callers::Callers;
use fastrand::Rng;
use limiter_core::pipeline::Answers;
use network::{Defect, Network};
use tokio::sync::oneshot::Receiver;

const QUICK_SEEDS: u64 = 250;
const CALLS_PER_ROUND: usize = 120;

/// The calls of one run, and what is checked of their answers.
trait Workload {
    /// Makes one random call, or a batch.
    fn call(&mut self, network: &mut Network);

    fn note_answers(&mut self, network: &Network);

    /// With the faults over: every call has its answer, and the store has each count once.
    fn check(&mut self, network: &mut Network);
}

type NewWorkload<W> = fn(&Network, Rng) -> W;

/// Waits for a store that is healthy.
fn answer_of(mut answers: Receiver<Answers>, network: &mut Network) -> Answers {
    let answers = (0..100).find_map(|_| {
        network.run_for(Duration::from_millis(10));
        answers.try_recv().ok()
    });
    answers.expect("a healthy store gives an answer")
}

/// Runs some rounds of calls and faults. After each the faults stop, and all must be exact again.
fn run<W: Workload>(seed: u64, new: NewWorkload<W>, defect: Option<Defect>) -> W {
    let mut random = Rng::with_seed(seed);
    let fleet_size = random.choice([1, 2, 2, 3, 3, 4, 8, 16, 32]).unwrap();
    let mut network = Network::new(fleet_size, random.fork(), defect);
    let mut callers = new(&network, random.fork());
    callers.check(&mut network);
    for _ in 0..random.u8(1..=3) {
        let length = Duration::from_millis(random.u64(500..6000));
        network.plan_faults(length, true);
        for _ in 0..CALLS_PER_ROUND {
            // Half of the calls come in bursts, so that they share exchanges and race for keys.
            let most = if random.bool() {
                300
            } else {
                4 * length.as_micros() as u64 / CALLS_PER_ROUND as u64
            };
            network.run_for(Duration::from_micros(random.u64(..most)));
            callers.note_answers(&network);
            callers.call(&mut network);
        }
        network.run_until_settled();
        callers.note_answers(&network);
        callers.check(&mut network);
    }
    callers
}

/// What went wrong with a run, if anything did.
fn failure_of<T>(run: impl FnOnce() -> T) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(run)).err()?;
    Some(panic.downcast::<String>().map_or_else(|_| "it panicked".into(), |it| *it))
}

fn failure<W: Workload>(seed: u64, new: NewWorkload<W>, defect: Option<Defect>) -> Option<String> {
    failure_of(|| run(seed, new, defect))
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|it| it.parse().unwrap())
}

fn is_traced() -> bool {
    static IS_TRACED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| number_in("SEED").is_some());
    *IS_TRACED
}

fn run_seeds<T>(usual: u64, run: impl Fn(u64) -> T) {
    let seeds = number_in("SEED").map_or(0..number_in("SEEDS").unwrap_or(usual), |it| it..it + 1);
    let failed =
        seeds.filter_map(|seed| Some(format!("SEED={seed}: {}", failure_of(|| run(seed))?)));
    let failed: Vec<_> = failed.take(20).collect();
    assert!(failed.is_empty(), "{}", failed.join("\n"));
}

#[test]
fn outages_stay_within_their_bound_and_every_answer_is_counted_once() {
    run_seeds(QUICK_SEEDS, |seed| run(seed, Callers::new, None));
}

#[test]
fn usage_is_booked_to_its_period_and_credit_adds_up() {
    run_seeds(QUICK_SEEDS, |seed| run(seed, Customers::new, None));
}

#[test]
fn a_seed_replays_its_run() {
    for seed in 0..10 {
        assert_eq!(
            run(seed, Callers::new, None).verdicts,
            run(seed, Callers::new, None).verdicts,
            "SEED={seed}"
        );
    }
}

#[test]
fn the_checks_catch_a_defect() {
    for (defect, expected) in [
        (Defect::EachDaemonCountsOnlyItself, "its share"),
        (Defect::FencesAreNotWritten, "the store has"),
        (Defect::FailoverKeepsTheLanes, "the store has"),
    ] {
        let caught = (0..4 * QUICK_SEEDS).find_map(|seed| {
            failure(seed, Callers::new, Some(defect)).filter(|it| it.contains(expected))
        });
        assert!(caught.is_some(), "{defect:?}");
    }
    let mut failures = (0..4 * QUICK_SEEDS)
        .filter_map(|seed| failure(seed, Customers::new, Some(Defect::FailoverKeepsTheLanes)));
    assert!(failures.any(|it| it.contains("was granted")));
}
