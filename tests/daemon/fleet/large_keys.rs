//! Keys with thousands of leases or log entries, which the store keeps as a snapshot and a log of changes.

use futures_util::future::join_all;

use super::{all_is_sent, allowed, config, used};
use crate::support::*;

fn bytes_moved(server: &Redis) -> u64 {
    let stats = server.ask::<String>("INFO stats");
    let totals = ["total_net_input_bytes:", "total_net_output_bytes:"];
    totals
        .iter()
        .flat_map(|name| stats.lines().find_map(|it| it.strip_prefix(name)?.parse::<u64>().ok()))
        .sum()
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_key_with_many_leases_is_exact_and_is_not_sent_whole() {
    let (server, scratch) = (Redis::valkey("").await, Scratch::new());
    let (relay, file) = (Relay::to(server.port), config(&scratch, 10));
    let daemons = [(); 2].map(|()| Daemon::start(&["--store", &relay.url(), "--config", &file]));
    let (rpcs, key) = (daemons.each_ref().map(Daemon::rpc), || ask("jobs", "key"));
    rpcs[0].switch("jobs", "concurrency limit=10000 leaseSec=3600").await;
    within_a_second("both have it", async || rpcs[1].limit("jobs", "key").await.is_some()).await;
    let answers = join_all(rpcs.iter().map(|rpc| rpc.stream(vec![key(); 5100]))).await.concat();
    assert!(answers.iter().all(|it| !it.degraded));
    let mut leases: Vec<_> =
        answers.into_iter().filter(|it| it.allowed()).map(|it| it.lease_id).collect();
    assert_eq!(leases.len(), 10_000);

    let before = bytes_moved(&server);
    for [one, other] in [[0, 1], [1, 0]].map(|it| it.map(|it| &rpcs[it])).repeat(50) {
        let lease = leases.pop().unwrap();
        assert!(
            one.renew(key(), &lease).await.unwrap() && other.release(key(), &lease).await.unwrap()
        );
        assert!(!one.renew(key(), &lease).await.unwrap());
    }
    // The value has some 240,000 bytes.
    assert!(bytes_moved(&server) - before < 300 * 10_000, "{}", bytes_moved(&server) - before);

    relay.cut();
    assert!(rpcs[0].release(key(), &leases[0]).await.unwrap());
    relay.restore();
    all_is_sent(&daemons).await;
    assert_eq!(used(&daemons[1], "jobs", "key").await, 9899);
    assert_eq!(rpcs[1].used("jobs").await["key"], 9899);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_long_sliding_log_is_exact_at_several_daemons() {
    let (store, scratch) = (Deployment::valkey().await, Scratch::new());
    let daemons = [(); 2].map(|()| store.daemon(&["--config", &config(&scratch, 10)]));
    let rpcs = daemons.each_ref().map(Daemon::rpc);
    rpcs[0].switch("log", "sliding-window-log limit=30000 windowSec=86400").await;
    within_a_second("both have it", async || rpcs[1].limit("log", "key").await.is_some()).await;
    // Each has a time of its own, and so an entry.
    let at = |time: u32| ask("log", "key").at(time.into());
    for (start, rpc) in (0..29_900).step_by(100).zip(rpcs.iter().cycle()) {
        let answers =
            rpc.batch(&Vec::from_iter((start..start + 100).map(at)), false).await.responses;
        assert!(answers.iter().all(|it| it.allowed() && !it.degraded));
    }
    let each = rpcs.iter().map(|rpc| allowed(rpc, at(30_000), 100, false));
    assert_eq!(join_all(each).await.iter().sum::<usize>(), 100);
    rpcs[0].refund(at(30_000), Some(7.0)).await.unwrap();
    assert_eq!(rpcs[1].left(at(30_000)).await, 1);
    assert_eq!(rpcs[0].left(at(86_400 + 9)).await, 10);
}
