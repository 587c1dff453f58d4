//! Keys, values and names as text of a bounded length, for counters' keys, labels and messages.

use std::fmt;

use ring::digest::{SHA256, digest};

/// Shows bytes with no control characters. Those that are not UTF-8 look like `\xe9`.
pub(super) struct Escaped<'a>(pub(super) &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            write!(f, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())
        })
    }
}

/// Bytes for a message: in quotes, escaped and cut short.
pub(super) fn quoted(text: &[u8]) -> String {
    limiter_core::text::Quoted(&String::from_utf8_lossy(text)).to_string()
}

/// Text that is too long is cut, and ends in a hash of the whole, so that it still differs from others.
pub(super) fn shortened(text: String, max_bytes: usize) -> String {
    if text.len() <= max_bytes { text } else { with_hash(&text, text.as_bytes()) }
}

/// A domain or a limit's name as part of a policy's name, which is in labels, logs and Redis keys.
pub(super) fn plain(text: &[u8]) -> String {
    let is_plain = |letter: char| !letter.is_control() && !matches!(letter, '"' | '\\');
    match str::from_utf8(text) {
        Ok(text) if text.len() <= 256 && text.chars().all(is_plain) => text.into(),
        _ => with_hash(&String::from_utf8_lossy(text).replace(|it| !is_plain(it), "?"), text),
    }
}

fn with_hash(start: &str, whole: &[u8]) -> String {
    // With the space, a backslash that was cut off from what it escapes cannot escape the `#`.
    let hash = data_encoding::HEXLOWER.encode(digest(&SHA256, whole).as_ref());
    format!("{} #{hash}", &start[..start.floor_char_boundary(128)])
}
