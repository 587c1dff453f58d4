//! The state machine that takes jobs to the store and answers them. It reads no clock and does no I/O.
//!
//! Jobs go in by [`Engine::submit`], exchanges come out of [`Engine::poll`], and their results go in by
//! [`Engine::settle`]. This file has the way out, `settle` the way back, and `recovery` what follows a break.

mod partition;
mod recovery;
mod settle;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use itertools::Itertools;
use limiter_core::Micros;
use limiter_core::borrowing::Unspent;
use limiter_core::step::Now;
use limiter_core::text::Quoted;
use partition::{Lane, Partition, State};
use recovery::Checks;

use super::job::Caller;
use super::large::LargeKeys;
use super::last_seen::LastSeen;
use super::outage::{Change, Delta, Failure, History, Journal, Place, Shares, Source, Unsent};
use super::queue::{KEY_WEIGHT, Queue};
use super::throttle::Throttle;
use super::{
    AssumedState, Attempt, Job, LaneId, PartitionId, StoreView, Terms, Turn, Write, slack,
};
use crate::health::Health;

/// The weight of one exchange: enough to spread a script's own cost, and about a millisecond's work.
const EXCHANGE_WEIGHT: usize = 512;
/// The bytes of a value that weigh as much as a call.
const BYTES_PER_WEIGHT: usize = 128;
/// That of a write-back with no request ids, which reads the key and its notes.
const WRITE_BACK_WEIGHT: usize = 1 + 2 * KEY_WEIGHT;
/// How often work that has been put off is tried again.
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// How long the store may be silent over an exchange.
    pub(crate) timeout: Duration,
    pub(crate) replay_grace: Micros,
    pub(crate) max_journal_bytes: usize,
    pub(crate) allow_when_full: bool,
    /// Whether the store may drop single keys, so that one which is missing says nothing of the others.
    pub(crate) may_evict: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Time {
    pub(super) store: Micros,
    pub(super) moment: Instant,
}

/// One round trip to the store. With no attempts, it checks its lane.
pub(super) struct Exchange {
    pub(super) turn: Turn,
    pub(super) attempts: Vec<Attempt>,
    pub(super) terms: Terms,
    lane: Lane,
}

pub(super) struct Engine {
    store: Arc<dyn StoreView>,
    settings: Settings,
    health: Arc<Health>,
    random: fastrand::Rng,

    queue: Queue,
    throttle: Throttle,
    /// The callers that must be answered by some moment. The number tells apart those that have the same.
    deadlines: BTreeMap<(Instant, u64), Weak<Caller>>,
    /// Groups that are in flight as far as the queue knows, and are yet to be decided and sent.
    to_send: Vec<AssumedState>,
    outbox: Vec<Exchange>,
    /// The latest number that an exchange or a deadline has been given.
    number: u64,
    next_tick: Instant,

    partitions: BTreeMap<PartitionId, Partition>,
    checks: Checks,
    last_seen: LastSeen,
    large: LargeKeys,
    history: History,
    journal: Journal,
    /// How far the round of write-backs has got, while one is under way.
    written_up_to: Option<Place>,
    shares: Shares,
    resets: Vec<(Arc<str>, Micros)>,
}

