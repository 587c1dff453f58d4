//! Runs under a policy that borrows. What callers were allowed must fit the rule at the times when they were.

mod fleet;

use std::time::Duration;

use fastrand::Rng;
use fleet::{Defect, Fleet};
use itertools::Itertools;
use limiter_core::policy::{OnStoreError, Policy};
use limiter_core::step::{Ask, Now};
use limiter_core::{Limiter, Micros, Options, Request, Rule};

use super::network::START;
use super::{answer_of, failure_of, run_seeds};
use crate::remote::testing::rule;

const SEEDS: u64 = 60;
const LENGTH: Duration = Duration::from_secs(5);
const KEY: &str = "hot";
const MOST_COST: u64 = 3;

struct Run {
    limiter: Limiter,
    fleet: Fleet<Call>,
    /// The policy's own, and that of its tier. Midway, the limit or the callers' tier changes from one to the other.
    rules: [Rule; 2],
    changes_at: Micros,
    borrow: Micros,
    is_calm: bool,
    /// In the order of their times.
    asked: Vec<Use>,
    allowed: Vec<Use>,
    local_calls: usize,
}

#[derive(Clone, Copy)]
struct Call {
    cost: u64,
    rule: usize,
    /// Whether another item of its batch is sure to be denied.
    is_doomed: bool,
}

#[derive(Clone, Copy)]
struct Use {
    at: Micros,
    call: Call,
}

/// Two rules of one shape. A window ends within the run, and the traffic may be several times the limit.
fn rules(random: &mut Rng) -> [Rule; 2] {
    let (kind, window, second) =
        (random.u8(..4), random.choice([1, 2, 4]).unwrap(), random.u8(1..5));
    let (size, rate) =
        (random.choice([600, 3000, 20_000]).unwrap(), random.choice([100, 1000]).unwrap());
    [size, random.choice([size / 2, size, size * 2]).unwrap()].map(|limit| {
        rule(&match kind {
            0 => format!("token-bucket capacity={limit} refillPerSec={rate}"),
            1 => format!("fixed-window limit={limit} windowSec={window}"),
            2 => format!("sliding-window-counter limit={limit} windowSec={window}"),
            // The simulation starts at 08:00.
            _ => format!(
                "calendar-window limit={limit} period=day anchor=2026-01-01T08:00:0{second}"
            ),
        })
    })
}

impl Run {
    fn new(seed: u64, defect: Option<Defect>) -> Self {
        let mut random = Rng::with_seed(seed);
        let (size, rules) = (random.choice([1, 2, 2, 3, 8]).unwrap(), rules(&mut random));
        let mut run = Self {
            limiter: Limiter::with_options(Options::default()),
            fleet: Fleet::new(size, random.fork(), defect),
            rules,
            changes_at: START + LENGTH.mul_f64(random.f64()).into(),
            borrow: Micros::new(random.choice([300_000, 1_000_000, 2_000_000]).unwrap()),
            is_calm: random.bool(),
            asked: Vec::new(),
            allowed: Vec::new(),
            local_calls: 0,
        };
        run.fleet
            .network
            .trace(|| format!("{size} daemons, {:?}, borrow={:?}", run.rules, run.borrow));
        run.set_policies(0);
        run.make_calls(size, &mut random);
        run.fleet.stop();
        for (call, asked_at, batch) in run.fleet.answered.drain(..) {
            let answer = batch.answers[0].as_ref().unwrap();
            // The store's own verdict takes effect at its time, and a loan's when it is given.
            let at = if answer.estimated { asked_at } else { answer.decided_at };
            assert!(
                !(call.is_doomed && batch.allowed()),
                "a batch has passed without one of its items"
            );
            run.allowed.extend(batch.allowed().then_some(Use { at, call }));
            run.local_calls += usize::from(answer.estimated);
        }
        run.allowed.sort_by_key(|it| it.at);
        run
    }

    fn set_policies(&self, own: usize) {
        let (mut policy, mut shut) = (
            Policy::new(self.rules[own].clone()),
            Policy::new(rule("fixed-window limit=0 windowSec=1")),
        );
        (policy.borrow, policy.on_store_error) = (Some(self.borrow), OnStoreError::Deny);
        shut.on_store_error = OnStoreError::Deny;
        self.limiter.set_policy("default", policy).unwrap();
        self.limiter.set_policy("shut", shut).unwrap();
        self.limiter.set_tier("default", "other", self.rules[1].config().take(1), []).unwrap();
    }

    /// The daemons have unequal parts of the traffic. Unless the run is calm, there are faults, crashes, and lulls
    /// that end in a burst.
    fn make_calls(&mut self, size: usize, random: &mut Rng) {
        let (changes_tier, mut rule) = (random.bool(), 0);
        let longest_gap = random.choice([1000, 4000]).unwrap();
        if !self.is_calm {
            self.fleet.network.plan_faults(LENGTH, false);
        }
        let mut burst = 0_u32;
        while self.fleet.now() < START + LENGTH.into() {
            let (daemon, is_rare) =
                (random.usize(..size).min(random.usize(..size)), random.u32(..700) == 0);
            let gap = if burst > 0 { 0 } else { random.u64(..longest_gap) };
            self.fleet.run_for(Duration::from_micros(gap));
            burst = burst.saturating_sub(1);
            if is_rare && !self.is_calm && burst == 0 && random.u8(..4) == 0 {
                self.fleet.crash(daemon, MOST_COST);
            } else if is_rare && !self.is_calm && burst == 0 {
                (0..random.u32(..80)).for_each(|_| self.fleet.run_for(Duration::from_millis(10)));
                burst = 1000;
            }
            if rule == 0 && self.fleet.now() >= self.changes_at {
                rule = 1;
                self.set_policies(usize::from(!changes_tier));
            }
            let call =
                Call { cost: random.u64(1..=MOST_COST), rule, is_doomed: random.u8(..20) == 0 };
            let tier = if changes_tier && rule == 1 { "other" } else { "" };
            let id = if random.u8(..50) == 0 { random.u64(..).to_string() } else { String::new() };
            let requests = [
                Request::new(KEY).cost(call.cost).tier(tier).request_id(&id),
                Request::new(KEY).policy("shut"),
            ];
            self.fleet.ask(&self.limiter, daemon, &requests[..=usize::from(call.is_doomed)], call);
            self.asked.extend((!call.is_doomed).then_some(Use { at: self.fleet.now(), call }));
        }
    }

