//! The one implementation of [`Table`], for any algorithm.

use super::before_jump::BeforeJump;
use super::entries::{Entries, Taken};
use super::{
    Account, AnyUsage, Context, Hashed, KeyCall, KeySpace, Origin, Prefetch, Purpose, Removed,
    Room, Shortage, SpaceId, Spaces, Sweep, Swept, Table, VisitKey,
};
use crate::step::{Answer, Effect, Now, Op, StoredUsage, Timing, Unreadable, Usage, step};
use crate::strategy::{Algorithm, Micros};

/// Every change to the entries goes through here, which keeps the counts of bytes and keys right.
pub(crate) struct TypedTable<A: Algorithm> {
    entries: Entries<A::State>,
    before_jump: BeforeJump,
    /// The keys that were removed since the last save. They are noted only for a state folder.
    removed: Option<Box<Removed>>,
    /// Where the latest step found its key, which is nearly always the key of the next effect.
    last_found: usize,
}

/// The key at one place of a table.
struct Placed<'a, A: Algorithm>(&'a TypedTable<A>, usize);

impl<A: Algorithm> TypedTable<A> {
    pub(crate) fn new() -> Self {
        let (entries, before_jump, removed, last_found) = Default::default();
        Self { entries, before_jump, removed, last_found }
    }

    /// Adds a key with no usage, which `space` has already counted. Returns its place.
    fn insert(&mut self, space: &KeySpace, key: Hashed, account: &mut Account) -> usize {
        let before = self.entries.bytes();
        let place = self.entries.insert(space.id, key);
        let heap = A::heap_bytes(&self.entries.usage(place).state);
        account.record(before, self.entries.bytes() + heap);
        space.holding.record(0, Entries::<A::State>::bytes_for(space.id, key.bytes) + heap);
        place
    }

    fn change(
        &mut self,
        place: usize,
        space: &KeySpace,
        cx: &mut Context,
        change: impl FnOnce(&mut Usage<A::State>),
    ) {
        let forget_at = self.entries.change(place, |usage| {
            let before = A::heap_bytes(&usage.state);
            change(usage);
            let after = A::heap_bytes(&usage.state);
            cx.account.record(before, after);
            space.holding.record(before, after);
        });
        cx.changed = Some(forget_at);
    }

    /// A key `is_cut_short` if it goes before its time, as at a reset.
    fn remove(
        &mut self,
        place: usize,
        space: &KeySpace,
        is_cut_short: bool,
        account: &mut Account,
    ) {
        let before = self.entries.bytes();
        let Some(mut taken) = self.entries.remove(place) else { return };
        account.record(before, self.entries.bytes());
        taken.was_shortened |= is_cut_short;
        space.remove_keys(1, self.note_removed(&taken, space, account));
    }

    /// Returns the bytes that its policy held for it.
    fn note_removed(
        &mut self,
        taken: &Taken<A::State>,
        space: &KeySpace,
        account: &mut Account,
    ) -> usize {
        let ((_, key), heap) = (taken.key.parts(), A::heap_bytes(&taken.usage.state));
        account.record(heap, 0);
        self.before_jump.replace(space.id, key, None, account);
        if let Some(removed) = self.removed.as_mut().filter(|_| taken.was_shortened) {
            removed.add(&space.address, key);
        }
        Entries::<A::State>::bytes_for(space.id, key) + heap
    }

    /// Visits the keys at `places`, a space at a time.
    fn visit(&self, places: Vec<usize>, visit: VisitKey) {
        let mut keys: Vec<_> =
            places.into_iter().map(|place| (self.entries.key(place), place)).collect();
        keys.sort_unstable_by_key(|((space, _), _)| *space);
        for ((space, key), place) in keys {
            visit(space, key, &Placed(self, place));
        }
    }

    /// Reserves `growth` bytes for a key's state, and adds the key if it `is_new`. A dry run only checks.
    fn reserve(
        &mut self,
        call: &KeyCall,
        is_new: bool,
        growth: usize,
        account: &mut Account,
    ) -> Result<(), Shortage> {
        let KeyCall { key, space, dry_run, .. } = *call;
        let (wanted, max_keys) = match call.room {
            Room::Capped { max_keys, shared_with } if is_new => {
                let bytes = growth + self.entries.growth(space.id, key);
                let others = shared_with.map_or(0, KeySpace::key_count);
                (Some((bytes, Purpose::NewKey)), max_keys.saturating_sub(others))
            }
            Room::Capped { .. } if growth > 0 => (Some((growth, Purpose::KnownKey)), usize::MAX),
            Room::Capped { .. } | Room::Always => (None, usize::MAX),
        };
        let too_many_keys = Shortage::Keys { group: space.group };
        if is_new && space.key_count() >= max_keys {
            return Err(too_many_keys);
        }
        if wanted.is_some_and(|(bytes, it)| !account.reserve(bytes, &space.holding, it, dry_run)) {
            return Err(Shortage::Bytes);
        }
        if is_new && !dry_run {
            // Another shard may have taken the space's last key since it was checked.
            space.try_add_key(max_keys).then_some(()).ok_or(too_many_keys)?;
            self.insert(space, key, account);
        }
        Ok(())
    }

