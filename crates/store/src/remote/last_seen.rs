//! The value that each key was last seen with in the store.
//!
//! It is what the next exchange expects, which spares the script its work. An outage's shares start from it, and it is
//! put back if the store loses it.

use std::sync::Arc;

use limiter_core::{Micros, Rule};
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::value::StoredValue;

const MAX_BYTES: u64 = 64 << 20;
/// An entry's slot, its place in the index, and the headers of its two allocations.
const OVERHEAD: usize = 160;

pub(super) struct LastSeen(Cache<Arc<str>, Seen, Bytes>);

#[derive(Clone)]
pub(super) struct Seen {
    /// There is none if the key has been reset.
    pub(super) value: Option<StoredValue>,
    /// The store's time, which tells whose sight of a key is the latest.
    pub(super) at: Micros,
    pub(super) rule: Rule,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Arc<str>, Seen> for Bytes {
    fn weight(&self, name: &Arc<str>, seen: &Seen) -> u64 {
        (OVERHEAD + name.len() + seen.value.as_ref().map_or(0, |it| it.0.len())) as u64
    }
}

impl LastSeen {
    pub(super) fn new() -> Self {
        Self(Cache::with_weighter(MAX_BYTES, Bytes))
    }

    pub(super) fn get(&self, name: &str) -> Option<StoredValue> {
        self.0.get(name)?.value.clone()
    }

    /// That a key has no value is kept only if it had one, or `was_reset`. A flood of denied keys so pushes nothing out.
    pub(super) fn set(&mut self, name: &Arc<str>, seen: Seen, was_reset: bool) {
        if seen.value.is_some() || was_reset || self.0.contains_key(name) {
            self.0.insert(name.clone(), seen);
        }
    }

    /// The key was reset at `time`, which overrules what was seen of it before.
    pub(super) fn note_reset(&mut self, name: &str, time: Micros) {
        if let Some(mut seen) = self.0.peek_mut(name).filter(|it| it.at < time) {
            (seen.value, seen.at) = (None, time);
        }
    }

    /// Removes and returns those that are `wanted`.
    pub(super) fn take_if(
        &mut self,
        wanted: impl Fn(&str, &Seen) -> bool,
    ) -> Vec<(Arc<str>, Seen)> {
        let names =
            self.0.iter().filter(|(name, seen)| wanted(name, seen)).map(|(name, _)| name.clone());
        let names: Vec<_> = names.collect();
        names.iter().filter_map(|name| self.0.remove(name)).collect()
    }
}
