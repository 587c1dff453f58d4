use std::cell::Cell;

use tonic::Code;

use super::{config, recovers, under_sentinel};
use crate::support::*;

const LIMIT: u32 = 1_000_000;

/// Asks all through `trouble`, and returns how many answers the store backed and how many it did not.
/// Under the `deny` policy the two cannot be mistaken.
async fn under_load(rpc: &Rpc, trouble: impl Future<Output = ()>) -> (u64, u64) {
    let (backed, degraded, done) = (Cell::new(0), Cell::new(0), Cell::new(false));
    let callers = futures_util::future::join_all((0..4).map(async |_| {
        while !done.get() {
            let answer = rpc.allow(ask("deny", "hot")).await;
            assert_eq!(
                (answer.degraded, answer.reason() == Reason::StoreDown),
                (!answer.allowed(), !answer.allowed())
            );
            let tally = if answer.degraded { &degraded } else { &backed };
            tally.set(tally.get() + 1);
        }
    }));
    let some_more = async || {
        let target = backed.get() + 20;
        eventually("the store backed more answers", async || backed.get() > target).await;
    };
    tokio::join!(callers, async {
        some_more().await;
        trouble.await;
        some_more().await;
        done.set(true);
    });
    (backed.get(), degraded.get())
}

async fn used(rpc: &Rpc) -> u64 {
    recovers(rpc).await;
    u64::from(LIMIT) - rpc.left(ask("deny", "hot")).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn flushed_scripts_go_unnoticed() {
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let daemon = store.daemon(&["--config", &config(&scratch, LIMIT)]);
    let rpc = daemon.rpc();
    let (backed, degraded) =
        under_load(&rpc, async { store.servers[0].ask::<()>("SCRIPT FLUSH") }).await;
    assert_eq!((used(&rpc).await, degraded), (backed, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_store_gets_each_policys_answer_and_then_what_was_allowed() {
    let (server, scratch) = (Redis::start("").await, Scratch::new());
    let daemon = Daemon::start(&["--store", &server.url(), "--config", &config(&scratch, LIMIT)]);
    let rpc = daemon.rpc();
    let (backed, degraded) = under_load(&rpc, async {
        server.process.freeze().await;
        let all = || ask("local", "key").costing(LIMIT.into());
        let answers = rpc.stream(vec![all(), all(), ask("allow", "key")]).await;
        let answers: Vec<_> =
            answers.iter().map(|it| (it.allowed(), it.reason(), it.degraded)).collect();
        assert_eq!(
            answers,
            [
                (true, Reason::Unspecified, true),
                (false, Reason::OverLimit, true),
                (true, Reason::StoreDown, true)
            ]
        );

        // Without the breaker, each of these would wait out the timeout and count as an error.
        let errors = daemon.metric("store_errors_total").await;
        for _ in 0..50 {
            let batch = rpc.batch(&[ask("local", "other"), ask("deny", "key")], true).await;
            assert_eq!(batch.responses[0].reason(), Reason::BatchDenied);
        }
        assert!(daemon.metric("store_errors_total").await < errors + 25.0);
        assert_eq!(rpc.left(ask("local", "other")).await, u64::from(LIMIT));
        assert!(rpc.charge(ask("local", "other")).await.unwrap().degraded);
        assert_refused(rpc.charge(ask("deny", "key")).await, Code::Unavailable, "store");
        assert_refused(rpc.delete("allow").await, Code::Unavailable, "store");
        assert_eq!(daemon.metric("store_up").await, 0.0);
        assert_has(&daemon.get("/readyz").await, "200 OK");
        server.process.signal("CONT");
    })
    .await;
    assert!(degraded > 0);
    assert_eq!(used(&rpc).await, backed);
    assert_eq!(rpc.left(ask("local", "key")).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_restarts_empty_gets_the_policies_and_the_usage_back() {
    let (mut store, scratch) = (Deployment::redis().await, Scratch::new());
    let daemon = store.daemon(&["--config", &config(&scratch, LIMIT)]);
    let rpc = daemon.rpc();
    rpc.switch("by-rpc", HUNDREDS[0]).await;
    let (backed, _) = under_load(&rpc, store.servers[0].restart()).await;
    assert_eq!(used(&rpc).await, backed);
    within_a_second("they are back", async || store.servers[0].ask("EXISTS limiterd:{%policies}"))
        .await;
    assert_eq!(store.daemon(&[]).rpc().policy_names().await, ["allow", "by-rpc", "deny", "local"]);
}

#[tokio::test]
#[ignore = "needs redis-server and valkey-server"]
async fn it_follows_a_sentinel_failover() {
    let ([mut primary, replica, sentinel], scratch) = (under_sentinel().await, Scratch::new());
    let url = format!("redis+sentinel://127.0.0.1:{},{}/main", free_port(), sentinel.address());
    let daemon = Daemon::start(&["--store", &url, "--config", &config(&scratch, LIMIT)]);
    let rpc = daemon.rpc();
    rpc.allow(ask("deny", "before").costing(7)).await;
    eventually("it was replicated", async || !replica.usage_keys().is_empty()).await;
    let (backed, degraded) = under_load(&rpc, async { primary.process.kill() }).await;
    assert!(degraded > 0);
    assert_eq!(used(&rpc).await, backed);
    assert_eq!(rpc.left(ask("deny", "before")).await, u64::from(LIMIT) - 7);
    rpc.switch("after", HUNDREDS[0]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slot_moves_under_load_and_no_count_is_lost() {
    let (store, scratch) = (Deployment::cluster().await, Scratch::new());
    let daemon = store.daemon(&["--config", &config(&scratch, LIMIT)]);
    let rpc = daemon.rpc();
    let (backed, degraded) = under_load(&rpc, async {
        let from = store.servers.iter().find(|node| !node.usage_keys().is_empty()).unwrap();
        let to = store.servers.iter().find(|node| node.port != from.port).unwrap();
        let [from_id, to_id] = [from, to].map(|node| node.ask::<String>("CLUSTER MYID"));
        let (key, slot) = (from.usage_keys().remove(0), from.ask::<u16>("CLUSTER KEYSLOT hot"));
        to.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
        from.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
        from.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
        let halfway = used(&rpc).await;
        eventually("it is served halfway", async || used(&rpc).await > halfway + 20).await;
        for rest in from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 100")) {
            from.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {rest} 0 5000", to.port));
        }
        [to, from]
            .iter()
            .for_each(|node| node.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to_id}")));
    })
    .await;
    assert_eq!((used(&rpc).await, degraded), (backed, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_node_degrades_only_its_own_keys() {
    let (store, scratch) = (Deployment::cluster().await, Scratch::new());
    let url = store.url.as_deref().unwrap();
    let daemon = Daemon::start(&["--store", url, "--config", &config(&scratch, LIMIT)]);
    let keys: Vec<_> = (0..60).map(|key| ask("deny", &key.to_string())).collect();
    daemon.rpc().batch(&keys, false).await;
    let held = store.servers[2].usage_keys().len();
    store.servers[2].process.freeze().await;
    let answers = daemon.rpc().batch(&keys, false).await.responses;
    assert_eq!(answers.iter().filter(|it| it.degraded).count(), held);
    store.servers[2].process.signal("CONT");
    recovers(&daemon.rpc()).await;
}
