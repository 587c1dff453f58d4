//! gRPC's framing: each message follows a byte that says if it is compressed, and its length.

use bytes::{Buf, BufMut, Bytes};
use http::HeaderMap;
use prost::Message;
use tonic::Status;

const MAX_MESSAGE_BYTES: u64 = 2 << 20;
const PREFIX_BYTES: usize = 5;

/// The length of the message that `bytes` start with, its prefix included, once that is known.
pub(super) fn framed_length(bytes: &[u8]) -> Result<Option<usize>, Status> {
    let Some(&[_, length @ ..]) = bytes.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
    check_length(u32::from_be_bytes(length).into()).map(|length| Some(PREFIX_BYTES + length))
}

pub(in crate::server) fn check_length(length: u64) -> Result<usize, Status> {
    match length {
        ..=MAX_MESSAGE_BYTES => Ok(length as usize),
        _ => Err(Status::resource_exhausted(format!(
            "a message must be at most {MAX_MESSAGE_BYTES} bytes, got {length}"
        ))),
    }
}

/// The message in `body`, if that is one whole message and not compressed. Else it gives `body` back.
pub(in crate::server) fn sole_message(mut body: Bytes) -> Result<Bytes, Bytes> {
    let is_whole = matches!(framed_length(&body), Ok(Some(length)) if length == body.len());
    if !is_whole || body[0] != 0 {
        return Err(body);
    }
    body.advance(PREFIX_BYTES);
    Ok(body)
}

/// The message that `bytes` start with, and its length with its prefix.
pub(in crate::server) fn first_message(bytes: &[u8]) -> Result<(&[u8], usize), Status> {
    match framed_length(bytes)?.and_then(|length| bytes.get(..length)) {
        Some(framed @ [0, _, _, _, _, message @ ..]) => Ok((message, framed.len())),
        Some(_) => Err(Status::internal(
            "a message is marked as compressed, but the call names no encoding",
        )),
        None => Err(Status::internal("the stream ends in the middle of a message")),
    }
}

pub(in crate::server) fn frame(message: &impl Message) -> Bytes {
    let mut framed = Vec::with_capacity(PREFIX_BYTES + message.encoded_len());
    add_frame(message, &mut framed);
    framed.into()
}

pub(in crate::server) fn add_frame(message: &impl Message, out: &mut Vec<u8>) {
    out.put_bytes(0, PREFIX_BYTES);
    let start = out.len();
    message.encode_raw(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// Frames a message that is encoded already.
pub(in crate::server) fn frame_encoded(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// What ends an answer with this `status`.
pub(in crate::server) fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    _ = status.add_header(&mut trailers);
    trailers
}
