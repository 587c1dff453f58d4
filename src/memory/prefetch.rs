//! Loading a batch's keys into the processor's cache ahead of deciding them.
//!
//! Among many keys a decision is mostly cache misses, one after another, and taking a lock waits for
//! those before it. Here each loop does one load for many keys, so that the misses overlap.

use std::hint::black_box;

use smallvec::SmallVec;

use super::in_force::ActivePolicy;
use super::shard::{SHARDS, shard_of};
use super::{InForce, Memory};
use crate::error::Error;
use crate::policy::Call;
use crate::step::IdDigest;
use crate::table::Hashed;

/// A stream's chunk has four keys in each shard, and a processor can wait on about sixteen misses.
pub(super) const SHARDS_AT_ONCE: usize = 4;

impl Memory {
    /// Prefetches for the calls' request ids, and returns their digests, if the first call has one.
    pub(super) fn prefetch_ids(&self, calls: &[Result<&Call, Error>]) -> Vec<Option<IdDigest>> {
        if !matches!(calls.first(), Some(Ok(first)) if first.has_id()) {
            return Vec::new();
        }
        let with_ids = calls.iter().map(|call| call.as_ref().ok().filter(|call| call.has_id()));
        let digests: Vec<_> = with_ids.map(|call| call.map(|call| call.id_digest())).collect();
        self.ids.prefetch(digests.iter().flatten().copied());
        digests
    }

    /// Prefetches for the calls that are under the same policy as the first. It changes no verdict.
    /// Returns the hash of every call's key.
    pub(super) fn prefetch(&self, in_force: &InForce, calls: &[Result<&Call, Error>]) -> Vec<u64> {
        let policy = calls.iter().flatten().next().map_or("", |first| first.policy);
        let (mut hashes, mut keys) = (vec![0; calls.len()], Vec::with_capacity(calls.len()));
        for (call, hash) in calls.iter().zip(&mut hashes) {
            let Ok(call) = call else { continue };
            let key = Hashed::new(call.key);
            *hash = key.hash;
            if call.policy == policy {
                keys.push(key);
            }
        }
        if let Ok(active) = in_force.get(policy) {
            self.prefetch_keys(active, &keys);
        }
        hashes
    }

    pub(super) fn prefetch_keys(
        &self,
        ActivePolicy { entry, space }: &ActivePolicy,
        keys: &[Hashed],
    ) {
        let overrides = entry.overrides.prefetch(keys);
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
