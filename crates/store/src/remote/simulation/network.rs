//! The daemons, their connections and the store's servers, moved by one queue of events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use limiter_core::pipeline::{Answers, InFlight, Mode, Prepared};
use limiter_core::{Limiter, Micros, Request};
use tokio::sync::oneshot::Receiver;

use super::exchanges::{Costs, costs_of, describe, describe_result};
use super::faults::Fault;
use super::is_traced;
use crate::remote::engine::{Engine, Exchange, Time};
use crate::remote::job::{Caller, Calls, Wishes};
use crate::remote::testing::{MapStore, SETTINGS, Sent, Server};
use crate::remote::{Down, Exchanged, LaneId, TurnResult};

pub(super) const START: Micros = Micros::from_secs(1_800_000_000);
const PROBE_EVERY: Duration = Duration::from_millis(200);
const BEAT_EVERY: Duration = Duration::from_millis(600);
/// How long a fleet may take to have all in the store once the faults have stopped.
const MOST_TO_SETTLE: Duration = Duration::from_secs(20);

/// A mistake that is put in on purpose, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Defect {
    EachDaemonCountsOnlyItself,
    FencesAreNotWritten,
    FailoverKeepsTheLanes,
}

pub(super) struct Network {
    pub(super) daemons: Vec<Daemon>,
    /// The last is the primary.
    servers: Vec<Server>,
    paused_until: Duration,
    full_until: Duration,
    faults_end: Duration,
    /// How many times the store has lost data.
    pub(super) losses: u64,
    /// How it has lost data in this round, if it has.
    pub(super) was_wiped: bool,
    pub(super) has_failed_over: bool,
    /// The cost, by key, of writes whose replies were lost along with all of the store's keys. Nobody can know of those.
    pub(super) in_doubt: BTreeMap<String, u64>,
    /// The exchanges that have run, of which their daemons have not heard, by their numbers here.
    unheard: BTreeMap<u64, Unheard>,

    elapsed: Duration,
    started: Instant,
    events: BTreeMap<(Duration, u64), Event>,
    last_number: u64,
    random: Rng,
    defect: Option<Defect>,
}

pub(super) struct Daemon {
    pub(super) view: Arc<MapStore>,
    pub(super) engine: Engine,
    server: usize,
    /// One way.
    latency: Duration,
    in_flight: BTreeMap<u64, Exchange>,
    wakes_at: Option<Duration>,
    cut_until: Duration,
    deaf_until: Duration,
    /// How many times it has gone down.
    pub(super) outages: u64,
}

struct Unheard {
    lane: (usize, LaneId),
    costs: Costs,
    is_wiped: bool,
}

enum Event {
    Fault(Fault),
    Wake(usize),
    Arrive {
        number: u64,
        server: usize,
        sent: Sent,
        costs: Costs,
    },
    Reply {
        number: u64,
        daemon: usize,
        exchanged: Exchanged,
    },
    TimeOut {
        number: u64,
        daemon: usize,
    },
    Probe(usize),
    /// A daemon finds out that the primary is another, or has lost its heartbeat.
    Notice(usize),
    Reset {
        daemon: usize,
        name: Arc<str>,
        time: Micros,
    },
}

