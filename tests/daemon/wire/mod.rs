//! The gRPC port as a transport: whom it serves, what it holds for them, and for how long.

mod aging;
mod authority;
mod bounds;
mod conventions;
mod direct;
mod probes;

use crate::support::*;

/// A bucket that allows every request of a test.
const ROOMY: [&str; 2] = ["--set", "capacity=1e9,refillPerSec=10"];

/// Envoy rules that allow each `user` of the domain `test` five requests a year.
const RULES: &str = "domain: test
descriptors:
- { key: user, rate_limit: { unit: year, requests_per_unit: 5 } }
";

/// An HTTP/2 frame.
fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The HEADERS frame of a call. No value may be over 126 bytes.
fn headers(stream: u32, authority: &[u8], path: &str) -> Vec<u8> {
    let fields: [(&str, &[u8]); 5] = [
        (":authority", authority),
        (":method", b"POST"),
        (":scheme", b"http"),
        (":path", path.as_bytes()),
        ("content-type", b"application/grpc"),
    ];
    let text = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let block = fields.map(|(name, value)| [vec![0], text(name.as_bytes()), text(value)].concat());
    frame(1, 4, stream, &block.concat())
}
