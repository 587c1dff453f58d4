use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tonic::Code;

use crate::support::*;

/// Left to itself, neither lets a waiter in before its test has ended.
pub(super) const POLICIES: &str = r#"
[policies.slow]
strategy = "token-bucket"
config = { capacity = 10, refillPerSec = "1/min" }
priorities = { batch = 0.9 }

[policies.places]
strategy = "concurrency"
config = { limit = 1, leaseSec = "1h" }
"#;

pub(super) async fn a_call_can_wait_under_every_strategy(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rules = [
        "token-bucket capacity=2 refillPerSec=2",
        "leaky-bucket capacity=2 leakPerSec=2",
        "fixed-window limit=2 windowSec=1",
        "sliding-window-log limit=2 windowSec=1",
        "sliding-window-counter limit=2 windowSec=0.7",
        "lockout limit=2 windowSec=60 blockSec=1",
        "concurrency limit=2 leaseSec=1",
    ];
    join_all(rules.map(async |rule| {
        let (rpc, policy) = (daemon.rpc(), rule.split(' ').next().unwrap());
        rpc.switch(policy, rule).await;
        let (mut answers, request) = (Vec::new(), ask(policy, "key").costing(2).waiting(30.0));
        while answers.last().is_none_or(|it: &AllowResponse| it.waited_sec == 0.0) {
            assert!(answers.len() < 5, "{rule}: {answers:?}");
            answers.push(rpc.allow(request.clone()).await);
        }
        assert!(
            answers.iter().all(|it| it.allowed() && it.remaining() == 0),
            "{rule}: {answers:?}"
        );
        let [.., before, last] = &*answers else { panic!("{rule}: the first call waited") };
        let gap = last.decided_at_sec - before.decided_at_sec;
        assert!(
            gap >= before.available_after_sec() - 1e-3 && last.waited_sec < 20.0,
            "{rule}: {answers:?}"
        );
    }))
    .await;
}

pub(super) async fn waiters_go_by_priority_and_then_by_arrival(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let (daemon, key) = (&fleet.daemons[0], || ask("slow", "key"));
    let rpc = daemon.rpc();
    rpc.allow(key().costing(7).id("first")).await;
    let late = daemon.waiter(key().costing(3).with_priority("batch")).await;
    assert!(rpc.allow(key()).await.allowed(), "a higher priority passes");
    let (large, small) = (daemon.waiter(key().costing(5)).await, daemon.waiter(key()).await);

    let mut denials = rpc.stream(vec![key(), key().dry()]).await;
    denials.extend(rpc.batch(&[key(), ask("slow", "other")], true).await.responses.drain(..1));
    for denial in denials {
        assert_eq!(
            (denial.allowed(), denial.reason(), denial.remaining()),
            (false, Reason::OverLimit, 0)
        );
        assert_eq!(denial.retry_after_sec(), 360.0, "the two ahead need six tokens");
    }
    assert!(rpc.allow(key().costing(7).id("first")).await.duplicate, "a repeat takes nothing");
    let with_repeat = rpc.batch(&[key().costing(7).id("first"), ask("slow", "other")], true).await;
    assert!(!with_repeat.allowed());
    assert_eq!((rpc.left(key()).await, rpc.left(ask("slow", "other")).await), (2, 10));

    rpc.reset("slow", "key").await.unwrap();
    let grants = [large.grant().await, small.grant().await, late.grant().await];
    assert_eq!(grants.map(|it| (it.remaining(), it.limit)), [(5, 10), (4, 10), (0, 9)]);
    assert_eq!(daemon.metric("waits_total{outcome=\"allowed\"}").await, 3.0);
    assert_eq!(daemon.metric("wait_duration_seconds_count").await, 3.0);
}

