//! Sweeping, saving and restoring keys, in slices that hold a lock for microseconds.

use std::time::Duration;

use parking_lot::MutexGuard;

use super::object::Unreadable;
use super::policy::Generation;
use super::shard::{SHARDS, shard_of};
use super::slot::Cursor;
use super::{Hashed, Limiter};

/// The keys looked at under one taking of a lock.
const SLICE: usize = 256;
/// A sweep that never paused would be descheduled mid-slice on a busy core, with its lock held.
const PAUSE: Duration = Duration::from_micros(100);

/// One key's usage on its way to or from a snapshot.
pub(crate) struct SavedKey<'a> {
    pub(crate) policy: &'a str,
    pub(crate) generation: Generation,
    pub(crate) key: &'a [u8],
    pub(crate) usage: &'a [u8],
}

impl Limiter {
    /// Frees the keys that are the same as new ones. It changes no verdict.
    ///
    /// The daemon calls this every second. Without it, keys are freed only when memory is full.
    pub fn sweep(&self) {
        let now = self.now();
        for shard in self.shards.iter().filter(|shard| shard.due() <= now) {
            while shard.sweep(now, SLICE) {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Sweeps, from the shard of `key` onwards, until there is `enough` room or nothing to sweep.
    pub(super) fn make_room(&self, key: Hashed, mut enough: impl FnMut() -> bool) {
        let now = self.now();
        let in_turn = self.shards.iter().cycle().skip(shard_of(key)).take(SHARDS);
        for shard in in_turn.filter(|shard| shard.due() <= now) {
            loop {
                let more = shard.sweep(now, SLICE);
                if enough() {
                    return;
                }
                if !more {
                    break;
                }
            }
        }
    }

    /// Whether usage may have changed since this was last asked.
    pub(crate) fn take_changed(&self) -> bool {
        let changed = self.shards.iter().map(|it| std::mem::take(&mut it.slots.lock().changed));
        changed.filter(|changed| *changed).count() > 0
    }

    /// Shows every live key to `add`, under its lock, and calls `between` after each slice.
    pub(crate) fn save<S, E>(
        &self,
        sink: &mut S,
        add: impl Fn(&mut S, SavedKey),
        mut between: impl FnMut(&mut S) -> Result<(), E>,
    ) -> Result<(), E> {
        let now = self.now();
        for shard in self.shards.iter() {
            let policies = shard.slots.lock().policies();
            for policy in &policies {
                let mut cursor = Some(Cursor::START);
                while let Some(from) = cursor {
                    let mut slots = shard.slots.lock();
                    cursor = slots.get(policy).and_then(|slot| {
                        slot.walk(from, SLICE, now, |generation, key, usage| {
                            add(sink, SavedKey { policy, generation, key, usage });
                        })
                    });
                    MutexGuard::unlock_fair(slots);
                    between(sink)?;
                }
            }
        }
        Ok(())
    }

    /// Takes in a saved key, unless its policy has gone or has started it fresh since.
    pub(crate) fn restore(&self, saved: &SavedKey) -> Result<(), Unreadable> {
        let (key, times) = (Hashed::new(saved.key), self.times(self.now()));
        let restored = self.with_slot(saved.policy, key, |slot| {
            if slot.generation(key) != saved.generation {
                return Ok(());
            }
            let (strategy, mut cx) = slot.open(key, times);
            strategy.import(saved.usage, &mut cx)?;
            let due = cx.due;
            slot.note_due(due);
            self.shards[shard_of(key)].note_due(due);
            Ok(())
        });
        restored.unwrap_or(Ok(()))
    }
}
