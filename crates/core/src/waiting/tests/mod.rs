//! The queue's promises, on seeded traffic.

mod world;

use std::time::Duration;

use fastrand::Rng;
use itertools::Itertools;
use world::{Call, Fate, SECOND, World};

use crate::Rule;
use crate::strategy::*;

const MILLI: u64 = SECOND / 1000;
const PATIENT: u64 = 600 * SECOND;

/// `SEEDS=N` tries more than usual.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(100, |it| it.parse().unwrap())
}

fn bucket(capacity: f64, per_sec: f64) -> Rule {
    TokenBucket::new(capacity, per_sec).unwrap().into()
}

/// One of the built-in strategies, with a limit of 10 in about a second.
fn any_rule(random: &mut Rng) -> Rule {
    let window = Duration::from_millis(random.u64(300..2000));
    match random.u8(..7) {
        0 => bucket(10.0, 10.0 / window.as_secs_f64()),
        1 => LeakyBucket::new(10.0, 10.0).unwrap().into(),
        2 => FixedWindow::new(10, window).unwrap().into(),
        3 => SlidingWindowLog::new(10, window).unwrap().into(),
        4 => SlidingWindowCounter::new(10, window).unwrap().into(),
        5 => Lockout::new(10, window, window).unwrap().into(),
        _ => Concurrency::new(10, Duration::from_secs(30)).unwrap().into(),
    }
}

fn waiter(at: u64, items: &[(&'static str, u64)]) -> Call {
    Call { at, items: items.into(), max_wait: PATIENT, holds_for: 300 * MILLI, ..Call::default() }
}

fn in_order(calls: impl IntoIterator<Item = Call>) -> Vec<Call> {
    calls.into_iter().sorted_by_key(|it| it.at).collect()
}

fn granted_at(fate: &Fate) -> u64 {
    fate.granted.expect("it was not granted").0
}

#[test]
fn nobody_overtakes_a_waiter_of_its_own_priority_or_above() {
    let mut pairs = 0;
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let world = World::new(&[("a", any_rule(random))], seed % 2 * 3 * MILLI, 1000);
        let calls = in_order((0..80).map(|_| {
            let at = random.u64(..10 * SECOND);
            Call {
                priority: if random.bool() { "batch" } else { "" },
                max_wait: random.choice([0, 2 * SECOND, PATIENT]).unwrap(),
                hangs_up_at: (random.u8(..8) == 0).then(|| at + random.u64(1..3 * SECOND)),
                ..waiter(at, &[("a", random.u64(1..=5))])
            }
        }));
        let fates = world.run(&calls);
        for ((first, waiting), (other, granted)) in
            itertools::iproduct!(fates.iter().enumerate(), fates.iter().enumerate())
        {
            let rank =
                |number: usize| (calls[number].priority, calls[number].max_wait == 0, number);
            let (Some(queued_at), Some((at, place))) = (waiting.queued_at, granted.granted) else {
                continue;
            };
            if rank(first) < rank(other) && queued_at < at && Some(at) < waiting.ended_at {
                assert!(
                    waiting.granted.is_some_and(|it| it.1 < place),
                    "seed {seed}: {other} overtook {first}"
                );
            }
            pairs += usize::from(rank(first) < rank(other) && queued_at < at);
        }
        for (call, fate) in calls.iter().zip(&fates) {
            assert!(
                fate.ended_at.unwrap() <= call.at + call.max_wait + 6 * MILLI,
                "seed {seed}: {call:?} {fate:?}"
            );
            let must_be_served = call.max_wait == PATIENT && call.hangs_up_at.is_none();
            assert!(!must_be_served || fate.granted.is_some(), "seed {seed}: {call:?} {fate:?}");
        }
    }
    assert!(pairs > 10_000, "hardly anyone waited");
}

/// A waiter that nobody wakes is served only at the end of its wait, so each must be served long before.
#[test]
fn batches_over_any_keys_in_any_order_are_all_served() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let mut names = ["a", "b", "c", "d"];
        let world = World::new(&names.map(|it| (it, any_rule(random))), seed % 2 * 3 * MILLI, 1000);
        let calls = in_order((0..60).map(|_| {
            random.shuffle(&mut names);
            let items = names[..random.usize(1..=4)]
                .iter()
                .map(|it| (*it, random.u64(1..=5)))
                .collect_vec();
            let at = random.u64(..5 * SECOND);
            Call {
                // One batch can then come first on one key, and second on another.
                priority: "batch",
                urgent_under: names.into_iter().filter(|_| random.bool()).collect(),
                hangs_up_at: (random.u8(..8) == 0).then(|| at + random.u64(1..3 * SECOND)),
                ..waiter(at, &items)
            }
        }));
        for (call, fate) in
            calls.iter().zip(world.run(&calls)).filter(|(it, _)| it.hangs_up_at.is_none())
        {
            assert!(granted_at(&fate) < 200 * SECOND, "seed {seed}: {call:?} {fate:?}");
        }
    }
}