    #[cold]
    fn bring_back(&mut self, place: usize, call: &KeyCall, cx: &mut Context) {
        let before = self.before_jump.replace(call.space.id, call.key.bytes, None, &mut cx.account);
        let (before, now) = (before.and_then(|it| Usage::from_stored(&it).ok()), cx.now);
        self.change(place, call.space, cx, |usage| usage.bring_back(Self::rule(call), before, now));
    }

    /// Keeps a copy of the usage at `place`, if there is room.
    #[cold]
    fn keep_from_before_jump(&mut self, place: usize, call: &KeyCall, account: &mut Account) {
        let (KeyCall { key, space, .. }, usage) = (call, self.entries.usage(place).to_stored());
        let bytes = usage.as_ref().map_or(0, |it| BeforeJump::bytes_for(key.bytes, it));
        if self.before_jump.get(space.id, key.bytes).is_none()
            && account.reserve(bytes, &space.holding, Purpose::NewKey, false)
        {
            self.before_jump.replace(space.id, key.bytes, usage, account);
        }
    }

    #[expect(clippy::expect_used, reason = "a shard finds a table by the type of the rule")]
    fn rule<'a>(call: &KeyCall<'a>) -> &'a A {
        call.rule.downcast_ref().expect("the rule is of the table's type")
    }
}

impl<A: Algorithm> Table for TypedTable<A> {
    fn step(&mut self, call: &KeyCall, op: Op, cx: &mut Context) -> (Answer, Effect) {
        let (rule, place, now) =
            (Self::rule(call), self.entries.find(call.space.id, call.key), cx.now);
        self.last_found = place.unwrap_or(0);
        let timing =
            place.map(|place| (place, self.entries.usage(place).timing(op, call.counts, now)));
        if let Some((place, Timing::KeyIsAhead)) = timing {
            self.bring_back(place, call, cx);
        }
        let usage = place.map(|place| self.entries.usage(place));
        let mut stepped = match (usage, timing) {
            (Some(usage), Some((_, Timing::Disagrees))) => {
                usage.step_in_disagreement(rule, op, now)
            }
            _ => step(rule, usage, op, now),
        };
        let growth = match (stepped.1, usage) {
            (Effect::Count { when, as_new: false, .. }, Some(usage)) => {
                Some(rule.heap_growth(&usage.state, when.at))
            }
            (Effect::Count { when, .. }, _) => {
                Some(rule.heap_growth(&A::State::default(), when.at))
            }
            (Effect::Credit { .. }, _) => Some(0),
            _ => None,
        };
        // With one way out, the answer is built where the caller wants it and is not copied there.
        match growth.map(|it| self.reserve(call, place.is_none(), it, &mut cx.account)) {
            None => {}
            Some(Ok(())) => (cx.shortage, cx.has_added_key) = (None, place.is_none()),
            Some(Err(shortage)) => {
                cx.shortage = Some(shortage);
                stepped.0.lack_room(&self.step(call, op.look(), cx).0, cx.allow_when_full);
                stepped.1 = Effect::None;
            }
        }
        stepped
    }

    fn apply(&mut self, call: &KeyCall, effect: Effect, cx: &mut Context) {
        match (effect, self.entries.find_from(self.last_found, call.space.id, call.key)) {
            (Effect::None, _) | (_, None) => {}
            (Effect::Forget, Some(place)) => self.remove(place, call.space, true, &mut cx.account),
            (_, Some(place)) => {
                let rule = Self::rule(call);
                if self.entries.usage(place).is_reduced_by_jump(rule, cx.now) {
                    self.keep_from_before_jump(place, call, &mut cx.account);
                }
                self.change(place, call.space, cx, |usage| usage.apply(rule, effect));
            }
        }
    }

    fn prefetch(&self, call: &KeyCall, stage: Prefetch) {
        self.entries.prefetch(call.key.hash_in(call.space.id), stage);
    }

    fn free_unused(&mut self, call: &KeyCall, cx: &mut Context) {
        let place = self.entries.find(call.space.id, call.key);
        if let Some(unused) = place.filter(|at| !self.entries.usage(*at).is_live(cx.now.time)) {
            self.remove(unused, call.space, false, &mut cx.account);
        }
    }

