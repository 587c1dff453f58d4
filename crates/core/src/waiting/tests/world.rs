//! A daemon in small: a real limiter and queue, with a clock that the test moves and a store that answers late.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::pipeline::{Batch, Mode, Request};
use crate::waiting::{Next, Queue, Ticket, Times};
use crate::{Clock, LeaseId, Limiter, Micros, Options, Policy, Priorities, Rule};

pub(super) const SECOND: u64 = 1_000_000;

#[derive(Default)]
struct TestClock(AtomicU64);

impl Clock for TestClock {
    fn now(&self) -> Micros {
        Micros::new(self.0.load(Relaxed))
    }
}

/// Times are in microseconds. Each policy has one key.
#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub(super) at: u64,
    /// Policies, and a cost under each.
    pub(super) items: Vec<(&'static str, u64)>,
    pub(super) priority: &'static str,
    /// The policies under which it names none.
    pub(super) urgent_under: Vec<&'static str>,
    pub(super) max_wait: u64,
    pub(super) hangs_up_at: Option<u64>,
    /// How long it keeps any lease.
    pub(super) holds_for: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Fate {
    /// When it was first in the queue.
    pub(super) queued_at: Option<u64>,
    /// When the storage granted it, and as which of all its decisions.
    pub(super) granted: Option<(u64, usize)>,
    pub(super) ended_at: Option<u64>,
    pub(super) attempts: usize,
    pub(super) found_full: bool,
    state: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    New,
    Attempting {
        is_woken: bool,
    },
    AsleepUntil(u64),
    Gone,
}

enum Event {
    Attempt,
    Answer(Batch),
    HangUp,
    Release(&'static str, LeaseId),
}

pub(super) struct World {
    limiter: Limiter,
    clock: Arc<TestClock>,
    start: Instant,
    queue: Queue<usize>,
    round_trip: u64,
    /// By time, and then in the order that they were added.
    events: BTreeMap<(u64, usize), (usize, Event)>,
    added: usize,
    decisions: usize,
    calls: Vec<Call>,
    fates: Vec<Fate>,
}

impl World {
    /// Each policy has the priority `batch`, at a half.
    pub(super) fn new(policies: &[(&str, Rule)], round_trip: u64, capacity: usize) -> Self {
        let clock = Arc::<TestClock>::default();
        let limiter =
            Limiter::with_options(Options { clock: Some(clock.clone()), ..Options::default() });
        for (name, rule) in policies {
            let priorities = Priorities::new([("batch", 0.5)]).unwrap();
            limiter.set_policy(name, Policy { priorities, ..Policy::new(rule.clone()) }).unwrap();
        }
        let (events, added, decisions, calls, fates) = Default::default();
        let (queue, start) = (Queue::new(capacity, round_trip > 0, 1), Instant::now());
        Self { limiter, clock, start, queue, round_trip, events, added, decisions, calls, fates }
    }

    /// Runs `calls`, which are in order of arrival, until all have ended.
    pub(super) fn run(mut self, calls: &[Call]) -> Vec<Fate> {
        (self.calls, self.fates) = (calls.into(), vec![Fate::default(); calls.len()]);
        for (number, call) in calls.iter().enumerate() {
            self.add(call.at, number, Event::Attempt);
            call.hangs_up_at.into_iter().for_each(|at| self.add(at, number, Event::HangUp));
        }
        while let Some(((now, _), (number, event))) = self.events.pop_first() {
            self.clock.0.store(now, Relaxed);
            match (event, self.fates[number].state) {
                (Event::Release(policy, lease), _) => {
                    self.limiter.release(Request::new("key").policy(policy), lease).unwrap();
                    self.queue.freed(policy, Some("key"));
                }
                (_, State::Gone) => {}
                (Event::Attempt, State::New) => self.attempt(number, now),
                (Event::Attempt, State::AsleepUntil(time)) if time == now => {
                    self.attempt(number, now)
                }
                (Event::Attempt, _) => {}
                (Event::Answer(batch), _) => self.answer(number, &batch, now),
                (Event::HangUp, _) => self.leave(number, None, now),
            }
            for woken in Vec::from_iter(self.queue.take_woken().copied()) {
                match &mut self.fates[woken].state {
                    State::Attempting { is_woken } => *is_woken = true,
                    _ => self.sleep(woken, now),
                }
            }
            assert!(self.decisions < 100 * calls.len() + 10_000, "some waiter is spinning");
        }
        let Queue { lines, waiters, by_policy, .. } = &self.queue;
        assert_eq!(
            (lines.len(), waiters.len(), by_policy.len()),
            (0, 0, 0),
            "something was left behind"
        );
        self.fates
    }

    fn add(&mut self, at: u64, number: usize, event: Event) {
        self.added += 1;
        self.events.insert((at, self.added), (number, event));
    }

    fn requests(&self, number: usize) -> Vec<Request<'static>> {
        let Call { items, priority, urgent_under, .. } = &self.calls[number];
        let request = |(policy, cost): &(&'static str, u64)| {
            let priority = if urgent_under.contains(policy) { "" } else { priority };
            Request::new("key").policy(policy).cost(*cost).priority(priority)
        };
        items.iter().map(request).collect()
    }

    fn attempt(&mut self, number: usize, now: u64) {
        let (ticket, requests, memory) =
            (Ticket(number as u64), self.requests(number), self.limiter.memory());
        let own = (self.calls[number].max_wait > 0).then_some(ticket);
        let started = self.limiter.start(&requests, Mode::AllOrNothing, |calls, mode| {
            let Some(it) = self.queue.admit(calls, mode, own) else {
                return (memory.decide(calls, mode), true);
            };
            (it.corrections.apply(memory.decide(&it.calls, it.mode)), !it.corrections.holds_back())
        });
        let (in_flight, (answers, is_turn)) = started.unwrap();
        if is_turn {
            self.queue.sent(ticket);
        }
        let (batch, fate) = (in_flight.finish(answers), &mut self.fates[number]);
        (fate.attempts, fate.state) = (fate.attempts + 1, State::Attempting { is_woken: false });
        fate.granted = batch.allowed().then_some((now, self.decisions));
        self.decisions += 1;
        let Call { items, holds_for, .. } = self.calls[number].clone();
        let leases = items.iter().zip(batch.answers.iter().flatten());
        let leases: Vec<_> =
            leases.filter_map(|((policy, _), it)| Some((*policy, it.lease?))).collect();
        for (policy, lease) in leases {
            self.add(now + holds_for, number, Event::Release(policy, lease));
        }
        match self.round_trip {
            0 => self.answer(number, &batch, now),
            time => self.add(now + time, number, Event::Answer(batch)),
        }
    }

    fn answer(&mut self, number: usize, batch: &Batch, now: u64) {
        if batch.allowed() {
            return self.leave(number, Some(batch), now);
        }
        let (call, wants) =
            (&self.calls[number], self.limiter.wants(&self.requests(number), batch));
        let times = [now - self.round_trip, now, call.at + call.max_wait];
        let [asked_at, moment, give_up_at] = times.map(|it| self.start + Duration::from_micros(it));
        let times = Times { asked_at, now: moment, give_up_at };
        match self.queue.denied(Ticket(number as u64), &wants, times, || Some(number)) {
            Next::SleepUntil(moment) => {
                self.fates[number].queued_at.get_or_insert(now);
                let is_woken = self.fates[number].state == State::Attempting { is_woken: true };
                self.sleep(
                    number,
                    if is_woken { now } else { now.max((moment - self.start).as_micros() as u64) },
                );
            }
            next => {
                self.fates[number].found_full = next == Next::Full;
                self.leave(number, None, now);
            }
        }
    }

    fn sleep(&mut self, number: usize, until: u64) {
        self.fates[number].state = State::AsleepUntil(until);
        self.add(until, number, Event::Attempt);
    }

    fn leave(&mut self, number: usize, grant: Option<&Batch>, now: u64) {
        self.queue.leave(Ticket(number as u64), grant);
        (self.fates[number].state, self.fates[number].ended_at) = (State::Gone, Some(now));
    }
}
