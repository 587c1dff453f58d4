//! Taking in usage that was kept elsewhere: in a state folder, a backup or a store.

use std::cell::OnceCell;

use super::shard::{SHARDS, ShardState, shard_of};
use super::walk::look_at;
use super::{Memory, SavedKey};
use crate::step::Unreadable;
use crate::table::{Hashed, Origin};

impl Memory {
    /// Starts loading where `keys` would be into the processor's cache, if there are enough to gain by it.
    pub(crate) fn prefetch_saved(&self, keys: &[SavedKey]) {
        let in_force = self.in_force();
        for run in keys.chunk_by(|a, b| a.policy == b.policy).filter(|run| run.len() >= SHARDS) {
            let hashed: Vec<_> = run.iter().map(|it| Hashed::new(it.key)).collect();
            in_force.get(run[0].policy).iter().for_each(|it| self.prefetch_keys(it, &hashed));
        }
    }

    /// Takes in a saved key, unless its policy has gone or has started it fresh since.
    pub(crate) fn restore(&self, saved: &SavedKey, origin: Origin) -> Result<(), Unreadable> {
        let key = Hashed::new(saved.key);
        let shard = &self.shards[shard_of(key)];
        let (mut state, now) = self.lock(shard);
        let ShardState { in_force, tables, .. } = &mut *state;
        let call = look_at(saved.policy, str::from_utf8(saved.key).map_err(|_| Unreadable)?);
        let made = OnceCell::new();
        match in_force.route(&call, key, &made) {
            Ok(routed) if routed.active.entry.usage_label(saved.key) == saved.label => {
                let (table, mut cx) = (tables.number_for(&routed), self.context(now));
                tables.work_on(table, &shard.due, &mut cx, |it, cx| {
                    it.restore(&routed.for_table(), saved.usage, origin, cx)
                })
            }
            _ => Ok(()),
        }
    }
}
