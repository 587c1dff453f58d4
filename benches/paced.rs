//! Unary gRPC calls at a fixed rate, to any server, so that limiterd and a peer get the same load.
//!
//! `paced ADDRESS PATH BODY_FILE RATE SECONDS` prints latency percentiles as JSON. Each call is
//! timed from when it was due, so a server that stalls cannot hide the queue behind it.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a benchmark")]

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CONNECTIONS: usize = 8;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, path, body, rate, secs] = &arguments[..] else {
        return eprintln!("this is a load generator for benches/run, and measures nothing alone");
    };
    let (body, rate): (Bytes, f64) = (std::fs::read(body).unwrap().into(), rate.parse().unwrap());
    let uri: http::Uri = format!("http://{address}{path}").parse().unwrap();
    let mut senders = Vec::new();
    for _ in 0..CONNECTIONS {
        let stream = tokio::net::TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        // With the default window, `h2` closes a connection on which 150 small answers wait.
        let mut settings = h2::client::Builder::new();
        let handshake = settings.initial_connection_window_size(1 << 30).handshake(stream);
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        senders.push(sender);
    }

    let (started, mut calls) = (Instant::now(), JoinSet::new());
    let mut micros = hdrhistogram::Histogram::<u64>::new(3).unwrap();
    let mut record = |took: Duration| micros.record(took.as_micros() as u64).unwrap();
    for number in 0..(rate * secs.parse::<f64>().unwrap()) as usize {
        let due = started + Duration::from_secs_f64(number as f64 / rate);
        while Instant::now() < due {
            std::iter::from_fn(|| calls.try_join_next()).for_each(|took| record(took.unwrap()));
            tokio::task::yield_now().await;
        }
        let request = http::Request::post(&uri)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let sender = &mut senders[number % CONNECTIONS];
        std::future::poll_fn(|cx| sender.poll_ready(cx)).await.unwrap();
        let (response, mut outbound) =
            sender.send_request(request.body(()).unwrap(), false).unwrap();
        outbound.send_data(body.clone(), true).unwrap();
        calls.spawn(async move {
            let mut answer = response.await.unwrap().into_body();
            while let Some(data) = answer.data().await {
                answer.flow_control().release_capacity(data.unwrap().len()).unwrap();
            }
            let trailers = answer.trailers().await.unwrap().expect("the call failed");
            assert_eq!(trailers["grpc-status"], "0");
            due.elapsed()
        });
    }
    calls.join_all().await.into_iter().for_each(record);
    let [p50, p99] = [0.5, 0.99].map(|quantile| micros.value_at_quantile(quantile));
    println!("{}", serde_json::json!({ "p50": p50, "p99": p99 }));
}
