//! What takes minutes at the default settings, on a paused clock.

use bytes::Bytes;
use h2::client::SendRequest;
use limiter_core::limiter::{Limiter, Options};
use tokio::io::DuplexStream;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::*;
use crate::server::Server;

fn connect(limits: Limits) -> (DuplexStream, JoinHandle<anyhow::Result<()>>) {
    let server = Server::plain(Arc::new(Limiter::with_options(Options::default())), true);
    let router = Arc::new(Router::new(Arc::new(Server { limits, ..server })).unwrap());
    let (near, far) = tokio::io::duplex(1 << 16);
    let serving =
        serve(Box::new(far), Author::new("test"), router, CancellationToken::new(), Arc::default());
    (near, tokio::spawn(serving))
}

/// The task ends when the connection does.
async fn client(limits: Limits) -> (SendRequest<Bytes>, JoinHandle<Result<(), h2::Error>>) {
    let (sender, connection) = h2::client::handshake(connect(limits).0).await.unwrap();
    (sender, tokio::spawn(connection))
}

#[tokio::test(start_paused = true)]
async fn a_message_that_trickles_in_has_20_seconds() {
    for method in ["Allow", "AllowStream"] {
        let (mut sender, _) = client(Limits::default()).await;
        let request = http::Request::post(format!("http://test/limiter.v1.Limiter/{method}"))
            .header("content-type", "application/grpc");
        let (response, mut body) = sender.send_request(request.body(()).unwrap(), false).unwrap();
        let (started, mut next) = (Instant::now(), Bytes::from_static(&[0, 0, 0, 1, 0]));
        while body.send_data(next, false).is_ok() {
            next = Bytes::from_static(&[0]);
            sleep(Duration::from_millis(900)).await;
        }
        assert_eq!(started.elapsed().as_secs(), 20, "{method}");
        let (head, mut answer) = response.await.unwrap().into_parts();
        let status = answer.trailers().await.unwrap().unwrap_or(head.headers);
        assert_eq!(status["grpc-status"], "4");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_sends_and_never_reads_has_50_seconds() {
    let ((mut stream, serving), started) = (connect(Limits::default()), Instant::now());
    stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    // The answers to these pings are more than the pipe holds.
    let pings = b"\0\0\x08\x06\0\0\0\0\0pingping".repeat(10_000);
    tokio::spawn(async move { while stream.write_all(&pings).await.is_ok() {} });
    serving.await.unwrap().unwrap_err();
    assert_eq!(started.elapsed().as_secs(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_connection_stays_unless_it_has_an_age() {
    let (_sender, connection) = client(Limits::default()).await;
    assert!(timeout(Duration::from_hours(48), connection).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn ages_are_spread_by_a_tenth_either_way() {
    fastrand::seed(8);
    let limits = Limits { connection_age: Some(Duration::from_secs(1000)), ..Limits::default() };
    let mut ages = Vec::new();
    for _ in 0..30 {
        let ((_sender, connection), started) = (client(limits).await, Instant::now());
        connection.await.unwrap().unwrap();
        ages.push(started.elapsed().as_secs());
    }
    ages.sort_unstable();
    assert!(matches!(ages[..], [900..930, .., 1070..=1100]), "{ages:?}");
}
