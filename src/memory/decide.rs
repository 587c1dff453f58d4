//! Deciding calls in memory: taking the locks, picking the rule, and handing the call to its table.

use std::cell::OnceCell;

use super::in_force::ActivePolicy;
use super::once::LockedKey;
use super::shard::{Due, SHARDS, ShardState, Tables, shard_of};
use super::sweep::RoomSearch;
use super::{InForce, Memory};
use crate::clock::Reading;
use crate::error::Error;
use crate::policy::{Call, Picked};
use crate::rule::Rule;
use crate::step::{Action, Answer, Ask, IdDigest, Now, Source};
use crate::table::{Account, Context, Hashed, KeyCall, Room, Shortage, Table};

/// A call with its rule picked, ready for a table.
pub(super) struct RoutedCall<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) key: Hashed<'a>,
    pub(super) active: &'a ActivePolicy,
    pub(super) picked: Picked<'a>,
}

/// What a batch has worked out ahead for one of its calls. A call does whatever is missing itself.
#[derive(Clone, Copy, Default)]
struct Ahead<'a> {
    /// Set if the call comes straight from its caller, in the hope that its policy screens nothing.
    is_unscreened: bool,
    reading: Option<Reading>,
    /// That of its key.
    hash: Option<u64>,
    digest: Option<&'a IdDigest>,
}

/// Why an attempt at a call did not settle it.
enum Hitch {
    LackedRoom(Shortage),
    NeedsScreening,
}

impl InForce {
    #[inline(always)]
    pub(super) fn route<'a>(
        &'a self,
        call: &'a Call<'a>,
        key: Hashed<'a>,
        made: &'a OnceCell<Rule>,
    ) -> Result<RoutedCall<'a>, Error> {
        self.pick(call, key, made).map(|(active, picked)| RoutedCall { call, key, active, picked })
    }
}

impl RoutedCall<'_> {
    #[inline(always)]
    pub(super) fn for_table(&self) -> KeyCall<'_> {
        let (ActivePolicy { entry, space }, Ask { op, dry_run, .. }) = (self.active, self.call.ask);
        let max_keys = entry.record.policy.max_keys.and_then(|max| usize::try_from(max).ok());
        let room = match self.picked.source {
            Source::Override => Room::Always,
            _ => Room::Capped { max_keys: max_keys.unwrap_or(usize::MAX) },
        };
        KeyCall { key: self.key, space, rule: self.picked.rule.algorithm(), op, dry_run, room }
    }
}

impl Tables {
    /// The number of the table that holds the call's key.
    #[inline(always)]
    pub(super) fn number_for(&mut self, routed: &RoutedCall) -> usize {
        self.number_of(routed.active.space.group, routed.picked.rule)
    }

    /// Does `work` on the table of this `number`, and notes if it is then due for a sweep sooner.
    #[inline(always)]
    pub(super) fn work_on<T>(
        &mut self,
        number: usize,
        due: &Due,
        cx: &mut Context,
        work: impl FnOnce(&mut dyn Table, &mut Context) -> T,
    ) -> T {
        let slot = &mut self.all[number];
        let result = work(&mut *slot.table, cx);
        if let Some(forget_at) = cx.changed.take().filter(|forget_at| *forget_at < slot.due) {
            slot.due = forget_at;
            due.update(self);
        }
        result
    }
}

impl Memory {
    /// Decides one call that has been screened.
    #[inline]
    pub(crate) fn run(&self, call: &Call) -> Result<Answer, Error> {
        let mut answer = Answer::BLANK;
        self.run_into(&mut answer, call, Ahead::default()).map(|_| answer)
    }

    /// Decides one call, unless its policy needs it screened first. Returns whether it did.
    ///
    /// Finding that out here, where the policy is looked up anyway, spares all other calls a lookup.
    #[inline(always)]
    pub(crate) fn run_unscreened(&self, answer: &mut Answer, call: &Call) -> Result<bool, Error> {
        self.run_into(answer, call, Ahead { is_unscreened: true, ..Ahead::default() })
    }

