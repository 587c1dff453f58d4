//! What a fleet allows while it is cut off from its store, and what the store has afterwards.

use tonic::Code;

use super::{all_is_sent, allowed, config, recovers, used};
use crate::support::*;

/// Daemons that reach their store through a relay.
struct Fleet<const N: usize> {
    daemons: [Daemon; N],
    relay: Relay,
    file: String,
    server: Redis,
    _scratch: Scratch,
}

impl<const N: usize> Fleet<N> {
    async fn start(limit: u32, flags: &[&str]) -> Self {
        let (server, scratch) = (Redis::valkey("").await, Scratch::new());
        let (relay, file) = (Relay::to(server.port), config(&scratch, limit));
        let daemons = [(); N].map(|()| {
            Daemon::start(&[&["--store", &relay.url(), "--config", &file], flags].concat())
        });
        Self { daemons, relay, file, server, _scratch: scratch }
    }

    async fn add_policy(&self, name: &str, rule: &str) {
        self.daemons[0].rpc().switch(name, rule).await;
        for rpc in self.daemons.iter().map(Daemon::rpc) {
            within_a_second("it has the policy", async || rpc.limit(name, "key").await.is_some())
                .await;
        }
    }

    /// How many are allowed if each daemon is asked so many times, in an outage.
    async fn allowed(&self, request: AllowRequest, tries: usize) -> usize {
        let each = self
            .daemons
            .iter()
            .map(async |it| allowed(&it.rpc(), request.clone(), tries, true).await);
        futures_util::future::join_all(each).await.iter().sum()
    }

