//! Deciding a job without the store, as each policy's `on_store_error` says.
//!
//! Under `local`, each of N daemons may allow 1/N of what a key had left. So that this needs nothing of a strategy,
//! the daemon keeps the key twice: as it really stands, and with each cost since the store last showed it counted N
//! times. A request must fit the first, and the second must have something left.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use limiter_core::pipeline::{Answers, Prepared};
use limiter_core::policy::OnStoreError;
use limiter_core::rule::DecodedUsage;
use limiter_core::step::{self, Action, Effect, HeldKeys, IdSlot, Now, Op, Receipt};
use limiter_core::strategy::Moment;
use limiter_core::{Answer, Error, LeaseId, Micros, Reason, Rule};
use quick_cache::unsync::Cache;

use super::{Change, Delta, Failure, HeldId, IdChange, Journal, Notes, Recorder, Source};
use crate::remote::Job;
use crate::remote::last_seen::LastSeen;

/// The keys that are kept decoded. Any other is worked out again from the journal.
const MOST_OPEN: usize = 4096;
const MOST_LEASES_KNOWN: usize = 4096;
/// The latest request ids that are answered as repeats without the store.
const MOST_IDS: usize = 100_000;
/// The store may be back at any moment, so a call that lacked only a share is told to wait no longer than this.
const LONGEST_WAIT_FOR_SHARE: Micros = Micros::from_secs(1);

pub(crate) struct Shares {
    open: HashMap<Arc<str>, LocalKey>,
    /// The number of daemons that `open` was worked out for.
    fleet_size: u64,
    recent_ids: Cache<Arc<str>, (Receipt, Micros)>,
    /// Whether a call that the journal has no room for is allowed, uncounted.
    allow_when_full: bool,
}

struct LocalKey {
    whole: Box<dyn DecodedUsage>,
    share: Box<dyn DecodedUsage>,
    /// Leases that were handed out or released here, so that it is known if they have ended.
    known_leases: HashSet<LeaseId>,
}

/// One job's view of its keys.
struct LocalKeys<'a> {
    job: &'a Job,
    shares: &'a mut Shares,
    journal: &'a Journal,
    now: Now,
    recorder: Recorder,
    /// Whether some item could not be decided at all.
    error: Option<Error>,
}

impl Shares {
    pub(crate) fn new(allow_when_full: bool) -> Self {
        Self {
            open: HashMap::default(),
            fleet_size: 1,
            recent_ids: Cache::new(MOST_IDS),
            allow_when_full,
        }
    }

    /// The key has been seen anew, or its journal has changed other than by [`decide`](Self::decide).
    pub(crate) fn forget(&mut self, name: &str) {
        if !self.open.is_empty() {
            self.open.remove(name);
        }
    }

    /// Remembers or forgets the request ids of a `delta` whose caller has been answered.
    pub(crate) fn note_ids(&mut self, delta: &Delta) {
        for id in &delta.ids {
            match id.change {
                IdChange::Keep(receipt, forget_at) => {
                    self.recent_ids.insert(id.name.clone(), (receipt, forget_at))
                }
                IdChange::Refunded(None) => {}
                IdChange::TakeBack(_) | IdChange::Forget | IdChange::Refunded(_) => {
                    _ = self.recent_ids.remove(&id.name)
                }
            }
        }
    }

    /// Gives the answers, and the deltas that must go into the journal.
    pub(crate) fn decide(
        &mut self,
        job: &Job,
        (last_seen, journal): (&LastSeen, &Journal),
        fleet_size: u64,
        now: Now,
    ) -> (Answers, Recorder) {
        if fleet_size != self.fleet_size || self.open.len() > MOST_OPEN {
            (self.open, self.fleet_size) = (HashMap::default(), fleet_size);
        }
        for (item, call) in job.items.iter().zip(job.calls()) {
            let name = &item.usage.name;
            if !self.open.contains_key(name) {
                let seen = last_seen.get(name).and_then(|it| it.usage(&call.rule));
                let opened = LocalKey::new(
                    &call.rule,
                    seen.as_ref(),
                    journal.deltas_of(name),
                    fleet_size,
                    now,
                );
                self.open.extend(opened.map(|it| (name.clone(), it)));
            }
        }
        let (recorder, mut answers) = (Recorder::default(), Vec::new());
        let mut keys = LocalKeys { job, shares: self, journal, now, recorder, error: None };
        step::run(&mut keys, &mut answers);
        let LocalKeys { recorder, error, .. } = keys;
        if let Some(error) = error {
            return (vec![Err(error); job.items.len()], recorder);
        }
        for (answer, call) in answers.iter_mut().zip(job.calls()) {
            let Ok(answer) = answer else { continue };
            answer.degraded = true;
            // Given any sooner, this reason would have kept the call from leaving a receipt.
            if choice(call) != OnStoreError::Local
                && call.ask.op.action.has_verdict()
                && !answer.duplicate
            {
                answer.reason = answer.reason.or(Some(Reason::StoreDown));
            }
        }
        (answers, recorder)
    }
}

