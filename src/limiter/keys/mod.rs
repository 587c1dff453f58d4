//! Where a strategy object keeps its keys' usage: a table of many, or a place for one.

mod index;
mod key;
mod single;
mod table;

use serde::{Deserialize, Serialize};

pub(crate) use key::{Hashed, Key};
pub(crate) use single::Single;
pub(crate) use table::Table;

use super::budget::Footprint;
use crate::strategy::Micros;

/// One key's state, with the two times that no algorithm has to look after.
///
/// Its serialized form is part of the state folder's format and of the Redis format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage<S> {
    /// From this time on the daemon's clock, the key counts as new whether or not it was swept.
    pub(crate) forget_at: Micros,
    /// The time of the last counted request.
    pub(crate) last: Micros,
    pub(crate) state: S,
}

/// A place stays valid until the next `remove` or `sweep`.
pub(crate) trait Keys<S>: Default + Send + 'static {
    fn find(&self, key: Hashed) -> Option<usize>;

    /// Brings the keys with these hashes into the cache.
    fn warm(&self, _hashes: &[u64]) {}

    fn get(&self, place: usize) -> &Usage<S>;

    /// The usage at `place`, for a change after which it is forgotten at `forget_at`.
    fn update(&mut self, place: usize, forget_at: Micros) -> &mut Usage<S>;

    /// What `insert` must be granted first.
    fn need(&self, key: Hashed) -> Footprint;

    /// Adds a key that is not there, as a new one.
    fn insert(&mut self, key: Hashed) -> usize;

    fn remove(&mut self, place: usize) -> Usage<S>;

    /// Removes what is forgotten by `now`, for as long as `effort` lasts. Returns a time before
    /// which nothing else is, which is at most `now` if there is more to do.
    fn sweep(&mut self, now: Micros, effort: &mut usize, removed: impl FnMut(Usage<S>)) -> Micros;

    /// Shows up to `count` keys from below the place `below`, and returns where to go on from.
    /// A key that is there throughout such a walk is shown at least once.
    fn walk(&self, below: usize, count: usize, show: impl FnMut(&[u8], &Usage<S>)) -> usize;

    fn footprint(&self) -> Footprint;
}