    async fn restore(&self) {
        self.relay.restore();
        all_is_sent(&self.daemons).await;
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn each_daemon_allows_a_share_and_the_store_gets_it_all() {
    let fleet = Fleet::<4>::start(1000, &[]).await;
    fleet.add_policy("login", "lockout limit=5 windowSec=3600 blockSec=3600").await;
    fleet.add_policy("jobs", "concurrency limit=3 leaseSec=3600").await;
    let first = &fleet.daemons[0];
    first.rpc().allow(ask("local", "seen").costing(600)).await;
    for daemon in &fleet.daemons {
        daemon.rpc().left(ask("local", "seen")).await;
    }

    fleet.relay.cut();
    // A share of 1.25 or 0.75 is passed by one request.
    let expected =
        [("local", "new", 1000), ("local", "seen", 400), ("login", "ann", 8), ("jobs", "ann", 4)];
    for (policy, key, count) in expected {
        assert_eq!(fleet.allowed(ask(policy, key), 1100).await, count, "{policy} {key}");
    }
    assert_eq!(first.rpc().problems().await, ["store_down", "usage_unsent"]);
    fleet.restore().await;
    assert_eq!(first.rpc().problems().await, [""; 0]);
    for (policy, key, count) in
        [("local", "new", 1000), ("local", "seen", 1000), ("jobs", "ann", 4)]
    {
        assert_eq!(used(first, policy, key).await, count, "{policy} {key}");
    }
    for (policy, key, _) in expected {
        assert_eq!(allowed(&first.rpc(), ask(policy, key), 5, false).await, 0, "{policy} {key}");
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn an_outage_books_usage_to_its_period_and_leaves_the_thresholds_to_one_call() {
    let fleet = Fleet::<2>::start(1000, &[]).await;
    let [one, other] = fleet.daemons.each_ref().map(Daemon::rpc);
    fleet.add_policy("year", "calendar-window limit=100 period=year").await;
    fleet.daemons[0].command("update-policy --policy year --thresholds 50");
    fleet
        .add_policy(
            "day",
            &format!("calendar-window limit=10 period=day anchor={}", crate::billing::soon(6)),
        )
        .await;
    fleet.daemons[0].command("update-policy --policy day --credits");
    one.credit("day", "acme", 100, "first").await.unwrap();
    let stored: String = fleet.server.ask::<Vec<String>>("KEYS *{acme}:day:*").remove(0);
    assert_eq!(fleet.server.ask::<i64>(&format!("PTTL {stored}")), -1);
    other.allow(ask("year", "undone").costing(9).id("job")).await;

    fleet.relay.cut();
    let ends_at = one
        .charge(ask("day", "acme").costing(30))
        .await
        .map(|it| it.decided_at_sec + it.reset_after_sec);
    assert_refused(one.credit("day", "acme", 7, "second").await, Code::Unavailable, "store");
    one.refund(ask("year", "undone").costing(9).id("job"), None).await.unwrap();
    for rpc in [&one, &other] {
        assert!(rpc.charge(ask("year", "acme").costing(60)).await.unwrap().crossed.is_empty());
    }
    let has_ended = async || {
        other.allow(ask("day", "acme").costing(0)).await.decided_at_sec > *ends_at.as_ref().unwrap()
    };
    eventually("the day has ended", has_ended).await;
    other.charge(ask("day", "acme").costing(4)).await.unwrap();

    fleet.restore().await;
    let seen = one.get_key(ask("day", "acme")).await;
    assert_eq!(
        (seen.used(), seen.credit(), seen.periods[0].used(), seen.periods[0].credit_used),
        (4, 80, 30, 20)
    );
    for (rpc, crossed) in [(&other, &[50][..]), (&one, &[])] {
        assert_eq!(rpc.charge(ask("year", "acme")).await.unwrap().crossed, crossed);
    }
    let retry = other.allow(ask("year", "undone").costing(9).id("job")).await;
    assert_eq!((retry.duplicate, retry.used()), (false, 9));
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn charges_refunds_and_ids_reach_the_store_once() {
    let fleet = Fleet::<2>::start(1000, &[]).await;
    let [one, other] = fleet.daemons.each_ref().map(Daemon::rpc);
    one.charge(ask("local", "refunded").costing(800)).await.unwrap();
    one.allow(ask("local", "retried").costing(1000).id("before")).await;

    fleet.relay.cut();
    one.charge(ask("local", "charged").costing(900)).await.unwrap();
    one.refund(ask("local", "refunded").costing(700), None).await.unwrap();
    let retry = one.allow(ask("local", "retried").costing(1000).id("before")).await;
    assert!(retry.allowed() && retry.duplicate);
    for (charger, refunder, key) in [(&one, &other, "across"), (&other, &one, "back")] {
        charger.charge(ask("local", key).costing(50)).await.unwrap();
        refunder.refund(ask("local", key).costing(20), None).await.unwrap();
        assert!(charger.allow(ask("local", "twice").costing(5).id("during")).await.allowed());
    }
    assert!(one.allow(ask("allow", "key").costing(7)).await.allowed());
    assert!(fleet.daemons[0].metric("store_unsent_cost").await > 900.0);

    fleet.restore().await;
    for (key, count) in [
        ("charged", 900),
        ("refunded", 100),
        ("retried", 1000),
        ("across", 30),
        ("back", 30),
        ("twice", 5),
    ] {
        assert_eq!(used(&fleet.daemons[1], "local", key).await, count, "{key}");
    }
    assert_eq!(used(&fleet.daemons[1], "allow", "key").await, 7);
    assert!(other.allow(ask("local", "twice").costing(5).id("during")).await.duplicate);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn leases_are_handed_out_renewed_and_released_in_an_outage() {
    let fleet = Fleet::<2>::start(10, &[]).await;
    fleet.add_policy("jobs", "concurrency limit=3 leaseSec=3600").await;
    let ([one, other], key) = (fleet.daemons.each_ref().map(Daemon::rpc), || ask("jobs", "key"));
    let earlier = one.allow(key()).await.lease_id;
    for _ in 0..2 {
        fleet.relay.cut();
        for _ in 0..10 {
            let job = one.allow(key()).await;
            assert!(
                job.allowed() && job.degraded && one.renew(key(), &job.lease_id).await.unwrap()
            );
            assert!(one.release(key(), &job.lease_id).await.unwrap());
        }
        assert!(one.renew(key(), &earlier).await.unwrap());
        fleet.restore().await;
        assert_eq!(used(&fleet.daemons[1], "jobs", "key").await, 1);
    }

    fleet.relay.cut();
    let (kept, handed_on) = (
        one.allow(ask("jobs", "new")).await.lease_id,
        one.allow(ask("jobs", "new")).await.lease_id,
    );
    assert!(other.release(ask("jobs", "new"), &handed_on).await.unwrap());
    // A daemon that has not seen a lease cannot say that it has ended.
    assert_refused(other.renew(ask("jobs", "new"), &kept).await, Code::Unavailable, "store");
    fleet.restore().await;
    assert_eq!(used(&fleet.daemons[1], "jobs", "new").await, 1);
    assert!(other.renew(ask("jobs", "new"), &kept).await.unwrap());
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_daemon_that_starts_in_an_outage_is_not_ready_until_it_has_joined() {
    let fleet = Fleet::<1>::start(10, &[]).await;
    fleet.daemons[0].rpc().set_access("block local mallory", None).await.unwrap();
    fleet.relay.cut();
    assert_has(&Daemon::refusal(&["--store", &fleet.relay.url()]), "no --config to start from");
    let late = Daemon::start(&["--store", &fleet.relay.url(), "--config", &fleet.file]);
    assert_has(&late.get("/readyz").await, "503");
    assert_refused(
        late.rpc().stub().allow(ask("local", "mallory")).await,
        Code::Unavailable,
        "not yet joined",
    );
    fleet.restore().await;
    eventually("it is ready", async || late.get("/readyz").await.contains("200 OK")).await;
    assert_eq!(late.rpc().allow(ask("local", "mallory")).await.reason(), Reason::Blocked);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_flapping_link_hands_out_no_limit_twice() {
    let fleet = Fleet::<1>::start(10, &[]).await;
    let (rpc, key) = (fleet.daemons[0].rpc(), || ask("local", "key"));
    let flap = async |in_store, alone| {
        let by_store = allowed(&rpc, key(), in_store, false).await;
        fleet.relay.cut();
        let by_daemon = allowed(&rpc, key(), alone, true).await;
        fleet.relay.restore();
        recovers(&rpc).await;
        (by_store, by_daemon)
    };
    assert_eq!(flap(2, 3).await, (2, 3));
    assert_eq!(flap(1, 1).await, (1, 1));
    assert_eq!(flap(1, 10).await, (1, 2));
    assert_eq!(flap(5, 10).await, (0, 0));
    rpc.reset("local", "key").await.unwrap();
    assert_eq!(flap(1, 10).await, (1, 9));
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_full_journal_denies_new_keys_and_loses_none_of_the_others() {
    let fleet = Fleet::<1>::start(10, &["--max-memory", "1MiB"]).await;
    let (daemon, rpc) = (&fleet.daemons[0], fleet.daemons[0].rpc());
    fleet.relay.cut();
    let answers = rpc.stream((0..5000).map(|key| ask("local", &key.to_string())).collect()).await;
    let taken = answers.iter().take_while(|it| it.allowed()).count();
    assert!((1000..5000).contains(&taken), "{taken}");
    assert!(answers[taken..].iter().all(|it| !it.allowed() && it.reason() == Reason::MemoryFull));
    assert_refused(rpc.charge(ask("local", "new")).await, Code::ResourceExhausted, "memory");
    assert!(rpc.allow(ask("local", "0")).await.allowed(), "a key that it has takes no more room");
    assert!(rpc.allow(ask("allow", "0")).await.allowed(), "one policy does not take all of it");
    assert!(daemon.metric("store_unsent_bytes").await < f64::from(1 << 20));
    fleet.restore().await;
    assert_eq!(rpc.used("local").await.values().sum::<u64>(), taken as u64 + 1);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_daemon_that_is_stopped_tries_until_the_drain_timeout_and_says_what_is_lost() {
    let mut fleet = Fleet::<2>::start(1000, &["--drain-timeout", "3s"]).await;
    fleet.relay.cut();
    for daemon in &fleet.daemons {
        daemon.rpc().charge(ask("local", "key").costing(42)).await.unwrap();
    }
    let [unlucky, lucky] = &mut fleet.daemons;
    unlucky.process.signal("TERM");
    eventually("it exited", async || unlucky.process.0.try_wait().unwrap().is_some()).await;
    assert!(!unlucky.process.0.wait().unwrap().success());
    assert_has(&unlucky.log(), "a cost of 42 on 1 key");

    lucky.process.signal("TERM");
    lucky.logged("shutting down").await;
    fleet.relay.restore();
    lucky.exited().await;
    assert_eq!(used(&Daemon::start(&["--store", &fleet.relay.url()]), "local", "key").await, 42);
}

#[tokio::test]
#[ignore = "needs valkey-server and libfaketime"]
async fn an_outage_starts_from_the_usage_last_seen_whatever_the_daemons_clock() {
    let (server, scratch) = (Redis::valkey("").await, Scratch::new());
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
        assert_eq!(allowed(&rpc, ask(name, "key"), 100, true).await, 15, "{name}");
    }
    relay.restore();
    all_is_sent(&[daemon]).await;
    for name in names {
        assert_eq!(used(&other, name, "key").await, 85, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_store_that_refuses_writes_still_denies_a_key_that_is_used_up() {
    let (store, scratch) = (Deployment::valkey().await, Scratch::new());
    let (server, file) = (&store.servers[0], config(&scratch, 10));
    let daemons = [(); 2].map(|()| store.daemon(&["--config", &file]));
    let [one, other] = daemons.each_ref().map(Daemon::rpc);
    for (setting, refuse) in [("maxmemory", 1), ("min-replicas-to-write", 1)] {
        let keys: Vec<_> = (0..1000).map(|key| ask("local", &format!("{setting}{key}"))).collect();
        one.batch(&Vec::from_iter(keys.iter().map(|it| it.clone().costing(10))), false).await;
        one.allow(ask("deny", setting).id("retried")).await;
        server.ask::<()>(&format!("CONFIG SET {setting} {refuse}"));
        // It shows with no traffic too.
        within_a_second("it noticed", async || daemons[0].metric("store_up").await == 0.0).await;

        assert!(
            other.batch(&keys, false).await.responses.iter().all(|it| !it.allowed()),
            "{setting}"
        );
        assert_eq!(allowed(&other, ask("local", setting), 5, true).await, 5);
        assert!(!other.allow(ask("local", setting)).await.allowed());
        assert!(other.allow(ask("deny", setting).id("retried")).await.duplicate);
        assert_eq!(other.allow(ask("deny", setting)).await.reason(), Reason::StoreDown);
        server.ask::<()>(&format!("CONFIG SET {setting} 0"));
        all_is_sent(&daemons).await;
        assert_eq!(
            [used(&daemons[0], "local", setting).await, used(&daemons[0], "deny", setting).await],
            [5, 1]
        );
        within_a_second("it is up", async || daemons[0].metric("store_up").await == 1.0).await;
    }
    assert_has(&daemons[0].log(), "maxmemory");
    server.ask::<()>("CONFIG SET maxmemory 1");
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
    eventually("it landed", async || running.rpc().limit("deny", "key").await == Some(5)).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn in_an_outage_lists_and_blocks_hold() {
    let fleet = Fleet::<1>::start(10, &[]).await;
    let (daemon, rpc) = (&fleet.daemons[0], fleet.daemons[0].rpc());
    rpc.switch("deny", "lockout limit=1 windowSec=60 blockSec=3600").await;
    rpc.switch("login", "lockout limit=1 windowSec=60 blockSec=3600").await;
    rpc.set_access("block allow mallory", Some(3600.0)).await.unwrap();
    rpc.set_access("exempt * admin", None).await.unwrap();
    rpc.allow(ask("login", "key")).await;

    fleet.relay.cut();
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
}
