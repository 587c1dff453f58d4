//! Overload slows callers down, and never changes a verdict. These fill the machine, so
//! `tests/interop/run` runs them one at a time.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tonic::Code;

use super::{all_is_sent, config};
use crate::support::*;

/// Has `limiterd bench` ask every daemon at once, and returns how many were allowed and degraded.
fn allowed_and_degraded(daemons: &[Daemon], flags: &str) -> [u64; 2] {
    let running: Vec<_> = daemons.iter().map(|daemon| daemon.bench(flags)).collect();
    let reports: Vec<_> = running.into_iter().map(|it| it.join().unwrap()).collect();
    ["allowed", "degraded"].map(|sum| reports.iter().map(|it| it[sum].as_u64().unwrap()).sum())
}

const TWO_EACH: [&str; 4] = ["--strategy", "fixed-window", "--set", "limit=2,windowSec=315360000"];

#[tokio::test]
#[ignore = "needs redis-server"]
async fn eight_saturated_daemons_admit_exactly_the_limit() {
    let store = Deployment::redis().await;
    let daemons = [(); 8].map(|()| store.daemon(&TWO_EACH));
    let flags = "--mode batch --keys 50000 --in-turn --requests 50000";
    assert_eq!(allowed_and_degraded(&daemons, flags), [100_000, 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_largest_batches_admit_exactly_the_limit() {
    for store in [Deployment::redis().await, Deployment::cluster().await] {
        let flags = "--mode batch --batch 1000 --keys 20000 --in-turn --requests 60000";
        assert_eq!(allowed_and_degraded(&[store.daemon(&TWO_EACH)], flags), [40_000, 0]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_daemon_that_stalls_does_not_blame_the_store() {
    let store = Deployment::redis().await;
    let (daemon, server) = (store.daemon(&TWO_EACH), &store.servers[0]);
    let bench = daemon.bench("--mode batch --keys 20000 --in-turn --requests 60000");
    // Once for longer than the timeout, and once for longer than an exchange stays valid.
    for stall in [1200, 2500] {
        let before = server.calls_of("set");
        eventually("it is busy", async || server.calls_of("set") > before + 1000).await;
        daemon.process.freeze().await;
        tokio::time::sleep(std::time::Duration::from_millis(stall)).await;
        daemon.process.signal("CONT");
    }
    let report = bench.join().unwrap();
    assert_eq!([&report["allowed"], &report["degraded"]], [40_000, 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_cannot_be_queued_is_refused_and_counts_nothing() {
    const LIMIT: u32 = 1_000_000;
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let (server, daemon) =
        (&store.servers[0], store.daemon(&["--config", &config(&scratch, LIMIT)]));
    let (rpc, hot) = (daemon.rpc(), || ask("local", "hot"));
    rpc.allow(hot()).await;
    let name = server.usage_keys().remove(0);
    server.set_claim(&name, true);

    // The queue takes 262,144 calls, so in each round it takes all the batches but one.
    let batch = vec![hot(); 1000];
    let mut waiting = FuturesUnordered::new();
    let verdict = |it: &AllowResponse| (it.allowed(), it.reason(), it.degraded);
    for (batches, size) in [(263, 1000), (145, 1)] {
        (0..batches).for_each(|_| waiting.push(rpc.batch(&batch[..size], false)));
        let refused = waiting.next().await.unwrap().responses;
        assert!(refused.iter().all(|it| verdict(it) == (false, Reason::Overloaded, true)));
    }

    assert_eq!(verdict(&rpc.allow(ask("allow", "key")).await), (true, Reason::Overloaded, true));
    let both = rpc.batch(&[ask("allow", "key"), ask("deny", "key")], true).await.responses;
    assert_eq!(
        both.iter().map(|it| it.reason()).collect::<Vec<_>>(),
        [Reason::BatchDenied, Reason::Overloaded]
    );
    assert_refused(rpc.charge(hot()).await, Code::Unavailable, "too many calls");
    assert_refused(rpc.refund(hot(), None).await, Code::Unavailable, "too many calls");
    assert_eq!(daemon.metric("store_up").await, 1.0);
    assert!(daemon.metric("store_overloads_total").await > 0.0);

    server.set_claim(&name, false);
    let rest: Vec<_> = waiting.collect().await;
    assert!(rest.iter().flat_map(|it| &it.responses).all(|it| it.allowed() && !it.degraded));
    assert_eq!(rpc.left(hot()).await, u64::from(LIMIT) - 1 - 262_144);
    assert_eq!(rpc.left(ask("allow", "key")).await, u64::from(LIMIT));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_goes_back_further_than_the_daemon_remembers_gets_what_was_last_seen() {
    let (mut store, scratch) = (Deployment::redis().await, Scratch::new());
    let daemons = [store.daemon(&["--config", &config(&scratch, 100)])];
    daemons[0].rpc().allow(ask("deny", "early")).await;
    store.servers[0].ask::<()>("SAVE");
    let flags = "--policy deny --mode batch --keys 20000 --in-turn --requests 400000";
    assert_eq!(allowed_and_degraded(&daemons, flags), [400_000, 0]);
    store.servers[0].restart().await;
    all_is_sent(&daemons).await;
    assert!(daemons[0].metric("store_restored_keys_total").await >= 20_000.0);
    assert_eq!(daemons[0].rpc().used("deny").await.values().sum::<u64>(), 400_001);
}