pub(super) async fn a_wait_that_ends_unserved_spends_nothing(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let (daemon, key, place) = (&fleet.daemons[0], || ask("slow", "key"), || ask("places", "key"));
    let rpc = daemon.rpc();
    rpc.allow(key().costing(9)).await;
    for (request, reason) in
        [(key().costing(2), Reason::OverLimit), (key().costing(11), Reason::CostExceedsLimit)]
    {
        let at_once = rpc.allow(request.waiting(30.0)).await;
        assert_eq!((at_once.reason(), at_once.waited_sec), (reason, 0.0));
    }
    let (gone, next) = (daemon.waiter(key().costing(5)).await, daemon.waiter(key()).await);
    drop(gone);
    assert_eq!(next.grant().await.remaining(), 0);
    assert_eq!(daemon.metric("waits_total{outcome=\"abandoned\"}").await, 1.0);

    // A release could come at any time, so this waits though its retry time is an hour off.
    let held = rpc.allow(place()).await.lease_id;
    let timed_out = rpc.allow(place().waiting(0.3)).await;
    assert!(
        timed_out.reason() == Reason::OverLimit && timed_out.waited_sec >= 0.3,
        "{timed_out:?}"
    );
    // The client would give up by itself at a deadline, so this one is only sent.
    let body = framed(&place().waiting(600.0));
    let outcome = Raw::to(daemon).await.call(ALLOW, &[("grpc-timeout", "1S")], &body).await;
    let by_deadline = outcome.messages::<AllowResponse>().remove(0);
    assert!(!by_deadline.allowed() && by_deadline.waited_sec > 0.5, "{by_deadline:?}");
    assert!(rpc.release(place(), &held).await.unwrap());
    assert_eq!(rpc.left(place()).await, 1);
    assert_eq!(
        daemon
            .metric("decisions_total{policy=\"places\",allowed=\"false\",reason=\"over_limit\"}")
            .await,
        2.0
    );
}

pub(super) async fn whatever_makes_room_wakes_a_waiter(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let (daemon, rpc) = (&fleet.daemons[0], fleet.daemons.last().unwrap().rpc());
    let woken_by = async |key: &str, change: &dyn Fn() -> Finished| {
        rpc.charge(ask("slow", key).costing(rpc.left(ask("slow", key)).await + 1)).await.unwrap();
        let waiter = daemon.waiter(ask("slow", key)).await;
        assert_eq!(change().code, 0, "{key}");
        let changed = Instant::now();
        let outcome = waiter.end().await;
        assert!(changed.elapsed() < Duration::from_secs(20), "{key}");
        outcome
    };
    for (key, command) in [
        ("refund", "refund refund --cost 2"),
        ("reset", "reset-key reset"),
        ("override", "set-override override capacity=20"),
        ("exempt", "exempt exempt"),
        ("limit", "set capacity=20"),
        ("switch", "use-strategy sliding-window-log limit=1 windowSec=5m"),
        ("shadow", "update-policy --shadow"),
    ] {
        let change = || fleet.daemons.last().unwrap().command(&format!("{command} --policy slow"));
        assert!(woken_by(key, &change).await.unwrap().allowed(), "{key}");
    }

    let place = || ask("places", "key");
    let held = rpc.allow(place()).await.lease_id;
    let waiters =
        [daemon.waiter(place()).await, daemon.waiter(place()).await, daemon.waiter(place()).await];
    let [first, second, third] = waiters;
    rpc.release(place(), &held).await.unwrap();
    assert!(!first.grant().await.lease_id.is_empty() && !second.has_ended());
    rpc.delete("places").await.unwrap();
    assert_refused(second.end().await, Code::NotFound, "places");
    assert_refused(third.end().await, Code::NotFound, "places");
}

pub(super) async fn a_waiting_batch_is_counted_at_one_moment(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    rpc.switch("team", "token-bucket capacity=1 refillPerSec=1").await;
    rpc.switch("organisation", "token-bucket capacity=1 refillPerSec=10").await;
    let teams =
        ["a", "b", "c", "d", "e"].map(|team| [ask("team", team), ask("organisation", "all")]);
    join_all(teams.iter().map(|[team, _]| rpc.allow(team.clone()))).await;
    let granted = join_all(teams.iter().map(|it| rpc.wait_for_all(it, 30.0))).await;
    let mut times: Vec<_> = granted
        .iter()
        .flatten()
        .filter(|it| it.allowed())
        .map(|it| it.responses[1].decided_at_sec)
        .collect();
    times.sort_by(f64::total_cmp);
    assert!(
        times.len() == 5 && times.array_windows().all(|[one, next]| next - one > 0.0999),
        "{granted:?}"
    );
    assert!(granted.iter().flatten().all(|it| it.waited_sec == it.responses[0].waited_sec));

    rpc.switch("paced", "leaky-bucket capacity=9 leakPerSec=1").await;
    let slots = [ask("paced", "busy").costing(3).at(5.0), ask("paced", "idle").at(5.0)];
    rpc.allow(slots[0].clone()).await;
    assert_eq!(rpc.batch(&slots, true).await.delay_sec, 3.0);
}
