//! The files that `block_files` and `exempt_files` name: lists of addresses, as they are published.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use limiter_core::Error;
use limiter_core::policy::{IpRange, MAX_ACCESS_ENTRIES};
use limiter_core::text::Quoted;
use limiter_store::plumbing::files;

use super::MAX_FILE_BYTES;

pub(crate) type AddressList = Arc<[IpRange]>;

/// Gives the list that a config file has a name for.
pub(crate) type FindList<'a> = dyn FnMut(&str) -> anyhow::Result<AddressList> + 'a;

/// A list's name is a path from the folder of its config file.
pub(crate) fn list_path(config: &Path, name: &str) -> PathBuf {
    config.parent().unwrap_or(config).join(name)
}

/// Comments come in any encoding, and only ASCII matters in the rest.
pub(crate) fn read_list_text(path: &Path) -> anyhow::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&files::read_bytes(path, MAX_FILE_BYTES)?).0.into())
}

pub(super) fn read_list(path: &Path) -> anyhow::Result<AddressList> {
    parse_list(&path.to_string_lossy(), &read_list_text(path)?)
}

/// One address or range on each line. A `#` or a `;` starts a comment.
pub(crate) fn parse_list(name: &str, text: &str) -> anyhow::Result<AddressList> {
    let mut ranges = Vec::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        // Files that were joined can have a byte order mark on any line.
        let entry =
            line.split(['#', ';']).next().unwrap_or_default().trim_start_matches('\u{feff}').trim();
        if !entry.is_empty() {
            let fault =
                || format!("{name}:{number}: {} is not one address or range", Quoted(entry));
            ranges.push(IpRange::parse(entry).with_context(fault)?);
            let too_many = Error::TooMany(MAX_ACCESS_ENTRIES, "access entries");
            ensure!(ranges.len() <= MAX_ACCESS_ENTRIES, "{name}:{number}: {too_many}");
        }
    }
    Ok(ranges.into())
}