#[test]
fn batches_that_each_outrank_the_next_do_not_push_each_other_out_for_ever() {
    let policies = ["a", "b", "c"].map(|it| (it, bucket(10.0, 1.0)));
    let fill = ["a", "b", "c"].map(|key| waiter(0, &[(key, 5)]));
    let circle = [("a", "b"), ("b", "c"), ("c", "a")].map(|(own, next)| Call {
        priority: "batch",
        urgent_under: vec![next],
        ..waiter(1, &[(own, 4), (next, 2)])
    });
    let fates = World::new(&policies, 0, 1000).run(&[fill, circle].concat());
    assert!(fates.iter().all(|it| granted_at(it) < 20 * SECOND && it.attempts < 50), "{fates:?}");
}

#[test]
fn a_large_batch_is_not_starved_by_greedy_calls_on_each_of_its_keys() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let world = World::new(
            &["a", "b", "c"].map(|it| (it, any_rule(random))),
            seed % 2 * 3 * MILLI,
            1000,
        );
        let greedy = itertools::iproduct!(0..700, ["a", "b", "c"])
            .map(|(tick, key)| Call { max_wait: 0, ..waiter(tick * 30 * MILLI, &[(key, 1)]) });
        let calls = in_order(greedy.chain([waiter(3 * SECOND, &[("a", 8), ("b", 10), ("c", 6)])]));
        let fates = world.run(&calls);
        let large = &fates[calls.iter().position(|it| it.max_wait > 0).unwrap()];
        assert!(granted_at(large) < 16 * SECOND, "seed {seed}: {large:?}");
    }
}

#[test]
fn a_team_that_is_used_up_does_not_hold_up_its_organisation() {
    // One has room for all, and one refills long before the team does.
    for organisation in [bucket(100.0, 1.0), bucket(1.0, 50.0)] {
        let policies =
            [("org", organisation), ("slow", bucket(1.0, 0.1)), ("quick", bucket(9.0, 9.0))];
        let slow = (0..3).map(|it| waiter(it * 30 * MILLI, &[("org", 1), ("slow", 1)]));
        let quick = (1..20).map(|it| Call {
            max_wait: 0,
            ..waiter(it * SECOND + 100 * MILLI, &[("org", 1), ("quick", 1)])
        });
        let fates = World::new(&policies, 0, 1000).run(&in_order(slow.chain(quick)));
        assert_eq!(fates[..3].iter().map(granted_at).collect_vec(), [0, 10 * SECOND, 20 * SECOND]);
        assert!(fates.iter().all(|it| it.granted.is_some()));
    }
}

#[test]
fn a_batch_keeps_the_last_permit_of_a_key_that_will_not_refill_in_time() {
    let policies = [("quick", bucket(1.0, 1.0)), ("scarce", bucket(3.0, 0.001))];
    let calls = [waiter(0, &[("quick", 1)]), waiter(1, &[("quick", 1), ("scarce", 1)])];
    let greedy = (2..6).map(|at| Call { max_wait: 0, ..waiter(at, &[("scarce", 1)]) });
    let fates = World::new(&policies, 0, 1000).run(&in_order(calls.into_iter().chain(greedy)));
    let times = fates.iter().map(|it| it.granted.map(|(at, _)| at)).collect_vec();
    assert_eq!(times, [Some(0), Some(SECOND), Some(2), Some(3), None, None]);
}

