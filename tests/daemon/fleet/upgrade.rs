//! A rolling upgrade: the latest release and this build on one store, under that release's ACL line.

use futures_util::future::join_all;

use super::acl_of;
use super::policies::all_have;
use crate::config_file::policy;
use crate::support::*;

/// As the release's manual gives it. It is never edited.
const RELEASED_ACL: &str = "user limiterd on >PASSWORD ~limiterd:* +eval +evalsha +get +set +setrange \
    +del +exists +pttl +lindex +lrange +rpush +ltrim +time +ping +info +select +asking +cluster|slots";

struct Mixed {
    store: Deployment,
    old: Daemon,
    new: Daemon,
}

impl Mixed {
    async fn start(is_cluster: bool, flags: &[&str]) -> Self {
        let acl = acl_of(RELEASED_ACL);
        let mut store = match is_cluster {
            true => Deployment::cluster_of([&acl; 3].map(String::as_str)).await,
            false => Deployment::single(Redis::start(&acl).await),
        };
        store.url = store.url.map(|url| url.replace("://", "://limiterd:hunter2@"));
        // The release takes its own queue for the store's silence, so it needs a longer timeout.
        let old_flags = [&store.flags()[..], flags, &["--store-timeout", "5s"]].concat();
        let old = Daemon::start_with(released_limiterd(), &old_flags);
        Self { new: store.daemon(flags), old, store }
    }

    fn assert_nothing_was_forbidden(&self) {
        for server in &self.store.servers {
            let denied = format!("{:?}", server.ask::<Vec<redis::Value>>("ACL LOG 1000"));
            // The release sends CLIENT SETINFO, and does not mind the answer. A load goes on without SCAN,
            // which only counts the keys that it drops.
            assert_eq!(
                denied.matches("\"object\"").count(),
                denied.matches("\"client|setinfo\"").count() + denied.matches("\"scan\"").count(),
                "{denied}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn old_and_new_daemons_are_one_exact_limiter() {
    for is_cluster in [false, true] {
        let fleet = Mixed::start(is_cluster, &[]).await;
        let daemons = [&fleet.old, &fleet.new, &fleet.store.daemon(&[])];
        for (number, rule) in HUNDREDS.into_iter().enumerate() {
            let name = &number.to_string();
            daemons[number % 2].rpc().switch(name, rule).await;
            for daemon in daemons {
                within_a_second("it has the policy", async || {
                    daemon.rpc().limit(name, "key").await.is_some()
                })
                .await;
            }
            let callers =
                daemons.iter().cycle().take(9).enumerate().map(async |(caller, daemon)| {
                    let (rpc, mut allowed) = (daemon.rpc(), 0);
                    for _ in 0..20 {
                        let items = [ask(name, "key"), ask("", "key").costing(0)];
                        let batch = rpc.batch(&items, caller % 2 == 0).await;
                        assert!(batch.responses.iter().all(|it| !it.degraded));
                        allowed += u32::from(batch.allowed());
                    }
                    allowed
                });
            assert_eq!(join_all(callers).await.iter().sum::<u32>(), 100, "{rule}");
        }
        fleet.assert_nothing_was_forbidden();
    }
}

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn an_old_daemon_gets_its_turn_on_a_key_that_new_ones_keep_busy() {
    let fleet = Mixed::start(false, &["--set", "capacity=1000000,refillPerSec=0.01"]).await;
    let (key, done) = (|| ask("", "key").at(0.0), std::cell::Cell::new(false));
    let others = [&fleet.new, &fleet.store.daemon(&[])];
    let busy = join_all(others.iter().cycle().take(8).map(async |daemon| {
        let (rpc, mut calls) = (daemon.rpc(), 0);
        while !done.get() {
            calls += u64::from(!rpc.allow(key()).await.degraded);
        }
        calls
    }));
    let old = async {
        let rpc = fleet.old.rpc();
        for _ in 0..200 {
            assert!(!rpc.allow(key()).await.degraded);
        }
        done.set(true);
    };
    let (calls, ()) =
        tokio::time::timeout(PATIENCE, async { tokio::join!(busy, old) }).await.unwrap();
    assert!(calls.iter().all(|it| *it > 20), "{calls:?}");
    assert_eq!(fleet.new.rpc().left(key()).await, 1_000_000 - 200 - calls.iter().sum::<u64>());
}

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn old_and_new_daemons_follow_each_others_changes() {
    let scratch = Scratch::new();
    let file = scratch.write("limits.toml", policy("api", 1));
    let mut fleet = Mixed::start(false, &["--config", &file]).await;
    for (maker, other) in [(&fleet.old, &fleet.new), (&fleet.new, &fleet.old)] {
        let rpc = maker.rpc();
        rpc.switch("added", HUNDREDS[0]).await;
        rpc.set_override("api", "vip", HUNDREDS[3]).await.unwrap();
        all_have(&[other], &[("added", 100), ("api", 100)]).await;

        // Enough for the maker to compact the list while the other is away.
        other.process.freeze().await;
        rpc.delete("added").await.unwrap();
        rpc.delete_override("api", "vip").await.unwrap();
        for limit in 1..=1100 {
            rpc.retune("api", &format!("fixed-window limit={limit} windowSec=60")).await;
        }
        assert!(fleet.store.servers[0].ask::<u32>("LLEN limiterd:{%policies}") < 1000);
        other.process.signal("CONT");
        all_have(&[other, maker], &[("api", 1100)]).await;
    }
    fleet.assert_nothing_was_forbidden();

    // An old daemon follows a store back to a dump, and a new one then brings it forward again.
    fleet.store.servers[0].ask::<()>("SAVE");
    fleet.old.rpc().switch("later", HUNDREDS[0]).await;
    let expected = [("api", 1100), ("later", 100)];
    all_have(&[&fleet.new], &expected).await;
    fleet.store.servers[0].restart().await;
    within_a_second("it was mended", async || fleet.new.log().contains("has put them back")).await;
    all_have(&[&fleet.old, &fleet.new], &expected).await;
}

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn an_old_daemon_reads_a_change_that_was_written_in_pieces() {
    let (fleet, scratch) = (Mixed::start(false, &[]).await, Scratch::new());
    let overrides = (0..1000)
        .map(|key| format!("overrides.k{key:01000}.config = {{ limit = 5, windowSec = 60 }}\n"));
    let file = scratch.write("limits.toml", policy("api", 1) + &overrides.collect::<String>());
    let _loader = fleet.store.daemon(&["--config", &file]);
    all_have(&[&fleet.old, &fleet.new], &[("api", 1)]).await;
    assert_eq!(fleet.old.rpc().limit("api", &format!("k{:01000}", 999)).await, Some(5));
    fleet.assert_nothing_was_forbidden();
}
