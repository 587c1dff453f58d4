//! Usage in this process's memory.
//!
//! It holds no policies: each call brings its rule, and the limiter says which keys a change starts fresh.
//!
//! Keys are spread over shards, each behind a mutex. Locks are taken in one order: the limiter's catalog,
//! `spaces_by_policy`, shards from the lowest to the highest, and then `spaces` or the shards of the request ids.

mod execute;
mod id_log;
mod ids;
mod pacer;
mod prefetch;
mod saving;
mod shard;
mod sweep;
mod transition;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

pub use id_log::SavedId;
pub use ids::IdCursor;
use ids::Ids;
pub use pacer::Pacer;
use parking_lot::RwLock;
pub(crate) use saving::SavedKeys;
pub use saving::{KeyCursor, SavedKey};
use shard::{SHARDS, Shard};
use smol_str::SmolStr;

use crate::clock::{ClockReading, Timekeeper};
use crate::limiter::Options;
use crate::step::Now;
use crate::strategy::Micros;
use crate::table::{Budget, Context, KeySpace, Spaces};
pub use crate::table::{CHUNK, Origin};

type SpacesByPolicy = foldhash::HashMap<SmolStr, Arc<KeySpace>>;

pub struct Memory {
    shards: Vec<Shard>,
    clock: Arc<Timekeeper>,
    replay_grace: Micros,
    allow_when_full: bool,
    /// Where each policy's keys are.
    spaces_by_policy: RwLock<SpacesByPolicy>,
    /// Every key space by its number, with the retired ones that still have keys.
    spaces: RwLock<Spaces>,
    /// A bit for each group in which a space with keys has been retired, until a sweep takes note.
    groups_with_dead_keys: AtomicU32,
    budget: Budget,
    ids: Ids,
}

impl Memory {
    pub(crate) fn new(options: &Options, clock: Arc<Timekeeper>) -> Self {
        let reading = clock.read();
        Self {
            shards: (0..SHARDS).map(|_| Shard::new(reading)).collect(),
            clock,
            replay_grace: options.replay_grace,
            allow_when_full: options.allow_when_full,
            spaces_by_policy: RwLock::default(),
            spaces: RwLock::default(),
            groups_with_dead_keys: AtomicU32::new(0),
            budget: Budget::new(options.max_memory),
            ids: Ids::new(),
        }
    }

    /// The bytes that keys, their usage and request ids take.
    pub(crate) fn bytes_used(&self) -> usize {
        self.budget.used() + self.id_bytes()
    }

    /// How many keys each policy holds, with those that have expired and wait to be swept.
    pub fn key_counts(&self) -> foldhash::HashMap<SmolStr, usize> {
        self.spaces_by_policy
            .read()
            .iter()
            .map(|(name, it)| (name.clone(), it.key_count()))
            .collect()
    }

    pub(crate) fn step_time(&self, reading: ClockReading) -> Now {
        Now {
            time: reading.time,
            replay_grace: self.replay_grace,
            last_step_back: reading.last_step_back,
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