impl Network {
    pub(super) fn new(fleet_size: usize, mut random: Rng, defect: Option<Defect>) -> Self {
        let (started, is_partitioned) = (Instant::now(), random.u8(..4) == 0);
        let counted =
            if defect == Some(Defect::EachDaemonCountsOnlyItself) { 1 } else { fleet_size as u64 };
        let daemons = (0..fleet_size).map(|daemon| {
            let view = Arc::new(MapStore {
                daemon,
                fleet_size: counted,
                is_partitioned,
                ..MapStore::default()
            });
            view.breaks.store(1, Relaxed);
            Daemon {
                engine: Engine::new(
                    view.clone(),
                    SETTINGS,
                    Arc::default(),
                    random.u64(..),
                    started,
                ),
                view,
                server: 0,
                latency: Duration::from_micros(random.choice([50, 50, 300, 2000, 60_000]).unwrap()),
                in_flight: BTreeMap::new(),
                wakes_at: None,
                cut_until: Duration::ZERO,
                deaf_until: Duration::ZERO,
                outages: 0,
            }
        });
        let mut network = Self {
            daemons: daemons.collect(),
            servers: vec![Server::default()],
            paused_until: Duration::ZERO,
            full_until: Duration::ZERO,
            faults_end: Duration::ZERO,
            losses: 0,
            was_wiped: false,
            has_failed_over: false,
            in_doubt: BTreeMap::new(),
            unheard: BTreeMap::new(),
            elapsed: Duration::ZERO,
            started,
            events: BTreeMap::new(),
            last_number: 0,
            random,
            defect,
        };
        (0..fleet_size).for_each(|daemon| network.poll(daemon));
        network
    }

    pub(super) fn now(&self) -> Time {
        Time { store: START + self.elapsed.into(), moment: self.started + self.elapsed }
    }

    pub(super) fn trace(&self, what: impl FnOnce() -> String) {
        if is_traced() {
            println!("{:>12.6?} {}", self.elapsed.as_secs_f64(), what());
        }
    }

    /// Picks the faults that begin within `time`.
    pub(super) fn plan_faults(&mut self, time: Duration, may_lose_data: bool) {
        for together in Fault::some(self.daemons.len(), may_lose_data, &mut self.random) {
            let delay = time.mul_f64(self.random.f64());
            together.into_iter().for_each(|fault| self.after(delay, Event::Fault(fault)));
        }
        (self.faults_end, self.was_wiped, self.has_failed_over) =
            (self.elapsed + time, false, false);
    }

    /// Hands one request, or an all-or-nothing batch, to a `daemon` that has the policies of `limiter`.
    pub(super) fn ask(
        &mut self,
        limiter: &Limiter,
        daemon: usize,
        requests: &[Request],
        patience: Option<Duration>,
    ) -> (InFlight, Receiver<Answers>) {
        let mode = if requests.len() > 1 { Mode::AllOrNothing } else { Mode::Each };
        let started = limiter.start(requests, mode, |calls, mode| {
            let wishes = Wishes {
                answer_by: patience.map(|it| self.now().moment + it),
                ..Wishes::new(mode)
            };
            self.submit(daemon, calls.iter().map(Prepared::to_static).collect(), wishes)
        });
        started.unwrap()
    }

    pub(super) fn submit(
        &mut self,
        daemon: usize,
        calls: Calls,
        wishes: Wishes,
    ) -> Receiver<Answers> {
        let (caller, answers) = Caller::new(calls, wishes, None);
        let Daemon { engine, view, .. } = &mut self.daemons[daemon];
        engine.submit(caller.jobs(&**view));
        self.poll(daemon);
        answers
    }

    pub(super) fn run_for(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while let Some(first) = self.events.first_entry().filter(|it| it.key().0 <= end) {
            self.elapsed = first.key().0;
            let event = first.remove();
            self.handle(event);
        }
        self.elapsed = end;
    }

