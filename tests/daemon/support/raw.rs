//! HTTP/2 below gRPC, to send what no gRPC client would.

use std::collections::BTreeMap;

use bytes::Bytes;
use h2::SendStream;
use h2::client::{Builder, ResponseFuture, SendRequest};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::Status;

use super::{Daemon, PATIENCE};

pub(crate) const ALLOW: &str = "/limiter.v1.Limiter/Allow";
pub(crate) const ALLOW_BATCH: &str = "/limiter.v1.Limiter/AllowBatch";
pub(crate) const ALLOW_STREAM: &str = "/limiter.v1.Limiter/AllowStream";
pub(crate) const SHOULD_RATE_LIMIT: &str =
    "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// The client's preface, and an empty SETTINGS frame.
pub(crate) const HELLO: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A new connection that has sent `bytes`.
pub(crate) async fn send(daemon: &Daemon, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&daemon.address).await.unwrap();
    _ = stream.write_all(bytes).await;
    stream
}

pub(crate) async fn assert_dropped(mut stream: TcpStream) {
    _ = timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.expect("it stayed open");
}

/// What comes before a message of `length` bytes.
pub(crate) fn prefix(length: usize) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes()].concat()
}

pub(crate) fn framed_bytes(message: &[u8]) -> Vec<u8> {
    [&prefix(message.len()), message].concat()
}

pub(crate) fn framed(message: &impl Message) -> Vec<u8> {
    framed_bytes(&message.encode_to_vec())
}

/// One connection.
#[derive(Clone)]
pub(crate) struct Raw(SendRequest<Bytes>);

pub(crate) struct RawCall {
    pub(crate) request: SendStream<Bytes>,
    pub(crate) response: ResponseFuture,
}

/// All that came back.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: Vec<u8>,
    pub(crate) trailers: BTreeMap<String, String>,
}

impl Raw {
    pub(crate) async fn to(daemon: &Daemon) -> Self {
        Self::with_window(daemon, 1 << 20).await
    }

    /// The daemon may send only `window` bytes ahead on each stream.
    pub(crate) async fn with_window(daemon: &Daemon, window: u32) -> Self {
        let stream = send(daemon, &[]).await;
        stream.set_nodelay(true).unwrap();
        let mut settings = Builder::new();
        settings.initial_window_size(window).initial_connection_window_size(1 << 30);
        let (sender, connection) = settings.handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// Sends the headers of a call.
    pub(crate) async fn open(&self, path: &str, headers: &[(&str, &str)]) -> RawCall {
        let request = http::Request::post(format!("http://test{path}"));
        let usual = [("content-type", "application/grpc"), ("te", "trailers")];
        let request = usual.iter().chain(headers).fold(request, |it, (k, v)| it.header(*k, *v));
        let mut sender = self.0.clone().ready().await.unwrap();
        let (response, request) = sender.send_request(request.body(()).unwrap(), false).unwrap();
        RawCall { request, response }
    }

    pub(crate) async fn call(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Outcome {
        self.open(path, headers).await.send(body.to_vec()).finish().outcome().await
    }
}

impl RawCall {
    /// It sends nothing if the daemon has already ended the call.
    pub(crate) fn send(mut self, bytes: impl Into<Bytes>) -> Self {
        _ = self.request.send_data(bytes.into(), false);
        self
    }

    pub(crate) fn finish(mut self) -> Self {
        _ = self.request.send_data(Bytes::new(), true);
        self
    }

    pub(crate) async fn outcome(self) -> Outcome {
        let text = |headers: &http::HeaderMap| {
            headers.iter().map(|(k, v)| (k.to_string(), v.to_str().unwrap().into())).collect()
        };
        let read = async {
            let (head, mut answer) = self.response.await.unwrap().into_parts();
            assert_eq!(head.status, 200);
            let mut body = Vec::new();
            while let Some(chunk) = answer.data().await.transpose().unwrap() {
                answer.flow_control().release_capacity(chunk.len()).unwrap();
                body.extend(chunk);
            }
            let trailers = answer.trailers().await.unwrap().unwrap_or_default();
            Outcome { headers: text(&head.headers), body, trailers: text(&trailers) }
        };
        timeout(PATIENCE, read).await.expect("the call did not end")
    }
}

impl Outcome {
    pub(crate) fn status(&self) -> Result<(), Status> {
        let all = self.headers.iter().chain(&self.trailers);
        let all = all.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let status = Status::from_header_map(&all.collect()).expect("there is no status");
        if status.code() == tonic::Code::Ok { Ok(()) } else { Err(status) }
    }

    pub(crate) fn messages<M: Message + Default>(&self) -> Vec<M> {
        let (mut rest, mut messages) = (&self.body[..], Vec::new());
        while let Some((&[_, length @ ..], after)) = rest.split_first_chunk::<5>() {
            let (message, after) = after.split_at(u32::from_be_bytes(length) as usize);
            messages.push(M::decode(message).unwrap());
            rest = after;
        }
        messages
    }
}
