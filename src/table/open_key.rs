//! Applying effects in memory: one key of a table, under the memory cap.

use super::{Account, Context, KeyCall, Origin, Room, Shortage, TypedTable};
use crate::step::{Decision, Effect, Op, Reason, Storage, Usage, leases, step};
use crate::strategy::{Algorithm, Lease, Micros};

/// A key that has been looked up in its table, for the length of one call.
pub(super) struct OpenKey<'a, 'b, A: Algorithm> {
    table: &'a mut TypedTable<A>,
    call: &'a KeyCall<'a>,
    rule: &'a A,
    place: Option<usize>,
    cx: &'a mut Context<'b>,
}

impl<'a, 'b, A: Algorithm> OpenKey<'a, 'b, A> {
    #[inline(always)]
    pub(super) fn new(
        table: &'a mut TypedTable<A>,
        call: &'a KeyCall,
        cx: &'a mut Context<'b>,
    ) -> Self {
        #[expect(clippy::expect_used, reason = "a shard finds a table by the type of the rule")]
        let rule = call.rule.downcast_ref().expect("the rule is of the table's type");
        let (place, now) = (table.entries.find(call.space.id, call.key), cx.now);
        if let Some(place) = place
            && table.entries.usage(place).needs_mending_for(call.op, now)
        {
            table.change(place, cx, |usage| usage.follow_clock(rule, now));
        }
        Self { table, call, rule, place, cx }
    }

    /// Gives the key this usage, whatever the caps.
    pub(super) fn replace(&mut self, mut usage: Usage<A::State>, origin: Origin) {
        let (stored_time, &KeyCall { space, key, .. }) = (usage.last, self.call);
        usage.follow_clock(self.rule, self.cx.now);
        let is_saved = origin == Origin::StateFolder && usage.last == stored_time;
        if !usage.is_live(self.cx.now.time) {
            let Some(place) = self.place.take() else { return };
            return self.table.remove(place, space, !is_saved, &mut self.cx.account);
        }
        let place = self.place.unwrap_or_else(|| {
            space.add_key();
            self.table.insert(space, key, &mut self.cx.account)
        });
        self.table.change(place, self.cx, |held| *held = usage);
        if is_saved {
            self.table.entries.mark_saved(place);
        }
    }

    pub(super) fn leases(&self, at: Micros) -> Vec<Lease> {
        leases(self.rule, self.usage(), at, self.cx.now)
    }

    #[inline(always)]
    fn usage(&self) -> Option<&Usage<A::State>> {
        self.place.map(|place| self.table.entries.usage(place))
    }
}

impl<A: Algorithm> TypedTable<A> {
    /// Reserves `growth` bytes for a key's state, and a place for it if it has none. Returns its place.
    /// A dry run only checks.
    #[inline(never)]
    fn reserve(
        &mut self,
        call: &KeyCall,
        place: Option<usize>,
        growth: usize,
        account: &mut Account,
    ) -> Result<Option<usize>, Shortage> {
        let KeyCall { key, space, .. } = *call;
        let (bytes, max_keys) = match (call.room, place) {
            (Room::Always, _) => (0, usize::MAX),
            (Room::Capped { .. }, Some(_)) => (growth, usize::MAX),
            (Room::Capped { max_keys }, None) => {
                (growth + self.entries.growth(space.id, key), max_keys)
            }
        };
        let too_many_keys = Shortage::Keys { group: space.group };
        if space.key_count() >= max_keys {
            return Err(too_many_keys);
        }
        if !(if call.dry_run { account.has_room_for(bytes) } else { account.reserve(bytes) }) {
            return Err(Shortage::Bytes);
        }
        if place.is_some() || call.dry_run {
            return Ok(place);
        }
        // Another shard may have taken the space's last key since it was checked.
        space
            .try_add_key(max_keys)
            .then(|| Some(self.insert(space, key, account)))
            .ok_or(too_many_keys)
    }
}

impl<A: Algorithm> Storage for OpenKey<'_, '_, A> {
    #[inline(always)]
    fn step(&mut self, _: usize, op: Op) -> (Decision, Effect) {
        let op = self.rule.leasing().map_or(op, |_| op.with_new_lease(self.call.dry_run));
        let usage = self.usage();
        let (decision, effect) = step(self.rule, usage, op, self.cx.now);
        let Effect::Count { at, as_new, .. } = effect else { return (decision, effect) };
        let growth = match usage.filter(|_| !as_new) {
            Some(usage) => self.rule.heap_growth(&usage.state, at),
            None => self.rule.heap_growth(&A::State::default(), at),
        };
        if self.place.is_none() || growth > 0 {
            match self.table.reserve(self.call, self.place, growth, &mut self.cx.account) {
                Ok(place) => self.place = place,
                Err(shortage) => {
                    self.cx.shortage = Some(shortage);
                    let unchanged = step(self.rule, self.usage(), op.look(), self.cx.now).0;
                    return (
                        without_room(decision, &unchanged, self.cx.allow_when_full),
                        Effect::None,
                    );
                }
            }
        }
        (decision, effect)
    }

    #[inline(always)]
    fn apply(&mut self, _: usize, effect: Effect) {
        let (Some(place), rule) = (self.place, self.rule) else { return };
        match effect {
            Effect::None => {}
            Effect::Forget => {
                self.table.remove(place, self.call.space, true, &mut self.cx.account);
                self.place = None;
            }
            _ => self.table.change(
                place,
                self.cx,
                #[inline(always)]
                |usage| usage.apply(rule, effect),
            ),
        }
    }
}

/// What `decision` becomes when memory has no room to count it.
#[inline(always)]
fn without_room(decision: Decision, unchanged: &Decision, allow_when_full: bool) -> Decision {
    Decision {
        allowed: decision.allowed && allow_when_full,
        reason: decision.reason.or(Some(Reason::MemoryFull)),
        remaining: 0,
        reset_after: unchanged.reset_after,
        available_after: Micros::ZERO,
        delay: Micros::ZERO,
        degraded: true,
        lease: None,
        ..decision
    }
}
