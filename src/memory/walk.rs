//! Going through every live key, a chunk at a time: to save it, or to mend it after the clock has
//! stepped back. And taking saved keys in again.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;

use super::Memory;
use super::in_force::ActivePolicy;
use super::shard::{ShardState, shard_of};
use crate::policy::{Call, Generation};
use crate::step::{Ask, Now, Unreadable};
use crate::table::{AnyUsage, Hashed, SpaceId};

/// One key's usage on its way to or from a snapshot.
pub(crate) struct SavedKey<'a> {
    pub(crate) policy: &'a str,
    /// The [label](crate::policy::CatalogEntry::usage_label) of its usage.
    pub(crate) label: Generation,
    pub(crate) key: &'a [u8],
    pub(crate) usage: &'a [u8],
}

/// A live key, met on a walk.
struct LiveKey<'a> {
    active: &'a ActivePolicy,
    key: &'a [u8],
    usage: &'a dyn AnyUsage,
    now: Now,
}

impl Memory {
    /// Whether usage has changed since this was last asked.
    pub(crate) fn take_changed(&self) -> bool {
        let changed =
            self.shards.iter().map(|it| std::mem::take(&mut it.state.lock().tables.changed));
        self.ids.changed.swap(false, Relaxed) | (changed.filter(|changed| *changed).count() > 0)
    }

    /// Shows every live key to `add`, under its lock, and calls `between` when no lock is held.
    pub(crate) fn save<S, E>(
        &self,
        sink: &mut S,
        add: impl Fn(&mut S, SavedKey),
        between: impl FnMut(&mut S) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut stored = Vec::new();
        let show = |sink: &mut S, LiveKey { active, key, usage, .. }: LiveKey| {
            stored.clear();
            if usage.encode(&mut stored).is_some() {
                let (policy, label) = (&active.space.policy, active.entry.usage_label(key));
                add(sink, SavedKey { policy, label, key, usage: &stored });
            }
        };
        self.walk(sink, show, between)
    }

    /// Takes in a saved key, unless its policy has gone or has started it fresh since.
    pub(crate) fn restore(&self, saved: &SavedKey) -> Result<(), Unreadable> {
        let key = Hashed::new(saved.key);
        let shard = &self.shards[shard_of(key)];
        let (mut state, now) = self.lock(shard);
        let ShardState { in_force, tables, .. } = &mut *state;
        let call = look_at(saved.policy, str::from_utf8(saved.key).map_err(|_| Unreadable)?);
        let made = OnceCell::new();
        match (in_force.get(saved.policy), in_force.route(&call, key, &made)) {
            (Ok(active), Ok(routed)) if active.entry.usage_label(saved.key) == saved.label => {
                let (table, mut cx) = (tables.number_for(&routed), self.context(now));
                tables.work_on(table, &shard.due, &mut cx, |it, cx| {
                    it.restore(&routed.for_table(), saved.usage, cx)
                })
            }
            _ => Ok(()),
        }
    }

    /// After a large step back, looks at each key that is ahead of the clock. Any call mends its own
    /// key; this is for those that get none, so that they expire and are saved at the right time.
    pub(super) fn mend_after_step_back(&self) {
        let (mut mended_for, steps_back) = (self.mended_for.lock(), self.clock.read().steps_back);
        if std::mem::replace(&mut *mended_for, steps_back) == steps_back {
            return;
        }
        let note = |ahead: &mut Vec<_>, LiveKey { active, key, usage, now }: LiveKey| {
            if usage.is_ahead_of(now) {
                ahead
                    .push((active.space.policy.clone(), String::from_utf8_lossy(key).into_owned()));
            }
        };
        _ = self.walk::<_, Infallible>(&mut Vec::new(), note, |ahead| {
            ahead.drain(..).for_each(|(policy, key)| _ = self.run(&look_at(&policy, &key)));
            Ok(())
        });
    }

    /// Shows every key that is live throughout to `show`, under its lock, and calls `between` after
    /// each chunk.
    fn walk<S, E>(
        &self,
        sink: &mut S,
        mut show: impl FnMut(&mut S, LiveKey),
        mut between: impl FnMut(&mut S) -> Result<(), E>,
    ) -> Result<(), E> {
        for shard in self.shards.iter() {
            let (mut table, mut below) = (0, usize::MAX);
            loop {
                let (state, now) = self.lock(shard);
                let Some(slot) = state.tables.all.get(table) else { break };
                let spaces = self.spaces.read();
                let owner_of = |id: SpaceId| {
                    let active = state.in_force.get(&spaces.get(id)?.policy).ok();
                    active.filter(|active| active.space.id == id)
                };
                // Keys come a space at a time, so most need no lookup.
                let mut owner = None;
                below = slot.table.walk(below, now.time, &mut |space, key, usage| {
                    owner = owner
                        .filter(|it: &&ActivePolicy| it.space.id == space)
                        .or_else(|| owner_of(space));
                    owner
                        .into_iter()
                        .for_each(|active| show(sink, LiveKey { active, key, usage, now }));
                });
                drop(spaces);
                MutexGuard::unlock_fair(state);
                between(sink)?;
                if below == 0 {
                    (table, below) = (table + 1, usize::MAX);
                }
            }
        }
        Ok(())
    }
}

/// The call that reports a key as it stands.
fn look_at<'a>(policy: &'a str, key: &'a str) -> Call<'a> {
    Call::new(policy, key, Ask::allow(0))
}
