//! The layer above the engine that decides calls from loans.
//!
//! The rules are those of the core's [`Borrower`]. This gives it a clock, and takes its requests to the store.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use limiter_core::borrowing::{Borrower, Errands, Figures, Unspent};
use limiter_core::pipeline::{Answers, Mode, PendingAnswers, Prepared, UsageStore};
use limiter_core::{Error, Micros};
use tokio_util::task::TaskTracker;

use super::RemoteUsage;
use super::job::Wishes;
use super::outage::Failure;
use super::task::Message;
use crate::storage::Metric;

const SWEEP_EVERY: Duration = Duration::from_millis(100);

/// Clones share one set of loans.
#[derive(Clone)]
pub(crate) struct Borrowing(Arc<Shared>);

struct Shared {
    usage: RemoteUsage,
    borrower: Borrower,
    started: Instant,
    is_stopped: AtomicBool,
    /// Those that may yet end with permits in hand.
    tasks: TaskTracker,
}

impl Borrowing {
    pub(crate) fn new(usage: RemoteUsage) -> Self {
        let (borrower, started) = (Borrower::new(fastrand::u64(..)), Instant::now());
        Self(Arc::new(Shared {
            usage,
            borrower,
            started,
            is_stopped: false.into(),
            tasks: TaskTracker::new(),
        }))
    }

    /// It must run for as long as this is used.
    pub(crate) async fn keep_sweeping(self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            self.0.give_back(self.0.borrower.sweep(self.0.now()));
        }
    }

    /// Gives every loan back, and leaves all calls to the store from now on.
    pub(crate) fn stop(&self) {
        self.0.is_stopped.store(true, Relaxed);
        self.0.give_back(self.0.borrower.end_all(self.0.now()));
    }

    /// Completes when the engine has all that there is to give back.
    pub(crate) async fn drain(&self) {
        self.0.tasks.close();
        self.0.tasks.wait().await;
        self.stop();
    }

    pub(crate) fn metrics(&self) -> [Metric; 7] {
        let Figures { local_calls, store_calls, lent, returned, lost, held, bytes } =
            self.0.borrower.figures();
        [
            Metric::Counter(
                "borrow_local_decisions",
                "Decisions under policies that borrow, made from a loan or a remembered denial.",
                local_calls,
            ),
            Metric::Counter("borrow_store_decisions", "Those that the store made.", store_calls),
            Metric::Counter(
                "borrow_lent_permits",
                "Permits that the store has lent to this daemon.",
                lent,
            ),
            Metric::Counter("borrow_returned_permits", "Those that it has given back.", returned),
            Metric::Counter(
                "borrow_lost_permits",
                "Those that were neither spent nor given back.",
                lost,
            ),
            Metric::Gauge("borrow_held_permits", "Those that it holds now.", held as f64),
            Metric::Gauge(
                "borrow_bytes",
                "The memory that loans and remembered denials take.",
                bytes as f64,
            ),
        ]
    }

    fn run(&self, Errands { unspent, requests }: Errands) {
        self.0.give_back(unspent);
        for request in requests {
            let (shared, calls) = (self.0.clone(), [request.call.clone()].into());
            let answers = shared.usage.submit(calls, Wishes::of_loan(&request), None);
            self.0.tasks.spawn(async move {
                let answer = answers.await.pop().unwrap_or_else(|| Err(Failure::Down.into()));
                shared.borrower.settle(request, answer, shared.now());
            });
        }
    }
}

impl Shared {
    fn now(&self) -> Micros {
        self.started.elapsed().into()
    }

    fn give_back(&self, unspent: Vec<Unspent>) {
        if !unspent.is_empty() {
            self.usage.0.inbox.send(Message::Unspent(unspent));
        }
    }
}

impl UsageStore for Borrowing {
    fn execute(&self, calls: &[Prepared], mode: Mode, deadline: Option<Instant>) -> PendingAnswers {
        let Shared { usage, borrower, is_stopped, tasks, .. } = &*self.0;
        if !Borrower::concerns(calls) || is_stopped.load(Relaxed) {
            return usage.execute(calls, mode, deadline);
        }
        let now = self.0.now();
        let (divided, errands) = borrower.divide(calls, mode, usage.0.store.fleet_size(), now);
        self.run(errands);
        let Some(rest) = divided.for_store.clone() else {
            return Box::pin(ready(borrower.finish(divided, Answers::new(), now)));
        };
        let (decided, shared) = (usage.submit(rest, Wishes::new(mode), deadline), self.0.clone());
        let (must_finish, count) = (divided.holds_permits(), calls.len());
        let finish = async move {
            let decided = decided.await;
            shared.borrower.finish(divided, decided, shared.now())
        };
        if !must_finish {
            return Box::pin(finish);
        }
        let task = tasks.spawn(finish);
        Box::pin(async move {
            task.await.unwrap_or_else(|cause| vec![Err(Error::cut_short(cause)); count])
        })
    }
}
