//! Leases through the client's guard and layer, across a restart, and under the memory cap.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_util::{FutureExt, StreamExt};
use limiter_client::{Client, LeaseLayer, OnError, Request};
use limiterd::strategy::{Concurrency, Lockout};
use limiterd::{Micros, Reason};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::embedded::limiter;
use crate::support::*;

fn flags(config: &str) -> [&str; 4] {
    ["--strategy", "concurrency", "--set", config]
}

#[tokio::test]
async fn a_guard_renews_through_an_outage_and_says_when_it_is_lost() {
    let daemon = Daemon::start(&flags("limit=1,leaseSec=1.5"));
    let (rpc, relay) = (daemon.rpc(), Relay::to(daemon.port()));
    let client = Client::connect(relay.url().replace("redis://", "")).await.unwrap();
    let lease = client.acquire("key").await.unwrap().unwrap();
    assert!(client.acquire("key").await.unwrap().is_err());

    // The link is down when the first renewal is due, and for a while after.
    let began = lease.decision().decided_at.as_secs_f64();
    let has_lasted = async |secs| rpc.get_key(ask("", "key")).await.decided_at_sec > began + secs;
    relay.cut();
    eventually("a renewal has failed", async || has_lasted(0.6).await).await;
    relay.restore();
    eventually("its first time is up", async || has_lasted(1.6).await).await;
    assert!(!lease.is_lost() && lease.lost().now_or_never().is_none());
    assert_eq!(rpc.left(ask("", "key")).await, 0);

    // It knows by the time that its place is free, with no word from the daemon.
    relay.cut();
    eventually("its place is free", async || rpc.left(ask("", "key")).await == 1).await;
    assert!(lease.is_lost());
    lease.lost().await;
}

#[tokio::test]
async fn a_guard_is_released_however_it_ends() {
    let daemon = Daemon::start(&flags("limit=1,leaseSec=1h"));
    let (rpc, client) = (daemon.rpc(), Client::connect(&daemon.address).await.unwrap());
    let is_free = async || rpc.left(ask("", "key")).await == 1;
    assert!(
        client.acquire("key").await.unwrap().unwrap().release().await.unwrap() && is_free().await
    );
    drop(client.acquire("key").await.unwrap().unwrap());
    eventually("a drop has released it", is_free).await;

    // One that arrives after its caller has gone. Only a call that counts leaves its id behind.
    assert_eq!(daemon.metric("request_id_bytes").await, 0.0);
    assert!(client.acquire(Request::new("key").request_id("gone")).now_or_never().is_none());
    eventually("it was granted", async || daemon.metric("request_id_bytes").await > 0.0).await;
    eventually("that is released too", is_free).await;

    // One from a batch is renewed at once, which finds that it has ended.
    rpc.switch("other", "concurrency limit=1 leaseSec=3600").await;
    let batch = client.allow_all([Request::new("key").policy("other")]).await.unwrap();
    rpc.reset("other", "key").await.unwrap();
    client.keep(Request::new("key").policy("other"), batch.decisions[0].clone()).lost().await;

    rpc.set_access("exempt default key", None).await.unwrap();
    let empty = client.acquire("key").await.unwrap().unwrap();
    assert!(
        !empty.is_lost()
            && empty.lost().now_or_never().is_none()
            && !empty.release().await.unwrap()
    );
}

#[tokio::test]
async fn the_layer_holds_a_lease_until_the_body_ends() {
    let daemon = Daemon::start(&flags("limit=1,leaseSec=1h"));
    let client = Client::connect(&daemon.address).await.unwrap();
    let (finish, finished) = tokio::sync::broadcast::channel::<()>(1);
    let slow = async move || {
        let mut finished = finished.resubscribe();
        let last = async move { finished.recv().await.map(|()| "last") };
        Body::from_stream(futures_util::stream::iter([Ok("first")]).chain(last.into_stream()))
    };
    let slow = std::sync::Arc::new(slow);
    let app = Router::new().route("/", axum::routing::get(async move || slow().await));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(
        axum::serve(
            listener,
            app.layer(LeaseLayer::new(&client, OnError::Deny, |_| Some("key".into()))),
        )
        .into_future(),
    );

    for hangs_up in [false, true] {
        let (mut caller, mut seen) = (TcpStream::connect(&address).await.unwrap(), Vec::new());
        caller.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
        while !String::from_utf8_lossy(&seen).contains("first") {
            assert!(caller.read_buf(&mut seen).await.unwrap() > 0);
        }
        assert_has(&http_get(&address, "/", "").await, "429 Too Many Requests");
        let _still_open = (!hangs_up).then(|| (finish.send(()), caller));
        eventually("it is released", async || daemon.rpc().left(ask("", "key")).await == 1).await;
    }
}

#[tokio::test]
async fn leases_blocks_and_their_receipts_outlive_a_restart() {
    let scratch = Scratch::new();
    let folder = scratch.path("state");
    let start =
        || Daemon::start(&[&flags("limit=2,leaseSec=1h")[..], &["--state-dir", &folder]].concat());
    let daemon = start();
    daemon.rpc().switch("login", "lockout limit=1 windowSec=60 blockSec=3600").await;
    daemon.rpc().allow(ask("login", "key")).await;
    let first = daemon.rpc().allow(ask("", "key").id("one")).await.lease_id;
    daemon.stop().await;

    let daemon = start();
    let rpc = daemon.rpc();
    assert!(rpc.allow(ask("login", "key").costing(0)).await.retry_after_sec() > 3500.0);
    assert_eq!(rpc.allow(ask("", "key").id("one")).await.lease_id, first);
    assert!(rpc.release(ask("", "key"), &first).await.unwrap());
    assert_ne!(rpc.allow(ask("", "key")).await.lease_id, first);
}

#[test]
fn leases_count_against_the_memory_cap_and_give_it_back() {
    let roomy = Concurrency::new(1 << 40, Duration::from_secs(30)).unwrap();
    let (limiter, clock) = limiter(roomy, |it| it.max_memory = 1 << 20);
    let answers = std::iter::repeat_with(|| limiter.decide("key").unwrap());
    let leases: Vec<_> = answers.map_while(|it| it.lease).collect();
    assert!((5000..20_000).contains(&leases.len()) && limiter.memory_used() <= 1 << 20);
    assert_eq!(limiter.decide("key").unwrap().reason, Some(Reason::MemoryFull));
    assert_eq!(limiter.inspect("key").unwrap().leases.len(), 100);

    clock.set(20.0);
    assert!(limiter.renew("key", leases[7]).unwrap());
    clock.set(49.0);
    limiter.sweep();
    assert!(limiter.renew("key", leases[7]).unwrap() && limiter.memory_used() < 10_000);
    assert!(limiter.release("key", leases[7]).unwrap());
    limiter.sweep();
    assert_eq!((limiter.key_count(), limiter.memory_used()), (0, 0));
}

#[test]
fn a_lease_and_a_block_follow_the_clock_back() {
    let minute = Duration::from_secs(60);
    let limiters = [
        limiter(Concurrency::new(1, minute).unwrap(), |_| {}),
        limiter(Lockout::new(1, minute, minute).unwrap(), |_| {}),
    ];
    for (limiter, clock) in limiters {
        clock.set(100_000.0);
        assert!(limiter.decide("key").unwrap().allowed);
        clock.set(1000.0);
        assert_eq!(limiter.decide("key").unwrap().retry_after, Some(Micros::from_secs(60)));
        clock.set(1060.0);
        assert!(limiter.decide("key").unwrap().allowed);
    }
}
