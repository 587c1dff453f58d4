//! Proto3's JSON, by the same descriptors that reflection serves.

use bytes::Bytes;
use limiter_core::Error;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use tonic::Status;

/// The fullest request that is valid has about 70,000. Three bytes of a list can decode to a hundred, so
/// they are counted first.
const MAX_VALUES: usize = 100_000;
/// A parser's message can quote any amount of the input.
const SHOWN_CHARS: usize = 200;

/// An unknown field is refused, or a misspelt `policy` would mean the default one. No request has a
/// recursive field, so this also refuses deep nesting at its first step too far.
pub(super) fn to_proto(schema: MessageDescriptor, json: &[u8]) -> Result<Vec<u8>, Status> {
    Error::at_most("a message's values", MAX_VALUES, commas(json)).map_err(crate::grpc::status)?;
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let mut reader = serde_json::Deserializer::from_slice(json);
    let message = DynamicMessage::deserialize(schema, &mut reader);
    let message = message.and_then(|it| reader.end().map(|()| it)).map_err(|error| {
        let problem: String = error.to_string().chars().take(SHOWN_CHARS).collect();
        Status::invalid_argument(format!("cannot read the JSON: {problem}"))
    });
    Ok(message?.encode_to_vec())
}

pub(super) fn from_proto(schema: MessageDescriptor, encoded: Bytes) -> Result<Vec<u8>, Status> {
    let convert = || anyhow::Ok(serde_json::to_vec(&DynamicMessage::decode(schema, encoded)?)?);
    convert().map_err(|error| Status::internal(error.to_string()))
}

/// Counts the commas that are outside strings.
fn commas(json: &[u8]) -> usize {
    let (mut bytes, mut is_text, mut count) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_text = !is_text,
            b',' => count += usize::from(!is_text),
            _ => {}
        }
    }
    count
}
