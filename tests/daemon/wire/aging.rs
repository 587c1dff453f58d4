//! `--max-connection-age`. Each test goes on until a relay has seen enough connections.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use limiter_client::{Client, Request};
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::*;

const FULL: u64 = 1_000_000_000;

struct Aging {
    daemon: Daemon,
    relay: Relay,
    client: Client,
}

impl Aging {
    async fn at(age: &str) -> Self {
        let daemon = Daemon::start(&[&ROOMY[..], &["--max-connection-age", age]].concat());
        let relay = Relay::to(daemon.port());
        let client = Client::builder(relay.address()).timeout(PATIENCE).connect().await.unwrap();
        Self { daemon, relay, client }
    }

    async fn counted(&self) -> u64 {
        FULL - self.daemon.rpc().left(ask("", "key").at(0.0)).await
    }
}

fn request() -> Request {
    Request::new("key").at(Duration::ZERO)
}

#[tokio::test(flavor = "multi_thread")]
async fn unary_calls_carry_on_and_count_once() {
    let (aging, calls) = (Aging::at("20ms").await, Cell::new(0));
    let caller = async |_| {
        while aging.relay.connections() < 50 {
            aging.client.allow(request()).await.unwrap();
            aging.client.allow_all([request(), request()]).await.unwrap();
            calls.set(calls.get() + 3);
        }
    };
    tokio::time::timeout(PATIENCE, join_all((0..32).map(caller))).await.unwrap();
    assert_eq!(aging.counted().await, calls.get());
}

#[tokio::test]
async fn a_pipeline_carries_on_and_counts_once() {
    let aging = Aging::at("50ms").await;
    let pipeline = aging.client.pipeline();
    let caller = async |_| {
        let mut left = Vec::new();
        while aging.relay.connections() < 3 {
            left.push(pipeline.allow(request()).await.unwrap().remaining);
        }
        left
    };
    let left = tokio::time::timeout(PATIENCE, join_all((0..200).map(caller))).await.unwrap();
    let mut left = left.concat();
    left.sort_unstable();
    assert!(left.iter().copied().eq(FULL - aging.counted().await..FULL));
}

#[tokio::test]
async fn a_stream_carries_on_in_order_with_a_full_window_unanswered() {
    let aging = Aging::at("50ms").await;
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let requests = stream::repeat(request()).take_until(stopped);
    let (mut answers, mut stop) = (aging.client.allow_stream(requests).await.unwrap(), Some(stop));
    let mut left = FULL;
    let read = async {
        while let Some(answer) = answers.next().await {
            left -= 1;
            assert_eq!(answer.unwrap().remaining, left);
            stop.take_if(|_| aging.relay.connections() >= 3);
        }
    };
    tokio::time::timeout(PATIENCE, read).await.unwrap();
    assert_eq!(aging.counted().await, FULL - left);
}

#[tokio::test]
async fn other_clients_streams_end_as_at_shutdown() {
    let aging = Aging::at("500ms").await;
    let rpc = aging.daemon.rpc();
    let watch = HealthClient::new(rpc.0.clone()).watch(HealthCheckRequest::default()).await;
    let endless = stream::repeat(ask("", "key").at(0.0));
    let mut answers = rpc.stub().allow_stream(endless).await.unwrap().into_inner();
    let mut answered = 0;
    let end = loop {
        match answers.message().await {
            Ok(Some(_)) => answered += 1,
            end => break end,
        }
    };
    assert_eq!(end.as_ref().unwrap_err().metadata().get("limiterd-resumable").unwrap(), "true");
    assert_refused(end, Code::Unavailable, "--max-connection-age");
    assert_eq!(aging.counted().await, answered);

    // The daemon itself is as healthy as before.
    let mut watch = watch.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    assert_refused(watch.message().await, Code::Unavailable, "--max-connection-age");
}
