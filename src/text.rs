//! Users' text: reading it from files, and showing it in messages.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const SHOWN_CHARS: usize = 80;
/// The most that a file of tokens or certificates may hold.
pub(crate) const SMALL_FILE_BYTES: u64 = 1 << 20;

/// Shows text in quotes, escaped and cut short, so that it cannot forge a log line or fill a header.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(SHOWN_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// ` (did you mean "name"?)` if one of `known` is close to `given`, else nothing.
pub(crate) fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let given: String = given.chars().take(SHOWN_CHARS).flat_map(char::to_lowercase).collect();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!(" (did you mean {name:?}?)"))
}

/// Says that `given` is none of `known`, and which it may have meant.
pub(crate) fn unknown_name(given: &str, known: &[&str]) -> String {
    let hint = did_you_mean(given, known.iter().copied());
    format!("unknown name {}{hint}; the names here are {}", Quoted(given), known.join(", "))
}

/// A UTF-8 file of at most `max_bytes`, without its byte order mark.
pub(crate) fn read(path: &Path, max_bytes: u64) -> anyhow::Result<String> {
    let read = || {
        let (file, mut text) = (File::open(path)?, String::new());
        let fits = file.metadata()?.len() <= max_bytes
            && file.take(max_bytes + 1).read_to_string(&mut text)? as u64 <= max_bytes;
        ensure!(fits, "it is larger than {}", bytesize::ByteSize(max_bytes));
        Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The tokens in a file: one on each line that is neither blank nor a `#` comment.
pub(crate) fn read_tokens(path: &Path) -> anyhow::Result<Vec<String>> {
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
