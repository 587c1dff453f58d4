//! Reading users' text files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

/// The most that a file of tokens or certificates may hold.
pub const SMALL_FILE_BYTES: u64 = 1 << 20;

/// A UTF-8 file of at most `max_bytes`, without its byte order mark.
pub fn read(path: &Path, max_bytes: u64) -> anyhow::Result<String> {
    let text = String::from_utf8(read_bytes(path, max_bytes)?).ok();
    let mut text =
        text.with_context(|| format!("cannot read {}: it is not UTF-8", path.display()))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

pub fn read_bytes(path: &Path, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let fits = file.metadata()?.len() <= max_bytes
            && file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 <= max_bytes;
        ensure!(fits, "it is larger than {}", bytesize::ByteSize(max_bytes));
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The tokens in a file: one on each line that is neither blank nor a `#` comment.
pub fn read_tokens(path: &Path) -> anyhow::Result<Vec<String>> {
    let mut tokens = Vec::new();
    for (number, line) in (1..).zip(read(path, SMALL_FILE_BYTES)?.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            let plain = line.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(
                plain,
                "{}:{number}: a token is printable ASCII with no spaces",
                path.display()
            );
            tokens.push(line.to_owned());
        }
    }
    ensure!(!tokens.is_empty(), "{} holds no token", path.display());
    Ok(tokens)
}
