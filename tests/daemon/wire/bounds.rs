use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tonic::Code;

use super::*;

const MIB: usize = 1 << 20;

/// Opens `count` calls that each send all but the last byte of a message of 1 MiB.
async fn unfinished(raw: &Raw, path: &str, count: usize) -> Vec<RawCall> {
    let (most, mut calls) = (Bytes::from([prefix(MIB), vec![0; MIB - 1]].concat()), Vec::new());
    for _ in 0..count {
        calls.push(raw.open(path, &[]).await.send(most.clone()));
    }
    calls
}

fn outcomes(calls: Vec<RawCall>) -> FuturesUnordered<impl Future<Output = Outcome>> {
    calls.into_iter().map(RawCall::outcome).collect()
}

#[tokio::test]
async fn one_connection_holds_32_mib_of_unfinished_messages() {
    for path in [ALLOW, ALLOW_BATCH, ALLOW_STREAM, "/grpc.health.v1.Health/Check"] {
        let daemon = Daemon::start(&[]);
        let raw = Raw::to(&daemon).await;
        let mut calls = outcomes(unfinished(&raw, path, 64).await);
        for _ in 0..33 {
            let refused = calls.next().await.unwrap().status();
            assert_refused(refused, Code::ResourceExhausted, "this connection hold over 32 MiB");
        }
        assert!(daemon.rpc().allow(ask("", "key")).await.allowed());
        assert_has(&daemon.log(), "refused a call");

        // Hanging up gives it all back.
        drop(calls);
        let large = framed(&ask("", &"k".repeat(2 * MIB - 10)));
        assert_refused(raw.call(ALLOW, &[], &large).await.status(), Code::InvalidArgument, "key");
    }
}

#[tokio::test]
async fn the_daemon_holds_256_mib_and_still_serves_small_calls() {
    let (daemon, mut calls) = (Daemon::start(&[]), Vec::new());
    for _ in 0..9 {
        calls.extend(unfinished(&Raw::to(&daemon).await, ALLOW, 30).await);
    }
    let mut calls = outcomes(calls);
    for _ in 0..10 {
        let refused = calls.next().await.unwrap().status();
        assert_refused(refused, Code::ResourceExhausted, "this daemon hold over 256 MiB");
    }
    assert!(daemon.rpc().allow(ask("", "key")).await.allowed());
    assert!(daemon.rpc().batch(&vec![ask("", "other").costing(0); 1000], false).await.allowed());
}

#[tokio::test]
async fn answers_that_are_not_taken_count_too() {
    let daemon = Daemon::start(&[]);
    let raw = Raw::with_window(&daemon, 0).await;
    // Each of these takes 2 kB to ask, and over 50 kB to answer.
    let batch = framed(&pb::AllowBatchRequest {
        requests: vec![AllowRequest::default(); 1000],
        all_or_nothing: false,
        with_headers: false,
        max_wait_sec: 0.0,
    });
    let mut unread = Vec::new();
    let refusal = loop {
        let call = raw.open(ALLOW_BATCH, &[]).await.send(batch.clone()).finish();
        let response = call.response.await.unwrap();
        match tonic::Status::from_header_map(response.headers()) {
            Some(refusal) => break refusal,
            None => unread.push(response),
        }
        assert!(unread.len() < 1000);
    };
    assert_refused(Err::<(), _>(refusal), Code::ResourceExhausted, "32 MiB");
}

#[tokio::test]
async fn a_thousand_full_batches_fit_on_one_connection() {
    let daemon = Daemon::start(&[]);
    let raw = Raw::to(&daemon).await;
    // The size of 1,000 requests for keys of 16 bytes, in one that is quick to decide.
    let batch = pb::AllowBatchRequest {
        requests: vec![ask("", &"k".repeat(1000)).costing(0); 20],
        all_or_nothing: false,
        with_headers: false,
        max_wait_sec: 0.0,
    };
    let (batch, mut calls) = (Bytes::from(framed(&batch)), Vec::new());
    for _ in 0..1024 {
        calls.push(raw.open(ALLOW_BATCH, &[]).await.send(batch.clone()));
    }
    let mut calls = outcomes(calls.into_iter().map(RawCall::finish).collect());
    while let Some(outcome) = calls.next().await {
        outcome.status().unwrap();
    }
}

