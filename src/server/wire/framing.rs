//! gRPC's framing: each message follows a byte that says if it is compressed, and its length.

use bytes::{Buf, BufMut, Bytes};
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

pub(in crate::server) fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = prefix(length);
    // It fails only for want of room, which a vector makes.
    _ = message.encode(&mut framed);
    framed.into()
}

/// The same, for a message that is encoded already.
pub(in crate::server) fn frame_encoded(message: &[u8]) -> Bytes {
    let mut framed = prefix(message.len());
    framed.put_slice(message);
    framed.into()
}

/// A message's prefix, in a buffer with room for the message to follow.
fn prefix(length: usize) -> Vec<u8> {
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(length as u32);
    framed
}