    /// Gives the `uses` to one exact limiter in their order, and says of each whether that allows it.
    fn replay<'a>(&self, uses: &[Use], rule_of: impl Fn(&Use) -> &'a Rule) -> Vec<bool> {
        let mut usage = self.rules[0].decode_usage(None).unwrap();
        let step = |it: &Use| {
            let (rule, now) = (rule_of(it), Now { time: it.at, ..Now::default() });
            let (answer, effect) = usage.step(rule, Ask::allow(it.call.cost).op, true, now);
            usage.apply(rule, effect);
            answer.allowed
        };
        uses.iter().map(step).collect()
    }

    fn check_limit(&self) {
        // A call that was sent under the old limit may be decided after one under the new, and its loan lasts on.
        let changing = self.changes_at..self.changes_at + self.borrow + Micros::from_secs(2);
        let higher = self.rules.iter().max_by_key(|it| it.limit()).unwrap();
        let rule_of =
            |it: &Use| if changing.contains(&it.at) { higher } else { &self.rules[it.call.rule] };
        if let Some(place) = self.replay(&self.allowed, rule_of).iter().position(|fits| !fits) {
            panic!(
                "the limit was passed {:?} into the run",
                Duration::from(self.allowed[place].at - START)
            );
        }
    }

    fn check_use(&self) {
        let ideal = self.replay(&self.asked, |it| &self.rules[it.call.rule]);
        let ideal: u64 =
            self.asked.iter().zip(ideal).map(|(it, fits)| it.call.cost * u64::from(fits)).sum();
        let allowed: u64 = self.allowed.iter().map(|it| it.call.cost).sum();
        // A bucket's loans withhold up to a third of it.
        let [first, second] = &self.rules;
        let withheld =
            if first.name() == "token-bucket" { first.limit().max(second.limit()) / 3 } else { 0 };
        assert!((allowed + withheld) * 100 >= ideal * 85, "only {allowed} of {ideal} was allowed");
    }

    /// Each period has what was allowed in it, and at most what crashes have lost on top.
    fn check_books(&mut self) {
        let network = &mut self.fleet.network;
        let (in_flight, answers) =
            network.ask(&self.limiter, 0, &[Request::new(KEY).inspection()], None);
        let view = in_flight.finish_inspection(answer_of(answers, network)).unwrap();
        let (past, running) = (view.periods.first().map_or(0, |it| it.used), view.used);
        let rollover = self.rules[0].options().find(|it| it.0 == "anchor").unwrap().1;
        let rollover = START + Micros::from_secs(rollover[rollover.len() - 2..].parse().unwrap());
        let allowed = self
            .allowed
            .iter()
            .map(|it| (it.at >= rollover, it.call.cost))
            .into_grouping_map()
            .sum();
        for (is_running, held) in [(false, past), (true, running)] {
            let allowed = allowed.get(&is_running).copied().unwrap_or(0);
            assert!(
                (allowed..=allowed + self.fleet.lost_in_crashes).contains(&held),
                "a period has {held} in its books, and {allowed} was allowed"
            );
        }
    }
}

/// Returns how many calls were decided locally, and how many there were.
fn run(seed: u64, defect: Option<Defect>) -> (usize, usize) {
    let mut run = Run::new(seed, defect);
    run.check_limit();
    if run.is_calm {
        run.check_use();
    }
    if run.rules[0].periods_kept().is_some() {
        run.check_books();
    }
    (run.local_calls, run.asked.len())
}

#[test]
fn loans_never_pass_the_limit_and_leave_little_of_it_unused() {
    let sums = std::cell::Cell::new((0, 0));
    run_seeds(SEEDS, |seed| {
        let (local, all) = run(seed, None);
        sums.update(|it| (it.0 + local, it.1 + all));
    });
    // The checks say nothing of loans unless many calls used one.
    let (local, all) = sums.get();
    assert!(
        super::is_traced() || local > all / 3,
        "only {local} of {all} calls were decided locally"
    );
}

#[test]
fn the_checks_catch_a_defect() {
    for (defect, expected) in [
        (Defect::ClocksAreFarTooSlow, "the limit was passed"),
        (Defect::BucketsLendAsWindowsDo, "the limit was passed"),
        (Defect::NothingGoesBack, "in its books"),
    ] {
        let mut failures =
            (0..10 * SEEDS).filter_map(|seed| failure_of(|| run(seed, Some(defect))));
        assert!(failures.any(|it| it.contains(expected)), "{defect:?}");
    }
}