#[test]
fn teams_that_wait_out_their_own_pace_keep_that_of_their_organisation() {
    let paced = |per_sec| Rule::from(LeakyBucket::new(10.0, per_sec).unwrap());
    let teams = ["a", "b", "c", "d", "e"];
    let policies = teams.map(|it| (it, paced(1.0))).into_iter().chain([("org", paced(10.0))]);
    let backlogs = teams.map(|team| Call { max_wait: 0, ..waiter(0, &[(team, 3)]) });
    let calls = [backlogs, teams.map(|team| waiter(1, &[(team, 1), ("org", 1)]))].concat();
    let fates = World::new(&policies.collect_vec(), 0, 1000).run(&calls);
    assert_eq!(
        fates[5..].iter().map(|it| granted_at(it) / MILLI).collect_vec(),
        [3000, 3100, 3200, 3300, 3400]
    );
}

#[test]
fn each_is_served_the_moment_that_it_fits_or_is_denied_at_once() {
    let wait = |at, cost, max_wait| Call { max_wait, ..waiter(at, &[("a", cost)]) };
    let calls = [
        wait(0, 4, SECOND),
        Call { hangs_up_at: Some(SECOND), ..wait(1, 4, PATIENT) },
        wait(2, 2, 3 * SECOND),
        wait(3, 3, 2 * SECOND),
        wait(4, 5, PATIENT),
        wait(5, 1, 2500 * MILLI),
    ];
    let fates = World::new(&[("a", bucket(4.0, 1.0))], 0, 1000).run(&calls);
    let ends = fates.iter().map(|it| (it.ended_at.unwrap(), it.granted.is_some())).collect_vec();
    assert_eq!(
        ends,
        [
            (0, true),
            (SECOND, false),
            (2 * SECOND, true),
            (3, false),
            (4, false),
            (2 * SECOND, false)
        ]
    );
}

#[test]
fn a_far_store_keeps_up_with_a_rate_of_many_for_each_round_trip() {
    let calls = (0..3000).map(|_| waiter(0, &[("a", 1)])).collect_vec();
    let fates = World::new(&[("a", bucket(200.0, 1000.0))], 20 * MILLI, 10_000).run(&calls);
    assert!(fates.iter().map(|it| it.granted.unwrap().1).is_sorted());
    assert!(granted_at(&fates[2999]) < 2900 * MILLI, "{:?}", fates[2999]);
}

#[test]
fn what_a_higher_priority_takes_meanwhile_lets_no_small_waiter_pass_a_large_one() {
    let batch = |at, cost| Call { priority: "batch", ..waiter(at, &[("a", cost)]) };
    let urgent = Call { max_wait: 0, ..waiter(SECOND + 50 * MILLI, &[("a", 2)]) };
    let calls = [batch(0, 5), batch(1, 1), batch(2, 3), batch(3, 1), urgent];
    let rule = FixedWindow::new(10, Duration::from_secs(1)).unwrap().into();
    let fates = World::new(&[("a", rule)], 100 * MILLI, 1000).run(&calls);
    assert!(fates[..4].iter().map(|it| it.granted.unwrap().1).is_sorted(), "{fates:?}");
}

#[test]
fn only_the_first_in_a_line_polls_a_store() {
    let calls = (0..100).map(|at| waiter(at * 10 * MILLI, &[("a", 1)])).collect_vec();
    let fates = World::new(&[("a", bucket(1.0, 0.25))], MILLI, 1000).run(&calls);
    let attempts: usize = fates.iter().map(|it| it.attempts).sum();
    assert!((400..4 * 400).contains(&attempts), "{attempts} attempts in 400 s");
}

#[test]
fn one_policy_cannot_take_every_place() {
    let calls =
        (0..20).map(|at| waiter(at, &[("a", 1)])).chain((20..23).map(|at| waiter(at, &[("b", 1)])));
    let fates =
        World::new(&["a", "b"].map(|it| (it, bucket(1.0, 1.0))), 0, 16).run(&calls.collect_vec());
    assert_eq!(fates.iter().positions(|it| it.found_full).collect_vec(), [15, 16, 17, 18, 19]);
}