    pub(super) fn run_until_settled(&mut self) {
        while self.elapsed < self.faults_end {
            self.run_for(self.faults_end - self.elapsed);
        }
        let is_settled = |it: &Daemon| !it.view.is_down.load(Relaxed) && it.engine.is_settled();
        let is_quiet = |it: &Event| matches!(it, Event::Wake(_) | Event::TimeOut { .. });
        while !(self.daemons.iter().all(is_settled) && self.events.values().all(is_quiet)) {
            assert!(
                self.elapsed < self.faults_end + MOST_TO_SETTLE,
                "the fleet has not settled in {MOST_TO_SETTLE:?}"
            );
            self.run_for(Duration::from_millis(250));
        }
        // A daemon leaves a store alone for a moment after a failed check or a refused write.
        self.run_for(Duration::from_millis(250));
        for (key, cost) in std::mem::take(&mut self.unheard)
            .into_values()
            .filter(|it| it.is_wiped)
            .flat_map(|it| it.costs)
        {
            *self.in_doubt.entry(key).or_default() += cost;
        }
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.last_number += 1;
        self.events.insert((self.elapsed + delay, self.last_number), event);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Fault(fault) => self.start(fault),
            Event::Wake(daemon) => {
                if self.daemons[daemon].wakes_at.take_if(|it| *it <= self.elapsed).is_some() {
                    self.poll(daemon);
                }
            }
            // A paused server goes through its clients in no particular order.
            Event::Arrive { .. } if self.elapsed < self.paused_until => {
                let delay = self.paused_until - self.elapsed
                    + Duration::from_micros(self.random.u64(..500));
                self.after(delay, event);
            }
            Event::Arrive { number, server, sent, costs } => {
                self.arrive(number, server, sent, costs)
            }
            Event::Reply { number, daemon, exchanged } => self.hear(number, daemon, exchanged),
            Event::TimeOut { number, daemon }
                if self.daemons[daemon].in_flight.contains_key(&number) =>
            {
                self.disconnect(daemon)
            }
            Event::TimeOut { .. } => {}
            Event::Probe(daemon) => {
                let Daemon { view, cut_until, deaf_until, .. } = &self.daemons[daemon];
                if self.elapsed < self.paused_until.max(*cut_until).max(*deaf_until) {
                    return self.after(PROBE_EVERY, event);
                }
                view.is_down.store(false, Relaxed);
                self.handle(Event::Notice(daemon));
            }
            Event::Notice(daemon) => {
                self.trace(|| format!("daemon {daemon} notices a break"));
                self.daemons[daemon].server = self.servers.len() - 1;
                self.daemons[daemon].view.breaks.fetch_add(1, Relaxed);
                self.poll(daemon);
            }
            Event::Reset { daemon, name, time } => {
                self.daemons[daemon].engine.note_reset(&name, time)
            }
        }
    }

    fn start(&mut self, fault: Fault) {
        self.trace(|| format!("{fault:?}"));
        let (now, primary, all) = (self.elapsed, self.servers.len() - 1, 0..self.daemons.len());
        let mut extend = |end: &mut Duration, length: Duration| {
            *end = (now + length).max(*end);
            self.faults_end = self.faults_end.max(*end);
        };
        match fault {
            Fault::Pause(length) => extend(&mut self.paused_until, length),
            Fault::Full(length) => extend(&mut self.full_until, length),
            Fault::LoseReplies { daemon, length } => {
                extend(&mut self.daemons[daemon].deaf_until, length)
            }
            Fault::Cut { daemon, length, is_closed } => {
                extend(&mut self.daemons[daemon].cut_until, length);
                if is_closed {
                    self.disconnect(daemon);
                }
            }
            Fault::Failover => {
                self.servers.push(self.servers[primary].clone());
                self.has_failed_over = true;
            }
            Fault::Wipe { is_restart } => {
                (self.servers[primary], self.was_wiped) = (Server::default(), true);
                self.unheard.values_mut().for_each(|it| it.is_wiped = true);
                if is_restart {
                    self.events.retain(|_, it| !matches!(it, Event::Arrive { .. }));
                    all.clone().for_each(|daemon| self.disconnect(daemon));
                }
            }
        }
        if let Fault::Failover | Fault::Wipe { .. } = fault {
            self.losses += 1;
            for daemon in all {
                let delay = BEAT_EVERY.mul_f64(2.0 * self.random.f64());
                self.after(delay, Event::Notice(daemon));
            }
        }
    }

    fn poll(&mut self, daemon: usize) {
        let now = self.now();
        for exchange in self.daemons[daemon].engine.poll(now) {
            let Daemon { server, latency, cut_until, .. } = self.daemons[daemon];
            let sent = Sent::new(daemon, &exchange.turn, &exchange.attempts, &exchange.terms);
            // What is sent into a cut may be lost, or arrive when it is mended.
            let is_cut = self.elapsed < cut_until;
            let held_up = if is_cut {
                cut_until - self.elapsed + PROBE_EVERY.mul_f64(2.0 * self.random.f64())
            } else {
                Duration::ZERO
            };
            self.last_number += 1;
            let number = self.last_number;
            self.trace(|| format!("daemon {daemon} sends {number}: {}", describe(&exchange)));
            if !is_cut || self.random.bool() {
                self.after(
                    held_up + latency,
                    Event::Arrive { number, server, sent, costs: costs_of(&exchange) },
                );
            }
            self.after(SETTINGS.timeout, Event::TimeOut { number, daemon });
            self.daemons[daemon].in_flight.insert(number, exchange);
        }
        for (name, time) in Vec::from_iter(self.daemons[daemon].engine.take_resets()) {
            (0..self.daemons.len()).for_each(|daemon| {
                self.after(BEAT_EVERY, Event::Reset { daemon, name: name.clone(), time })
            });
        }
        let wakes_at = self.daemons[daemon].engine.wake_at() - self.started;
        if self.daemons[daemon].wakes_at.is_none_or(|it| wakes_at < it) {
            self.daemons[daemon].wakes_at = Some(wakes_at);
            self.after(wakes_at - self.elapsed, Event::Wake(daemon));
        }
    }

    fn arrive(&mut self, number: u64, server: usize, mut sent: Sent, costs: Costs) {
        let (daemon, now) = (sent.daemon, self.now().store);
        let attempts =
            self.daemons[daemon].in_flight.get(&number).map_or(&[][..], |it| &it.attempts);
        self.servers[server].refuses_writes = self.elapsed < self.full_until;
        let skips_fence = self.defect == Some(Defect::FencesAreNotWritten) && sent.turn.is_fence;
        sent.turn.is_fence &= !skips_fence;
        let mut exchanged = self.servers[server].run(
            &sent,
            if self.random.u8(..4) > 0 { attempts } else { &[] },
            now,
        );
        if let TurnResult::Ran(report) = &mut exchanged.result {
            if report.number > 0 {
                let lane = (daemon, sent.turn.lane);
                self.unheard.insert(number, Unheard { lane, costs, is_wiped: false });
                if self.defect == Some(Defect::FailoverKeepsTheLanes) {
                    self.servers.last_mut().unwrap().records.insert(lane, report.clone());
                }
            }
            report.number = if skips_fence { sent.turn.number } else { report.number };
        }
        self.trace(|| format!("server {server} gets {number}: {}", describe_result(&exchanged)));
        self.after(self.daemons[daemon].latency, Event::Reply { number, daemon, exchanged });
    }

    fn hear(&mut self, number: u64, daemon: usize, exchanged: Exchanged) {
        let (now, hearer) = (self.now(), &mut self.daemons[daemon]);
        if self.elapsed >= hearer.cut_until.max(hearer.deaf_until)
            && let Some(exchange) = hearer.in_flight.remove(&number)
        {
            let lane = (daemon, exchange.turn.lane);
            self.unheard.retain(|own, it| *own != number && (it.is_wiped || it.lane != lane));
            hearer.engine.settle(exchange, Ok(exchanged), now);
            self.poll(daemon);
        }
    }

    fn disconnect(&mut self, daemon: usize) {
        self.trace(|| format!("daemon {daemon} loses its connection"));
        let (now, lost) = (self.now(), &mut self.daemons[daemon]);
        let was_up = !lost.view.is_down.swap(true, Relaxed);
        lost.outages += u64::from(was_up);
        for exchange in std::mem::take(&mut lost.in_flight).into_values() {
            lost.engine.settle(exchange, Err(Down::already()), now);
        }
        if was_up {
            self.after(PROBE_EVERY / 20, Event::Probe(daemon));
        }
        self.poll(daemon);
    }
}
