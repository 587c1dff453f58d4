use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use h2::client::SendRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::*;

const CHECK: &str = "GET /check/default";

async fn http2(daemon: &Daemon) -> SendRequest<Bytes> {
    let (client, connection) =
        h2::client::handshake(TcpStream::connect(&daemon.http).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    client
}

/// The status of a check with a cookie of this size.
async fn check_by_http2(client: &SendRequest<Bytes>, cookie: usize) -> Result<u16, h2::Error> {
    let head = http::Request::get("http://test/check/default").header("cookie", "c".repeat(cookie));
    let (response, _) = client.clone().ready().await?.send_request(head.body(()).unwrap(), true)?;
    Ok(response.await?.status().as_u16())
}

#[tokio::test]
async fn headers_may_be_up_to_64_kib() {
    let (daemon, _scratch) = start("", &[]);
    let cookie = |bytes| format!("cookie: {}", "c".repeat(bytes));
    let many = |count| (0..count).map(|it| format!("h{it}: v\n")).collect::<String>();
    // The whole of the last is sent before its answer is read, as nginx does.
    for (headers, status) in [
        (cookie(65_400), 200),
        (many(999), 200),
        (cookie(65_600), 431),
        (many(1000), 431),
        (cookie(8 << 20), 431),
    ] {
        assert_eq!(daemon.check("default", headers).await.status, status);
    }
    let client = http2(&daemon).await;
    for (cookie, status) in [(65_600, 431), (65_400, 200), (1, 429)] {
        assert_eq!(check_by_http2(&client, cookie).await.unwrap(), status);
    }
}

#[tokio::test]
async fn a_check_never_waits_for_a_body() {
    let (daemon, _scratch) = start("", &[]);
    for headers in ["content-length: 100", "transfer-encoding: chunked"] {
        // It must not take the next request on the connection for that body.
        let reply = daemon.post("/check/default", headers, "").await;
        assert_eq!((reply.status, reply.header("connection")), (200, "close"));
    }
    assert_eq!(daemon.post("/check/default", "", vec![0; 16 << 20]).await.status, 200);
}

#[tokio::test]
async fn bodies_are_bounded_one_by_one_and_together() {
    let (daemon, _scratch) = start("", &[]);
    let chunk = format!("200001\r\n{}", " ".repeat((2 << 20) + 1));
    let head = request(&format!("POST {ALLOW}"), format!("{JSON}\ntransfer-encoding: chunked"), "");
    let reply = Web::to(&daemon.http).await.exchange(&[head, chunk.into()].concat()).await;
    assert_eq!(reply.json()["code"], "resource_exhausted");

    let (client, mut unfinished) = (http2(&daemon).await, Vec::new());
    let responses = (0..20).map(|_| {
        let head = http::Request::post(format!("http://test{ALLOW}"))
            .header("content-type", "application/json");
        let (response, mut body) =
            client.clone().send_request(head.body(()).unwrap(), false).unwrap();
        body.send_data(vec![b' '; 2 << 20].into(), false).unwrap();
        unfinished.push(body);
        response
    });
    let (first, ..) = futures_util::future::select_all(responses.collect::<Vec<_>>()).await;
    assert_eq!(first.unwrap().status(), 429);
    assert_has(&daemon.log(), "on this connection hold over 32 MiB");
}

#[tokio::test]
async fn idle_and_stalled_connections_are_closed() {
    let (daemon, _scratch) = start("", &["--keep-alive", "300ms"]);
    let (whole, mut quiet) = (request(CHECK, "", ""), Vec::new());
    for sent in [&[][..], b"PRI * ", HELLO, &whole[..20], &whole] {
        quiet.push(Web::to(&daemon.http).await);
        quiet.last_mut().unwrap().send(sent).await;
    }
    let late = daemon.post(ALLOW, &format!("{JSON}\ncontent-length: 9"), "").await;
    assert_eq!((late.status, &late.json()["code"]), (504, &"deadline_exceeded".into()));
    for web in quiet {
        assert_dropped(web.0.into_inner()).await;
    }

    // One that goes on asking, and reads no answer.
    let mut deaf = TcpStream::connect(&daemon.http).await.unwrap();
    let asking = request("POST /limiter.v1.Limiter/ListStrategies", JSON, "{}").repeat(100);
    timeout(PATIENCE, async { while deaf.write_all(&asking).await.is_ok() {} })
        .await
        .expect("it stayed open");
}

#[tokio::test]
async fn each_port_has_its_own_limit_on_connections() {
    let (daemon, _scratch) = start("", &["--max-connections", "1"]);
    let (rpc, mut web) = (daemon.rpc(), Web::to(&daemon.http).await);
    assert_eq!(web.exchange(&request(CHECK, "", "")).await.status, 200);
    assert_eq!(http_get(&daemon.http, "/check/default", "").await, "");
    rpc.allow(ask("", "key")).await;
    drop(web);
    eventually("there is room", async || {
        http_get(&daemon.http, "/check/default", "").await.contains("200 OK")
    })
    .await;
}

#[tokio::test]
async fn an_old_connection_is_asked_to_move_on_with_an_answer() {
    let (daemon, _scratch) = start("", &["--max-connection-age", "50ms"]);
    let (mut web, client) = (Web::to(&daemon.http).await, http2(&daemon).await);
    eventually("HTTP/1 is told", async || {
        web.exchange(&request(CHECK, "", "")).await.header("connection") == "close"
    })
    .await;
    eventually("HTTP/2 is told", async || {
        check_by_http2(&client, 1).await.is_err_and(|it| it.is_go_away())
    })
    .await;
}

#[tokio::test]
async fn a_call_in_progress_finishes_at_shutdown() {
    let (mut daemon, _scratch) = start("", &[]);
    let (idle, mut busy) = (Web::to(&daemon.http).await, Web::to(&daemon.http).await);
    let whole = request(
        &format!("POST {ALLOW}"),
        format!("{JSON}\nexpect: 100-continue"),
        r#"{"key":"a"}"#,
    );
    let (head, body) = whole.split_at(whole.len() - 11);
    busy.send(head).await;
    let mut go_on = [0; 25];
    busy.0.read_exact(&mut go_on).await.unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
    daemon.process.signal("TERM");
    assert_dropped(idle.0.into_inner()).await;
    assert!(TcpStream::connect(&daemon.http).await.is_err());
    assert_eq!(busy.exchange(body).await.json()["allowed"], true);
    daemon.exited().await;
    assert!(!daemon.log().contains("--drain-timeout"));
}

#[test]
#[ignore = "needs curl"]
fn curl_reaches_it_by_tls_and_by_a_socket() {
    let (files, authority) = (Scratch::new(), Authority::new());
    let ((cert, key), ca) = (authority.issue(), files.write("ca", authority.pem()));
    let (cert, key) = (files.write("cert", cert), files.write("key", key));
    let (daemon, _scratch) =
        start("", &["--tls-cert", &cert, "--tls-key", &key, "--tls-client-ca", &ca]);
    let curl = |words: String| {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "-w", "%{http_version} %{http_code}"])
            .args(words.split(' '));
        String::from_utf8(curl.output().unwrap().stdout).unwrap()
    };
    let url = format!("--cacert {ca} https://{}/check/address", daemon.http);
    assert_eq!(curl(format!("--cert {cert} --key {key} --http1.1 {url}")), "1.1 200");
    assert_eq!(curl(format!("--cert {cert} --key {key} --http2 {url}")), "2 200");
    assert!(
        curl(url).ends_with(" 000")
            && curl(format!("http://{}/check/address", daemon.http)).ends_with(" 000")
    );

    // There the peer has no address to stand in for the end user's.
    let socket = files.path("socket");
    let _daemon = Daemon::start(&[HTTP[0], &format!("unix:{socket}")]);
    let url = format!("--unix-socket {socket} http://test/check/default");
    assert_eq!(
        [curl(format!("-H x-forwarded-for:192.0.2.1 {url}")), curl(url)],
        ["1.1 200", "1.1 429"]
    );
}

