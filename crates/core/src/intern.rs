//! Keeping one copy of values that come again and again while a large file is read.
//!
//! Overrides mostly come in a few sizes. Sharing their rules saves memory, and keeps the rules in
//! the processor's cache.

use foldhash::HashMap;

/// With more distinct values than this, a full list of them would cost more than sharing saves.
const REMEMBERED: usize = 4096;

/// Values that are cheap to clone, by some bytes that identify them.
pub struct Interner<T>(HashMap<Box<[u8]>, T>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Clone> Interner<T> {
    /// An earlier value with this `identity`, or else `value`.
    pub fn intern(&mut self, identity: &[u8], value: T) -> T {
        if let Some(earlier) = self.0.get(identity) {
            return earlier.clone();
        }
        if self.0.len() == REMEMBERED {
            self.0.clear();
        }
        self.0.insert(identity.into(), value.clone());
        value
    }
}