fn choice(call: &Prepared) -> OnStoreError {
    call.policy.settings().on_store_error
}

impl LocalKey {
    fn new<'a>(
        rule: &Rule,
        seen: Option<&step::StoredUsage>,
        unsent: impl Iterator<Item = &'a Delta>,
        fleet_size: u64,
        now: Now,
    ) -> Option<Self> {
        let (whole, share) = (rule.decode_usage(seen).ok()?, rule.decode_usage(seen).ok()?);
        let mut key = Self { whole, share, known_leases: HashSet::default() };
        for delta in unsent.filter(|it| !it.is_repeat) {
            let factor = if delta.source == Source::Answer { fleet_size } else { 1 };
            for (usage, factor) in [(&mut key.whole, 1), (&mut key.share, factor)] {
                match &delta.change {
                    Change::Restore(restore) => {
                        Notes::default().restore(delta, restore, usage, now)
                    }
                    change => _ = delta.apply(&change.times(factor), &mut **usage, now),
                }
            }
        }
        Some(key)
    }

    /// Steps `op` on the key as it really stands, and then holds that to the share.
    fn step(&mut self, call: &Prepared, op: Op, fleet_size: u64, now: Now) -> (Answer, Effect) {
        let (rule, counts) = (&*call.rule, call.may_change_its_key());
        let (mut answer, mut effect) = self.whole.step(rule, op, counts, now);
        let one = Op { action: Action::Allow, cost: 1, lease: None, ..op };
        let (for_one, left) = (
            self.share.step(rule, one, counts, now).0,
            self.share.step(rule, op.look(), counts, now).0.remaining,
        );
        let mut counted = effect.counted();
        if op.is_judged() && op.cost > 0 && answer.allowed && !for_one.allowed {
            if op.action == Action::Allow {
                (answer, effect, counted) =
                    (self.whole.step(rule, op.look(), counts, now).0, Effect::None, 0);
            }
            (answer.allowed, answer.reason) = (false, Some(Reason::OverLimit));
            answer.retry_after = for_one.retry_after.map(|it| it.min(LONGEST_WAIT_FOR_SHARE));
        }
        answer.remaining = answer.remaining.min(left.div_ceil(fleet_size).saturating_sub(counted));
        answer.delay = if answer.allowed { answer.delay.max(for_one.delay) } else { Micros::ZERO };
        (answer, effect)
    }
}

