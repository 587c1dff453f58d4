//! Daemons that decide from loans. The simulation in `limiter-store` covers the timing; this covers the whole daemon.

use std::time::Duration;

use futures_util::future::join_all;
use tonic::Code;

use super::{all_is_sent, used};
use crate::support::*;

const YEARS: &str = "windowSec = 315360000";

/// `lasting` and `plan` hold their loans for longer than a test takes.
fn policies() -> String {
    let policy = |name: &str, strategy: &str, config: &str, more: &str| {
        format!("[policies.{name}]\nstrategy = '{strategy}'\nconfig = {{ {config} }}\n{more}\n")
    };
    let (roomy, lasting) =
        (format!("limit = 10000, {YEARS}"), "borrow = '5m'\non_store_error = 'deny'");
    [
        policy(
            "lasting",
            "fixed-window",
            &roomy,
            &format!("{lasting}\npriorities = {{ batch = 0.5 }}"),
        ),
        policy("brief", "fixed-window", &roomy, "borrow = '500ms'"),
        policy("counter", "sliding-window-counter", &roomy, "borrow = '2s'"),
        policy(
            "bucket",
            "token-bucket",
            "capacity = 10000, refillPerSec = '1/hour'",
            "borrow = '2s'",
        ),
        policy(
            "plan",
            "calendar-window",
            "limit = 1000, period = 'year'",
            &format!("{lasting}\ncredits = true"),
        ),
        policy("small", "fixed-window", &format!("limit = 100, {YEARS}"), lasting),
        policy("trial", "fixed-window", &roomy, "borrow = '5m'\nshadow = true"),
        policy("exact", "fixed-window", &format!("limit = 3, {YEARS}"), ""),
        policy("quick", "token-bucket", "capacity = 1, refillPerSec = '1/min'", lasting),
        policy("deny", "fixed-window", &roomy, ""),
    ]
    .concat()
}

/// Asks until a loan allows the `request`. Returns how many calls that took.
async fn warm_up(rpc: &Rpc, request: &AllowRequest) -> u64 {
    for calls in 1..500 {
        let answer = rpc.allow(request.clone()).await;
        assert!(answer.allowed() && answer.reason() == Reason::Unspecified);
        if answer.estimated {
            return calls;
        }
    }
    panic!("no call was decided from a loan");
}

/// How many are allowed before the first is denied.
async fn use_up(rpc: &Rpc, request: &AllowRequest) -> u64 {
    let mut allowed = 0;
    loop {
        let answers = rpc.stream(vec![request.clone(); 20]).await;
        let fit = answers.iter().filter(|it| it.reason() == Reason::Unspecified).count();
        allowed += fit as u64;
        if fit < answers.len() {
            return allowed;
        }
    }
}

