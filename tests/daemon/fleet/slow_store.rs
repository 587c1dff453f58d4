//! A store that stalls, is far away or pauses: when that changes a verdict, and what becomes of writes that land late.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{all_is_sent, allowed, config, used};
use crate::support::*;

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_short_stall_or_a_long_way_changes_no_verdict() {
    let (server, scratch) = (Redis::valkey("").await, Scratch::new());
    let (far, file) =
        (Relay::far_from(server.port, Duration::from_millis(120)), config(&scratch, 100));
    let daemons =
        [far.url(), server.url()].map(|url| Daemon::start(&["--store", &url, "--config", &file]));
    for (key, stall) in [("far", "PING"), ("paused", "CLIENT PAUSE 400"), ("saving", "BGSAVE")] {
        server.ask::<()>(stall);
        let each =
            daemons.iter().map(async |it| allowed(&it.rpc(), ask("local", key), 150, false).await);
        assert_eq!(join_all(each).await.iter().sum::<usize>(), 100, "{key}");
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn what_a_caller_was_denied_is_not_counted_though_its_write_landed() {
    let (server, scratch) = (Redis::valkey("").await, Scratch::new());
    let (relay, file) = (Relay::to(server.port), config(&scratch, 1000));
    let daemons =
        [relay.url(), server.url()].map(|url| Daemon::start(&["--store", &url, "--config", &file]));
    let [deaf, other] = daemons.each_ref().map(Daemon::rpc);
    // A daemon that has found its store slow sends only about 50 keys before it waits for an answer.
    let mut requests: Vec<_> = (0..40).map(|key| ask("deny", &key.to_string())).collect();
    requests.extend([ask("local", "key").costing(3), ask("deny", "retried").costing(5).id("same")]);

    relay.lose_answers();
    let answers = deaf.batch(&requests, false).await.responses;
    assert!(
        answers.iter().enumerate().all(|(place, it)| it.degraded && it.allowed() == (place == 40))
    );
    assert!(server.usage_keys().len() > 40, "the writes landed");
    // This is allowed on the strength of a write that is yet to be taken back.
    assert!(other.allow(requests[41].clone()).await.duplicate);

    relay.restore();
    all_is_sent(&daemons).await;
    let counted = other.used("deny").await.into_iter().filter(|it| it.1 > 0);
    assert_eq!(Vec::from_iter(counted), [("retried".into(), 5)]);
    assert_eq!(used(&daemons[1], "local", "key").await, 3);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_call_is_answered_before_its_own_deadline_and_counted_once() {
    let (store, scratch) = (Deployment::valkey().await, Scratch::new());
    let daemons = [store.daemon(&["--config", &config(&scratch, 10), "--store-timeout", "1m"])];
    let rpc = daemons[0].rpc();
    rpc.allow(ask("local", "key")).await;
    store.servers[0].process.freeze().await;
    let (mut request, asked) =
        (tonic::Request::new(ask("local", "key").costing(2)), Instant::now());
    request.set_timeout(Duration::from_secs(2));
    let answer = rpc.stub().allow(request).await.unwrap().into_inner();
    assert!(answer.allowed() && answer.degraded && asked.elapsed() > Duration::from_secs(1));
    store.servers[0].process.signal("CONT");
    all_is_sent(&daemons).await;
    assert_eq!(used(&daemons[0], "local", "key").await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_paused_node_leaves_no_batch_half_counted() {
    let (store, scratch) = (Deployment::cluster().await, Scratch::new());
    let daemons = [store.daemon(&["--config", &config(&scratch, 1_000_000)])];
    let (rpc, paused) = (daemons[0].rpc(), &store.servers[2]);
    let pair = |policy, number| ["a", "b"].map(|side| ask(policy, &format!("{side}{number}")));
    let (is_over, cases) =
        (std::cell::Cell::new(false), itertools::iproduct!(["local", "deny"], 0..20));
    let callers = join_all(cases.clone().map(async |(policy, number)| {
        let mut count = 0;
        while !is_over.get() {
            count += u64::from(rpc.batch(&pair(policy, number), true).await.responses[0].allowed());
        }
        count
    }));
    let (counts, ()) = tokio::join!(callers, async {
        eventually("it is busy", async || paused.calls_of("set") > 200).await;
        paused.ask::<()>("CLIENT PAUSE 1500");
        eventually("it is down", async || daemons[0].metric("store_up").await == 0.0).await;
        eventually("it is up", async || daemons[0].metric("store_up").await == 1.0).await;
        is_over.set(true);
    });
    all_is_sent(&daemons).await;
    for ((policy, number), count) in cases.zip(counts) {
        for side in pair(policy, number) {
            assert_eq!(used(&daemons[0], policy, &side.key).await, count, "{policy} {}", side.key);
        }
    }
}
