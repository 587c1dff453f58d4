//! Usage in this process's memory, and the policies that are in force for it.
//!
//! Keys are spread over shards, each behind a mutex. Locks are taken in one order: the policies in
//! force, shards from the lowest to the highest, and then the list of key spaces or the shards of the request
//! ids, in their own order.

mod batch;
mod changes;
mod decide;
mod id_log;
mod ids;
mod in_force;
mod once;
mod pacer;
mod prefetch;
mod publish;
mod restore;
mod saved_ids;
mod shard;
mod sweep;
mod walk;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

pub(crate) use in_force::{ActivePolicy, InForce};
pub(crate) use pacer::Pacer;
pub(crate) use saved_ids::IdCursor;
pub(crate) use walk::{Cursor, SavedKey};

use crate::clock::{Clock, Reading, Timekeeper};
use crate::rule::KnownOptions;
use crate::step::Now;
use crate::strategy::Micros;
use crate::table::{Budget, Spaces};
use ids::Ids;
use shard::{SHARDS, Shard};

/// The parts of the limiter's options that are memory's business.
pub(crate) struct Settings {
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) replay_grace: Micros,
    pub(crate) max_bytes: usize,
    pub(crate) allow_when_full: bool,
    pub(crate) known_options: KnownOptions,
}

pub(crate) struct Memory {
    shards: Box<[Shard; SHARDS]>,
    clock: Timekeeper,
    replay_grace: Micros,
    allow_when_full: bool,
    /// That of `in_force`. Raising it is the moment at which a change appears, in every shard.
    version: AtomicU64,
    in_force: RwLock<Arc<InForce>>,
    /// Held for the whole of a change.
    changing: Mutex<()>,
    spaces: RwLock<Spaces>,
    /// A bit for each group in which a space with keys has been retired, until a sweep takes note.
    groups_with_dead_keys: AtomicU32,
    /// How many of the clock's steps back every key has been mended for.
    mended_for: Mutex<u32>,
    budget: Box<Budget>,
    ids: Box<Ids>,
}

impl Memory {
    pub(crate) fn new(settings: Settings) -> Self {
        let in_force =
            Arc::new(InForce { known_options: settings.known_options, ..InForce::default() });
        let clock = Timekeeper::new(settings.clock);
        let reading = clock.read();
        Self {
            shards: Box::new(std::array::from_fn(|_| Shard::new(in_force.clone(), reading))),
            clock,
            replay_grace: settings.replay_grace,
            allow_when_full: settings.allow_when_full,
            version: AtomicU64::new(in_force.version),
            in_force: RwLock::new(in_force),
            changing: Mutex::default(),
            spaces: RwLock::default(),
            groups_with_dead_keys: AtomicU32::new(0),
            mended_for: Mutex::new(reading.steps_back),
            budget: Box::new(Budget::new(settings.max_bytes)),
            ids: Box::new(Ids::new()),
        }
    }

    /// The policies as they are now. Later changes leave the result as it is.
    pub(crate) fn in_force(&self) -> Arc<InForce> {
        self.in_force.read().clone()
    }

    /// Keeps any change from appearing until this is dropped, so that a call is screened and decided under
    /// the same policies. Its holder must not call `in_force`, which would queue behind a waiting change.
    pub(crate) fn hold_policies(&self) -> RwLockReadGuard<'_, Arc<InForce>> {
        self.in_force.read()
    }

    pub(crate) fn now(&self) -> Micros {
        self.clock.read().time
    }

    pub(crate) fn now_for_a_step(&self) -> Now {
        let Reading { time, last_step_back, .. } = self.clock.read();
        Now { time, replay_grace: self.replay_grace, last_step_back }
    }

    /// The bytes that keys, their usage and request ids take.
    pub(crate) fn bytes_used(&self) -> usize {
        self.budget.used() + self.id_bytes()
    }
}
