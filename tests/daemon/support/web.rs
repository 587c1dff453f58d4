//! HTTP/1.1 by hand, to send exactly the bytes that a test means.

use std::collections::BTreeMap;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Daemon, PATIENCE};

pub(crate) const HTTP: [&str; 2] = ["--http-listen", "127.0.0.1:0"];
pub(crate) const CONSOLE: [&str; 2] = ["--console-listen", "127.0.0.1:0"];
pub(crate) const JSON: &str = "content-type: application/json";

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    headers: BTreeMap<String, String>,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    /// Empty if there is none.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        assert_eq!(self.header("content-type"), "application/json", "{self:?}");
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// `start` is as in `GET /`, and `headers` has one on each line.
pub(crate) fn request(start: &str, headers: impl AsRef<[u8]>, body: impl AsRef<[u8]>) -> Vec<u8> {
    request_to("test", start, headers, body)
}

pub(crate) fn request_to(
    host: &str,
    start: &str,
    headers: impl AsRef<[u8]>,
    body: impl AsRef<[u8]>,
) -> Vec<u8> {
    let (mut bytes, body) =
        (format!("{start} HTTP/1.1\r\nhost: {host}\r\n").into_bytes(), body.as_ref());
    for line in headers.as_ref().split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        bytes.extend(line.iter().chain(b"\r\n"));
    }
    let length = format!("content-length: {}\r\n", body.len());
    [&*bytes, if body.is_empty() { &[] } else { length.as_bytes() }, b"\r\n", body].concat()
}

/// One connection.
pub(crate) struct Web(pub(crate) BufReader<TcpStream>);

impl Web {
    pub(crate) async fn to(address: &str) -> Self {
        Self(BufReader::new(TcpStream::connect(address).await.unwrap()))
    }

    pub(crate) async fn send(&mut self, bytes: &[u8]) {
        timeout(PATIENCE, self.0.write_all(bytes)).await.expect("it does not read").unwrap();
    }

    /// It must have a `content-length`, or else end with the connection.
    pub(crate) async fn reply(&mut self) -> Reply {
        let read = async {
            let (mut lines, mut headers) = ((&mut self.0).lines(), BTreeMap::new());
            let mut line = async || lines.next_line().await.unwrap().expect("it has closed");
            let status = line().await.split(' ').nth(1).unwrap().parse().unwrap();
            while let Some((name, value)) = line().await.split_once(':') {
                assert_eq!(headers.insert(name.to_lowercase(), value.trim().to_owned()), None);
            }
            let (length, mut body) = (headers.get("content-length"), Vec::new());
            let mut rest = (&mut self.0).take(length.map_or(u64::MAX, |it| it.parse().unwrap()));
            rest.read_to_end(&mut body).await.unwrap();
            Reply { status, headers, body }
        };
        timeout(PATIENCE, read).await.expect("there was no reply")
    }

    pub(crate) async fn exchange(&mut self, request: &[u8]) -> Reply {
        self.send(request).await;
        self.reply().await
    }
}

impl Daemon {
    pub(crate) async fn post(&self, path: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        Web::to(&self.http).await.exchange(&request(&format!("POST {path}"), headers, body)).await
    }

    pub(crate) async fn check(&self, name: &str, headers: impl AsRef<[u8]>) -> Reply {
        Web::to(&self.http)
            .await
            .exchange(&request(&format!("GET /check/{name}"), headers, ""))
            .await
    }
}
