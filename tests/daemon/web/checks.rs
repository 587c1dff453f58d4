use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::*;

/// A check named `c`, with one limit under the default policy.
fn check_with(settings: &str, limit: &str) -> String {
    format!("[checks.c]\n{settings}\nlimits = [{{ policy = \"default\", {limit} }}]\n")
}

/// Each of `cases` has a request's headers, and the key that it must count on.
async fn assert_keys(file: &str, cases: &[(&str, &str)]) {
    let (daemon, _scratch) = start(file, &[]);
    for (headers, key) in cases {
        assert_eq!(daemon.check("c", headers).await.status, 200, "{headers}");
        assert_eq!(used(&daemon, "default", key).await, 1, "{headers}");
        daemon.rpc().reset("default", key).await.unwrap();
    }
}

#[tokio::test]
async fn the_address_is_the_nearest_that_is_not_trusted() {
    let file = check_with(r#"trusted_proxies = ["10.0.0.0/8", "fd00::1"]"#, r#"key = "{ip}""#);
    let cases = [
        ("", "127.0.0.1"),
        ("x-forwarded-for: , ", "127.0.0.1"),
        ("x-forwarded-for: 192.0.2.1, 192.0.2.2", "192.0.2.2"),
        ("x-forwarded-for: 10.0.0.1,192.0.2.1:80,\t10.2.3.4, [fd00::1]:80", "192.0.2.1"),
        (
            "x-forwarded-for: 192.0.2.1\nx-forwarded-for: 192.0.2.2\nx-forwarded-for: ::ffff:10.0.0.1",
            "192.0.2.2",
        ),
        ("x-forwarded-for: 10.0.0.1, 10.0.0.2", "10.0.0.1"),
        ("x-forwarded-for: [2001:DB8:0::1]:443", "2001:db8::1"),
        ("x-forwarded-for: 192.0.2.1, unknown, 10.0.0.1", "unknown"),
    ];
    assert_keys(&file, &cases).await;
}

#[tokio::test]
async fn in_a_longer_or_hashed_key_one_ipv6_customer_has_one_budget() {
    let cases = [
        ("x-forwarded-for: 2001:db8::1", "a:2001:db8::/56"),
        ("x-forwarded-for: [2001:DB8:0:ff::2]:443", "a:2001:db8::/56"),
        ("x-forwarded-for: 2001:db8:0:100::1", "a:2001:db8:0:100::/56"),
        ("x-forwarded-for: 64:ff9b::192.0.2.1", "a:192.0.2.1"),
        ("x-forwarded-for: 192.0.2.2", "a:192.0.2.2"),
        ("x-forwarded-for: fd00::1", "a:fd00::1"),
    ];
    assert_keys(&check_with("", r#"key = "a:{ip}""#), &cases).await;

    let (daemon, _scratch) = start(&check_with("", r#"key = "{ip}", hash = true"#), &[]);
    for (host, status) in [(1, 200), (2, 200), (3, 200), (4, 429)] {
        let headers = format!("x-forwarded-for: 2001:db8::{host}");
        assert_eq!(daemon.check("c", &headers).await.status, status);
    }
}

#[tokio::test]
async fn a_key_has_each_part_in_one_spelling() {
    let sent = |method, host, uri| {
        format!("x-forwarded-method: {method}\nx-forwarded-host: {host}\nx-forwarded-uri: {uri}")
    };
    let cases = [
        (&*sent("post", "Example.COM.:8443", "//%6Cogin?a=b"), "POST example.com|/login"),
        (&sent("GET", "[::1]:80", "/a/../b%20c"), "GET [::1]|/b c"),
        (&sent("GET", "a|/b%", "/"), "GET a%7C/b%25|/"),
    ];
    assert_keys(&check_with("", r#"key = "{method} {host}{path}""#), &cases).await;
    let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_keys(&check_with("", r#"key = "{header.k}", hash = true"#), &[("K: abc", abc)]).await;
}

#[tokio::test]
async fn no_value_escapes_its_limit_or_shares_another() {
    let (daemon, _scratch) = start(&check_with("", r#"key = "{header.k}""#), &[]);
    let long = |last| [&[b'x'; 30_000][..], last].concat();
    for value in
        [long(b"a"), long(b"b"), b"caf\xe8".into(), b"caf\xe9".into(), "caf\u{fffd}".into()]
    {
        for status in [200, 200, 200, 429] {
            assert_eq!(daemon.check("c", [b"k: ", &*value].concat()).await.status, status);
        }
    }
    for headers in ["", "k:  "] {
        let refused = daemon.check("c", headers).await;
        assert_eq!((refused.status, refused.header("x-limiterd-refusal")), (429, "missing_value"));
    }
}

#[tokio::test]
async fn a_limit_is_for_the_methods_and_paths_that_it_names() {
    for (when_missing, if_missing) in [("deny", "refused"), ("Skip", "left out")] {
        let limit = r#"key = "all", cost = 0, methods = ["post", "PUT"], path_prefix = "/login""#;
        let (daemon, _scratch) =
            start(&check_with("", &format!("{limit}, when_missing = '{when_missing}'")), &[]);
        for (method, uri, expected) in [
            ("POST", "/login", "met"),
            ("put", "/x/..//%4Cogin.php?a", "met"),
            ("GET", "/login", "left out"),
            ("POST", "/?/login", "left out"),
            ("GET", "", "left out"),
            ("", "/", "left out"),
            ("POST", "", if_missing),
            ("", "/login", if_missing),
            ("POST", "/\nx-forwarded-uri: /login", "refused"),
        ] {
            let reply = daemon
                .check("c", format!("x-forwarded-method: {method}\nx-forwarded-uri: {uri}"))
                .await;
            let outcome = match (reply.status, reply.header("ratelimit")) {
                (200, "") => "left out",
                (200, _) => "met",
                _ => "refused",
            };
            assert_eq!(outcome, expected, "{method} {uri}");
        }
    }
}

#[tokio::test]
async fn a_policy_is_a_check_and_any_other_name_is_not_found() {
    let (daemon, _scratch) = start("", &[]);
    daemon.rpc().switch("a/b:c", "fixed-window limit=3 windowSec=315360000").await;
    let mut web = Web::to(&daemon.http).await;
    for (start, status) in [
        ("POST /check/a/b:c?key=other", 200),
        ("DELETE /check/a%2Fb%3Ac", 200),
        ("PROPFIND /check/a/b:c", 200),
        ("GET /check/a/b:c", 429),
        ("GET /check/", 404),
        ("GET /check/nope%0D%0Aset-cookie:%20a%FF", 404),
        ("GET /healthcheck", 404),
        ("POST /json", 404),
    ] {
        let reply = web.exchange(&request(start, "", "")).await;
        assert_eq!((reply.status, reply.header("set-cookie")), (status, ""), "{start}");
        assert!(reply.text().lines().count() <= 1);
    }
    assert_eq!(used(&daemon, "a/b:c", "127.0.0.1").await, 3);
    assert_eq!(daemon.metric("unknown_check_requests_total").await, 2.0);
}

#[tokio::test]
async fn a_policy_that_has_gone_or_gives_leases_denies() {
    let (daemon, _scratch) = start(&check_with("", r#"key = "{ip}""#), &[]);
    let series = |reason| format!("check_refusals_total{{check=\"c\",reason=\"{reason}\"}}");
    assert_has(&daemon.get("/metrics").await, &format!("{} 0\n", series("concurrency")));
    daemon.rpc().switch("default", "concurrency limit=9 leaseSec=60").await;
    for name in ["c", "default"] {
        assert_eq!(daemon.check(name, "").await.status, 429);
    }
    assert_eq!(used(&daemon, "default", "127.0.0.1").await, 0);
    daemon.rpc().delete("default").await.unwrap();
    assert_eq!(
        [daemon.check("c", "").await.status, daemon.check("default", "").await.status],
        [429, 404]
    );
    for reason in ["concurrency", "unknown_policy"] {
        assert_eq!(daemon.metric(&series(reason)).await, 1.0);
    }
    assert!(!daemon.get("/metrics").await.contains("check=\"default\""));
}

#[tokio::test]
async fn a_paced_request_is_answered_in_its_turn() {
    let (daemon, _scratch) = start("", &[]);
    daemon.rpc().switch("paced", "leaky-bucket capacity=10 leakPerSec=10").await;
    let started = Instant::now();
    let replies = join_all([(); 3].map(|()| daemon.check("paced", ""))).await;
    assert!(
        replies.iter().all(|it| it.status == 200)
            && started.elapsed() >= Duration::from_millis(200)
    );
}

#[tokio::test]
async fn checks_reload_with_their_policies_and_deny_nobody_meanwhile() {
    let file = |name: &str| {
        let policy = "strategy = 'fixed-window'\nconfig = { limit = 1e9, windowSec = 60 }";
        format!(
            "[policies.{name}]\n{policy}\n[[checks.c.limits]]\npolicy = '{name}'\nkey = 'all'\n"
        )
    };
    let ((daemon, scratch), is_done) = (start(&file("first"), &[]), Cell::new(false));
    let caller = async || {
        let mut web = Web::to(&daemon.http).await;
        while !is_done.get() {
            assert_eq!(web.exchange(&request("GET /check/c", "", "")).await.status, 200);
        }
    };
    tokio::join!(join_all([(); 4].map(|()| caller())), async {
        for (text, succeeds) in
            [(file("second"), true), (file("third"), true), (file("bad") + "x", false)]
        {
            daemon.reload("config", succeeds, || _ = scratch.write("limits.toml", text)).await;
        }
        is_done.set(true);
    });
    assert_has(daemon.check("c", "").await.header("ratelimit"), "\"third\"");
}

#[tokio::test]
async fn a_check_takes_its_token_apart_from_the_end_users() {
    let tokens = Scratch::new();
    let (daemon, _scratch) = start("", &["--token-file", &tokens.write("tokens", "secret")]);
    for (name, headers, status) in [
        ("default", "", 401),
        ("nope", "", 401),
        ("default", "authorization: Bearer secret", 401),
        ("default", "x-limiterd-token: wrong", 401),
        ("default", "x-limiterd-token: secret\nauthorization: Bearer theirs", 200),
    ] {
        assert_eq!(daemon.check(name, headers).await.status, status, "{headers}");
    }
    assert_eq!(
        daemon.check("default", "x-limiterd-token: secret").await.header("x-ratelimit-remaining"),
        "1"
    );
}
