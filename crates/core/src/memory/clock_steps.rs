//! What a large step of the clock means for the keys that no call comes for.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::shard::SHARDS;
use super::{CHUNK, KeyCursor, Memory, Pacer};
use crate::pipeline::{Mode, Prepared};

impl Memory {
    /// Brings back each key that is ahead of the clock, so that it expires and is saved at the right time. Once
    /// no jump is in doubt, it frees what was kept in case of one.
    pub fn follow_clock(&self) {
        let mut followed = self.steps_followed.lock();
        let steps_back = self.clock.read().steps_back;
        let has_stepped = std::mem::replace(&mut *followed, steps_back) != steps_back;
        if self.has_keys_ahead.swap(false, Relaxed) || has_stepped {
            self.bring_keys_back();
            // The times at which chunks are due may be from the future too.
            self.groups_with_dead_keys.store(u32::MAX, Release);
        }
        for shard in 0..SHARDS {
            let (mut state, reading) = self.lock_now(shard);
            if reading.jump.is_none() && reading.steps_back == steps_back {
                let mut account = self.budget.account();
                state.tables.within(None).for_each(|it| it.table.forget_before_jump(&mut account));
            }
        }
    }

    /// Any call by the clock brings its own key back, so each is given a look.
    fn bring_keys_back(&self) {
        let (mut cursor, mut pacer) = (Some(KeyCursor::START), Pacer::default());
        while let Some(at) = cursor {
            let (mut looks, namespaces) = (Vec::new(), self.namespaces.read());
            cursor = self.visit(
                at,
                |table, below, now, visit| table.walk(below, CHUNK, now.time, visit),
                |visited| {
                    let (address, key) = (&visited.space.address, &*visited.key);
                    let namespace = namespaces.by_name.get(&address.namespace);
                    let namespace = namespace.filter(|_| visited.usage.is_ahead_of(visited.now));
                    looks.extend(namespace.into_iter().flat_map(|it| &it.policies).find_map(
                        |policy| {
                            Some(
                                Prepared::look(policy, key, policy.rule_at(key, address.label)?)
                                    .to_static(),
                            )
                        },
                    ));
                },
            );
            drop(namespaces);
            self.decide(&looks, Mode::Each);
            pacer.after(CHUNK);
        }
    }
}
