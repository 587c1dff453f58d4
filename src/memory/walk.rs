//! Going through every live key, a piece at a time: to save or list it, or to mend it after the clock has
//! stepped back.

use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};

use super::in_force::ActivePolicy;
use super::shard::ShardState;
use super::{Memory, Pacer};
use crate::policy::{Call, Generation};
use crate::step::{Ask, Now};
use crate::strategy::Micros;
use crate::table::{AnyUsage, CHUNK, Index, SpaceId, Table, Visit};

/// One key's usage on its way to or from a file or a store.
#[derive(Clone, Copy)]
pub(crate) struct SavedKey<'a> {
    pub(crate) policy: &'a str,
    /// The [label](crate::policy::CatalogEntry::usage_label) of its usage.
    pub(crate) label: Generation,
    pub(crate) key: &'a [u8],
    /// Empty for a key that has become new.
    pub(crate) usage: &'a [u8],
}

/// How far a walk has got. It has no meaning in another process, whose hashes differ.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Cursor {
    shard: usize,
    table: usize,
    below: u64,
}

impl Cursor {
    pub(crate) const START: Self = Self { shard: 0, table: 0, below: Index::HASHES };
}

/// A key that a walk has met.
pub(super) struct MetKey<'a> {
    active: &'a ActivePolicy,
    key: &'a [u8],
    usage: &'a dyn AnyUsage,
    now: Now,
}

/// Shows each key that is met to `show`, in its saved form.
pub(super) fn saving(mut show: impl FnMut(SavedKey)) -> impl FnMut(MetKey) {
    let mut stored = Vec::new();
    move |MetKey { active, key, usage, .. }| {
        stored.clear();
        if usage.encode(&mut stored).is_some() {
            let (policy, label) = (&active.space.policy, active.entry.usage_label(key));
            show(SavedKey { policy, label, key, usage: &stored });
        }
    }
}

impl Memory {
    /// Shows about `count` more keys, under their lock. Returns where to go on from, if anywhere. A whole
    /// walk shows each key that is live throughout exactly once.
    pub(crate) fn walk(
        &self,
        at: Cursor,
        count: usize,
        show: impl FnMut(SavedKey),
    ) -> Option<Cursor> {
        self.visit_piece(
            at,
            |it, below, now, visit| it.walk(below, count, now, visit),
            saving(show),
        )
    }

    /// After a large step back, looks at each key that is ahead of the clock. Any call mends its own
    /// key; this is for those that get none, so that they expire and are saved at the right time.
    pub(super) fn mend_after_step_back(&self) {
        let (mut mended_for, steps_back) = (self.mended_for.lock(), self.clock.read().steps_back);
        if std::mem::replace(&mut *mended_for, steps_back) == steps_back {
            return;
        }
        let (mut cursor, mut pacer) = (Some(Cursor::START), Pacer::default());
        while let Some(at) = cursor {
            let (mut ahead, mut met) = (Vec::new(), 0);
            let note = |MetKey { active, key, usage, now }: MetKey| {
                met += 1;
                if usage.is_ahead_of(now) {
                    ahead.push((
                        active.space.policy.clone(),
                        String::from_utf8_lossy(key).into_owned(),
                    ));
                }
            };
            cursor = self.visit_piece(
                at,
                |it, below, now, visit| it.walk(below, CHUNK, now, visit),
                note,
            );
            ahead.iter().for_each(|(policy, key)| _ = self.run(&look_at(policy, key)));
            pacer.after(met);
        }
    }

    /// Locks the table at the cursor, and shows the keys that `piece` visits there, unless their policy
    /// has started fresh.
    pub(super) fn visit_piece(
        &self,
        at: Cursor,
        piece: impl FnOnce(&mut dyn Table, u64, Micros, Visit) -> u64,
        mut show: impl FnMut(MetKey),
    ) -> Option<Cursor> {
        let (mut state, now) = self.lock(self.shards.get(at.shard)?);
        let ShardState { in_force, tables, .. } = &mut *state;
        let Some(slot) = tables.all.get_mut(at.table) else {
            return Some(Cursor { shard: at.shard + 1, ..Cursor::START });
        };
        let spaces = self.spaces.read();
        let owner_of = |id: SpaceId| {
            let active = in_force.get(&spaces.get(id)?.policy).ok();
            active.filter(|active| active.space.id == id)
        };
        // Keys come a space at a time, so most need no lookup.
        let (mut owner, below) = (None::<&ActivePolicy>, at.below.min(Index::HASHES));
        let below = piece(&mut *slot.table, below, now.time, &mut |space, key, usage| {
            owner = owner.filter(|it| it.space.id == space).or_else(|| owner_of(space));
            owner.into_iter().for_each(|active| show(MetKey { active, key, usage, now }));
        });
        drop(spaces);
        MutexGuard::unlock_fair(state);
        Some(match below {
            0 => Cursor { table: at.table + 1, below: Index::HASHES, ..at },
            _ => Cursor { below, ..at },
        })
    }
}

/// The call that reports a key as it stands.
pub(super) fn look_at<'a>(policy: &'a str, key: &'a str) -> Call<'a> {
    Call::new(policy, key, Ask::allow(0))
}
