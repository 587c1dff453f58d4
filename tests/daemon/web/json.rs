use prost::Message;
use serde_json::{Value, json};

use super::*;

async fn call(daemon: &Daemon, method: &str, message: Value) -> Value {
    let reply =
        daemon.post(&format!("/limiter.v1.Limiter/{method}"), JSON, message.to_string()).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.json()
}

#[tokio::test]
async fn each_usage_call_is_served() {
    let (daemon, _scratch) = start("", &[]);
    daemon.rpc().switch("jobs", "concurrency limit=1 leaseSec=30").await;
    let call = async |method, message| call(&daemon, method, message).await;
    let allowed = json!({
        "allowed": true, "limit": "3", "windowSec": 315360000.0, "remaining": "1",
        "resetAfterSec": 315359998.5, "decidedAtSec": 1.5, "used": "2",
    });
    assert_eq!(call("Allow", json!({"key": "a", "cost": 2, "nowSec": 1.5})).await, allowed);
    let denied = call(
        "Allow",
        json!({"key": "a", "cost": "2", "now_sec": 2, "withHeaders": true, "tier": null}),
    )
    .await;
    assert_eq!(
        [&denied["allowed"], &denied["reason"]],
        [&json!(false), &json!("REASON_OVER_LIMIT")]
    );
    assert_eq!(denied["headers"]["retry-after"], "315359998");

    let batch = json!({"requests": [{"key": "b", "options": {"timeZone": "UTC"}}, {"key": ""}]});
    let batch = &call("AllowBatch", batch).await["responses"];
    assert_eq!([&batch[0]["remaining"], &batch[1]["reason"]], ["2", "REASON_INVALID"]);
    assert_eq!(call("Charge", json!({"key": "b", "cost": 5})).await["remaining"], "0");
    assert_eq!(call("Refund", json!({"key": "b", "cost": 4})).await["remaining"], "1");
    assert_eq!(call("GetKey", json!({"key": "b"})).await["used"], "2");
    assert_eq!(call("ResetKey", json!({"key": "b"})).await, json!({}));
    assert_eq!(used(&daemon, "", "b").await, 0);
    assert_eq!(call("ListStrategies", json!({})).await["strategies"][0]["name"], "calendar-window");
    let mut lease = json!({"policy": "jobs", "key": "a"});
    lease["leaseId"] = call("Allow", lease.clone()).await["leaseId"].take();
    assert_eq!(call("Renew", lease.clone()).await, json!({"renewed": true, "leaseSec": 30.0}));
    for released in [true, false] {
        assert_eq!(call("Release", lease.clone()).await, json!({"released": released}));
    }

    let reply =
        daemon.post(ALLOW, "content-type: application/proto", ask("", "c").encode_to_vec()).await;
    assert_eq!(reply.header("content-type"), "application/proto");
    assert_eq!(AllowResponse::decode(&*reply.body).unwrap().remaining, Some(2));
    let saved = "\u{feff}{\r\n  \"key\": \"c\"\r\n}\r\n";
    let reply = daemon.post(ALLOW, "Content-Type: Application/JSON; charset=utf-8", saved).await;
    assert_eq!((&reply.json()["remaining"], reply.header("connection")), (&"1".into(), ""));
}

