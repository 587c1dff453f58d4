//! Waiting at the daemon's edges: its bounds, its shutdown, its other APIs and its store. The rules of the queue are in
//! `behaviour`.

mod callers;
mod store;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

const POLICIES: &str = r#"
[policies.slow]
strategy = "token-bucket"
config = { capacity = 1, refillPerSec = "1/5min" }

[policies.places]
strategy = "concurrency"
config = { limit = 1, leaseSec = "1h" }

[policies.model]
strategy = "token-bucket"
config = { capacity = 10, refillPerSec = "1/5min" }

[policies.model.priorities]
batch = 0.5

[checks.site]
max_wait = "10m"
limits = [{ policy = "slow", key = "key" }, { policy = "model", key = "key", priority = "batch" }]
"#;

/// A daemon on which `key` has used up `slow`.
async fn start(flags: &[&str]) -> (Daemon, Scratch) {
    let scratch = Scratch::new();
    let daemon = Daemon::start(
        &[&HTTP[..], &["--config", &scratch.write("limits.toml", POLICIES)], flags].concat(),
    );
    assert!(daemon.rpc().allow(slow()).await.allowed());
    (daemon, scratch)
}

fn slow() -> AllowRequest {
    ask("slow", "key")
}

async fn over_http(daemon: &Daemon, request: Vec<u8>) -> Waiting<Reply> {
    let mut web = Web::to(&daemon.http).await;
    daemon.queued("slow", async move { web.exchange(&request).await }).await
}

fn check() -> Vec<u8> {
    request("GET /check/site", "", "")
}

fn json() -> Vec<u8> {
    request(
        "POST /limiter.v1.Limiter/Allow",
        JSON,
        r#"{"policy": "slow", "key": "key", "max_wait_sec": 600}"#,
    )
}

#[tokio::test]
async fn a_wait_is_refused_where_it_has_no_meaning() {
    let (daemon, _files) = start(&[]).await;
    let (rpc, other) = (daemon.rpc(), || ask("slow", "other"));
    for (request, mentions) in [
        (other().waiting(600.1), "from 0 to 600"),
        (other().waiting(-1.0), "from 0 to 600"),
        (other().waiting(f64::NAN), "from 0 to 600"),
        (other().waiting(1.0).at(5.0), "with now_sec"),
        (other().waiting(1.0).dry(), "with dry_run"),
    ] {
        assert_refused(rpc.stub().allow(request.clone()).await, Code::InvalidArgument, mentions);
        let batch = rpc.wait_for_all(&[request.clone().waiting(0.0)], request.max_wait_sec).await;
        assert_refused(batch, Code::InvalidArgument, mentions);
    }
    let each =
        pb::AllowBatchRequest { requests: vec![other()], max_wait_sec: 1.0, ..Default::default() };
    assert_refused(
        rpc.stub().allow_batch(each).await,
        Code::InvalidArgument,
        "needs all_or_nothing",
    );
    let streamed = rpc.stream(vec![other().waiting(1.0)]).await.remove(0);
    let item =
        rpc.wait_for_all(&[other().waiting(1.0), slow()], 600.0).await.unwrap().responses.remove(0);
    for answer in [streamed, item] {
        assert_eq!(answer.reason(), Reason::Invalid);
        assert_has(&answer.message, "max_wait_sec cannot be used in a stream or on one item");
    }
    assert_eq!(rpc.left(other()).await, 1);
}

#[tokio::test]
async fn waiters_cannot_take_all_the_streams_of_a_connection() {
    let (daemon, _files) = start(&[]).await;
    let rpc = daemon.rpc();
    // The client must have heard how many streams it may open.
    rpc.left(slow()).await;
    let mut calls: FuturesUnordered<_> =
        (0..4500).map(|_| rpc.allow(slow().waiting(600.0))).collect();
    for _ in 3072..4500 {
        let refused = calls.next().await.unwrap();
        assert!(
            refused.reason() == Reason::QueueFull && refused.retry_after_sec.is_some(),
            "{refused:?}"
        );
    }
    assert_eq!(daemon.waiters("slow").await, 3072);
    assert!(rpc.allow(ask("slow", "other").waiting(600.0)).await.allowed());
    HealthClient::new(rpc.0.clone()).check(HealthCheckRequest::default()).await.unwrap();
    drop(calls);
    daemon.until_waiters("slow", 0).await;
    assert!(
        rpc.allow(ask("slow", "third")).await.allowed(),
        "the connection outlives so many hang-ups"
    );
}

