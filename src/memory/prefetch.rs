//! Loading a batch's keys into the processor's cache ahead of deciding them.
//!
//! Among many keys a decision is mostly cache misses, one after another, and taking a lock waits for
//! those before it. Here each loop does one load for many keys, so that the misses overlap.

use std::hint::black_box;

use smallvec::SmallVec;

use super::Memory;
use super::in_force::ActivePolicy;
use super::shard::{SHARDS, shard_of};
use crate::policy::Call;
use crate::table::Hashed;

/// A stream's chunk has four keys in each shard, and a processor can wait on about sixteen misses.
const SHARDS_AT_ONCE: usize = 4;

impl Memory {
    /// Prefetches for the calls that are under the same policy as the first. It changes no verdict.
    pub(super) fn prefetch<'a>(&self, calls: impl Iterator<Item = &'a Call<'a>>) {
        let (in_force, mut calls) = (self.in_force(), calls.peekable());
        let Some(policy) = calls.peek().map(|first| first.policy) else { return };
        let Ok(ActivePolicy { entry, space }) = in_force.get(policy) else { return };
        let keys = calls.filter(|call| call.policy == policy).map(|call| Hashed::new(call.key));
        let keys: Vec<_> = keys.collect();
        let overrides = entry.overrides.prefetch(&keys);
        // An entry may span two cache lines, so it is touched at both ends.
        overrides
            .iter()
            .for_each(|(key, it)| _ = black_box((key.is_heap_allocated(), it.generation)));
        overrides.iter().for_each(|(_, it)| it.rule.prefetch());

        let mut hashes: [SmallVec<[u64; 8]>; SHARDS] = std::array::from_fn(|_| SmallVec::new());
        keys.iter().for_each(|key| hashes[shard_of(*key)].push(key.hash_in(space.id)));
        for (shards, hashes) in
            self.shards.chunks(SHARDS_AT_ONCE).zip(hashes.chunks(SHARDS_AT_ONCE))
        {
            let mut locked: SmallVec<[_; SHARDS_AT_ONCE]> =
                shards.iter().map(|it| it.state.lock()).collect();
            let tables = locked.iter_mut().map(|state| {
                let number = state.tables.number_of(space.group, &entry.record.policy.rule);
                &*state.tables.all[number].table
            });
            let tables: SmallVec<[_; SHARDS_AT_ONCE]> = tables.zip(hashes).collect();
            tables.iter().for_each(|(table, hashes)| table.prefetch_index(hashes));
            tables.iter().for_each(|(table, hashes)| table.prefetch_entries(hashes));
        }
    }
}
