//! How many descriptors and entries a request may have.

use limiter_core::Error;
use tonic::Status;

use super::proto::RateLimitRequest;
use crate::grpc::codec::{Counted, outline};
use crate::grpc::status;

const MAX_DESCRIPTORS: usize = 1000;
/// The most entries in all of a request's descriptors together.
const MAX_ENTRIES: usize = 32_000;

#[derive(prost::Message)]
struct Descriptors {
    #[prost(message, repeated, tag = 2)]
    descriptors: Vec<()>,
}

/// Protobuf merges the repeats of a field that is not a list, so this has every descriptor's entries.
#[derive(prost::Message)]
struct Merged {
    #[prost(message, required, tag = 2)]
    descriptors: Entries,
}

#[derive(prost::Message)]
struct Entries {
    #[prost(message, repeated, tag = 1)]
    entries: Vec<()>,
}

impl Counted for RateLimitRequest {
    const HAS_BYTES: bool = true;

    fn check_counts(encoded: &[u8]) -> Result<(), Status> {
        if let Some(Descriptors { descriptors }) = outline(encoded, MAX_DESCRIPTORS)? {
            check_descriptors(descriptors.len()).map_err(status)?;
        }
        if let Some(Merged { descriptors }) = outline(encoded, MAX_ENTRIES)? {
            Error::at_most("entries", MAX_ENTRIES, descriptors.entries.len()).map_err(status)?;
        }
        Ok(())
    }
}

pub(super) fn check_descriptors(count: usize) -> Result<(), Error> {
    match count {
        1..=MAX_DESCRIPTORS => Ok(()),
        _ => Err(Error::invalid(
            "descriptors",
            format!("must be 1 to {MAX_DESCRIPTORS}, got {count}"),
        )),
    }
}
