//! A store that forgets: the daemons put back what it has lost.

use std::cell::Cell;

use futures_util::future::join_all;

use super::{all_is_sent, config, under_sentinel, used};
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server and valkey-server"]
async fn a_planned_failover_loses_no_count() {
    let ([_primary, replica, sentinel], scratch) = (under_sentinel().await, Scratch::new());
    let (url, file) =
        (format!("redis+sentinel://{}/main", sentinel.address()), config(&scratch, 1_000_000));
    let daemons = [(); 2].map(|()| Daemon::start(&["--store", &url, "--config", &file]));
    let (count, is_over) = (Cell::new(0), Cell::new(false));
    let callers = join_all(daemons.iter().map(async |daemon| {
        let rpc = daemon.rpc();
        while !is_over.get() {
            let is_allowed = rpc.allow(ask("local", "key")).await.allowed();
            count.set(count.get() + u64::from(is_allowed));
        }
    }));
    tokio::join!(callers, async {
        eventually("it is busy", async || count.get() > 50).await;
        sentinel.ask::<()>("SENTINEL FAILOVER main");
        for daemon in &daemons {
            daemon.logged(&format!("connected to the store at {}", replica.address())).await;
        }
        let so_far = count.get();
        eventually("it went on", async || count.get() > so_far + 50).await;
        is_over.set(true);
    });
    all_is_sent(&daemons).await;
    assert_eq!(used(&daemons[0], "local", "key").await, count.get());
    assert!(daemons[0].metric("store_resent_changes_total").await > 0.0);
    assert_has(&daemons[0].log(), "the store has lost recent writes");
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_store_that_restarts_from_an_old_dump_gets_the_rest_back() {
    let (mut store, scratch) = (Deployment::valkey().await, Scratch::new());
    let daemon = store.daemon(&["--config", &config(&scratch, 100)]);
    daemon.rpc().allow(ask("local", "key").costing(10)).await;
    store.servers[0].ask::<()>("SAVE");
    daemon.rpc().allow(ask("local", "key").costing(20).id("lost")).await;
    store.servers[0].restart().await;
    super::recovers(&daemon.rpc()).await;
    assert_eq!(used(&daemon, "local", "key").await, 30);
    assert!(daemon.rpc().allow(ask("local", "key").costing(20).id("lost")).await.duplicate);
}

#[tokio::test]
#[ignore = "needs redis-server and valkey-server"]
async fn a_store_that_loses_all_its_keys_gets_back_what_was_last_seen() {
    for (mut store, restarts) in [
        (Deployment::valkey().await, true),
        (Deployment::valkey().await, false),
        (Deployment::cluster().await, false),
    ] {
        let scratch = Scratch::new();
        let daemons = [(); 2].map(|()| store.daemon(&["--config", &config(&scratch, 10)]));
        let [one, other] = daemons.each_ref().map(Daemon::rpc);
        let keys: Vec<_> = (0..1000).map(|key| ask("local", &key.to_string()).costing(5)).collect();
        for rpc in [&one, &other] {
            rpc.batch(&keys, false).await;
        }
        one.reset("local", "0").await.unwrap();

        match restarts {
            true => store.servers[0].restart().await,
            false => store.servers.iter().for_each(|it| it.ask::<()>("FLUSHALL")),
        }
        for daemon in &daemons {
            eventually("it put them back", async || {
                daemon.metric("store_restored_keys_total").await >= 1000.0
            })
            .await;
            assert_has(&daemon.log(), "the store has lost keys");
        }
        all_is_sent(&daemons).await;
        let answers = store.daemon(&[]).rpc().batch(&keys, false).await.responses;
        let allowed = answers.iter().enumerate().filter(|(_, it)| it.allowed() || it.degraded);
        assert_eq!(
            Vec::from_iter(allowed.map(|(key, _)| key)),
            [0],
            "only the key that was reset is new"
        );
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_key_stays_reset_after_the_daemon_that_reset_it_has_gone() {
    let (store, scratch) = (Deployment::valkey().await, Scratch::new());
    let [stays, goes] = [(); 2].map(|()| store.daemon(&["--config", &config(&scratch, 10)]));
    stays.rpc().batch(&["reset", "kept"].map(|key| ask("local", key).costing(10)), false).await;
    goes.rpc().reset("local", "reset").await.unwrap();
    goes.stop().await;
    eventually("it heard", async || stays.metric("store_fleet_size").await == 1.0).await;
    store.servers[0].ask::<()>("FLUSHALL");
    eventually("it put one back", async || used(&stays, "local", "kept").await == 10).await;
    assert_eq!(used(&stays, "local", "reset").await, 0);
}
