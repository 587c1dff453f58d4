//! Tables: where a shard keeps the usage of its keys.
//!
//! A table is typed by one strategy, so a key's state needs no box. The shard sees it as a
//! [`Table`] object, and so knows no strategy. The numbers are not the table's: each call brings its
//! rule, which is how all the policies and overrides of one strategy can share it.

mod before_jump;
mod budget;
mod changes;
mod entries;
mod index;
mod key;
mod space;
mod typed;

use std::any::Any;

pub use budget::NEW_KEY_MULTIPLE;
pub(crate) use budget::{Account, Budget, Holding, Purpose};
pub(crate) use changes::Removed;
pub use entries::CHUNK;
pub use index::Index;
pub use key::Hashed;
pub(crate) use space::{GROUPS, KeySpace, SpaceId, Spaces};
pub(crate) use typed::TypedTable;

use crate::step::{Answer, Effect, Now, Op, StoredUsage, Unreadable};
use crate::strategy::Micros;

/// A key is found in two reads, and the second needs the first.
#[derive(Clone, Copy)]
pub(crate) enum Prefetch {
    Index,
    Entry,
}

/// A call as a table sees it: its policy has been looked up and its rule picked.
pub(crate) struct KeyCall<'a> {
    pub key: Hashed<'a>,
    pub space: &'a KeySpace,
    /// An algorithm of the table's own type.
    pub rule: &'a dyn Any,
    pub dry_run: bool,
    /// Whether it may change its key.
    pub counts: bool,
    pub room: Room<'a>,
}

/// What may keep a key out of memory.
#[derive(Clone, Copy)]
pub(crate) enum Room<'a> {
    /// The memory cap, and this many keys in its space and another together.
    Capped { max_keys: usize, shared_with: Option<&'a KeySpace> },
    /// Nothing, so that a flood of other keys cannot shut out one that has an override.
    Always,
}

/// What there was too little of for a key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shortage {
    Bytes,
    /// The key's policy is at `max_keys`. Its key space is in this group of tables.
    Keys {
        group: usize,
    },
}

/// What a table is lent for the length of a call, and what it reports back.
pub(crate) struct Context<'a> {
    pub now: Now,
    pub account: Account<'a>,
    /// The verdict for a key that there is no room for.
    pub allow_when_full: bool,
    /// Set if the key was changed: when it may be forgotten.
    pub changed: Option<Micros>,
    /// Set if the key was new, and has been given a place.
    pub(crate) has_added_key: bool,
    /// Set if there was no room for the key.
    pub(crate) shortage: Option<Shortage>,
}

/// Where usage that is being taken in comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The state folder's segments, which have this usage already, so it is not marked as changed.
    StateFolder,
    /// A backup, or the folder's write-ahead log.
    Elsewhere,
}

/// One key's usage, whatever its strategy.
pub(crate) trait AnyUsage {
    fn is_ahead_of(&self, now: Now) -> bool;

    fn to_stored(&self) -> Option<StoredUsage>;
}

/// A callback that is shown a key's space, its name and its usage.
pub(crate) type VisitKey<'a> = &'a mut dyn FnMut(SpaceId, &[u8], &dyn AnyUsage);

/// Which keys a piece of sweeping frees, besides those of closed spaces.
#[derive(Clone, Copy)]
pub(crate) enum Sweep<'a> {
    /// Those of a chunk that is due which have expired, unless a jump of the clock that is in doubt did that.
    Expired,
    /// The same with no exception.
    ExpiredForRoom,
    /// Those of the chunk with this number that the test picks.
    SetAside { chunk: usize, is_set_aside: &'a dyn Fn(&KeySpace, &[u8]) -> bool },
}

/// The work that one piece of sweeping did.
#[derive(Clone, Copy, Default)]
pub(crate) struct Swept {
    pub(crate) looked_at: usize,
    pub freed: usize,
}

/// The keys of one strategy in one shard.
pub(crate) trait Table: Send {
    /// Steps the call's key, and reserves the room that its effect needs.
    fn step(&mut self, call: &KeyCall, op: Op, cx: &mut Context) -> (Answer, Effect);

    fn apply(&mut self, call: &KeyCall, effect: Effect, cx: &mut Context);

    /// Starts to bring a part of the call's key into the processor's cache.
    fn prefetch(&self, call: &KeyCall, stage: Prefetch);

    /// Frees the place that `step` reserved for a new key, if nothing was counted there.
    fn free_unused(&mut self, call: &KeyCall, cx: &mut Context);

    /// Takes in the key's stored usage, even past the caps: a live key is never forgotten. With none, or
    /// usage that has expired, it becomes a new key. Returns whether it is ahead of the clock.
    fn restore(
        &mut self,
        space: &KeySpace,
        key: Hashed,
        stored: Option<&StoredUsage>,
        origin: Origin,
        cx: &mut Context,
    ) -> Result<bool, Unreadable>;

    /// The usage of a key that is live.
    fn usage_of(&self, space: SpaceId, key: Hashed, now: Micros) -> Option<StoredUsage>;

    /// The same, but only once for each key, until `forget_copies`.
    fn usage_to_copy(&mut self, space: SpaceId, key: Hashed, now: Micros) -> Option<StoredUsage>;

    fn forget_copies(&mut self);

    /// Frees what keys had before a jump of the clock.
    fn forget_before_jump(&mut self, account: &mut Account);

    /// Visits about `count` more live keys, a space at a time, of a walk that began at [`Index::HASHES`]
    /// and has got down to `below`. Returns where to go on from, which is 0 at the end.
    fn walk(&self, below: u64, count: usize, now: Micros, visit: VisitKey) -> u64;

    /// The same for about a [`CHUNK`] of the keys that have changed, which then count as saved.
    fn take_changed(&mut self, below: u64, now: Micros, visit: VisitKey) -> u64;

    /// The same for the keys that `usage_to_copy` would still give.
    fn take_uncopied(&mut self, below: u64, now: Micros, visit: VisitKey) -> u64;

    /// Starts to remember which keys are removed, or starts again. Returns those that it had remembered.
    fn take_removed(&mut self) -> Removed;

    /// Frees keys of one chunk. It looks at none if there is no such chunk.
    fn sweep_chunk(
        &mut self,
        sweep: Sweep,
        now: Now,
        spaces: &Spaces,
        account: &mut Account,
    ) -> Swept;

    /// There is nothing to sweep before this time.
    fn due(&self) -> Micros;

    /// Makes the next sweep look at every key, since some space has been closed.
    fn make_all_due(&mut self);
}