#[tokio::test]
async fn past_the_stated_numbers_the_queue_is_full() {
    let (daemon, _files) = start(&["--max-waiters", "3", "--max-connections", "4"]).await;
    let by_proxy = [over_http(&daemon, check()).await, over_http(&daemon, check()).await];
    assert_eq!(daemon.check("site", "").await.status, 429, "half of the connections are kept free");
    let _third = daemon.waiter(slow()).await;
    assert_eq!(daemon.rpc().allow(slow().waiting(600.0)).await.reason(), Reason::QueueFull);
    assert_eq!(
        daemon
            .metric(r#"decisions_total{policy="slow",allowed="false",reason="queue_full"}"#)
            .await,
        2.0
    );
    drop(by_proxy);
    daemon.until_waiters("slow", 1).await;
    over_http(&daemon, json()).await;
}

#[tokio::test]
async fn a_check_and_a_json_call_wait_in_the_same_line() {
    let (daemon, files) = start(&[]).await;
    let (by_check, by_json) = (over_http(&daemon, check()).await, over_http(&daemon, json()).await);
    daemon.rpc().reset("slow", "key").await.unwrap();
    let passed = by_check.end().await;
    assert_eq!(passed.status, 200);
    assert_has(passed.header("ratelimit"), r#""model";r=4"#);
    daemon.rpc().reset("slow", "key").await.unwrap();
    assert!(by_json.end().await.json()["waitedSec"].as_f64().unwrap() > 0.0);

    let exported = files.write("exported.toml", daemon.command("export").out);
    let meaning = run(&["check", &exported]).out;
    assert_has(&meaning, "max_wait=600s");
    assert_has(&meaning, "priority=batch");
    for (good, bad, mentions) in [
        ("\"10m\"", "\"11m\"", ":18: max_wait must be from 0 to ten minutes"),
        ("\"10m\"", "true", ":18: max_wait must be a time"),
        ("priority = \"batch\"", "priority = \"bach\"", "one of the priorities of model"),
        ("batch = 0.5", "batch = 70", ":14: priorities must be from 0.000001 to 1"),
        ("batch = 0.5", "batch = \"70%\"", ":14: priorities must be a table of numbers"),
    ] {
        assert_has(
            &run(&["check", &files.write("bad.toml", POLICIES.replace(good, bad))]).err,
            mentions,
        );
    }
}

#[tokio::test]
async fn a_shutdown_tells_waiters_that_they_are_safe_to_resend() {
    let (daemon, _files) = start(&[]).await;
    let by_grpc = daemon.waiter(slow()).await;
    let (by_json, by_check) = (over_http(&daemon, json()).await, over_http(&daemon, check()).await);
    assert!(!daemon.stop().await.contains("--drain-timeout"));
    let status = by_grpc.end().await.unwrap_err();
    assert!(
        status.code() == Code::Unavailable && status.metadata().contains_key("limiterd-resumable"),
        "{status:?}"
    );
    let (json, check) = (by_json.end().await, by_check.end().await);
    assert_eq!((json.status, json.header("limiterd-resumable")), (503, "true"));
    assert!(check.status == 429 && !check.header("retry-after").is_empty(), "{check:?}");
}

#[tokio::test]
async fn a_token_that_is_removed_ends_its_waits() {
    let scratch = Scratch::new();
    let tokens = scratch.write("tokens", "first-secret-token\nsecond-secret-token");
    let daemon =
        Daemon::start(&["--token-file", &tokens, "--set", "capacity=1,refillPerSec=1/5min"]);
    let client = limiter_client::Client::builder(&daemon.address)
        .token("first-secret-token")
        .connect()
        .await
        .unwrap();
    client.allow("key").await.unwrap();
    let request = limiter_client::Request::new("key").max_wait(std::time::Duration::from_secs(600));
    let waiter = daemon.queued("default", async move { client.allow(request).await }).await;
    scratch.write("tokens", "second-secret-token");
    assert_eq!(waiter.end().await.unwrap_err().kind(), limiter_client::ErrorKind::Unauthenticated);
    assert_eq!(daemon.metric(r#"waits_total{outcome="interrupted"}"#).await, 1.0);
}

#[tokio::test]
async fn a_waiter_goes_when_a_timed_override_ends() {
    let (daemon, _files) = start(&[]).await;
    daemon.command("set-override key capacity=1 --policy model --for 1s");
    daemon.rpc().allow(ask("model", "key")).await;
    let answer = daemon.rpc().allow(ask("model", "key").waiting(600.0)).await;
    assert!(answer.allowed() && answer.waited_sec < 30.0, "{answer:?}");
}
