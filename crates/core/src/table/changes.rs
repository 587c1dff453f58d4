//! What a table remembers of its changes, so that a state folder can write those alone.

use foldhash::HashSet;

use super::CHUNK;
use crate::policy::UsageAddress;

/// About 4,000 short keys for each table. They pile up only in a flood of resets or while saving fails.
const MAX_REMOVED_BYTES: usize = 256 << 10;

/// A set of the places within one chunk.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks([u64; CHUNK / 64]);

impl Marks {
    pub(super) fn set(&mut self, place: usize, is_marked: bool) {
        let (word, bit) = (&mut self.0[place % CHUNK / 64], place % 64);
        *word = *word & !(1 << bit) | u64::from(is_marked) << bit;
    }

    pub(super) fn has(&self, place: usize) -> bool {
        self.0[place % CHUNK / 64] >> (place % 64) & 1 == 1
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0 == Self::default().0
    }

    /// Marks every place. Returns those that were not marked.
    pub(super) fn fill(&mut self) -> Self {
        Self(std::mem::replace(&mut self.0, [u64::MAX; CHUNK / 64]).map(|word| !word))
    }
}

/// The keys that have gone while their saved usage may still be live. Unless that is overwritten, a
/// restart would bring them back.
#[derive(Default)]
pub(crate) struct Removed {
    /// Each with its address.
    pub keys: HashSet<(UsageAddress, String)>,
    /// Whether there were more than it can hold.
    pub(crate) has_overflowed: bool,
    bytes: usize,
}

impl Removed {
    pub(super) fn add(&mut self, address: &UsageAddress, key: &[u8]) {
        if self.bytes >= MAX_REMOVED_BYTES {
            self.has_overflowed = true;
        } else if self.keys.insert((address.clone(), String::from_utf8_lossy(key).into())) {
            self.bytes += size_of::<(UsageAddress, String)>() + key.len();
        }
    }
}
