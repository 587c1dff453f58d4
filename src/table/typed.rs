//! The one implementation of [`Table`], for any algorithm.

use smallvec::SmallVec;

use super::entries::{Entries, Taken};
use super::open_key::OpenKey;
use super::{
    Account, AnyUsage, CHUNK, Context, Hashed, KeyCall, KeySpace, Origin, Removed, SpaceId, Spaces,
    Swept, Table, Visit,
};
use crate::step::{self, Action, Decision, Effect, Now, Op, Storage, Unreadable, Usage};
use crate::strategy::{Algorithm, Lease, Micros};

/// Every change to the entries goes through here, which keeps the counts of bytes and keys right.
pub(crate) struct TypedTable<A: Algorithm> {
    pub(super) entries: Entries<A::State>,
    /// It is kept only once a state folder has asked for it.
    removed: Option<Box<Removed>>,
}

impl<A: Algorithm> TypedTable<A> {
    pub(crate) fn new() -> Self {
        Self { entries: Entries::default(), removed: None }
    }

    /// Adds a key with no usage, which `space` has already counted. Returns its place.
    pub(super) fn insert(&mut self, space: &KeySpace, key: Hashed, account: &mut Account) -> usize {
        let before = self.entries.bytes();
        let place = self.entries.insert(space.id, key);
        account
            .record(before, self.entries.bytes() + A::heap_bytes(&self.entries.usage(place).state));
        place
    }

    #[inline(always)]
    pub(super) fn change(
        &mut self,
        place: usize,
        cx: &mut Context,
        change: impl FnOnce(&mut Usage<A::State>),
    ) {
        let forget_at = self.entries.change(
            place,
            #[inline(always)]
            |usage| {
                let before = A::heap_bytes(&usage.state);
                change(usage);
                cx.account.record(before, A::heap_bytes(&usage.state));
            },
        );
        cx.changed = Some(forget_at);
    }

    /// A key `is_cut_short` if it goes before its time, as at a reset.
    pub(super) fn remove(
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
    fn visit(&self, places: Vec<usize>, visit: Visit) {
        let mut keys: Vec<_> =
            places.into_iter().map(|place| (self.entries.key(place), place)).collect();
        keys.sort_unstable_by_key(|((space, _), _)| *space);
        for ((space, key), place) in keys {
            visit(space, key, self.entries.usage(place));
        }
    }

    #[inline(never)]
    fn run_any(&mut self, call: &KeyCall, cx: &mut Context, decision: &mut Decision) {
        step::run_one(&mut OpenKey::new(self, call, cx), call.op, call.dry_run, decision);
    }
}

impl<A: Algorithm> Table for TypedTable<A> {
    fn run(&mut self, call: &KeyCall, cx: &mut Context, decision: &mut Decision) {
        // Spelling out the commonest call lets the compiler drop the other cases from its copy.
        let KeyCall { op: op @ Op { action: Action::Allow, .. }, dry_run: false, .. } = *call
        else {
            return self.run_any(call, cx, decision);
        };
        step::run_one(
            &mut OpenKey::new(self, call, cx),
            Op { action: Action::Allow, ..op },
            false,
            decision,
        );
    }

    fn step(&mut self, call: &KeyCall, op: Op, cx: &mut Context) -> (Decision, Effect) {
        OpenKey::new(self, call, cx).step(0, op)
    }

    fn apply(&mut self, call: &KeyCall, effect: Effect, cx: &mut Context) {
        OpenKey::new(self, call, cx).apply(0, effect);
    }

    fn leases(&mut self, call: &KeyCall, at: Micros, cx: &mut Context) -> Vec<Lease> {
        OpenKey::new(self, call, cx).leases(at)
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
        stored: &[u8],
        origin: Origin,
        cx: &mut Context,
    ) -> Result<(), Unreadable> {
        let usage = if stored.is_empty() { Usage::default() } else { Usage::decode(stored)? };
        OpenKey::new(self, call, cx).replace(usage, origin);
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

    fn prefetch_index(&self, hashes: &[u64]) {
        hashes.iter().for_each(|hash| self.entries.prefetch_index(*hash));
    }

    fn prefetch_entries(&self, hashes: &[u64]) {
        hashes.iter().for_each(|hash| self.entries.prefetch_entry(*hash));
    }

    fn walk(&self, below: u64, count: usize, now: Micros, visit: Visit) -> u64 {
        let mut places = Vec::new();
        let below = self.entries.walk(below, count, |place| places.push(place));
        places.retain(|place| self.entries.usage(*place).is_live(now));
        self.visit(places, visit);
        below
    }

    fn take_changed(&mut self, below: u64, now: Micros, visit: Visit) -> u64 {
        let mut places = Vec::new();
        let below = self.entries.take_changed(below, now, |place| places.push(place));
        self.visit(places, visit);
        below
    }

    fn take_uncopied(&mut self, below: u64, now: Micros, visit: Visit) -> u64 {
        let mut places = Vec::new();
        let below = self.entries.take_uncopied(below, now, |place| places.push(place));
        self.visit(places, visit);
        below
    }

    fn take_removed(&mut self) -> Removed {
        std::mem::take(self.removed.get_or_insert_default())
    }

    fn sweep_chunk(&mut self, now: Micros, spaces: &Spaces, account: &mut Account) -> Swept {
        let (bytes_before, mut freed) = (self.entries.bytes(), SmallVec::<[SpaceId; CHUNK]>::new());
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

    fn encode(&self, out: &mut Vec<u8>) -> Option<()> {
        Usage::encode(self, out)
    }
}
