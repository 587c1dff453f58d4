//! The value that each key was last seen with, so that an uncontended decision is one round trip.

use std::sync::Arc;

use foldhash::HashMap;

use super::swap::Stored;

/// For each of the two halves. Forgetting a value costs one extra round trip and nothing else.
const MAX_BYTES: usize = 32 << 20;
/// A table slot at its emptiest, and the two allocations' headers.
const OVERHEAD: usize = 160;

#[derive(Default)]
pub(super) struct Remembered {
    recent: HashMap<Arc<str>, Stored>,
    recent_bytes: usize,
    older: HashMap<Arc<str>, Stored>,
}

impl Remembered {
    pub(super) fn take(&mut self, name: &str) -> Option<Stored> {
        let recent = self.recent.remove(name);
        self.recent_bytes -= recent.as_ref().map_or(0, |value| weight(name, value));
        recent.or_else(|| self.older.remove(name))
    }

    /// Puts back a key that was taken.
    pub(super) fn put(&mut self, name: Arc<str>, value: Stored) {
        if self.recent_bytes > MAX_BYTES {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent_bytes += weight(&name, &value);
        self.recent.insert(name, value);
    }
}

fn weight(name: &str, value: &Stored) -> usize {
    name.len() + value.len() + OVERHEAD
}
