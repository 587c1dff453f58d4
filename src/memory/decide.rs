//! Deciding calls in memory: taking the locks, picking the rule, and handing the call to its table.

use super::in_force::ActivePolicy;
use super::shard::{Due, SHARDS, ShardState, Tables, shard_of};
use super::sweep::RoomSearch;
use super::{InForce, Memory};
use crate::clock::Reading;
use crate::error::Error;
use crate::policy::{Call, Picked};
use crate::rule::Rule;
use crate::step::{Action, Answer, Ask, Decision, Now};
use crate::table::{Account, Context, Hashed, KeyCall, Room, Shortage, Table};

/// A call with its rule picked, ready for a table.
pub(super) struct RoutedCall<'a> {
    rule: &'a Rule,
    pub(super) call: KeyCall<'a>,
}

impl InForce {
    #[inline(always)]
    pub(super) fn route<'a>(
        &'a self,
        call: &Call<'a>,
        key: Hashed<'a>,
    ) -> Result<RoutedCall<'a>, Error> {
        let ActivePolicy { entry, space } = self.get(call.policy)?;
        let Picked { rule, is_overridden, ask } = entry.pick(call, key)?;
        let max_keys = entry.record.policy.max_keys.and_then(|max| usize::try_from(max).ok());
        let room = match is_overridden {
            true => Room::Always,
            false => Room::Capped { max_keys: max_keys.unwrap_or(usize::MAX) },
        };
        Ok(RoutedCall { rule, call: KeyCall { key, space, rule: rule.algorithm(), ask, room } })
    }
}

impl Tables {
    /// The number of the table that holds the call's key.
    #[inline(always)]
    pub(super) fn number_for(&mut self, routed: &RoutedCall) -> usize {
        self.number_of(routed.call.space.group, routed.rule)
    }

    /// Does `work` on the table of this `number`, and notes what it changed.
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
        if let Some(forget_at) = cx.changed.take() {
            if forget_at < slot.due {
                slot.due = forget_at;
                due.update(self);
            }
            self.changed = true;
        }
        result
    }
}

impl Memory {
    /// Decides one call.
    #[inline]
    pub(crate) fn run(&self, call: &Call) -> Result<Answer, Error> {
        let mut answer = call.ask.answer(Decision::default());
        self.run_into(&mut answer, call, None).map(|()| answer)
    }

    /// Decides `calls` in order, each by itself. They arrived together, so the clock is read once.
    pub(crate) fn run_each(&self, calls: &[Result<&Call, Error>]) -> Vec<Result<Answer, Error>> {
        if calls.len() >= SHARDS {
            self.prefetch(calls.iter().flatten().copied());
        }
        let (reading, blank) = (self.clock.read(), Ask::allow(0).answer(Decision::default()));
        let mut answers = vec![Ok(blank); calls.len()];
        for (call, slot) in calls.iter().zip(&mut answers) {
            let Ok(answer) = slot else { continue };
            let call = call.as_ref().map_err(Error::clone);
            if let Err(error) = call.and_then(|call| self.run_into(answer, call, Some(reading))) {
                *slot = Err(error);
            }
        }
        answers
    }

    /// Writes the answer in place, since handing it back through each layer is a tenth of a decision.
    /// With no `reading` of the clock, it takes its own.
    #[inline(always)]
    pub(crate) fn run_into(
        &self,
        answer: &mut Answer,
        call: &Call,
        reading: Option<Reading>,
    ) -> Result<(), Error> {
        match self.attempt(answer, call, reading)? {
            None => Ok(()),
            Some(shortage) => self.run_when_full(answer, call, shortage),
        }
    }

    /// Returns what was short, if the key lacked room.
    #[inline(always)]
    fn attempt(
        &self,
        answer: &mut Answer,
        call: &Call,
        reading: Option<Reading>,
    ) -> Result<Option<Shortage>, Error> {
        let key = Hashed::new(call.key);
        let shard = &self.shards[shard_of(key)];
        let mut state = shard.state.lock();
        self.catch_up(&mut state, self.version());
        let ShardState { in_force, tables, latest, .. } = &mut *state;
        let routed = in_force.route(call, key)?;
        let table = tables.number_for(&routed);
        // Read this late, the clock's wait overlaps with the loads above.
        let reading = if let Some(shared) = reading { shared } else { self.clock.read() };
        let mut cx = self.context(self.advance(latest, reading));
        (answer.shadow, answer.role) = (routed.call.ask.shadow, routed.call.ask.role);
        let decision = &mut answer.decision;
        tables
            .work_on(table, &shard.due, &mut cx, |table, cx| table.run(&routed.call, cx, decision));
        Ok(cx.shortage)
    }

    /// Making room takes other shards' locks, so it happens between attempts.
    #[cold]
    fn run_when_full(
        &self,
        answer: &mut Answer,
        call: &Call,
        mut shortage: Shortage,
    ) -> Result<(), Error> {
        let mut search = RoomSearch::new();
        while self.make_room(Hashed::new(call.key), shortage, &mut search) {
            let Some(still) = self.attempt(answer, call, None)? else { return Ok(()) };
            shortage = still;
        }
        if call.ask.op.action == Action::Charge { Err(Error::MemoryFull) } else { Ok(()) }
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
