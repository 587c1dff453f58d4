//! What an end user can send to get round a check, and what honest ones send that must pass.

use super::*;

const LOGIN: &str = r#"limits = [{ policy = "default", key = "all", cost = 0, methods = ["POST"], path = "/login" }]"#;

fn outcome(reply: &Reply) -> &str {
    match (reply.status, reply.header("ratelimit")) {
        (200, "") => "left out",
        (200, _) => "met",
        (404, _) => "not found",
        _ => reply.header("x-limiterd-refusal"),
    }
}

#[tokio::test]
async fn no_spelling_of_a_path_is_a_fresh_budget() {
    let (daemon, _scratch) =
        start("[checks.c]\nlimits = [{ policy = 'default', key = '{ip}:{path}' }]", &[]);
    let status =
        async |uri: &str| daemon.check("c", format!("x-forwarded-uri: {uri}")).await.status;
    for uri in ["/api/login", "/API/Login", "/api/login/"] {
        assert_eq!(status(uri).await, 200);
    }
    for uri in [
        "/api/login",
        "/api/login;1",
        "//host1/api/login",
        "/x/..;/api/login",
        r"/api\login",
        "/api/%6Cogin#1",
    ] {
        assert_eq!(status(uri).await, 429, "{uri}");
    }
    assert_eq!(status("/api/login-help").await, 200);
    let crafted = daemon.check("c", r"x-forwarded-uri: //a;b\c//../d%3Be%5Cf%2F%2F..%2Fg#h").await;
    assert_eq!(outcome(&crafted), "ambiguous_path");
}

#[tokio::test]
async fn a_header_counts_under_any_name_that_an_application_reads_as_it_but_grants_no_tier() {
    let limit = "policy = 'default', key = '{header.x-api-key}', tier = '{header.x-plan}', when_missing = 'skip'";
    let limits = format!("limits = [{{ {limit} }}]");
    let (daemon, _scratch) =
        start(&format!("[checks.c]\n{limits}\n[checks.e]\nproxy = 'envoy'\n{limits}"), &[]);
    for (value, expected) in
        [("bo,1", "repeated_header"), ("bo,", "repeated_header"), ("KHTML, like Gecko", "met")]
    {
        assert_eq!(outcome(&daemon.check("e/", format!("x-api-key: {value}")).await), expected);
    }
    daemon.rpc().set_tier("default", "pro limit=50").await.unwrap();
    for (headers, status) in [
        ("X_Api_Key: ann", 200),
        ("x.api-key: ann", 200),
        ("X-Api-Key: ann", 200),
        ("X_Api_Key: ann\nX_Plan: pro", 429),
        ("X_Api_Key: ann\nX-Plan: pro", 200),
    ] {
        assert_eq!(daemon.check("c", headers).await.status, status, "{headers}");
    }
    assert_eq!(
        outcome(&daemon.check("c", "x-api-key: bo\nx_api_key: ann").await),
        "repeated_header"
    );
}

#[tokio::test]
async fn a_check_trusts_the_proxy_that_it_names_and_else_lets_no_forged_header_win() {
    let file = format!(
        "[checks.any]\n{LOGIN}\n[checks.forwarded]\nproxy = 'x-forwarded'\n{LOGIN}\n[checks.ingress]\nproxy = 'Ingress-Nginx'\n{LOGIN}"
    );
    let (daemon, _scratch) = start(&file, &[]);
    let forwarded = |method, uri| format!("x-forwarded-method: {method}\nx-forwarded-uri: {uri}\n");
    let original = |method, url| format!("x-original-method: {method}\nx-original-url: {url}\n");
    let (login, home) =
        (original("POST", "https://a.example/login?x"), original("GET", "https://a.example/"));
    for (headers, expected) in [
        (login.clone(), ["met", "missing_value", "met"]),
        (home.clone(), ["left out", "missing_value", "left out"]),
        (login.clone() + "x-forwarded-method: GET", ["met", "left out", "met"]),
        (login + &forwarded("GET", "/"), ["met", "left out", "met"]),
        (home + &forwarded("POST", "/login"), ["met", "met", "left out"]),
        (forwarded("POST", "/") + "x-original-url: /old", ["left out"; 3]),
        // The end user's Host header goes into that URL.
        (original("POST", "https://a.example:443?/login"), ["met", "missing_value", "met"]),
    ] {
        for (check, expected) in ["any", "forwarded", "ingress"].into_iter().zip(expected) {
            assert_eq!(
                outcome(&daemon.check(check, &headers).await),
                expected,
                "{check}: {headers}"
            );
        }
    }
}

#[tokio::test]
async fn envoys_path_follows_the_name_and_cannot_pick_another_check() {
    let by_address = "limits = [{ policy = 'address', key = '{ip}' }]";
    let file = format!(
        "[checks.'a/b']\nproxy = 'envoy'\n{LOGIN}\n[checks.ip]\nproxy = 'envoy'\n{by_address}\n[checks.other]\n{LOGIN}"
    );
    let (daemon, scratch) = start(&file, &[]);
    daemon.rpc().switch("a/b/home", "fixed-window limit=3 windowSec=60").await;
    for (start, headers, expected) in [
        ("POST /check/a/b/login?x=/", "x-forwarded-method: GET\nx-forwarded-uri: /", "met"),
        ("POST /check/a/b//x/login", "", "met"),
        ("GET /check/a/b/login", "", "left out"),
        ("POST /check/a/b/home", "", "left out"),
        ("GET /check/ip/", "x-forwarded-for: 192.0.2.1", "met"),
        ("GET /check/ip/", "", "missing_value"),
        ("POST /check/other/login", "", "not found"),
    ] {
        let reply = Web::to(&daemon.http).await.exchange(&request(start, headers, "")).await;
        assert_eq!(outcome(&reply), expected, "{start}");
    }
    let shadowed =
        scratch.write("shadowed.toml", format!("{POLICIES}{file}\n[checks.'ip/v6']\n{LOGIN}"));
    assert_has(&run(&["check", &shadowed]).err, "ip/v6 could never be asked");
}

#[tokio::test]
async fn a_preflight_needs_no_key_and_a_listed_origin_can_read_a_denial() {
    let limits = "limits = [{ policy = 'address', key = '{ip}' }, { policy = 'default', key = '{header.x-api-key}' }]";
    let (daemon, _scratch) =
        start(&format!("[checks.c]\ncors_origins = ['HTTPS://App.Example:443/']\n{limits}"), &[]);
    let ask = async |method: &str, origin: &str, more: &str| {
        daemon.check("c", format!("x-forwarded-method: {method}\norigin: {origin}\n{more}")).await
    };
    let (own, preflight) = ("https://app.example", "access-control-request-method: POST");
    assert_eq!(outcome(&ask("OPTIONS", own, preflight).await), "met");
    assert_eq!(used(&daemon, "address", "127.0.0.1").await, 1);
    assert_eq!(outcome(&ask("OPTIONS", own, "").await), "missing_value");
    assert_eq!(outcome(&ask("POST", own, preflight).await), "missing_value");

    for (origin, status, readable_by) in
        [(own, 200, ""), (own, 200, ""), (own, 429, own), ("https://evil.example", 429, "")]
    {
        let reply = ask("GET", origin, "x-api-key: ann").await;
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (status, readable_by)
        );
        assert_eq!(
            reply.header("access-control-expose-headers").contains("retry-after"),
            !readable_by.is_empty()
        );
    }
}
