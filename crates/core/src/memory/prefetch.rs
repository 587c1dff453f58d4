//! Bringing a batch's keys into the processor's cache together, so that their misses overlap.

use smallvec::SmallVec;

use super::Memory;
use super::execute::Item;
use super::shard::SHARDS;

impl Memory {
    /// It changes nothing. The `stream` benchmark is 1.4 times as fast with it.
    pub(super) fn prefetch(&self, items: &[Item]) {
        // Taking a lock waits for every miss before it, so only the keys of one shard can overlap.
        if items.len() < 2 * SHARDS {
            return;
        }
        let mut by_shard = vec![SmallVec::<[u64; 16]>::new(); SHARDS];
        for item in items {
            by_shard[item.shard()].push(item.for_table.key.hash_in(item.for_table.space.id));
        }
        for (shard, hashes) in by_shard.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            self.lock(shard).tables.within(None).for_each(|it| it.table.prefetch(hashes));
        }
    }
}
