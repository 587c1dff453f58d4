//! The value that each key was last seen with in the store.
//!
//! It is what the next exchange expects, which spares the script its work, and what this daemon's
//! memory starts from when the store fails.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::value::StoredValue;

const MAX_BYTES: u64 = 64 << 20;
/// An entry's slot, its place in the index, and the headers of its two allocations.
const OVERHEAD: usize = 160;

pub(super) struct LastSeen(Cache<Arc<str>, Seen, Bytes>);

/// `None` stands for a key that the store does not have.
#[derive(Clone)]
pub(super) struct Seen {
    pub(super) latest: Option<StoredValue>,
    /// What `latest` was when memory last took it in.
    pub(super) known_to_memory: Option<StoredValue>,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Arc<str>, Seen> for Bytes {
    fn weight(&self, name: &Arc<str>, seen: &Seen) -> u64 {
        let values = seen.latest.iter().chain(&seen.known_to_memory).map(|value| value.0.len());
        (OVERHEAD + name.len() + values.sum::<usize>()) as u64
    }
}

impl LastSeen {
    pub(super) fn new() -> Self {
        Self(Cache::with_weighter(MAX_BYTES, Bytes))
    }

    pub(super) fn get(&self, name: &str) -> Option<StoredValue> {
        self.0.get(name)?.latest.clone()
    }

    pub(super) fn set(&mut self, name: &Arc<str>, latest: Option<&StoredValue>) {
        let known_to_memory = self.0.peek(name).and_then(|it| it.known_to_memory.clone());
        match (latest.cloned(), known_to_memory) {
            (None, None) => _ = self.0.remove(name),
            (latest, known_to_memory) => {
                self.0.insert(name.clone(), Seen { latest, known_to_memory })
            }
        }
    }

    pub(super) fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// The key's values, if it has changed in the store since memory last took it in. From here on,
    /// memory counts as having done so.
    pub(super) fn take_news(&mut self, name: &Arc<str>) -> Option<Seen> {
        let news = self.0.get(name).filter(|it| it.latest != it.known_to_memory)?.clone();
        let latest = news.latest.clone();
        self.0.insert(name.clone(), Seen { known_to_memory: latest.clone(), latest });
        Some(news)
    }
}