#[tokio::test]
async fn an_error_has_its_status_code_and_cause() {
    let (daemon, _scratch) = start("", &[]);
    daemon.rpc().switch("jobs", "concurrency limit=1 leaseSec=30").await;
    let (key, with) = (r#"{"key":"a"}"#, |header| format!("{JSON}\n{header}"));
    let list = |count| format!("{{\"requests\":[{}{{}}]}}", "{},".repeat(count));
    let nested = format!("{{\"requests\":{}", "[".repeat(1_000_000));
    let long_name = format!("{{\"{}\":1}}", "é".repeat(500_000));
    for (method, headers, body, expected) in [
        ("Allow", JSON, "{}", "400 invalid_argument: key must be"),
        ("Allow", JSON, "", "400 invalid_argument: cannot read the JSON"),
        ("Allow", JSON, r#"{"key":"a"} x"#, "400 invalid_argument: cannot read the JSON"),
        ("Allow", JSON, r#"{"key":"a","cost":-1}"#, "400 invalid_argument: cannot read the JSON"),
        (
            "Allow",
            JSON,
            r#"{"key":"a","polcy":"b"}"#,
            "400 invalid_argument: cannot read the JSON: unrecognized field name 'polcy'",
        ),
        ("Allow", JSON, &long_name, "400 invalid_argument: cannot read the JSON"),
        ("Allow", JSON, r#"{"key":"a","policy":"nope"}"#, "404 not_found: unknown policy"),
        (
            "Allow",
            "content-type: application/proto",
            "\n\x09a",
            "400 invalid_argument: failed to decode",
        ),
        (
            "Allow",
            "content-type: application/x-www-form-urlencoded",
            key,
            "415 invalid_argument: content-type must",
        ),
        ("Allow", &with("content-encoding: gzip"), key, "501 unimplemented: compressed"),
        ("Allow", &with("connect-timeout-ms: 0"), key, "504 deadline_exceeded"),
        ("Allow", &with("connect-timeout-ms: 20\ncontent-length: 9"), "", "504 deadline_exceeded"),
        (
            "Allow",
            &with("content-length: 2097153"),
            "",
            "429 resource_exhausted: a message must be at most",
        ),
        ("Charge", JSON, r#"{"key":"a","policy":"jobs"}"#, "400 failed_precondition"),
        ("AllowBatch", JSON, &list(1000), "400 invalid_argument: requests must be at most 1000"),
        (
            "AllowBatch",
            JSON,
            &list(600_000),
            "400 invalid_argument: a message's values must be at most",
        ),
        ("AllowBatch", JSON, &nested, "400 invalid_argument: cannot read the JSON"),
        ("AllowStream", JSON, key, "404 unimplemented"),
        ("UseStrategy", JSON, "{}", "404 unimplemented"),
        ("ListPolicies", JSON, "{}", "404 unimplemented"),
    ] {
        let reply = daemon.post(&format!("/limiter.v1.Limiter/{method}"), headers, body).await;
        let text = |name| reply.json()[name].as_str().unwrap().to_owned();
        let said = format!("{} {}: {}", reply.status, text("code"), text("message"));
        assert!(said.starts_with(expected) && said.len() < 1000, "{said}, and not {expected}");
    }
    let get = request(&format!("GET {ALLOW}"), JSON, "");
    assert_eq!(Web::to(&daemon.http).await.exchange(&get).await.status, 405);
    assert_eq!(used(&daemon, "", "a").await, 0);

    // Commas in text are not values.
    let item = json!({"key": format!("\"\\{}", ",".repeat(1000))});
    let batch = call(&daemon, "AllowBatch", json!({"requests": vec![item; 200]})).await;
    assert_eq!(batch["responses"][2]["allowed"], true);
}

const RULES: &str = "domain: edge
descriptors:
  - key: user
    rate_limit: { unit: year, requests_per_unit: 2 }";

#[tokio::test]
async fn envoys_json_answers_as_the_original_does() {
    let rules = Scratch::new();
    let (daemon, _scratch) = start("", &["--envoy-config", &rules.write("rules.yaml", RULES)]);
    let entries = |key| json!({"entries": [{"key": key, "value": "ann"}]});
    let message = json!({"domain": "edge", "descriptors": [entries("user"), entries("other")]});
    for (status, code, left) in [(200, "OK", Some(1)), (200, "OK", None), (429, "OVER_LIMIT", None)]
    {
        // It looks at no content type.
        let reply = daemon.post("/json", "", message.to_string()).await;
        let mut answer = reply.json();
        let reset =
            answer["statuses"][0].as_object_mut().unwrap().remove("durationUntilReset").unwrap();
        assert!(reset.as_str().unwrap().strip_suffix('s').unwrap().parse::<u32>().is_ok());
        let mut first =
            json!({"code": code, "currentLimit": {"requestsPerUnit": 2, "unit": "YEAR"}});
        left.into_iter().for_each(|left| first["limitRemaining"] = left.into());
        let expected = json!({"overallCode": code, "statuses": [first, {"code": "OK"}]});
        assert_eq!((reply.status, answer), (status, expected));
    }
    let mut own = entries("own");
    (own["limit"], own["hits_addend"]) =
        (json!({"requests_per_unit": 9, "unit": "HOUR"}), json!(4));
    let reply =
        daemon.post("/json", "", json!({"domain": "edge", "descriptors": [own]}).to_string()).await;
    assert_eq!(reply.json()["statuses"][0]["limitRemaining"], 5);

    for (body, cause) in [
        ("", "cannot read the JSON"),
        (r#"{"é\r\nset-cookie: a": 1}"#, "'???set-cookie: a'"),
        (r#"{"domain": "edge"}"#, "descriptors must be"),
        (r#"{"descriptors": [{}]}"#, "domain must not be empty"),
    ] {
        let reply = daemon.post("/json", "", body).await;
        assert_eq!((reply.status, reply.text()), (400, "Bad Request\n"));
        assert_has(reply.header("x-limiterd-error"), cause);
    }
    // A policy of Envoy's own is no check.
    let page = daemon.get("/metrics").await;
    let own = page
        .split("keys{policy=\"")
        .filter_map(|it| it.split('"').next())
        .skip(1)
        .find(|it| it.contains('@'));
    let name =
        percent_encoding::utf8_percent_encode(own.unwrap(), percent_encoding::NON_ALPHANUMERIC);
    assert_eq!(daemon.check(&name.to_string(), "").await.status, 404);
}

#[tokio::test]
async fn only_the_healthcheck_needs_no_token() {
    let files = Scratch::new();
    let flags = [
        "--envoy-config",
        &files.write("rules.yaml", RULES),
        "--token-file",
        &files.write("tokens", "secret"),
    ];
    let (daemon, _scratch) = start("", &flags);
    for (path, body) in
        [(ALLOW, r#"{"key":"a"}"#), ("/json", r#"{"domain":"a","descriptors":[{}]}"#)]
    {
        for (header, status) in
            [("", 401), ("x-limiterd-token: secret", 401), ("authorization: Bearer secret", 200)]
        {
            assert_eq!(
                daemon.post(path, &format!("{JSON}\n{header}"), body).await.status,
                status,
                "{path}"
            );
        }
    }
    let health = Web::to(&daemon.http).await.exchange(&request("GET /healthcheck", "", "")).await;
    assert_eq!((health.status, health.text()), (200, "OK"));
}
