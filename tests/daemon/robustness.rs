use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

async fn answers(daemon: &Daemon) -> bool {
    daemon.rpc().stub().allow(ask("", "key")).await.is_ok()
}

#[tokio::test]
async fn bad_frames_and_messages_leave_it_serving() {
    let (daemon, mut random) = (Daemon::start(&[]), fastrand::Rng::with_seed(6));
    assert_dropped(send(&daemon, b"GET / HTTP/1.1\r\nhost: a-browser\r\n\r\n").await).await;
    for _ in 0..200 {
        let (length, kind, flags, id) =
            (random.u8(..40), random.u8(..11), random.u8(..), random.u8(..4));
        let payload: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
        let mut stream =
            send(&daemon, &[HELLO, &[0, 0, length, kind, flags, 0, 0, 0, id], &payload].concat())
                .await;
        _ = stream.shutdown().await;
        assert_dropped(stream).await;
    }

    let rpc = daemon.rpc();
    assert_refused(
        rpc.stub().allow(ask("", &"k".repeat(2 << 20))).await,
        Code::ResourceExhausted,
        "2097152",
    );
    let mut grpc = tonic::client::Grpc::new(rpc.0.clone());
    grpc.ready().await.unwrap();
    let (not_text, path) =
        (tonic::Request::new(vec![0xff_u8]), "/limiter.v1.Limiter/Allow".parse().unwrap());
    let garbled =
        grpc.unary(not_text, path, tonic_prost::ProstCodec::<Vec<u8>, ()>::default()).await;
    assert_has(garbled.unwrap_err().message(), "UTF-8");
    assert!(rpc.allow(ask("", "key")).await.allowed());
}

#[tokio::test]
async fn a_client_that_never_reads_is_held_back_and_holds_up_nobody() {
    let daemon = Daemon::start(&["--threads", "1", "--set", "capacity=1e9,refillPerSec=10"]);
    let (rpc, key) = (daemon.rpc(), ask("", "key").at(0.0));
    let endless = futures_util::stream::repeat(key.clone());
    let mut unread = rpc.stub().allow_stream(endless).await.unwrap().into_inner();
    // Each look is a call on the same connection, which the stalled stream must not block.
    let mut looks = Vec::new();
    eventually("the daemon stopped reading", async || {
        looks.push(rpc.left(key.clone()).await);
        looks.iter().rev().nth(30) == looks.last()
    })
    .await;
    let decided = 1_000_000_000 - looks.last().unwrap();
    assert!((1..200_000).contains(&decided), "{decided}");
    assert_eq!(unread.next().await.unwrap().unwrap().remaining, Some(999_999_999));
    drop((unread, rpc));
    assert!(answers(&daemon).await);
}

#[tokio::test]
async fn a_busy_stream_shares_its_thread_and_may_vanish() {
    let daemon = Daemon::start(&["--threads", "1"]);
    let flags = [
        "bench",
        "--mode",
        "stream",
        "--duration",
        "60s",
        "--keys",
        "1",
        "--addr",
        &daemon.address,
    ];
    let mut busy = Process::spawn(limiterd().args(flags));
    let rpc = daemon.rpc();
    eventually("the stream is busy", async || !rpc.most_denied("").await.is_empty()).await;
    for key in 0..20 {
        assert!(rpc.allow(ask("", &key.to_string())).await.allowed());
    }
    assert!(busy.0.try_wait().unwrap().is_none());
    busy.kill();
    assert!(answers(&daemon).await);
}

#[tokio::test]
async fn silent_peers_are_dropped() {
    let daemon = Daemon::start(&["--keep-alive", "100ms"]);
    for said in [&HELLO[..0], &HELLO[..5], HELLO] {
        assert_dropped(send(&daemon, said).await).await;
    }
}

#[tokio::test]
async fn connections_past_the_limit_are_closed() {
    let daemon = Daemon::start(&["--max-connections", "1"]);
    let first = send(&daemon, HELLO).await;
    assert!(!answers(&daemon).await);
    drop(first);
    eventually("there is room again", async || answers(&daemon).await).await;
}

#[tokio::test]
async fn shutdown_drops_readiness_and_answers_all_that_it_counted() {
    let scratch = Scratch::new();
    let flags = ["--state-dir", &scratch.path("state"), "--set", "capacity=1e9,refillPerSec=10"];
    let mut daemon = Daemon::start(&flags);
    let (rpc, key) = (daemon.rpc(), ask("", "key").at(0.0));
    let mut health = HealthClient::new(rpc.0.clone())
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    assert_has(&daemon.get("/readyz").await, "200 OK");
    let endless = futures_util::stream::repeat(key.clone());
    let mut stream = daemon.rpc().stub().allow_stream(endless).await.unwrap().into_inner();
    let mut last = stream.message().await.unwrap().unwrap();

    daemon.process.signal("TERM");
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_has(&daemon.get("/readyz").await, "503");
    assert!(!answers(&daemon).await);
    let end = loop {
        match stream.message().await {
            Ok(Some(answer)) => last = answer,
            end => break end,
        }
    };
    assert_refused(end, Code::Unavailable, "shutting down");
    drop(stream);
    daemon.exited().await;
    assert!(!daemon.log().contains("--drain-timeout"));
    assert_eq!(Daemon::start(&flags).rpc().left(key).await, last.remaining());
}

#[tokio::test]
async fn a_stuck_client_cannot_hold_up_shutdown() {
    let daemon = Daemon::start(&["--drain-timeout", "100ms"]);
    let mut stuck = send(&daemon, HELLO).await;
    stuck.read_u8().await.unwrap();
    assert_has(&daemon.stop().await, "--drain-timeout");
}
