//! The one implementation of [`Table`], for any algorithm.

use super::entries::{Entries, Taken};
use super::{
    Account, AnyUsage, Context, Hashed, KeyCall, KeySpace, Origin, Prefetch, Removed, Room,
    Shortage, SpaceId, Spaces, Swept, Table, VisitKey,
};
use crate::step::{Answer, Effect, Now, Op, Reason, StoredUsage, Unreadable, Usage, step};
use crate::strategy::{Algorithm, Micros};

/// Every change to the entries goes through here, which keeps the counts of bytes and keys right.
pub(crate) struct TypedTable<A: Algorithm> {
    entries: Entries<A::State>,
    /// The keys that were removed since the last save. They are noted only for a state folder.
    removed: Option<Box<Removed>>,
    /// Where the latest step found its key, which is nearly always the key of the next effect.
    last_found: usize,
}

impl<A: Algorithm> TypedTable<A> {
    pub(crate) fn new() -> Self {
        Self { entries: Entries::default(), removed: None, last_found: 0 }
    }

    /// Adds a key with no usage, which `space` has already counted. Returns its place.
    fn insert(&mut self, space: &KeySpace, key: Hashed, account: &mut Account) -> usize {
        let before = self.entries.bytes();
        let place = self.entries.insert(space.id, key);
        account
            .record(before, self.entries.bytes() + A::heap_bytes(&self.entries.usage(place).state));
        place
    }