    /// Decides `calls` in order, each by itself. They arrived together, so the clock is read once.
    pub(crate) fn run_each(
        &self,
        in_force: &InForce,
        calls: &[Result<&Call, Error>],
    ) -> Vec<Result<Answer, Error>> {
        let (hashes, digests) = match calls.len() >= SHARDS {
            true => (self.prefetch(in_force, calls), self.prefetch_ids(calls)),
            false => Default::default(),
        };
        let (reading, mut answers) = (Some(self.clock.read()), Vec::with_capacity(calls.len()));
        for (place, call) in calls.iter().enumerate() {
            let slot = answers.push_mut(Ok(Answer::BLANK));
            let Ok(answer) = slot else { continue };
            let digest = digests.get(place).and_then(Option::as_ref);
            let ahead =
                Ahead { is_unscreened: false, reading, hash: hashes.get(place).copied(), digest };
            let call = call.as_ref().map_err(Error::clone);
            if let Err(error) = call.and_then(|call| self.run_into(answer, call, ahead)) {
                *slot = Err(error);
            }
        }
        answers
    }

    /// Writes the answer in place, since handing it back through each layer is a tenth of a decision.
    #[inline(always)]
    fn run_into(&self, answer: &mut Answer, call: &Call, ahead: Ahead) -> Result<bool, Error> {
        match self.attempt(answer, call, ahead)? {
            None => Ok(true),
            Some(hitch) => self.run_after(hitch, answer, call),
        }
    }

    #[inline(always)]
    fn attempt(
        &self,
        answer: &mut Answer,
        call: &Call,
        Ahead { is_unscreened, reading, hash, digest }: Ahead,
    ) -> Result<Option<Hitch>, Error> {
        let (bytes, made) = (call.key.as_bytes(), OnceCell::new());
        let key = hash.map_or_else(|| Hashed::new(bytes), |hash| Hashed { bytes, hash });
        let shard = &self.shards[shard_of(key)];
        let mut state = shard.state.lock();
        self.catch_up(&mut state, self.version());
        let ShardState { in_force, tables, latest, .. } = &mut *state;
        let active = in_force.get(call.policy)?;
        if is_unscreened && in_force.screens(active, call) {
            return Ok(Some(Hitch::NeedsScreening));
        }
        let picked = active.entry.pick(call, key, &in_force.known_options, &made)?;
        let routed = RoutedCall { call, key, active, picked };
        routed.picked.terms(call.ask).label(answer);
        let table = tables.number_for(&routed);
        // Read this late, the clock's wait overlaps with the loads above.
        let reading = if let Some(shared) = reading { shared } else { self.clock.read() };
        let mut cx = self.context(self.advance(latest, reading));
        let (entry, key_call) = (&routed.active.entry, routed.for_table());
        if call.has_id() {
            let id = entry.request_id(digest.copied().unwrap_or_else(|| call.id_digest()));
            tables.work_on(table, &shard.due, &mut cx, |table, cx| {
                LockedKey { memory: self, table, call: &key_call, cx, id }
                    .run_once(&call.ask, answer)
            })?;
        } else {
            tables.work_on(table, &shard.due, &mut cx, |table, cx| {
                table.run(&key_call, cx, &mut answer.decision);
                if call.ask.op.action == Action::Inspect {
                    answer.add_leases(|at| table.leases(&key_call, at, cx));
                }
            });
        }
        Ok(cx.shortage.map(Hitch::LackedRoom))
    }

    /// Making room takes other shards' locks, so it happens between attempts.
    #[cold]
    fn run_after(&self, hitch: Hitch, answer: &mut Answer, call: &Call) -> Result<bool, Error> {
        let Hitch::LackedRoom(mut shortage) = hitch else { return Ok(false) };
        self.trim_ids(self.now());
        let mut search = RoomSearch::new();
        while self.make_room(Hashed::new(call.key), shortage, &mut search) {
            let Some(Hitch::LackedRoom(still)) = self.attempt(answer, call, Ahead::default())?
            else {
                return Ok(true);
            };
            shortage = still;
        }
        if call.ask.op.action == Action::Charge { Err(Error::MemoryFull) } else { Ok(true) }
    }

    #[inline(always)]
    pub(super) fn context(&self, now: Now) -> Context<'_> {
        Context {
            now,
            account: self.account(),
            allow_when_full: self.allow_when_full,
            changed: None,
            shortage: None,
        }
    }

    #[inline(always)]
    pub(super) fn account(&self) -> Account<'_> {
        self.budget.account()
    }
}
