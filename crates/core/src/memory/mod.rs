//! Usage in this process's memory.
//!
//! Each call brings its rule and the address of its usage. Memory knows the policies only to tell what is set aside.
//!
//! Keys are spread over shards, each behind a mutex. Locks are taken in one order: the limiter's catalog,
//! `namespaces`, the search for usage to evict, shards from the lowest to the highest, and then `spaces` or the shards of the request ids.

mod clock_steps;
mod eviction;
mod execute;
mod id_log;
mod ids;
mod namespaces;
mod pacer;
mod prefetch;
mod saving;
mod shard;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};

use eviction::Eviction;
pub use id_log::SavedId;
pub use ids::IdCursor;
use ids::Ids;
use namespaces::Namespaces;
pub use pacer::Pacer;
use parking_lot::{Mutex, RwLock};
pub use saving::{KeyCursor, SavedKey};
use shard::{SHARDS, Shard};

use crate::clock::{ClockReading, Timekeeper};
use crate::limiter::Options;
use crate::rule::Registry;
use crate::step::Now;
use crate::strategy::Micros;
use crate::table::{Budget, Context, Spaces};
pub use crate::table::{CHUNK, NEW_KEY_MULTIPLE, Origin};

pub struct Memory {
    shards: Vec<Shard>,
    clock: Arc<Timekeeper>,
    replay_grace: Micros,
    allow_when_full: bool,
    registry: Registry,
    namespaces: RwLock<Namespaces>,
    /// Every key space by its number, with the closed ones that still have keys.
    spaces: RwLock<Spaces>,
    /// A bit for each group in which a space with keys has been closed, until a sweep takes note.
    groups_with_dead_keys: AtomicU32,
    budget: Budget,
    ids: Ids,
    eviction: Eviction,
    /// How many of the clock's steps back every key has been moved for.
    steps_followed: Mutex<u32>,
    /// Set when a key is taken in that is ahead of the clock.
    has_keys_ahead: AtomicBool,
}

impl Memory {
    pub(crate) fn new(options: &Options, clock: Arc<Timekeeper>) -> Self {
        let reading = clock.read();
        Self {
            shards: (0..SHARDS).map(|_| Shard::new(reading)).collect(),
            clock,
            replay_grace: options.replay_grace,
            allow_when_full: options.allow_when_full,
            registry: options.registry.clone(),
            namespaces: RwLock::default(),
            spaces: RwLock::default(),
            groups_with_dead_keys: AtomicU32::new(0),
            budget: Budget::new(options.max_memory),
            ids: Ids::new(),
            eviction: Eviction::default(),
            steps_followed: Mutex::new(reading.steps_back),
            has_keys_ahead: AtomicBool::new(false),
        }
    }

    /// The bytes that keys, their usage and request ids take.
    pub(crate) fn bytes_used(&self) -> usize {
        self.budget.used()
    }

    pub(crate) fn step_time(&self, reading: ClockReading) -> Now {
        Now {
            time: reading.time,
            replay_grace: self.replay_grace,
            last_step_back: reading.last_step_back,
            jump: reading.jump,
        }
    }

    fn context(&self, reading: ClockReading) -> Context<'_> {
        Context {
            now: self.step_time(reading),
            account: self.budget.account(),
            allow_when_full: self.allow_when_full,
            changed: None,
            has_added_key: false,
            shortage: None,
        }
    }
}
