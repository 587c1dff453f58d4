//! The key that a descriptor counts under: readable in `top`, and never another descriptor's.

use std::fmt::Write;

use ring::digest::{SHA256, digest};

use crate::limiter::MAX_KEY_BYTES;

/// The characters that mean something in a key, and so are escaped in its parts.
const MARKS: &[u8] = b"\\,=~!#";

pub(super) struct CounterKey(String);

impl CounterKey {
    pub(super) fn for_rule() -> Self {
        Self(String::with_capacity(64))
    }

    /// A descriptor that brings its own limit counts apart from the file's rules.
    pub(super) fn for_override() -> Self {
        Self("!".into())
    }

    pub(super) fn push(&mut self, key: &str, value: &str) {
        self.push_entry(key, '=', value);
    }

    pub(super) fn push_pattern(&mut self, key: &str, pattern: &str) {
        self.push_entry(key, '~', pattern);
    }

    /// A key that is too long ends in a hash of the whole, so that it is limited like any other.
    pub(super) fn finish(self) -> String {
        let mut key = self.0;
        if key.len() > MAX_KEY_BYTES {
            let hash = digest(&SHA256, key.as_bytes());
            key.truncate(key.floor_char_boundary(128));
            // With the space, a backslash that was cut off from its mark cannot escape the `#`.
            key.push_str(" #");
            hash.as_ref().iter().for_each(|byte| _ = write!(key, "{byte:02x}"));
        }
        key
    }

    fn push_entry(&mut self, key: &str, sign: char, value: &str) {
        if !matches!(&*self.0, "" | "!") {
            self.0.push(',');
        }
        self.push_escaped(key);
        self.0.push(sign);
        self.push_escaped(value);
    }

    fn push_escaped(&mut self, mut text: &str) {
        while let Some(at) = text.bytes().position(|byte| MARKS.contains(&byte)) {
            self.0.extend([&text[..at], "\\", &text[at..=at]]);
            text = &text[at + 1..];
        }
        self.0.push_str(text);
    }
}
