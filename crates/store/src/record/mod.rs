//! The records that state folders, backups and Redis hold: edits to the catalog, and keys' usage.
//!
//! Each is a protobuf message with its length in front. Tags are stored, so none may change or be used again.

mod edit;
mod reader;
mod usage;

use anyhow::Context;
pub(crate) use edit::*;
use prost::Message;
pub(crate) use reader::{CatalogReader, RecordReader};
pub(crate) use usage::{Saved, UsageWriter, read_usage};

pub(crate) fn append(record: &impl Message, out: &mut Vec<u8>) {
    // A `Vec` always has room.
    _ = record.encode_length_delimited(out);
}

/// The records that `bytes` holds end to end, each with its own length. It ends at the first that cannot be read.
pub(crate) fn read_each<M: Message + Default>(
    mut bytes: &[u8],
) -> impl Iterator<Item = anyhow::Result<(M, usize)>> {
    std::iter::from_fn(move || {
        let mut rest = Some(std::mem::take(&mut bytes)).filter(|it| !it.is_empty())?;
        let length = prost::decode_length_delimiter(&mut rest).ok();
        let read = length.and_then(|length| {
            let (own, after) = rest.split_at_checked(length)?;
            M::decode(own).ok().inspect(|_| bytes = after).map(|record| (record, length))
        });
        Some(read.context("a record cannot be read"))
    })
}

/// Whether a log of `written` edits is worth replacing by the `live` entries that they add up to.
pub(crate) fn is_bloated(written: usize, live: usize) -> bool {
    written > 2 * live + 1000
}
