//! `Allow` and `ShouldRateLimit` go around tonic unless the call names an encoding. Two daemons get
//! the same seeded calls, good and bad, one each way, and must answer and count alike.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use fastrand::Rng;
use prost::Message;
use tonic::Code;

use super::*;

const BY_TONIC: (&str, &str) = ("grpc-encoding", "identity");
const TOKEN: (&str, &str) = ("authorization", "Bearer secret");

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn allow_message(random: &mut Rng) -> Vec<u8> {
    let long = "k".repeat(1025);
    let mut request = AllowRequest {
        key: pick(random, &["ann", "ann", "bob", "é\n", "", &long]).into(),
        policy: pick(random, &["", "", "", "", "default", "other", "not a name"]).into(),
        now_sec: Some(pick(random, &[0.0, 0.0, 1.5, 1.5, 30.0, -1.0, f64::NAN])),
        cost: pick(random, &[None, None, Some(0), Some(3), Some(u64::MAX)]),
        dry_run: random.u8(..5) == 0,
        ..Default::default()
    };
    if random.u8(..3) == 0 {
        request = AllowRequest { with_headers: true, ..request }
            .in_tier(pick(random, &["", "", "pro", "not a name"]))
            .with("timeZone", pick(random, &["UTC", "UTC", "Mars"]))
            .id(pick(random, &["", "one", "two", &long]));
    }
    request.encode_to_vec()
}

fn envoy_message(random: &mut Rng) -> Vec<u8> {
    let descriptor = |random: &mut Rng| RateLimitDescriptor {
        entries: vec![Entry {
            key: pick(random, &["user", "user", "other"]).into(),
            value: random.u8(..60).to_string(),
        }],
        ..Default::default()
    };
    let count = pick(random, &[1, 1, 1, 1, 2, 3, 3, 0, 1001]);
    RateLimitRequest {
        domain: pick(random, &["test", "test", "test", "other", ""]).into(),
        descriptors: (0..count).map(|_| descriptor(random)).collect(),
        hits_addend: random.u32(..3),
    }
    .encode_to_vec()
}

/// Frames a message, and one time in three spoils it.
fn body(random: &mut Rng, mut message: Vec<u8>) -> Vec<u8> {
    let (whole, at) = (framed_bytes(&message), random.usize(..message.len().max(1)));
    match random.u8(..24) {
        0 => Vec::new(),
        1 => whole[..random.usize(..whole.len())].to_vec(),
        2 => whole.repeat(2),
        3 => [&[random.u8(1..3)], &whole[1..]].concat(),
        4 => [prefix((2 << 20) + 1), message].concat(),
        5 => framed_bytes(&[&message[..], b"\xa2\x06\x03new"].concat()),
        6 => framed_bytes(&[&message[..], b"\x0a\x01\xff"].concat()),
        7 => {
            message.insert(at, random.u8(..));
            framed_bytes(&message)
        }
        _ => whole,
    }
}

/// Sends the body in two frames, and leaves out of the outcome what depends on the daemon's clock.
async fn call(raw: &Raw, path: &str, headers: &[(&str, &str)], body: [&[u8]; 2]) -> Outcome {
    let call = raw.open(path, headers).await.send(body[0].to_vec());
    tokio::task::yield_now().await;
    let mut outcome = call.send(body[1].to_vec()).finish().outcome().await;
    if path == SHOULD_RATE_LIMIT
        && let [response] = &mut outcome.messages::<RateLimitResponse>()[..]
    {
        for status in &mut response.statuses {
            status.duration_until_reset.iter_mut().for_each(|it| it.seconds = 0);
        }
        outcome.body = framed(response);
    }
    outcome
}

async fn counts(daemon: &Daemon) -> Vec<String> {
    let is_count =
        |line: &&str| line.contains("decisions_total") || line.contains("refused_requests");

    let mut counts: Vec<_> =
        daemon.get("/metrics").await.lines().filter(is_count).map(Into::into).collect();
    counts.sort();
    counts
}

async fn compare(flags: impl Fn(&str) -> Vec<String>) {
    let scratch = Scratch::new();
    let (rules, tokens) = (scratch.write("rules.yaml", RULES), scratch.write("tokens", "secret"));
    let start = |name| {
        let own = flags(name);
        let shared = ["--envoy-config", &rules, "--token-file", &tokens];
        let all: Vec<_> = shared.into_iter().chain(own.iter().map(String::as_str)).collect();
        Daemon::start(&all)
    };
    let (direct, tonic) = (start("direct"), start("tonic"));
    // With so small a window, every answer has to wait for flow control.
    let raws = [Raw::with_window(&direct, 16).await, Raw::with_window(&tonic, 16).await];
    let (mut random, mut seen) = (Rng::with_seed(13), std::collections::HashSet::new());
    for number in 0..1000 {
        let (path, message) = match random.bool() {
            true => (ALLOW, allow_message(&mut random)),
            false => (SHOULD_RATE_LIMIT, envoy_message(&mut random)),
        };
        let body = body(&mut random, message);

        let parts = body.split_at(random.usize(..=body.len())).into();
        let headers = match random.u8(..20) {
            0 => vec![],
            1 => vec![("authorization", "Bearer wrong")],
            2 => vec![TOKEN, ("grpc-timeout", "1H")],
            _ => vec![TOKEN],
        };
        let ours = call(&raws[0], path, &headers, parts).await;
        let theirs = call(&raws[1], path, &[&headers[..], &[BY_TONIC]].concat(), parts).await;
        assert_eq!(ours, theirs, "call {number}, {body:?}");
        seen.insert(ours.status().err().map(|it| it.code()));
    }
    use Code::*;
    let errors = [InvalidArgument, NotFound, Internal, ResourceExhausted, Unauthenticated];
    assert_eq!(seen, errors.map(Some).into_iter().chain([None]).collect());
    assert!(
        counts(&direct).await.iter().any(|it| it.contains("over_limit") && !it.ends_with(" 0"))
    );
    assert_eq!(counts(&direct).await, counts(&tonic).await);
}

#[tokio::test]
async fn it_equals_tonic() {
    compare(|_| Vec::new()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn it_equals_tonic_on_a_store() {
    let redis = Redis::start("").await;
    let flags =
        |name: &str| ["--store", &redis.url(), "--store-prefix", name].map(Into::into).into();
    compare(flags).await;
}