#[tokio::test]
async fn slow_clients_make_way_for_real_ones_and_are_soon_closed() {
    let ((daemon, _scratch), mut slow) = (start("", &["--max-connections", "20"]), Vec::new());
    for (address, start) in
        [(&daemon.http, &b"GET /check/default HT"[..]), (&daemon.address, &HELLO[..10])]
    {
        for _ in 0..20 {
            slow.push_mut(TcpStream::connect(address).await.unwrap())
                .write_all(start)
                .await
                .unwrap();
        }
    }
    within(Duration::from_secs(15), "a check is answered", async || {
        http_get(&daemon.http, "/check/default", "").await.contains("200 OK")
    })
    .await;
    let is_open = |stream: &TcpStream| {
        std::io::Read::read(&mut &*socket2::SockRef::from(stream), &mut [0])
            .is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
    };
    assert!(slow[..20].iter().any(is_open), "it was let in only when the slow ones had timed out");
    eventually("a call is answered", async || {
        daemon.rpc().stub().allow(ask("", "key")).await.is_ok()
    })
    .await;
    timeout(Duration::from_secs(15), join_all(slow.into_iter().map(assert_dropped)))
        .await
        .expect("they stayed open");
}

#[tokio::test]
async fn a_compressed_call_is_told_the_encodings() {
    let (daemon, _scratch) = start("", &[]);
    let refused = daemon.post(ALLOW, &format!("{JSON}\ncontent-encoding: gzip"), "{}").await;
    assert_eq!((refused.status, refused.header("accept-encoding")), (501, "identity"));
    assert_has(refused.text(), "identity");
}