#[tokio::test]
async fn lists_are_counted_before_they_are_decoded() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&["--envoy-config", &scratch.write("rules.yaml", RULES)]);
    let field = |number: u8, value: &[u8]| {
        let mut field = vec![number << 3 | 2];
        prost::encode_length_delimiter(value.len(), &mut field).unwrap();
        [&field, value].concat()
    };
    let names = |number| {
        let name = |it: u32| field(number, &field(1, format!("{it:x}").as_bytes()));
        (0..200_000).flat_map(name).collect::<Vec<_>>()
    };
    let (million, domain) = (|number| field(number, &[]).repeat(1_000_000), field(1, b"test"));
    let spread = field(2, &field(1, &[]).repeat(1000)).repeat(1000);
    let cases = [
        (ALLOW_BATCH, million(1), "requests must be at most 1000, got 1000000"),
        (SHOULD_RATE_LIMIT, million(2), "descriptors must be 1 to 1000, got 1000000"),
        (SHOULD_RATE_LIMIT, [domain.clone(), field(2, &million(1))].concat(), "at most 32000"),
        (
            SHOULD_RATE_LIMIT,
            [domain, spread].concat(),
            "entries must be at most 32000, got 1000000",
        ),
        ("/limiter.v1.Limiter/Allow", million(7), "options must be at most 16, got 1000000"),
        (ALLOW_BATCH, field(1, &million(7)), "options must be at most 16000, got 1000000"),
        ("/limiter.v1.Limiter/GetKey", million(4), "options must be at most 16, got 1000000"),
        ("/limiter.v1.Limiter/SetTier", names(4), "options must be at most 1000, got 200000"),
        ("/limiter.v1.Limiter/UseStrategy", names(2), "config must be at most 1000, got 200000"),
        ("/limiter.v1.Limiter/SetOverride", names(4), "config must be at most 1000, got 200000"),
    ];
    let raw = Raw::to(&daemon).await;
    for (path, message, cause) in cases {
        let outcome = raw.call(path, &[], &framed_bytes(&message)).await;
        assert_refused(outcome.status(), Code::InvalidArgument, cause);
    }
    // A fault at the end must not stop the count and leave the rest to be decoded.
    let broken = framed_bytes(&[million(1), vec![0xff]].concat());
    assert_refused(raw.call(ALLOW_BATCH, &[], &broken).await.status(), Code::Internal, "decode");
}

#[tokio::test]
async fn a_message_that_is_never_finished_times_out() {
    let daemon = Daemon::start(&["--keep-alive", "500ms"]);
    let (raw, message) = (Raw::to(&daemon).await, framed(&ask("", "key").at(0.0)));
    let idle = raw.open(ALLOW_STREAM, &[]).await;
    let stalled = [
        raw.open(ALLOW, &[]).await,
        raw.open(ALLOW, &[]).await.send(message[..3].to_vec()),
        // The message is whole, but the request has not ended.
        raw.open(ALLOW_BATCH, &[]).await.send(message.clone()),
        raw.open(ALLOW_STREAM, &[]).await.send([&message[..], &message[..7]].concat()),
    ];
    for (call, answers) in stalled.into_iter().zip([0, 0, 0, 1]) {
        let outcome = call.outcome().await;
        assert_refused(outcome.status(), Code::DeadlineExceeded, "whole within 500ms");
        assert_eq!(outcome.messages::<AllowResponse>().len(), answers);
    }
    // Between messages a stream may be quiet for as long as it likes.
    let outcome = idle.send(message).finish().outcome().await;
    assert_eq!(outcome.messages::<AllowResponse>()[0].remaining, Some(8));
}

/// The start of a connection on which the daemon may send as much as it likes.
fn wide_open_hello() -> Vec<u8> {
    let window = ((u32::MAX >> 1) - 65_535).to_be_bytes();
    [HELLO, &frame(4, 0, 0, &[&[0, 4][..], &window].concat()), &frame(8, 0, 0, &window)].concat()
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped_even_if_it_goes_on_sending() {
    let daemon = Daemon::start(&["--keep-alive", "500ms"]);
    let mut stream = send(&daemon, &wide_open_hello()).await;
    // Reflection answers these with megabytes, which fill the socket.
    let path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    let asks = framed_bytes(b"\x22\x12limiter.v1.Limiter").repeat(600);
    stream.write_all(&[headers(1, b"test", path), frame(0, 0, 1, &asks)].concat()).await.unwrap();
    let ignored = frame(0xee, 0, 0, &[]);
    let dropped = eventually("it was dropped", async || stream.write_all(&ignored).await.is_err());
    timeout(PATIENCE, dropped).await.unwrap();
}

/// grpc-go and grpc-java give each message of a stream a frame of its own.
#[tokio::test]
async fn a_whole_window_of_tiny_frames_is_answered() {
    let daemon = Daemon::start(&["--set", "capacity=1e6,refillPerSec=0.004"]);
    let (message, streams) = (framed(&ask("", "k")), [1, 3, 5, 7, 9, 11, 13, 15]);
    let each = (256 << 10) / message.len() as u64;
    let (mut answers, mut requests) = send(&daemon, &wide_open_hello()).await.into_split();
    // The daemon's windows are open once it has sent its settings and a window update.
    let mut head = [0; 9];
    while head[3] != 8 {
        answers.read_exact(&mut head).await.unwrap();
        answers.read_exact(&mut vec![0; head[2].into()]).await.unwrap();
    }
    tokio::spawn(async move { tokio::io::copy(&mut answers, &mut tokio::io::sink()).await });

    let opening = streams.map(|id| headers(id, b"test", ALLOW_STREAM)).concat();
    let frames = streams.map(|id| frame(0, 0, id, &message)).concat().repeat(each as usize);
    requests.write_all(&[frame(4, 1, 0, &[]), opening, frames].concat()).await.unwrap();
    let left = async || daemon.rpc().allow(ask("", "k").costing(0)).await.remaining();
    eventually("all were counted", async || left().await == 1_000_000 - 8 * each).await;
}
