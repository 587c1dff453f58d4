use std::time::Duration;

use super::*;
use crate::strategy::{
    CalendarWindow, Concurrency, FixedWindow, LeakyBucket, Lockout, SlidingWindowCounter,
    SlidingWindowLog, TokenBucket,
};

fn clock(time: Micros) -> Now {
    Now { time, replay_grace: Micros::from_secs(3600), ..Now::default() }
}

/// A storage relies on this: it answers with the decision, and never looks at the key again.
fn decisions_describe_their_effects<A: Algorithm>(rule: A) {
    let (mut random, mut usage) = (fastrand::Rng::with_seed(12), Usage::<A::State>::default());
    let (mut time, mut counted) = (Micros::from_secs(1000), 0);
    for _ in 0..5000 {
        time = time + Micros::new(random.u64(..rule.window().get() / 4));
        let actions =
            [Action::Allow, Action::Hit, Action::Charge, Action::Refund { charged_at: None }];
        let (action, cost) = (random.choice(actions).unwrap(), random.u64(..4));
        let op = match rule.leasing() {
            None => Op { action, ..Ask::allow(cost).op },
            Some(_) => Ask::allow(cost).op.with_new_lease(false),
        };
        let (decision, effect) = step(&rule, Some(&usage), op, clock(time));
        usage.apply(&rule, effect);

        let (after, nothing) = step(&rule, Some(&usage), op.look(), clock(time));
        assert!(matches!(nothing, Effect::None));
        if effect.is_described_by_its_answer() {
            assert_eq!(
                (decision.remaining, decision.used, decision.reset_after, decision.available_after),
                (after.remaining, after.used, after.reset_after, after.available_after)
            );
        }
        if let Some(wait) = decision.retry_after {
            let retry = step(&rule, Some(&usage), op, clock(time + wait)).0;
            assert!(retry.allowed, "{} was denied again after its wait: {op:?}", A::NAME);
        }
        assert!(
            !usage.is_live(time) || usage.stamp.forget_at() == usage.needed_until(&rule),
            "{}",
            A::NAME
        );
        counted += usize::from(matches!(effect, Effect::Count { .. }));
    }
    assert!(counted > 1000, "{counted}");
}

#[test]
fn a_decision_describes_the_key_with_its_effect_applied() {
    let window = Duration::from_secs(3);
    decisions_describe_their_effects(CalendarWindow::new(5, "day").unwrap());
    decisions_describe_their_effects(FixedWindow::new(5, window).unwrap());
    decisions_describe_their_effects(SlidingWindowLog::new(5, window).unwrap());
    decisions_describe_their_effects(SlidingWindowCounter::new(5, window).unwrap());
    decisions_describe_their_effects(TokenBucket::new(5.0, 3.0).unwrap());
    decisions_describe_their_effects(LeakyBucket::new(5.0, 3.0).unwrap());
    decisions_describe_their_effects(Concurrency::new(5, window).unwrap());
    let lockout = Lockout::new(5, window, window / 10).unwrap();
    decisions_describe_their_effects(lockout.growing(2, window / 2).unwrap());
}

#[test]
fn each_operation_on_a_spent_key_has_its_own_effect() {
    let (rule, now) = (FixedWindow::new(2, Duration::from_secs(10)).unwrap(), clock(Micros::ZERO));
    let spent = Usage {
        stamp: stamp::Stamp::new(Micros::from_secs(10), Micros::ZERO, true, TierName::NONE),
        state: 2,
    };
    for (action, cost, allowed, effect) in [
        (Action::Allow, 0, true, "None"),
        (Action::Allow, 1, false, "None"),
        (Action::Hit, 1, false, "Count"),
        (Action::Charge, 9, true, "Count"),
        (Action::Refund { charged_at: None }, 1, true, "Refund"),
        (Action::Reset, 1, true, "Forget"),
    ] {
        let (decision, got) =
            step(&rule, Some(&spent), Op { action, cost, ..Ask::allow(0).op }, now);
        assert_eq!(decision.allowed, allowed, "{action:?}");
        assert!(format!("{got:?}").starts_with(effect), "{action:?} gave {got:?}");
    }
}
