//! The console's port, and what a page of another site could send to it. `tests/interop/console.py` has the page.

use crate::support::*;

const BLOCK: &str = r#"{"key": "ann", "access": "ACCESS_BLOCK"}"#;

async fn send(address: &str, host: &str, start: &str, headers: &str, body: &str) -> Reply {
    Web::to(address).await.exchange(&request_to(host, start, headers, body)).await
}

async fn call(daemon: &Daemon, host: &str, method: &str, headers: &str, body: &str) -> Reply {
    send(&daemon.console, host, &format!("POST /limiter.v1.Limiter/{method}"), headers, body).await
}

#[tokio::test]
async fn with_no_tokens_only_its_own_page_on_loopback_may_call() {
    let daemon = Daemon::start(&CONSOLE);
    let from = |origin: &str| format!("{JSON}\norigin: {origin}");
    for (host, headers, status) in [
        ("localhost:1", from("http://other.test"), 403),
        ("localhost:1", from("http://localhost:2"), 403),
        ("localhost:1", from("null"), 403),
        ("localhost:1", "content-type: text/plain".into(), 415),
        ("other.test:1", from("http://other.test:1"), 403),
        ("other.test:1", JSON.into(), 403),
        ("localhost.other.test", JSON.into(), 403),
        ("127.0.0.1.other.test", JSON.into(), 403),
        ("0.0.0.0:1", JSON.into(), 403),
    ] {
        let reply = call(&daemon, host, "SetAccess", &headers, BLOCK).await;
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (status, ""),
            "{host} {headers}"
        );
    }
    assert_eq!(send(&daemon.console, "other.test", "GET /", "", "").await.status, 403);
    assert_eq!(daemon.rpc().access_entries("").await, []);

    for host in ["localhost:1", "LOCALHOST", "127.0.0.1:1", "[::1]:1"] {
        let reply = call(&daemon, host, "SetAccess", &from(&format!("http://{host}")), BLOCK).await;
        assert_eq!(reply.status, 200, "{host} {}", reply.text());
    }
    assert_eq!(daemon.rpc().access_entries("").await.len(), 1);
}

#[tokio::test]
async fn another_sites_page_cannot_use_the_http_port_either() {
    let daemon = Daemon::start(&HTTP);
    for (host, origin, status) in
        [("other.test", "\norigin: http://other.test", 403), ("other.test", "", 200)]
    {
        let (start, headers) = ("POST /limiter.v1.Limiter/Allow", format!("{JSON}{origin}"));
        assert_eq!(
            send(&daemon.http, host, start, &headers, r#"{"key": "ann"}"#).await.status,
            status
        );
    }
    assert_eq!(daemon.rpc().used("").await["ann"], 1);
}

#[tokio::test]
async fn it_serves_the_page_and_its_calls_and_nothing_else() {
    let daemon = Daemon::start(&CONSOLE);
    for (start, status) in [
        ("GET /", 200),
        ("GET /app.js", 200),
        ("GET /package.json", 404),
        ("GET /check/default", 404),
        ("GET /limiter.v1.Limiter/GetStatus", 405),
        ("POST /limiter.v1.Limiter/Allow", 404),
        ("POST /limiter.v1.Limiter/DeletePolicy", 404),
    ] {
        let reply = send(&daemon.console, "localhost", start, JSON, "").await;
        assert_eq!(reply.status, status, "{start}");
        assert_has(reply.header("content-security-policy"), "default-src 'none'");
    }
}

#[tokio::test]
async fn with_tokens_every_call_needs_one_and_any_name_will_do() {
    let scratch = Scratch::new();
    let flags = ["--admin-token-file", &scratch.write("tokens", "ann"), CONSOLE[0], "0.0.0.0:0"];
    let (daemon, signed) = (Daemon::start(&flags), format!("{JSON}\nauthorization: Bearer ann"));
    // The last two are usage calls, which this daemon's other ports take from anyone.
    for (method, body) in
        [("SetAccess", BLOCK), ("GetKey", r#"{"key": "a"}"#), ("ResetKey", r#"{"key": "a"}"#)]
    {
        assert_eq!(call(&daemon, "localhost", method, JSON, body).await.status, 401, "{method}");
        assert_eq!(call(&daemon, "ops.test", method, &signed, body).await.status, 200, "{method}");
    }
}

#[test]
fn it_is_not_served_beyond_loopback_without_admin_tokens() {
    let scratch = Scratch::new();
    let open = [CONSOLE[0], "0.0.0.0:0", "--no-auth"];
    for flags in [
        &open[..],
        &[&open[..2], &["--token-file", &scratch.write("tokens", "ann")]].concat(),
        &[&CONSOLE[..], &["--listen", "0.0.0.0:0", "--no-auth"]].concat(),
    ] {
        assert_has(&Daemon::refusal(flags), "the console makes admin calls");
    }
}
