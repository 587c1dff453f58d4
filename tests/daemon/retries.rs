//! The Rust client with retries on.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use limiter_client::{Client, ErrorKind, Request};

use crate::support::*;

const QUOTA: &str =
    "[policies.default]\nstrategy = 'fixed-window'\nconfig = { limit = 1e6, windowSec = '3650d' }";

async fn used(rpc: &Rpc) -> u64 {
    rpc.get_key(ask("", "acme")).await.used()
}

async fn a_lost_answer_counts_once(store: Deployment) {
    let fleet = store.fleet(QUOTA);
    let relay = Relay::to(fleet.daemons[0].port());
    let client =
        Client::builder(relay.address()).timeout(PATIENCE).retry().connect().await.unwrap();
    let (pipeline, acme) = (client.pipeline(), || Request::new("acme"));
    let way = async |way| match way {
        0 => client.allow(acme()).await.map(|it| it.duplicate),
        1 => client.allow_all([acme(), "other".into()]).await.map(|it| it.decisions[0].duplicate),
        2 => client.charge(acme()).await.map(|it| it.duplicate),
        3 => pipeline.allow(acme()).await.map(|it| it.duplicate),
        4 => client
            .allow_stream(stream::iter([acme()]))
            .await?
            .next()
            .await
            .unwrap()
            .map(|it| it.duplicate),
        _ => client.refund(acme(), None).await.map(|it| it.duplicate),
    };
    for (number, expected) in [1, 2, 3, 4, 5, 4].into_iter().enumerate() {
        pipeline.allow("warm").await.unwrap();
        relay.lose_answers();
        let cut = async {
            eventually("it has counted", async || used(fleet.next()).await == expected).await;
            relay.cut();
            relay.restore();
        };
        assert_eq!(tokio::join!(way(number), cut).0, Ok(true), "way {number}");
        assert_eq!(used(fleet.next()).await, expected);
    }
}

#[tokio::test]
async fn in_memory_a_lost_answer_counts_once() {
    a_lost_answer_counts_once(Deployment::memory().await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn on_redis_a_lost_answer_counts_once() {
    a_lost_answer_counts_once(Deployment::redis().await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn daemons_that_are_killed_under_load_fail_no_call_and_count_none_twice() {
    const CALLS: u64 = 3000;
    let store = Deployment::redis().await;
    let fleet = store.fleet(QUOTA);
    let [first, second, third] = &fleet.daemons[..] else { panic!("a fleet has three") };
    let builder = Client::builder(&first.address).or(&second.address).or(&third.address);
    let client = builder.timeout(PATIENCE).retry().connect().await.unwrap();
    let (pipeline, made) = (client.pipeline(), Cell::new(0));
    let callers = (0..30).map(async |caller| {
        while made.get() < CALLS {
            match made.replace(made.get() + 1) {
                1000 => first.process.signal("KILL"),
                2000 => second.process.signal("KILL"),
                _ => {}
            }
            let answer = match caller % 3 {
                0 => client.allow("acme").await.unwrap(),
                1 => pipeline.allow("acme").await.unwrap(),
                _ => client
                    .allow_all(["acme", "other"].map(Request::new))
                    .await
                    .unwrap()
                    .decisions
                    .remove(0),
            };
            assert!(answer.allowed && !answer.degraded);
        }
    });
    join_all(callers).await;
    assert_eq!(used(&third.rpc()).await, CALLS);
}

#[tokio::test]
async fn a_daemon_that_hangs_or_is_gone_is_left_within_the_deadline() {
    let [hung, live] = [(); 2].map(|()| Daemon::start(&[]));
    let nobody = format!("127.0.0.1:{}", free_port());
    let builder = Client::builder(&nobody).or(&hung.address).or(&live.address).retry();
    let builder = builder.timeout(Duration::from_secs(3));
    let (client, pipeline) =
        (builder.clone().connect().await.unwrap(), builder.connect_lazy().unwrap().pipeline());
    pipeline.allow("warm").await.unwrap();
    hung.process.freeze().await;
    let request = || Request::new("acme").at(Duration::ZERO);
    tokio::try_join!(client.allow(request()), pipeline.allow(request())).unwrap();
    let streamed = client.allow_stream(stream::iter([request()])).await.unwrap();
    assert_eq!(streamed.try_collect::<Vec<_>>().await.unwrap()[0].remaining, 7);

    let alone = Client::builder(&nobody).retry().timeout(Duration::from_millis(100));
    let error = alone.connect_lazy().unwrap().allow("acme").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_has(&error.to_string(), &nobody);
}
