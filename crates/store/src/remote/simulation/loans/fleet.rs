//! Daemons that borrow: a real [`Borrower`] above each engine, on a clock of its own.

use std::borrow::Cow;
use std::time::Duration;

use fastrand::Rng;
use limiter_core::borrowing::{Borrower, Divided, LoanRequest, Unspent};
use limiter_core::pipeline::{Answers, InFlight, Mode};
use limiter_core::{Batch, Limiter, Micros, Request};
use tokio::sync::oneshot::Receiver;

use crate::remote::job::Wishes;
use crate::remote::simulation::network::{Network, START};

const SWEEP_EVERY: Micros = Micros::new(100_000);

/// A mistake that is put in on purpose, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Defect {
    ClocksAreFarTooSlow,
    BucketsLendAsWindowsDo,
    NothingGoesBack,
}

/// `T` is what a caller remembers of each batch.
pub(super) struct Fleet<T> {
    pub(super) network: Network,
    daemons: Vec<Daemon<T>>,
    /// Each with the store's time at which it was asked.
    pub(super) answered: Vec<(T, Micros, Batch)>,
    /// The most that daemons which crashed can have had in hand.
    pub(super) lost_in_crashes: u64,
    next_sweep: Micros,
    defect: Option<Defect>,
}

struct Daemon<T> {
    borrower: Borrower,
    /// Of its monotonic clock, against the store's.
    speed: f64,
    requests: Vec<(LoanRequest, Receiver<Answers>)>,
    batches: Vec<Waiting<T>>,
}

struct Waiting<T> {
    note: T,
    asked_at: Micros,
    in_flight: InFlight,
    divided: Divided,
    answers: Receiver<Answers>,
}

impl<T> Fleet<T> {
    pub(super) fn new(size: usize, mut random: Rng, defect: Option<Defect>) -> Self {
        let daemon = |_| Daemon {
            borrower: Borrower::new(random.u64(..)),
            speed: match defect {
                Some(Defect::ClocksAreFarTooSlow) => 0.5,
                _ => random.choice([0.999, 1.0, 1.001]).unwrap(),
            },
            requests: Vec::new(),
            batches: Vec::new(),
        };
        let daemons = (0..size).map(daemon).collect();
        let network = Network::new(size, random, None);
        Self {
            network,
            daemons,
            answered: Vec::new(),
            lost_in_crashes: 0,
            next_sweep: START,
            defect,
        }
    }

    pub(super) fn now(&self) -> Micros {
        self.network.now().store
    }

    fn clock(&self, daemon: usize) -> Micros {
        Micros::new(((self.now() - START).get() as f64 * self.daemons[daemon].speed) as u64)
    }

    /// Hands one request, or an all-or-nothing batch, to a `daemon` that has the policies of `limiter`.
    pub(super) fn ask(&mut self, limiter: &Limiter, daemon: usize, requests: &[Request], note: T) {
        let mode = if requests.len() > 1 { Mode::AllOrNothing } else { Mode::Each };
        let (size, now, asked_at) = (self.daemons.len() as u64, self.clock(daemon), self.now());
        let borrower = &self.daemons[daemon].borrower;
        let (in_flight, (divided, errands)) = limiter
            .start(requests, mode, |calls, mode| borrower.divide(calls, mode, size, now))
            .unwrap();
        self.give_back(daemon, errands.unspent);
        for request in errands.requests {
            let (mut call, wishes) = (request.call.clone(), Wishes::of_loan(&request));
            if self.defect == Some(Defect::BucketsLendAsWindowsDo) {
                call.rule = Cow::Owned(call.policy.settings().rule.clone());
            }
            self.network.trace(|| format!("daemon {daemon} asks to borrow {:?}", call.ask));
            let answers = self.network.submit(daemon, [call].into(), wishes);
            self.daemons[daemon].requests.push((request, answers));
        }
        let Some(rest) = divided.for_store.clone() else {
            let answers = self.daemons[daemon].borrower.finish(divided, Answers::new(), now);
            return self.answered.push((note, asked_at, in_flight.finish(answers)));
        };
        let answers = self.network.submit(daemon, rest, Wishes::new(mode));
        self.daemons[daemon].batches.push(Waiting { note, asked_at, in_flight, divided, answers });
    }

    pub(super) fn run_for(&mut self, time: Duration) {
        self.network.run_for(time);
        let is_sweep = self.now() >= self.next_sweep;
        if is_sweep {
            self.next_sweep = self.now() + SWEEP_EVERY;
        }
        for number in 0..self.daemons.len() {
            let now = self.clock(number);
            let Daemon { borrower, requests, batches, .. } = &mut self.daemons[number];
            for (request, mut answers) in requests.extract_if(.., |it| !it.1.is_empty()) {
                borrower.settle(request, answers.try_recv().unwrap().remove(0), now);
            }
            for mut it in batches.extract_if(.., |it| !it.answers.is_empty()) {
                let answers = borrower.finish(it.divided, it.answers.try_recv().unwrap(), now);
                self.answered.push((it.note, it.asked_at, it.in_flight.finish(answers)));
            }
            if is_sweep {
                let unspent = borrower.sweep(now);
                self.give_back(number, unspent);
            }
        }
    }

    /// The daemon forgets its loans, and the calls that it has not answered. What it has sent may still land.
    pub(super) fn crash(&mut self, daemon: usize, most_in_a_batch: u64) {
        self.network.trace(|| format!("daemon {daemon} crashes"));
        let Daemon { borrower, requests, batches, .. } = &mut self.daemons[daemon];
        let asked: u64 = requests.drain(..).map(|it| it.0.call.ask.op.cost).sum();
        let (lost, unanswered) =
            (std::mem::replace(borrower, Borrower::new(0)), batches.drain(..).count());
        lost.end_all(Micros::ZERO);
        let figures = lost.figures();
        self.lost_in_crashes +=
            figures.returned + figures.lost + asked + most_in_a_batch * unanswered as u64;
    }

    /// Lets the faults end, and shuts every daemon down.
    pub(super) fn stop(&mut self) {
        self.network.run_until_settled();
        self.run_for(Duration::ZERO);
        for daemon in 0..self.daemons.len() {
            let Daemon { borrower, requests, batches, .. } = &self.daemons[daemon];
            assert!(requests.is_empty() && batches.is_empty(), "daemon {daemon} still waits");
            self.give_back(daemon, borrower.end_all(self.clock(daemon)));
        }
        self.network.run_until_settled();
    }

    fn give_back(&mut self, daemon: usize, unspent: Vec<Unspent>) {
        for it in unspent.iter().filter(|_| self.defect != Some(Defect::NothingGoesBack)) {
            self.network.trace(|| format!("daemon {daemon} gives back {}", it.permits));
            self.network.daemons[daemon].engine.give_back(it);
        }
    }
}
