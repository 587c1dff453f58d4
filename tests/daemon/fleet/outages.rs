//! What `on_store_error = "local"` starts from, and when the store counts as down.

use std::time::{Duration, Instant};

use super::{config, recovers};
use crate::support::*;

/// How many of `tries` are allowed, all of them by the store or else all by memory.
async fn allowed(rpc: &Rpc, request: AllowRequest, tries: usize, degraded: bool) -> usize {
    let answers = rpc.stream(vec![request; tries]).await;
    assert!(answers.iter().all(|it| it.degraded == degraded));
    answers.iter().filter(|it| it.allowed()).count()
}

#[tokio::test]
#[ignore = "needs redis-server and libfaketime"]
async fn an_outage_starts_from_the_usage_last_seen_whatever_the_daemons_clock() {
    let (server, scratch) = (Redis::start("").await, Scratch::new());
    let (relay, mut a_day_fast) = (Relay::to(server.port), limiterd());
    a_day_fast
        .env("LD_PRELOAD", libfaketime())
        .env("FAKETIME", "+1d")
        .env("DONT_FAKE_MONOTONIC", "1");
    let daemon = Daemon::start_with(
        a_day_fast,
        &["--store", &relay.url(), "--config", &config(&scratch, 5)],
    );
    let (rpc, other) = (daemon.rpc(), Daemon::start(&["--store", &server.url()]));
    let rules = HUNDREDS.into_iter().chain(["sliding-window-log limit=100 windowSec=3600"]);
    let names = ["0", "1", "2", "3", "4", "5"];
    for (name, rule) in names.into_iter().zip(rules) {
        other.rpc().switch(name, rule).await;
        other.rpc().allow(ask(name, "key").costing(60)).await;
        within_a_second("it has the policy", async || rpc.limit(name, "key").await.is_some()).await;
        rpc.allow(ask(name, "key").costing(10)).await;
    }
    relay.cut();
    for name in names {
        assert_eq!(allowed(&rpc, ask(name, "key"), 100, true).await, 30, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flapping_link_hands_out_no_limit_twice() {
    let (server, scratch) = (Redis::start("").await, Scratch::new());
    let relay = Relay::to(server.port);
    let daemon = Daemon::start(&["--store", &relay.url(), "--config", &config(&scratch, 10)]);
    let (rpc, key) = (daemon.rpc(), || ask("local", "key"));
    let flap = async |in_store, in_memory| {
        let by_store = allowed(&rpc, key(), in_store, false).await;
        relay.cut();
        let by_memory = allowed(&rpc, key(), in_memory, true).await;
        relay.restore();
        recovers(&rpc).await;
        (by_store, by_memory)
    };
    assert_eq!(flap(2, 3).await, (2, 3));
    assert_eq!(flap(1, 1).await, (1, 1));
    assert_eq!(flap(1, 10).await, (1, 2));
    assert_eq!(flap(0, 10).await, (0, 0));
    rpc.reset("local", "key").await.unwrap();
    assert_eq!(flap(1, 10).await, (1, 9));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_refuses_writes_is_down_until_it_takes_them() {
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let (server, daemon) =
        (&store.servers[0], store.daemon(&["--config", &config(&scratch, 1000)]));
    let rpc = daemon.rpc();
    for (refuse, accept) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
        ("CLIENT PAUSE 60000 WRITE", "CLIENT UNPAUSE"),
    ] {
        server.ask::<()>(refuse);
        assert!(rpc.allow(ask("deny", "key")).await.degraded, "{refuse}");
        // Long enough for several probes. Even a dry run would be backed if one of them passed.
        let watched = Instant::now();
        while watched.elapsed() < Duration::from_millis(800) {
            assert_eq!(daemon.metric("store_up").await, 0.0, "{refuse}");
            assert!(rpc.allow(ask("deny", "key").costing(0)).await.degraded, "{refuse}");
        }
        server.ask::<()>(accept);
        recovers(&rpc).await;
        assert_eq!(daemon.metric("store_up").await, 1.0);
    }

    // It shows with no traffic too, and a daemon can still read the policies to start from.
    server.ask::<()>("CONFIG SET maxmemory 1");
    within_a_second("it noticed", async || daemon.metric("store_up").await == 0.0).await;
    assert_has(&daemon.log(), "maxmemory");
    assert_eq!(store.daemon(&[]).rpc().policy_names().await, ["allow", "deny", "local"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_file_that_the_store_could_not_take_at_the_start_lands_later() {
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let running = store.daemon(&[]);
    store.servers[0].ask::<()>("CONFIG SET maxmemory 1");
    let _newcomer = store.daemon(&["--config", &config(&scratch, 5)]);
    store.servers[0].ask::<()>("CONFIG SET maxmemory 0");
    within_a_second("it landed", async || running.rpc().limit("deny", "key").await == Some(5))
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_an_outage_lists_and_blocks_hold_and_no_lease_is_called_ended() {
    let (server, scratch) = (Redis::start("").await, Scratch::new());
    let relay = Relay::to(server.port);
    let daemon = Daemon::start(&["--store", &relay.url(), "--config", &config(&scratch, 10)]);
    let rpc = daemon.rpc();
    rpc.switch("local", "concurrency limit=3 leaseSec=3600").await;
    rpc.switch("deny", "lockout limit=1 windowSec=60 blockSec=3600").await;
    rpc.switch("login", "lockout limit=1 windowSec=60 blockSec=3600").await;
    rpc.set_access("block allow mallory", Some(3600.0)).await.unwrap();
    rpc.set_access("exempt * admin", None).await.unwrap();
    rpc.allow(ask("login", "key")).await;
    let lease = rpc.allow(ask("local", "key")).await.lease_id;

    relay.cut();
    let by_memory = rpc.stream(vec![ask("local", "key"); 3]).await;
    assert!(by_memory.iter().all(|it| it.degraded && it.lease_id.is_empty()));
    assert_eq!(by_memory.iter().filter(|it| it.allowed()).count(), 2);
    for outcome in [
        rpc.renew(ask("local", "key"), &lease).await,
        rpc.release(ask("local", "key"), &lease).await,
    ] {
        assert_eq!(outcome.unwrap_err().code(), tonic::Code::Unavailable);
    }
    rpc.reset("local", "other").await.unwrap_err();
    daemon.logged("ResetKey local \"other\" (its outcome is unknown)").await;
    for (policy, key, reason, degraded) in [
        ("allow", "mallory", Reason::Blocked, false),
        ("deny", "admin", Reason::Unspecified, false),
        ("deny", "key", Reason::StoreDown, true),
        ("login", "key", Reason::OverLimit, true),
    ] {
        let answer = rpc.allow(ask(policy, key).costing(0)).await;
        assert_eq!(
            (answer.allowed(), answer.reason(), answer.degraded),
            (key == "admin", reason, degraded)
        );
    }
    relay.restore();
    recovers(&rpc).await;
    assert!(rpc.release(ask("local", "key"), &lease).await.unwrap());
}