    fn restore(
        &mut self,
        space: &KeySpace,
        key: Hashed,
        stored: Option<&StoredUsage>,
        origin: Origin,
        cx: &mut Context,
    ) -> Result<bool, Unreadable> {
        let usage = stored.map(Usage::from_stored).transpose()?.unwrap_or_default();
        let (place, is_saved) = (self.entries.find(space.id, key), origin == Origin::StateFolder);
        if !usage.is_live(cx.now.trusted_time()) {
            place.into_iter().for_each(|it| self.remove(it, space, !is_saved, &mut cx.account));
            return Ok(false);
        }
        let place = place.unwrap_or_else(|| {
            space.add_key();
            self.insert(space, key, &mut cx.account)
        });
        let is_ahead = usage.is_ahead_of(cx.now);
        let before_jump = stored.and_then(|it| it.before_jump.as_deref().cloned());
        self.before_jump.replace(space.id, key.bytes, before_jump, &mut cx.account);
        self.change(place, space, cx, |held| *held = usage);
        if is_saved {
            self.entries.mark_saved(place);
        }
        Ok(is_ahead)
    }

    fn usage_of(&self, space: SpaceId, key: Hashed, now: Micros) -> Option<StoredUsage> {
        let place = self.entries.find(space, key).filter(|it| self.entries.usage(*it).is_live(now));
        Placed(self, place?).to_stored()
    }

    fn usage_to_copy(&mut self, space: SpaceId, key: Hashed, now: Micros) -> Option<StoredUsage> {
        let place = self.entries.find(space, key)?;
        let is_wanted = self.entries.usage(place).is_live(now) && self.entries.mark_copied(place);
        is_wanted.then(|| Placed(self, place).to_stored())?
    }

    fn forget_copies(&mut self) {
        self.entries.forget_copies();
    }

    fn forget_before_jump(&mut self, account: &mut Account) {
        self.before_jump.clear(account);
    }

    fn walk(&self, below: u64, count: usize, now: Micros, visit: VisitKey) -> u64 {
        let mut places = Vec::new();
        let below = self.entries.walk(below, count, |place| places.push(place));
        places.retain(|place| self.entries.usage(*place).is_live(now));
        self.visit(places, visit);
        below
    }

    fn take_changed(&mut self, below: u64, now: Micros, visit: VisitKey) -> u64 {
        let mut places = Vec::new();
        let below = self.entries.take_changed(below, now, |place| places.push(place));
        self.visit(places, visit);
        below
    }

    fn take_uncopied(&mut self, below: u64, now: Micros, visit: VisitKey) -> u64 {
        let mut places = Vec::new();
        let below = self.entries.take_uncopied(below, now, |place| places.push(place));
        self.visit(places, visit);
        below
    }

    fn take_removed(&mut self) -> Removed {
        std::mem::take(self.removed.get_or_insert_default())
    }

    fn sweep_chunk(
        &mut self,
        sweep: Sweep,
        now: Now,
        spaces: &Spaces,
        account: &mut Account,
    ) -> Swept {
        let (number, bytes_before) = match sweep {
            Sweep::Expired | Sweep::ExpiredForRoom => {
                (self.entries.due_chunk(now.time), self.entries.bytes())
            }
            Sweep::SetAside { chunk, .. } => (Some(chunk), self.entries.bytes()),
        };
        let before_jump = &self.before_jump;
        let is_dead = |id, key: &[u8], usage: &Usage<A::State>| {
            let Some(space) = spaces.get(id).filter(|it| !it.is_closed()) else { return true };
            let may_return =
                || usage.is_from_before_jump(now) || before_jump.get(id, key).is_some();
            match sweep {
                Sweep::Expired => !usage.is_live(now.time) && !may_return(),
                Sweep::ExpiredForRoom => !usage.is_live(now.time),
                // Only a key that has credit is kept for ever.
                Sweep::SetAside { is_set_aside, .. } => {
                    usage.stamp.forget_at() < Micros::NEVER && is_set_aside(space, key)
                }
            }
        };
        let Some((looked_at, taken)) =
            number.and_then(|it| self.entries.sweep_chunk(it, now.time, is_dead))
        else {
            return Swept::default();
        };
        account.record(bytes_before, self.entries.bytes());
        // A space's counts are shared by all shards, so they are written once for each run of its keys.
        for run in taken.chunk_by(|one, other| one.key.parts().0 == other.key.parts().0) {
            if let Some(space) = spaces.get(run[0].key.parts().0) {
                let bytes = run.iter().map(|it| self.note_removed(it, space, account)).sum();
                space.remove_keys(run.len(), bytes);
            }
        }
        Swept { looked_at, freed: taken.len() }
    }

    fn due(&self) -> Micros {
        self.entries.due()
    }

    fn make_all_due(&mut self) {
        self.entries.make_all_due();
    }
}

impl<A: Algorithm> AnyUsage for Placed<'_, A> {
    fn is_ahead_of(&self, now: Now) -> bool {
        self.0.entries.usage(self.1).is_ahead_of(now)
    }

    fn to_stored(&self) -> Option<StoredUsage> {
        let (Self(table, place), (space, key)) = (self, self.0.entries.key(self.1));
        let before_jump = table.before_jump.get(space, key).cloned().map(Box::new);
        Some(StoredUsage { before_jump, ..table.entries.usage(*place).to_stored()? })
    }
}
