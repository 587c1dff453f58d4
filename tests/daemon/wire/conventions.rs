//! What gRPC's own specifications ask of a server.

use futures_util::FutureExt;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::*;

#[tokio::test]
async fn an_oversized_message_is_refused_by_its_prefix() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&["--envoy-config", &scratch.write("rules.yaml", RULES)]);
    let (raw, oversized) = (Raw::to(&daemon).await, prefix((2 << 20) + 1));
    let others = ["/limiter.v1.Limiter/UseStrategy", "/grpc.health.v1.Health/Watch"];
    for path in [ALLOW, ALLOW_BATCH, ALLOW_STREAM, SHOULD_RATE_LIMIT].into_iter().chain(others) {
        let outcome = raw.open(path, &[]).await.send(oversized.clone()).outcome().await;
        assert_refused(outcome.status(), Code::ResourceExhausted, "2097152 bytes, got 2097153");
    }

    let largest = framed(&ask("", &"k".repeat((2 << 20) - 4)));
    assert_eq!(largest.len(), 5 + (2 << 20));
    assert_refused(raw.call(ALLOW, &[], &largest).await.status(), Code::InvalidArgument, "key");

    let stream = [framed(&ask("", "key")), largest, oversized].concat();
    let outcome = raw.call(ALLOW_STREAM, &[], &stream).await;
    let reasons = outcome.messages::<AllowResponse>().into_iter().map(|it| it.reason());
    assert_eq!(reasons.collect::<Vec<_>>(), [Reason::Unspecified, Reason::Invalid]);
    assert_refused(outcome.status(), Code::ResourceExhausted, "2097152");
}

#[tokio::test]
async fn a_stream_that_ends_inside_a_message_is_an_error() {
    let daemon = Daemon::start(&[]);
    let stream = framed(&ask("", "key")).repeat(2);
    let outcome = Raw::to(&daemon).await.call(ALLOW_STREAM, &[], &stream[..stream.len() - 1]).await;
    assert_eq!(outcome.messages::<AllowResponse>().len(), 1);
    assert_refused(outcome.status(), Code::Internal, "ends in the middle of a message");
}

#[tokio::test]
async fn an_unknown_service_can_be_watched() {
    let mut daemon = Daemon::start(&[]);
    let mut health = HealthClient::new(daemon.rpc().0);
    let request = |service: &str| HealthCheckRequest { service: service.into() };
    let mut watch = health.watch(request("other")).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::ServiceUnknown);
    assert_refused(health.check(request("other")).await, Code::NotFound, "");
    let known = health.check(request("limiter.v1.Limiter")).await.unwrap();
    assert_eq!(known.get_ref().status(), ServingStatus::Serving);
    assert!(watch.message().now_or_never().is_none());

    daemon.process.signal("TERM");
    assert_refused(watch.message().await, Code::Unavailable, "shutting down");
    daemon.exited().await;
    assert!(!daemon.log().contains("--drain-timeout"));
}

#[tokio::test]
async fn compression_is_refused_with_what_is_accepted() {
    let daemon = Daemon::start(&[]);
    let (raw, message) = (Raw::to(&daemon).await, framed(&ask("", "key")));
    for path in [ALLOW, ALLOW_STREAM] {
        let outcome = raw.call(path, &[("grpc-encoding", "gzip")], &message).await;
        assert_refused(outcome.status(), Code::Unimplemented, "compressed");
        assert_eq!(outcome.headers["grpc-accept-encoding"], "identity");

        let outcome = raw.call(path, &[("grpc-accept-encoding", "gzip")], &message).await;
        assert!(outcome.messages::<AllowResponse>()[0].allowed());
        assert_eq!(outcome.body[0], 0);
    }
}

#[tokio::test]
async fn a_call_ends_at_its_deadline() {
    let daemon = Daemon::start(&[]);
    let (raw, key) = (Raw::to(&daemon).await, ask("", "key").at(0.0));
    for path in [ALLOW, ALLOW_BATCH, ALLOW_STREAM] {
        for timeout in ["20m", "20000u", "20000000n"] {
            let outcome = raw.open(path, &[("grpc-timeout", timeout)]).await.outcome().await;
            assert_refused(outcome.status(), Code::DeadlineExceeded, "deadline has passed");
        }
    }
    let late = raw.call(ALLOW, &[("grpc-timeout", "0S")], &framed(&key)).await;
    assert_refused(late.status(), Code::DeadlineExceeded, "deadline has passed");
    assert_eq!(daemon.rpc().left(key.clone()).await, 10);
    for timeout in ["99999999H", "1M", "40S", "soon", "", "S", "000000000n"] {
        raw.call(ALLOW, &[("grpc-timeout", timeout)], &framed(&key)).await.status().unwrap();
    }
}

#[tokio::test]
async fn what_is_not_grpc_gets_no_200_and_counts_nothing() {
    let daemon = Daemon::start(&[]);
    let (mut sender, connection) = h2::client::handshake(send(&daemon, &[]).await).await.unwrap();
    tokio::spawn(connection);
    for (method, path, kind, status) in [
        ("GET", "/check/site", None, 415),
        ("POST", "/check/site/", Some("application/grpc"), 415),
        ("POST", ALLOW, None, 415),
        ("POST", ALLOW, Some("application/json"), 415),
        ("POST", ALLOW, Some("application/grpc-web"), 415),
        ("GET", ALLOW, Some("application/grpc"), 405),
        ("POST", ALLOW, Some("application/grpc+proto"), 200),
    ] {
        let request = http::Request::builder().method(method).uri(format!("http://test{path}"));
        let request = kind.into_iter().fold(request, |it, kind| it.header("content-type", kind));
        let (response, mut body) = sender.send_request(request.body(()).unwrap(), false).unwrap();
        _ = body.send_data(framed(&ask("", "key").at(0.0)).into(), true);
        assert_eq!(response.await.unwrap().status(), status, "{method} {kind:?}");
    }
    assert_eq!(daemon.rpc().left(ask("", "key").at(0.0)).await, 9);
    let old = Web::to(&daemon.address).await.exchange(&request("GET /check/site", "", "")).await;
    assert_eq!((old.status, old.text().contains("--http-listen")), (415, true));
}

#[tokio::test]
async fn health_lists_every_service() {
    #[derive(prost::Message)]
    struct Listed {
        #[prost(btree_map = "string, message", tag = 1)]
        statuses: std::collections::BTreeMap<String, tonic_health::pb::HealthCheckResponse>,
    }
    let daemon = Daemon::start(&[]);
    let outcome = Raw::to(&daemon).await.call("/grpc.health.v1.Health/List", &[], &prefix(0)).await;
    outcome.status().unwrap();
    let listed = outcome.messages::<Listed>().remove(0).statuses;
    let listed: Vec<_> = listed.iter().map(|(name, it)| (&**name, it.status())).collect();
    assert_eq!(
        listed,
        [("", ServingStatus::Serving), ("limiter.v1.Limiter", ServingStatus::Serving)]
    );
}
