//! The flags that stand in for the original's settings.

use envoy_types::pb::google::protobuf::Struct;
use envoy_types::pb::google::protobuf::value::Kind;
use serde_json::{Value, json};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::*;

fn as_json(map: Struct) -> Value {
    fn value(kind: Option<Kind>) -> Value {
        match kind.unwrap() {
            Kind::NullValue(_) => Value::Null,
            Kind::NumberValue(number) => number.into(),
            Kind::StringValue(text) => text.into(),
            Kind::BoolValue(is_on) => is_on.into(),
            Kind::StructValue(map) => as_json(map),
            Kind::ListValue(list) => list.values.into_iter().map(|it| value(it.kind)).collect(),
        }
    }
    map.fields.into_iter().map(|(name, it)| (name, value(it.kind))).collect()
}

#[tokio::test]
async fn metadata_holds_the_request_and_merges_the_rules_that_it_passed() {
    let rules = "
- { key: a, 9/y, metadata: { name: first, route: { a: 1, both: a }, list: [1.5, no, ~, '2'] } }
- { key: b, 9/y, metadata: { name: second, route: { b: 0x10, both: b }, list: [] } }
- { key: over, 0/y, metadata: { denied: true } }";
    assert_eq!(
        Gateway::start(rules, &[]).send(request("a=1")).await.unwrap().dynamic_metadata,
        None
    );
    let asked =
        RateLimitRequest { hits_addend: 2, ..request("over=1 | a=1 | b=2 x0 | c=3 d=4 @5,2") };
    let response = Gateway::start(rules, &["--envoy-metadata"]).send(asked).await.unwrap();
    let expected = json!({
        "domain": "test",
        "hitsAddend": 2.0,
        "descriptors": [
            { "entries": ["over=1"] },
            { "entries": ["a=1"] },
            { "entries": ["b=2"], "hitsAddend": 0.0 },
            { "entries": ["c=3", "d=4"], "limit": "requests_per_unit:5 unit:MINUTE" },
        ],
        "metadata": {
            "name": "first",
            "route": { "a": 1.0, "b": 16.0, "both": "a" },
            "list": [1.5, false, null, "2"],
        },
    });
    assert_eq!(as_json(response.dynamic_metadata.unwrap()), expected);
}

#[tokio::test]
async fn in_quota_mode_a_request_is_over_only_if_every_descriptor_is() {
    let rules = "- { key: k, 1/y }\n- { key: free, rate_limit: { unlimited: true } }";
    for more in [&[][..], &["--envoy-all-or-nothing"]] {
        Gateway::start(rules, &[&["--envoy-quota-mode"], more].concat())
            .expect(&[
                ("k=1", "OK 0/1"),
                ("k=1 | k=2", "OK 0/1! 0/1"),
                ("k=1 | k=2", "OVER_LIMIT 0/1! 0/1!"),
                ("k=1 | free=1", "OVER_LIMIT 0/1! 4294967295/none"),
                ("k=1 | unmatched=1", "OK 0/1! 0/none"),
            ])
            .await;
    }
}

#[tokio::test]
async fn the_headers_can_be_renamed() {
    let flags = "--envoy-headers --envoy-limit-header X-Max --envoy-remaining-header x-left \
        --envoy-reset-header Retry-After";
    let gateway = Gateway::start("- { key: k, 5/y }", &flags.split(' ').collect::<Vec<_>>());
    let headers = gateway.send(request("k=1")).await.unwrap().response_headers_to_add;
    assert_eq!(
        headers.iter().map(|it| &it.key).collect::<Vec<_>>(),
        ["X-Max", "x-left", "Retry-After"]
    );
    assert_has(&Daemon::refusal(&["--envoy-limit-header", "a: b"]), "a header's name");
}

#[tokio::test]
async fn health_answers_under_the_originals_name() {
    let gateway = Gateway::start("", &[]);
    let asked = HealthCheckRequest { service: "ratelimit".into() };
    let answer = HealthClient::new(gateway.daemon.rpc().0).check(asked).await.unwrap();
    assert_eq!(answer.into_inner().status(), ServingStatus::Serving);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_answer_to_a_failed_store_can_be_chosen() {
    let mut store = Redis::start("").await;
    let choices = [
        // The daemon has a quarter of what is left, rounded up.
        ("local", "OK 0/5 2/5"),
        ("allow", "OK 0/5 0/5"),
        ("deny", "OVER_LIMIT 0/5! 0/5!"),
        ("error", "Unavailable"),
    ];
    let gateways = choices.map(|(choice, _)| {
        let flags = ["--store", &store.url(), "--envoy-on-store-error", choice];
        Gateway::start("- { key: k, 5/y }", &flags)
    });
    for (gateway, (choice, _)) in gateways.iter().zip(choices) {
        gateway.expect(&[(&format!("k={choice}"), "OK 4/5")]).await;
    }
    let first = &gateways[0].daemon;
    eventually("it knows the fleet", async || first.metric("store_fleet_size").await == 4.0).await;
    store.process.kill();
    for (gateway, (choice, expected)) in gateways.iter().zip(choices) {
        let answer = gateway.send(request(&format!("k={choice} | k=check x0"))).await;
        assert_eq!(
            answer.map_or_else(|it| format!("{:?}", it.code()), |it| summary(&it)),
            expected
        );
    }
}
