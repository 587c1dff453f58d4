//! A system clock that is wrong for a few minutes costs no usage.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use limiterd::{Clock, Limiter, Micros, Options, Request};

use crate::clock::{FakeTime, time_at};
use crate::support::*;

const DAY: i64 = 86_400;
/// The middle of January 2027.
const START: i64 = 1_800_000_000;

/// Each has a limit of 1,000, and frees next to nothing in an hour and all of it in 40 days.
const RULES: [&str; 7] = [
    "calendar-window limit=1000 period=month",
    "fixed-window limit=1000 windowSec=604800",
    "sliding-window-log limit=1000 windowSec=604800",
    "sliding-window-counter limit=1000 windowSec=604800",
    "token-bucket capacity=1000 refillPerSec=0.0004",
    "leaky-bucket capacity=1000 leakPerSec=0.0004",
    "lockout limit=1000 windowSec=604800 blockSec=60",
];

/// A machine's two clocks, in seconds.
#[derive(Default)]
struct Machine {
    uptime: AtomicI64,
    wrong_by: AtomicI64,
}

impl Clock for Machine {
    fn now(&self) -> Micros {
        Micros::from_secs((START + self.uptime.load(SeqCst) + self.wrong_by.load(SeqCst)) as u64)
    }

    fn monotonic(&self) -> Option<Micros> {
        Some(Micros::from_secs(self.uptime.load(SeqCst) as u64))
    }
}

fn limiter(rule: &str) -> (Limiter, Arc<Machine>) {
    let (machine, mut options) = (Arc::new(Machine::default()), Options::default());
    options.clock = Some(machine.clone());
    let (limiter, (name, config)) = (Limiter::with_options(options), rule.split_once(' ').unwrap());
    limiter.use_strategy(name, config.split(' ').filter_map(|it| it.split_once('='))).unwrap();
    (limiter, machine)
}

#[test]
fn a_clock_that_is_put_right_within_ten_minutes_costs_no_usage() {
    for (rule, wrong_by, secs) in itertools::iproduct!(RULES, [40 * DAY, -40 * DAY], [3, 595]) {
        let (limiter, machine) = limiter(rule);
        for key in ["quiet", "busy"] {
            limiter.decide(Request::new(key).cost(900)).unwrap();
        }
        machine.wrong_by.store(wrong_by, SeqCst);
        for _ in 0..2 {
            limiter.sweep();
            assert!(
                ["busy", "new"]
                    .iter()
                    .all(|key| limiter.decide(Request::new(key).cost(5)).unwrap().allowed)
            );
            machine.uptime.store(secs, SeqCst);
        }
        machine.wrong_by.store(0, SeqCst);
        for _ in 0..2 {
            limiter.sweep();
            let seen = ["quiet", "busy", "new"].map(|key| limiter.inspect(key).unwrap());
            assert_eq!(
                seen.each_ref().map(|it| it.used),
                [900, 910, 10],
                "{rule}, {wrong_by} for {secs}"
            );
            assert!(
                seen.iter().all(|it| it.reset_after < Micros::from_secs(32 * DAY as u64)),
                "{rule}"
            );
            machine.uptime.fetch_add(700, SeqCst);
        }
    }
}

#[test]
fn a_step_that_lasts_is_believed() {
    for wrong_by in [40 * DAY, -40 * DAY] {
        let (limiter, machine) = limiter(RULES[0]);
        limiter.decide(Request::new("key").cost(900)).unwrap();
        machine.wrong_by.store(wrong_by, SeqCst);
        limiter.sweep();
        machine.uptime.store(601, SeqCst);
        limiter.sweep();
        let seen = limiter.inspect("key").unwrap();
        assert_eq!(seen.at, machine.now());
        // Going back must not free a key, and going forward ends its month.
        let past = seen.periods.first().map(|it| it.used);
        assert_eq!((seen.used, past), if wrong_by > 0 { (0, Some(900)) } else { (900, None) });
    }
}

#[test]
fn a_bucket_whose_rate_was_raised_does_not_stay_frozen_after_a_step_back() {
    for strategy in ["token-bucket capacity=10 refillPerSec", "leaky-bucket capacity=10 leakPerSec"]
    {
        let (limiter, machine) = limiter(&format!("{strategy}=0.000001"));
        machine.wrong_by.store(DAY, SeqCst);
        limiter.decide(Request::new("key").cost(10)).unwrap();
        limiter.update_policy("", [(strategy.rsplit(' ').next().unwrap(), 1.0)]).unwrap();
        machine.wrong_by.store(0, SeqCst);
        limiter.sweep();
        machine.uptime.store(4, SeqCst);
        assert_eq!(limiter.inspect("key").unwrap().remaining, 4, "{strategy}");
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn the_daemon_keeps_usage_through_a_wrong_clock_even_at_its_start() {
    for (offset, at_start) in itertools::iproduct!(["+40d", "-40d"], [false, true]) {
        let time = FakeTime(Scratch::new());
        let rule = ["--strategy", "sliding-window-log", "--set", "limit=1000,windowSec=30d"];
        let flags = [&["--state-dir", &*time.0.path("state")][..], &rule].concat().join(" ");
        let start = || time.start(&flags.split(' ').collect::<Vec<_>>());
        time.set("+0");
        let mut daemon = start();
        let began = time_at(&daemon).await;
        daemon.rpc().batch(&["quiet", "busy"].map(|key| ask("", key).costing(900)), false).await;
        if at_start {
            daemon.stop().await;
            time.set(offset);
            daemon = start();
        } else {
            time.set(offset);
            daemon.logged("the clock ").await;
        }
        daemon.rpc().allow(ask("", "busy").costing(5)).await;
        daemon.saved().await;
        daemon.saved().await;
        if at_start {
            daemon.stop().await;
            time.set("+0");
            daemon = start();
        }
        time.set("+0");
        eventually("it is right", async || (time_at(&daemon).await - began).abs() < 600.0).await;
        let expected = [("busy".into(), 905), ("quiet".into(), 900)].into();
        eventually("its usage is back", async || daemon.rpc().used("").await == expected).await;
        daemon.stop().await;
        assert_eq!(start().rpc().used("").await, expected, "{offset}, {at_start}");
    }
}

#[test]
fn a_past_period_is_kept_by_the_clock_and_then_freed() {
    let (limiter, machine) = limiter(RULES[0]);
    let used = |days| {
        machine.uptime.store(days * DAY, SeqCst);
        limiter.sweep();
        let view = limiter.inspect("acme").unwrap();
        (view.used, view.periods.first().map(|it| it.used), limiter.key_count())
    };
    limiter.decide(Request::new("acme").cost(900)).unwrap();
    assert_eq!(
        [0, 20, 44, 45, 49].map(used),
        [(900, None, 1), (0, Some(900), 1), (0, Some(900), 1), (0, None, 1), (0, None, 0)]
    );
}