impl Engine {
    pub(super) fn new(
        store: Arc<dyn StoreView>,
        settings: Settings,
        health: Arc<Health>,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            store,
            settings,
            health,
            random: fastrand::Rng::with_seed(seed),
            queue: Queue::default(),
            throttle: Throttle::new(settings.timeout, now),
            deadlines: BTreeMap::new(),
            to_send: Vec::new(),
            outbox: Vec::new(),
            number: 0,
            next_tick: now,
            // A store that is not partitioned is checked before the first call.
            partitions: [(0, Partition::new(0))].into(),
            checks: Checks::new(now),
            last_seen: LastSeen::new(),
            large: LargeKeys::default(),
            history: History::default(),
            journal: Journal::new(settings.max_journal_bytes),
            written_up_to: None,
            shares: Shares::new(settings.allow_when_full),
            resets: Vec::new(),
        }
    }

    /// Takes all the jobs of one caller.
    pub(super) fn submit(&mut self, jobs: Vec<Job>) {
        if let Some(caller) = jobs.first().and_then(Job::caller)
            && let Some(moment) = caller.wishes.answer_by
        {
            self.number += 1;
            self.deadlines.insert((moment, self.number), Arc::downgrade(caller));
        }
        self.queue.add(jobs);
    }

    /// The journal takes it to the store, whatever befalls that or the key meanwhile.
    pub(super) fn give_back(&mut self, unspent: &Unspent) {
        let (call, change) = (unspent.call(), Change::Return { cost: unspent.permits });
        let name = self.store.usage_name(call.policy.namespace(), call.label, &call.key);
        let delta = Delta {
            source: Source::Correction,
            ..Delta::new(&call.rule, change, unspent.counted_at)
        };
        self.shares.forget(&name);
        self.journal.add((self.store.partition_of(&name), name), &call.policy.name, delta);
        self.start_writing_back();
    }

    /// Does all that is due, and gives the exchanges to make.
    pub(super) fn poll(&mut self, now: Time) -> Vec<Exchange> {
        let is_tick = now.moment >= self.next_tick;
        if is_tick {
            self.next_tick = now.moment + TICK;
            self.start_writing_back();
        }
        self.answer_overdue(now);
        self.recover(is_tick, now);
        for assumed in std::mem::take(&mut self.to_send) {
            match self.is_trusted(assumed.group.partition, now) {
                true => self.to_send.push(assumed),
                false => self.take_back(assumed.group),
            }
        }

        let limit = self.throttle.limit(now.moment);
        self.write_back_some(limit / 2 / WRITE_BACK_WEIGHT, now);
        while self.checks.have_room()
            && let Some(job) = self.queue.next(limit)
        {
            self.route(job, now);
        }
        self.throttle.note_in_flight(self.queue.weight_in_flight(), now.moment);
        for group in self.queue.take_groups() {
            let values = group.keys.iter().map(|key| self.last_seen.get(key)).collect();
            self.to_send.push(AssumedState { group, values, ticket: now.store, is_retry: false });
        }
        self.pack_exchanges(now);
        std::mem::take(&mut self.outbox)
    }

    /// When it must be polled, if nothing else happens before.
    pub(super) fn wake_at(&self) -> Instant {
        self.deadlines
            .first_key_value()
            .map_or(self.next_tick, |((moment, _), _)| self.next_tick.min(*moment))
    }

    pub(super) fn unsent(&self) -> Unsent {
        self.journal.unsent()
    }

    /// Whether there is nothing to send, and nothing to find out from a store that is up.
    pub(super) fn is_settled(&self) -> bool {
        self.unsent().keys == 0
            && self.queue.weight_in_flight() == 0
            && self
                .partitions
                .iter()
                .all(|(id, it)| it.state == State::Trusted || !self.store.is_up(*id))
    }

    /// Those whose records the store has.
    pub(super) fn lanes(&self) -> Vec<LaneId> {
        self.partitions.values().flat_map(Partition::written_lanes).collect()
    }

    /// The keys that this daemon has reset since this was last asked, with the times.
    pub(super) fn take_resets(&mut self) -> impl Iterator<Item = (Arc<str>, Micros)> {
        self.resets.drain(..)
    }

    /// Another daemon has reset a key.
    pub(super) fn note_reset(&mut self, name: &str, time: Micros) {
        self.last_seen.note_reset(name, time);
        self.shares.forget(name);
    }

    fn partition(&mut self, id: PartitionId) -> &mut Partition {
        self.partitions.entry(id).or_insert_with(|| Partition::new(id))
    }

    fn is_reachable(&mut self, id: PartitionId, now: Time) -> bool {
        self.store.is_up(id) && self.partition(id).failed_until <= Some(now.moment)
    }

    fn is_trusted(&mut self, id: PartitionId, now: Time) -> bool {
        self.is_reachable(id, now) && self.partition(id).state == State::Trusted
    }

    fn takes_writes(&mut self, id: PartitionId, now: Time) -> bool {
        self.partition(id).refuses_until <= Some(now.moment)
    }

    fn answer_overdue(&mut self, now: Time) {
        while let Some(first) = self.deadlines.first_entry()
            && (first.key().0 <= now.moment || first.get().strong_count() == 0)
        {
            let jobs = first.remove().upgrade().map(|caller| caller.jobs(&*self.store));
            jobs.iter().flatten().for_each(|job| self.decide_alone(job, now));
        }
    }

    /// Sends a job whose keys are free, behind all that the journal has for them.
    fn route(&mut self, job: Job, now: Time) {
        let id = job.partition;
        if !self.is_trusted(id, now) {
            if !self.is_reachable(id, now) {
                return self.decide_alone(&job, now);
            }
            self.partition(id).parked.push(job);
            return self.start_check(id, now);
        }
        let names = || job.items.iter().map(|it| &it.usage.name);
        if names().any(|name| self.journal.has(name)) {
            if !self.takes_writes(id, now) {
                return self.decide_alone(&job, now);
            }
            names().for_each(|name| self.send_write_back(name));
            if !names().all(|name| self.journal.is_sending_all(name)) {
                return self.queue.hold(job);
            }
        }
        self.queue.send(job);
    }

    /// Answers a job without the store, unless it has been answered. What that counts goes into the journal.
    fn decide_alone(&mut self, job: &Job, now: Time) {
        if job.is_unwanted() || job.caller().is_some_and(|it| it.wishes.need_store) {
            job.answer(std::iter::repeat(Err(Failure::Down.into())));
        } else if job.deltas().is_none() {
            let (known, step_time) = ((&self.last_seen, &self.journal), self.step_time(now));
            let (answers, recorded) =
                self.shares.decide(job, known, self.store.fleet_size(), step_time);
            recorded.0.into_iter().for_each(|(item, delta)| self.record(job, item, delta));
            job.answer(answers.into_iter());
        }
    }

    /// Puts what one of a job's calls has done without the store into the journal.
    fn record(&mut self, job: &Job, item: usize, delta: Delta) {
        self.shares.note_ids(&delta);
        self.journal.add(job.place(item), &job.calls()[item].policy.name, delta);
    }

    fn start_writing_back(&mut self) {
        if self.written_up_to.is_none() && self.unsent().keys > 0 {
            self.written_up_to = Some((0, "".into()));
        }
    }

    /// Goes on through the journal, until this many keys are on their way to the store.
    fn write_back_some(&mut self, most: usize, now: Time) {
        while self.queue.write_backs_in_flight() < most
            && let Some(place) = self.written_up_to.take()
            && let Some((id, name)) = self.journal.key_after(&place).cloned()
        {
            if !(self.is_trusted(id, now) && self.takes_writes(id, now)) {
                self.written_up_to = id.checked_add(1).map(|next| (next, "".into()));
                continue;
            }
            if !self.queue.is_busy(&name) {
                self.send_write_back(&name);
            }
            self.written_up_to = Some((id, name));
        }
    }

    fn send_write_back(&mut self, name: &Arc<str>) {
        if let Some(deltas) = self.journal.start_sending(name) {
            self.queue.send(Job::write_back(name, deltas, &*self.store));
        }
    }

    fn step_time(&self, now: Time) -> Now {
        Now { time: now.store, replay_grace: self.settings.replay_grace, ..Now::default() }
    }

    fn terms(&mut self, now: Time) -> Terms {
        let (slack, token) = (slack(self.settings.timeout), self.random.u64(..).to_le_bytes());
        Terms { now: self.step_time(now), decided: now.moment, slack, token }
    }

    /// Decides all that is to be sent, and divides it into exchanges.
    fn pack_exchanges(&mut self, now: Time) {
        let (terms, mut to_send) = (self.terms(now), std::mem::take(&mut self.to_send));
        to_send.sort_by_key(|it| it.group.partition);
        let (mut attempts, mut weight) = (Vec::<Attempt>::new(), 0);
        for assumed in to_send {
            let attempt = self.decide(assumed, &terms);
            let (own_weight, id) = (weight_of(&attempt), attempt.assumed.group.partition);
            if attempts.last().is_some_and(|it| {
                it.assumed.group.partition != id || weight + own_weight > EXCHANGE_WEIGHT
            }) {
                self.send_attempts(std::mem::take(&mut attempts), terms);
                weight = 0;
            }
            weight += own_weight;
            attempts.push(attempt);
        }
        self.send_attempts(attempts, terms);
    }

    fn send_attempts(&mut self, attempts: Vec<Attempt>, terms: Terms) {
        if let Some(first) = attempts.first() {
            let lane = self.partition(first.assumed.group.partition).take_lane();
            self.send(lane, attempts, terms);
        }
    }

    fn send(&mut self, lane: Lane, attempts: Vec<Attempt>, terms: Terms) {
        self.number += 1;
        let (number, epoch) = (self.number, self.partition(lane.id.partition).epoch);
        let turn = Turn {
            lane: lane.id,
            last: lane.last,
            number,
            epoch,
            is_fence: lane.unanswered.is_some(),
        };
        self.outbox.push(Exchange { turn, attempts, terms, lane });
    }

    /// A job that meets a value which cannot be read gets the answer that its policy fixes, and a write-back is dropped.
    fn decide(&mut self, assumed: AssumedState, terms: &Terms) -> Attempt {
        assumed.decide(terms, &mut self.large, |job| {
            self.health.unreadable_values.report(format_args!(
                "the store holds a value that cannot be read at {}; ResetKey removes it",
                job.items
                    .iter()
                    .map(|it| &it.usage.name)
                    .dedup()
                    .take(3)
                    .map(|key| Quoted(key))
                    .join(" or ")
            ));
            job.answer(
                job.calls().iter().map(|call| Failure::Unreadable.answer(call, terms.now.time)),
            );
            if job.deltas().is_some() {
                self.journal.end_sending(job.place(0), true);
            }
        })
    }
}

fn weight_of(attempt: &Attempt) -> usize {
    let sent = attempt
        .writes
        .iter()
        .map(|it| if let Write::Put { value, .. } = &it.write { value.0.len() } else { 0 });
    attempt.assumed.group.weight + sent.sum::<usize>() / BYTES_PER_WEIGHT
}
