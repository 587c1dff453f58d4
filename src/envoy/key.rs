//! The key that a descriptor counts under: readable in `top`, and never another descriptor's.

use std::fmt::Write;

use limiter_core::pipeline::MAX_KEY_BYTES;
use limiter_core::strategy::Micros;

use super::proto::rate_limit_descriptor::Entry;
use super::shown::shortened;
use super::tree::Node;

/// The characters that mean something in a key, and so are escaped in its parts.
const MARKS: &[u8] = b"\\,=~!#";

pub(super) struct CounterKey(String);

impl CounterKey {
    pub(super) fn for_rule() -> Self {
        Self(String::with_capacity(64))
    }

    /// A descriptor that brings its own limit counts apart from the file's rules.
    pub(super) fn for_own_limit(entries: &[Entry], matched: &[&Node]) -> Self {
        let mut key = Self("!".into());
        for (at, entry) in entries.iter().enumerate() {
            key.push_value(entry, matched.get(at).copied());
        }
        key
    }

    /// Adds an entry that has matched `node`.
    pub(super) fn push(&mut self, entry: &Entry, node: &Node) {
        match node.is_pooled {
            true => self.push_entry(&entry.key, '~', &node.value),
            false => self.push_value(entry, Some(node)),
        }
    }

    /// Sets it apart from the same entries under a window of another length.
    pub(super) fn push_window(&mut self, window: Micros) {
        _ = write!(self.0, "!{}s", window.whole_secs());
    }

    fn push_value(&mut self, entry: &Entry, node: Option<&Node>) {
        let group = node.and_then(|it| it.group_of(entry));
        self.push_entry(&entry.key, '=', group.as_ref().map_or(&entry.value, |it| it.as_bytes()));
    }

    pub(super) fn finish(self) -> String {
        shortened(self.0, MAX_KEY_BYTES)
    }

    fn push_entry(&mut self, key: &[u8], sign: char, value: &[u8]) {
        if !matches!(&*self.0, "" | "!") {
            self.0.push(',');
        }
        self.push_escaped(key);
        self.0.push(sign);
        self.push_escaped(value);
    }

    fn push_escaped(&mut self, bytes: &[u8]) {
        for chunk in bytes.utf8_chunks() {
            let mut text = chunk.valid();
            while let Some(at) = text.bytes().position(|byte| MARKS.contains(&byte)) {
                self.0.extend([&text[..at], "\\", &text[at..=at]]);
                text = &text[at + 1..];
            }
            self.0.push_str(text);
            chunk.invalid().iter().for_each(|byte| _ = write!(self.0, "\\x{byte:02x}"));
        }
    }
}