impl LocalKeys<'_> {
    fn id(&self, item: usize, slot: IdSlot) -> Option<HeldId> {
        let &(receipt, forget_at) =
            self.shares.recent_ids.get(&self.job.items[item].id(slot)?.name)?;
        (forget_at > self.now.time).then(|| HeldId::new(receipt, forget_at))
    }

    fn try_step(&mut self, item: usize, op: Op) -> Result<(Answer, Effect), Error> {
        let (call, name, now) =
            (&self.job.calls()[item], &self.job.items[item].usage.name, self.now);
        let (fleet_size, choice) = (self.shares.fleet_size, choice(call));
        let key = self.shares.open.get_mut(name).ok_or(Failure::Unreadable)?;
        let must_count = self.job.caller().is_some_and(|it| it.wishes.must_count);
        let is_taken = match call.ask.op.action {
            Action::Credit { .. } | Action::Reset => false,
            Action::Allow | Action::Hit | Action::Release => true,
            Action::Renew => choice != OnStoreError::Deny,
            _ => choice == OnStoreError::Local || must_count,
        };
        if !is_taken {
            return Err(Failure::Down.into());
        }

        let (mut answer, mut effect) = match choice {
            OnStoreError::Allow | OnStoreError::Deny if op.action.has_verdict() => {
                let mut answer = Failure::Down.answer(call, now.time)?;
                if !answer.allowed {
                    return Ok((answer, Effect::None));
                }
                let (charged, effect) =
                    key.whole.step(&call.rule, Op { action: Action::Charge, ..op }, true, now);
                (answer.reason, answer.lease) = (None, charged.lease);
                (answer, effect)
            }
            _ => key.step(call, op, fleet_size, now),
        };
        let is_release_of_held = matches!(effect, Effect::Release { .. });
        // This daemon may not have seen all that the key holds.
        let unknown_lease =
            op.lease.filter(|it| answer.lease.is_none() && !key.known_leases.contains(it));
        match (call.ask.op.action, op.action, unknown_lease) {
            (Action::Renew, Action::Renew, Some(_)) => return Err(Failure::Down.into()),
            (_, Action::Release, Some(lease)) => {
                (answer.lease, effect) = (Some(lease), Effect::Release { lease })
            }
            (_, Action::Refund { charged_at }, _) if effect == Effect::None => {
                effect = Effect::Refund {
                    cost: op.cost,
                    at: Moment::new(answer.decided_at, answer.decided_at),
                    charged_at,
                };
            }
            _ => {}
        }

        let merges = self.journal.has(name)
            && op.action.spends()
            && op.lease.is_none()
            && call.ask.id.digest().is_none();
        let needs_room = !(matches!(effect, Effect::None | Effect::Block { .. })
            || merges
            || must_count
            || is_release_of_held);
        if needs_room && !self.journal.has_room_for(&call.policy.name) {
            if !op.action.has_verdict() {
                return Err(Error::MemoryFull);
            }
            let allowed = answer.allowed && self.shares.allow_when_full;
            return Ok((
                call.answer_without_usage(allowed, Some(Reason::MemoryFull), now.time),
                Effect::None,
            ));
        }
        Ok((answer, effect))
    }
}

impl HeldKeys for LocalKeys<'_> {
    fn item_count(&self) -> usize {
        self.job.items.len()
    }

    fn call(&self, item: usize) -> &Prepared<'_> {
        &self.job.calls()[item]
    }

    fn now(&self) -> Micros {
        self.now.time
    }

    fn step(&mut self, item: usize, op: Op) -> (Answer, Effect) {
        self.try_step(item, op).unwrap_or_else(|error| {
            self.error = Some(error);
            (Answer::default(), Effect::None)
        })
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        let Some(key) = self.shares.open.get_mut(&self.job.items[item].usage.name) else { return };
        let noted = self.recorder.0.len();
        self.recorder.note_effect(self.job, item, effect, self.now.time);
        key.whole.apply(&self.job.calls()[item].rule, effect);
        for (_, delta) in &self.recorder.0[noted..] {
            delta.apply(&delta.change.times(self.shares.fleet_size), &mut *key.share, self.now);
            if let Change::Hold { lease, .. } | Change::Release { lease } = delta.change {
                if key.known_leases.len() >= MOST_LEASES_KNOWN {
                    key.known_leases.clear();
                }
                key.known_leases.insert(lease);
            }
        }
    }

    fn is_vetoed(&self) -> bool {
        self.job.is_vetoed() || self.error.is_some()
    }

    /// Other daemons could tell of the same threshold, so that is left to the first call after the write-back.
    fn untold_from(&mut self, _: usize, _: u64) -> Option<u64> {
        None
    }

    fn receipt(&mut self, item: usize, slot: IdSlot) -> Option<Receipt> {
        self.id(item, slot).map(|it| it.receipt)
    }

    fn set_receipt(&mut self, item: usize, slot: IdSlot, receipt: Option<Receipt>) {
        let held = receipt.map(|it| HeldId::new(it, self.now.time + self.call(item).id_ttl()));
        self.recorder.note_id(self.job, (item, slot), [self.id(item, slot), held], self.now.time);
    }
}
