//! The messages of `ratelimit.proto`. A request's text is bytes here: see `build.rs`.
#![allow(unreachable_pub, reason = "the code is generated")]

include!(concat!(env!("OUT_DIR"), "/envoy.service.ratelimit.v3.rs"));

/// The proto as it is written, for reflection.
pub(crate) const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/envoy.bin"));
