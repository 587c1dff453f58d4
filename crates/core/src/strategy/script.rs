//! What lets a shared store count for a strategy by itself, so that a busy key costs one round trip.
//!
//! A script holds only "does it fit" and "count it"; the answers still come from the Rust. Its
//! interface is described in limiter-store's `redis/steps.lua`. A strategy that has none works on a store
//! all the same, but by compare-and-set, which is slower on a busy key.

use super::Micros;

/// The Lua for the algorithm `A`. It cannot be named outside this crate, so it is no public promise.
pub struct Script<A> {
    pub source: &'static str,
    /// The numbers of one rule as the Lua takes them, for a call at this time.
    pub numbers: fn(&A, Micros) -> Vec<f64>,
}