async fn held(daemon: &Daemon) -> u64 {
    daemon.metric("borrow_held_permits").await as u64
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn racing_daemons_allow_exactly_the_limit_and_mostly_by_themselves() {
    for store in [Deployment::redis().await, Deployment::cluster().await] {
        let fleet = store.fleet(&policies());
        let rpcs = fleet.daemons.iter().map(Daemon::rpc).collect::<Vec<_>>();
        for policy in ["lasting", "counter", "bucket"] {
            let request = ask(policy, "hot");
            let allowed: u64 =
                join_all(rpcs.iter().map(|it| use_up(it, &request))).await.iter().sum();
            assert!((9900..=10_000).contains(&allowed), "{policy}: {allowed}");
        }
        let local = fleet.metric("borrow_local_decisions_total").await;
        assert!(local > 4.0 * fleet.metric("borrow_store_decisions_total").await, "{local}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn small_limits_cold_keys_ids_and_callers_times_are_exact() {
    let store = Deployment::redis().await;
    let fleet = store.fleet(&policies());
    let cold = fleet
        .next()
        .stream((0..20_000).map(|key| ask("lasting", &key.to_string())).collect())
        .await;
    assert!(cold.iter().all(|it| it.allowed() && !it.estimated));
    assert_eq!(fleet.metric("borrow_bytes").await, 0.0);
    for left in (0..100).rev() {
        let answer = fleet.daemons[0].rpc().allow(ask("small", "key")).await;
        assert_eq!((answer.allowed(), answer.remaining(), answer.estimated), (true, left, false));
    }

    let (rpc, hot) = (fleet.next(), ask("lasting", "hot"));
    assert!(warm_up(rpc, &hot).await > 16);
    let [first, again] =
        [rpc.allow(hot.clone().id("job")).await, rpc.allow(hot.clone().id("job")).await];
    assert!(!first.estimated && again.duplicate);
    assert!(!rpc.allow(hot.clone().at(first.decided_at_sec)).await.estimated);
    rpc.back_off("lasting", "hot", 60.0).await.unwrap();
    assert_eq!(rpc.allow(hot).await.reason(), Reason::Blocked);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_is_left_goes_back_when_a_loan_ends_and_at_shutdown() {
    let store = Deployment::redis().await;
    let mut fleet = store.fleet(&policies());
    let daemon = fleet.daemons.remove(0);
    let (rpc, other) = (daemon.rpc(), &fleet.daemons[0]);
    let calls = warm_up(&rpc, &ask("brief", "key")).await;
    eventually("the loan has gone back", async || used(other, "brief", "key").await == calls).await;
    let [lent, returned] = [
        daemon.metric("borrow_lent_permits_total").await,
        daemon.metric("borrow_returned_permits_total").await,
    ];
    assert_eq!((lent - returned, daemon.metric("borrow_lost_permits_total").await), (1.0, 0.0));

    rpc.credit("plan", "acme", 5000, "first").await.unwrap();
    rpc.charge(ask("plan", "acme").costing(1000)).await.unwrap();
    let calls = warm_up(&rpc, &ask("plan", "acme")).await;
    assert!(used(other, "plan", "acme").await > 1000 + calls);
    daemon.stop().await;
    let seen = other.rpc().get_key(ask("plan", "acme")).await;
    assert_eq!((seen.used(), seen.credit()), (1000 + calls, 5000 - calls));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_loan_from_before_a_reset_is_not_taken_off_later_usage() {
    let store = Deployment::redis().await;
    let mut fleet = store.fleet(&policies());
    let holder = fleet.daemons.remove(0);
    warm_up(&holder.rpc(), &ask("lasting", "key")).await;
    let other = &fleet.daemons[0];
    other.rpc().reset("lasting", "key").await.unwrap();
    other.rpc().charge(ask("lasting", "key").costing(500)).await.unwrap();
    holder.stop().await;
    assert_eq!(used(other, "lasting", "key").await, 500);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_batch_of_a_loan_and_an_exact_item_is_all_or_nothing() {
    let store = Deployment::redis().await;
    let mut fleet = store.fleet(&policies());
    let daemon = fleet.daemons.remove(0);
    let (rpc, both) = (daemon.rpc(), [ask("lasting", "team"), ask("exact", "ann")]);
    let calls = warm_up(&rpc, &both[0]).await;
    for turn in 0..200 {
        let batch = rpc.batch(&both, true).await;
        let expected = if turn < 3 { Reason::Unspecified } else { Reason::BatchDenied };
        assert_eq!((batch.responses[0].reason(), batch.responses[0].estimated), (expected, true));
    }
    // Now the loan's key is the one that denies, and from memory.
    rpc.charge(ask("small", "team").costing(100)).await.unwrap();
    for _ in 0..3 {
        assert!(!rpc.batch(&[ask("small", "team"), ask("exact", "bo")], true).await.allowed());
        assert!(!rpc.batch(&[ask("small", "team"), both[0].clone()], true).await.allowed());
    }
    let mut is_local = false;
    for _ in 0..30 {
        let batch = rpc.batch(&[ask("small", "team"), ask("lasting", "quiet")], true).await;
        let quiet = &batch.responses[1];
        assert_eq!((quiet.reason(), quiet.remaining()), (Reason::BatchDenied, 10_000));
        is_local = batch.responses.iter().all(|it| it.estimated);
    }
    assert!(is_local, "a flood of batches must not reach the store");
    daemon.stop().await;
    let other = &fleet.daemons[0];
    assert_eq!(
        (used(other, "lasting", "team").await, used(other, "exact", "bo").await),
        (calls + 3, 0)
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_denial_is_remembered_until_the_key_may_have_room() {
    let store = Deployment::redis().await;
    let fleet = store.fleet(&policies());
    let (daemon, server) = (&fleet.daemons[0], &store.servers[0]);
    let (rpc, other) = (daemon.rpc(), fleet.daemons[1].rpc());
    for policy in ["lasting", "brief"] {
        rpc.charge(ask(policy, "key").costing(10_000)).await.unwrap();
        assert!(!rpc.allow(ask(policy, "key")).await.estimated);
    }
    let before = daemon.metric("borrow_store_decisions_total").await;
    server.process.freeze().await;
    let flood = rpc.stream(vec![ask("lasting", "key"); 1000]).await;
    server.process.signal("CONT");
    assert!(
        flood.iter().all(|it| it.reason() == Reason::OverLimit
            && it.estimated
            && it.retry_after_sec() > 1.0)
    );
    assert_eq!(daemon.metric("borrow_store_decisions_total").await, before);
    all_is_sent(&fleet.daemons).await;

    rpc.refund(ask("lasting", "key"), None).await.unwrap();
    assert!(rpc.allow(ask("lasting", "key")).await.allowed(), "its own daemon knows at once");
    rpc.allow(ask("quick", "key")).await;
    let waiter = daemon.waiter(ask("quick", "key").waiting(600.0)).await;
    rpc.reset("quick", "key").await.unwrap();
    assert!(waiter.grant().await.waited_sec < 5.0);
    other.reset("brief", "key").await.unwrap();
    within_a_second("another daemon's reset holds", async || {
        rpc.allow(ask("brief", "key")).await.allowed()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn priorities_shadow_and_a_lower_limit_hold() {
    let store = Deployment::redis().await;
    let fleet = store.fleet(&policies());
    let (daemon, key) = (&fleet.daemons[0], ask("lasting", "key"));
    let rpc = daemon.rpc();
    assert_eq!(use_up(&rpc, &key.clone().with_priority("batch")).await, 5000);
    warm_up(&rpc, &key).await;
    daemon.command("set --policy lasting limit=5010");
    assert_eq!(
        rpc.allow(key).await.reason(),
        Reason::OverLimit,
        "a loan under the old limit is not spent"
    );

    assert_eq!(use_up(&rpc, &ask("trial", "key")).await, 10_000);
    let shadowed = rpc.allow(ask("trial", "key")).await;
    assert_eq!(
        (shadowed.allowed(), shadowed.reason(), shadowed.estimated),
        (true, Reason::OverLimit, true)
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_daemon_that_is_cut_off_spends_its_loans_and_no_more() {
    let (server, scratch) = (Redis::start("").await, Scratch::new());
    let (relay, file) = (
        Relay::far_from(server.port, Duration::from_millis(20)),
        scratch.write("limits.toml", policies()),
    );
    let far = Daemon::start(&["--store", &relay.url(), "--config", &file]);
    let (rpc, key) = (far.rpc(), ask("lasting", "key"));
    let calls = warm_up(&rpc, &key).await;
    relay.cut();
    let in_hand = held(&far).await;
    assert!(in_hand > 0);
    assert_eq!(use_up(&rpc, &key).await, in_hand);
    assert_eq!(rpc.allow(key).await.reason(), Reason::StoreDown);
    relay.restore();
    all_is_sent(std::slice::from_ref(&far)).await;
    assert_eq!(used(&far, "lasting", "key").await, calls + in_hand);
}

#[tokio::test]
async fn borrow_is_a_setting_of_the_strategies_that_lend() {
    let daemon = Daemon::start(&["--set", "capacity=1000,refillPerSec=1"]);
    let (rpc, update) = (daemon.rpc(), |borrow_sec| pb::UpdatePolicyRequest {
        borrow_sec: Some(borrow_sec),
        ..Default::default()
    });
    let set = async |request| {
        rpc.stub().update_policy(request).await.map(|it| it.into_inner().borrow_sec)
    };
    for secs in [-1.0, 301.0, f64::NAN] {
        assert_refused(
            set(update(secs)).await,
            Code::InvalidArgument,
            "borrow must be from 0 to five minutes",
        );
    }
    assert_refused(
        set(pb::UpdatePolicyRequest { thresholds: vec![80], ..update(2.0) }).await,
        Code::InvalidArgument,
        "thresholds",
    );
    assert_has(&daemon.command("update-policy --borrow 2s").out, "borrow=2s");
    assert_has(&daemon.command("export").out, "borrow = ");
    assert_has(&daemon.command("update-policy --thresholds 80").err, "thresholds");
    assert!(
        rpc.stream(vec![ask("", "key"); 200]).await.iter().all(|it| !it.estimated),
        "it has no store"
    );
    assert_eq!(set(update(0.0)).await.unwrap(), 0.0);

    set(update(2.0)).await.unwrap();
    rpc.switch("", "sliding-window-log limit=5 windowSec=1").await;
    assert_eq!(rpc.update("", Some(true), None).await.unwrap().borrow_sec, 0.0);
    assert_refused(
        set(update(2.0)).await,
        Code::InvalidArgument,
        "cannot be used with sliding-window-log",
    );
}