    fn change(
        &mut self,
        place: usize,
        cx: &mut Context,
        change: impl FnOnce(&mut Usage<A::State>),
    ) {
        let forget_at = self.entries.change(place, |usage| {
            let before = A::heap_bytes(&usage.state);
            change(usage);
            cx.account.record(before, A::heap_bytes(&usage.state));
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
        let Some(Taken { key, usage, was_shortened }) = self.entries.remove(place) else { return };
        account.record(before + A::heap_bytes(&usage.state), self.entries.bytes());
        space.remove_keys(1);
        if let Some(removed) = self.removed.as_mut().filter(|_| is_cut_short || was_shortened) {
            removed.add(&space.policy, key.parts().1);
        }
    }

    /// Visits the keys at `places`, a space at a time.
    fn visit(&self, places: Vec<usize>, visit: VisitKey) {
        let mut keys: Vec<_> =
            places.into_iter().map(|place| (self.entries.key(place), place)).collect();
        keys.sort_unstable_by_key(|((space, _), _)| *space);
        for ((space, key), place) in keys {
            visit(space, key, self.entries.usage(place));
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
        let KeyCall { key, space, .. } = *call;
        let (bytes, max_keys) = match call.room {
            Room::Always => (0, usize::MAX),
            Room::Capped { max_keys } if is_new => {
                (growth + self.entries.growth(space.id, key), max_keys)
            }
            Room::Capped { .. } => (growth, usize::MAX),
        };
        let too_many_keys = Shortage::Keys { group: space.group };
        if space.key_count() >= max_keys {
            return Err(too_many_keys);
        }
        if !(if call.dry_run { account.has_room_for(bytes) } else { account.reserve(bytes) }) {
            return Err(Shortage::Bytes);
        }
        if is_new && !call.dry_run {
            // Another shard may have taken the space's last key since it was checked.
            space.try_add_key(max_keys).then_some(()).ok_or(too_many_keys)?;
            self.insert(space, key, account);
        }
        Ok(())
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
        if let Some(place) =
            place.filter(|it| self.entries.usage(*it).must_follow_clock_for(op, now))
        {
            self.change(place, cx, |usage| usage.follow_clock(rule, now));
        }
        self.last_found = place.unwrap_or(0);
        let usage = place.map(|place| self.entries.usage(place));
        let stepped = step(rule, usage, op, now);
        let (_, Effect::Count { when, as_new, .. }) = stepped else { return stepped };
        let growth = match usage.filter(|_| !as_new) {
            Some(usage) => rule.heap_growth(&usage.state, when.at),
            None => rule.heap_growth(&A::State::default(), when.at),
        };
        cx.shortage = self.reserve(call, place.is_none(), growth, &mut cx.account).err();
        if cx.shortage.is_none() {
            cx.has_added_key = place.is_none();
            return stepped;
        }
        let (answer, _) = stepped;
        let (unchanged, _) =
            step(rule, place.map(|place| self.entries.usage(place)), op.look(), now);
        let without_room = Answer {
            allowed: answer.allowed && cx.allow_when_full,
            reason: answer.reason.or(Some(Reason::MemoryFull)),
            remaining: 0,
            reset_after: unchanged.reset_after,
            available_after: Micros::ZERO,
            delay: Micros::ZERO,
            degraded: true,
            lease: None,
            ..answer
        };
        (without_room, Effect::None)
    }

    fn apply(&mut self, call: &KeyCall, effect: Effect, cx: &mut Context) {
        match (effect, self.entries.find_from(self.last_found, call.space.id, call.key)) {
            (Effect::None, _) | (_, None) => {}
            (Effect::Forget, Some(place)) => self.remove(place, call.space, true, &mut cx.account),
            (_, Some(place)) => {
                self.change(place, cx, |usage| usage.apply(Self::rule(call), effect))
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
        call: &KeyCall,
        stored: Option<&StoredUsage>,
        origin: Origin,
        cx: &mut Context,
    ) -> Result<(), Unreadable> {
        let mut usage = stored.map(Usage::from_stored).transpose()?.unwrap_or_default();
        let is_saved = origin == Origin::StateFolder && !usage.is_ahead_of(cx.now);
        usage.follow_clock(Self::rule(call), cx.now);
        let place = self.entries.find(call.space.id, call.key);
        if !usage.is_live(cx.now.time) {
            place
                .into_iter()
                .for_each(|it| self.remove(it, call.space, !is_saved, &mut cx.account));
            return Ok(());
        }
        let place = place.unwrap_or_else(|| {
            call.space.add_key();
            self.insert(call.space, call.key, &mut cx.account)
        });
        self.change(place, cx, |held| *held = usage);
        if is_saved {
            self.entries.mark_saved(place);
        }
        Ok(())
    }

    fn usage_of(&self, space: SpaceId, key: Hashed, now: Micros) -> Option<&dyn AnyUsage> {
        let usage = self.entries.usage(self.entries.find(space, key)?);
        usage.is_live(now).then_some(usage)
    }

    fn usage_to_copy(&mut self, space: SpaceId, key: Hashed, now: Micros) -> Option<&dyn AnyUsage> {
        let place = self.entries.find(space, key)?;
        let is_wanted = self.entries.usage(place).is_live(now) && self.entries.mark_copied(place);
        is_wanted.then(|| self.entries.usage(place) as _)
    }

    fn forget_copies(&mut self) {
        self.entries.forget_copies();
    }

    fn move_key(
        &mut self,
        key: Hashed,
        from: &KeySpace,
        to: Option<&KeySpace>,
        account: &mut Account,
    ) {
        let Some(place) = self.entries.find(from.id, key) else { return };
        let Some(to) = to else { return self.remove(place, from, true, account) };
        let before = self.entries.bytes();
        self.entries.move_to(place, to.id, key);
        account.record(before, self.entries.bytes());
        from.remove_keys(1);
        to.add_key();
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

    fn sweep_chunk(&mut self, now: Micros, spaces: &Spaces, account: &mut Account) -> Swept {
        let (bytes_before, mut freed) = (self.entries.bytes(), Vec::new());
        let looked_at = self.entries.sweep_chunk(
            now,
            |space, usage| {
                !usage.is_live(now) || spaces.get(space).is_none_or(KeySpace::is_retired)
            },
            |Taken { key, usage, was_shortened }| {
                let (space, key) = key.parts();
                account.record(A::heap_bytes(&usage.state), 0);
                freed.push(space);
                if was_shortened
                    && let Some((removed, space)) = self.removed.as_mut().zip(spaces.get(space))
                {
                    removed.add(&space.policy, key);
                }
            },
        );
        account.record(bytes_before, self.entries.bytes());
        // A space's count is shared by all shards, so it is written once for each run of its keys.
        for run in freed.chunk_by(PartialEq::eq) {
            spaces.get(run[0]).into_iter().for_each(|space| space.remove_keys(run.len()));
        }
        Swept { looked_at, freed: freed.len() }
    }

    fn due(&self) -> Micros {
        self.entries.due()
    }

    fn make_all_due(&mut self) {
        self.entries.make_all_due();
    }
}

impl<S: Default + serde::Serialize + serde::de::DeserializeOwned> AnyUsage for Usage<S> {
    fn is_ahead_of(&self, now: Now) -> bool {
        Usage::is_ahead_of(self, now)
    }

    fn to_stored(&self) -> Option<StoredUsage> {
        Usage::to_stored(self)
    }
}
