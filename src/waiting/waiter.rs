//! One call that may wait: its attempts, and its sleep between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use limiter_core::pipeline::{Mode, Prepared, answer_by};
use limiter_core::waiting::{Next, Ticket, Times, Want};
use limiter_core::{Batch, Error, Micros, Reason};
use tokio::sync::Notify;
use tokio::time::timeout_at;
use tonic::Code;

use super::Waiting;
use super::attempt::Attempt;
use super::figures::Outcome;
use crate::auth::Caller;
use crate::server::Seat;

const SHUTTING_DOWN: &str =
    "the daemon is shutting down; nothing was counted, so send the call again";

static ARRIVALS: AtomicU64 = AtomicU64::new(0);

/// It leaves the queue when it is dropped.
pub(crate) struct Waiter<'a> {
    waiting: &'a Arc<Waiting>,
    ticket: Ticket,
    arrived: Instant,
    give_up_at: Instant,
    /// It has one while it has a place in the queue.
    alarm: Option<Arc<Notify>>,
}

impl<'a> Waiter<'a> {
    pub(crate) fn new(
        waiting: &'a Arc<Waiting>,
        max_wait: Micros,
        deadline: Option<Instant>,
    ) -> Self {
        let arrived = Instant::now();
        let longest = arrived + max_wait.into();
        let give_up_at = deadline.map_or(longest, |it| answer_by(it, arrived).min(longest));
        Self {
            waiting,
            ticket: Ticket(ARRIVALS.fetch_add(1, Relaxed)),
            arrived,
            give_up_at,
            alarm: None,
        }
    }

    pub(crate) fn attempt(
        &self,
        calls: &[Prepared],
        mode: Mode,
        deadline: Option<Instant>,
    ) -> Attempt {
        let (answers, is_turn) =
            self.waiting.execute_in_turn(calls, mode, deadline, Some(self.ticket));
        if is_turn && self.alarm.is_some() {
            self.waiting.update(|queue| queue.sent(self.ticket));
        }
        Attempt::new(self.waiting, calls, answers, is_turn && mode != Mode::Vetoed)
    }

    /// Gives the time of its next attempt, unless the `denial` of the one `asked_at` this time stands.
    pub(crate) fn queue_up(
        &mut self,
        asked_at: Instant,
        denial: &mut Batch,
        wants: &[Want],
        seat: impl FnOnce() -> Option<Seat>,
    ) -> Option<Instant> {
        let times = Times { asked_at, now: Instant::now(), give_up_at: self.give_up_at };
        let seat = || seat().map(|seat| (self.alarm.insert(Arc::default()).clone(), seat));
        match self.waiting.update(|it| it.denied(self.ticket, wants, times, seat)) {
            Next::SleepUntil(time) => return Some(time),
            Next::GiveUp => {}
            Next::Full => {
                let at_fault = denial.answers.iter_mut().flatten().filter(|it| it.is_at_fault());
                at_fault.for_each(|it| it.reason = Some(Reason::QueueFull));
            }
        }
        None
    }

    /// Sleeps `until` then, or until it is woken. It fails if the call must end with no verdict.
    pub(crate) async fn sleep(&mut self, until: Instant, caller: &Caller) -> Result<(), Error> {
        // A timer would round a time that has come up to the next millisecond.
        if let Some(alarm) =
            self.alarm.as_ref().filter(|_| until > Instant::now() && !self.waiting.is_closed())
        {
            tokio::select! {
                biased;
                _ = caller.revoked() => {}
                _ = timeout_at(until.into(), alarm.notified()) => {}
            }
        }
        let end = match caller.check_current() {
            Err(end) if end.code() == Code::Unauthenticated => {
                Error::Unauthenticated(end.message().into())
            }
            Err(end) => Error::Interrupted(end.message().into()),
            Ok(()) if self.waiting.is_closed() => Error::Interrupted(SHUTTING_DOWN.into()),
            Ok(()) => return Ok(()),
        };
        self.leave(Outcome::Interrupted, None);
        Err(end)
    }

    /// The call has its `answer`, or else an error.
    pub(crate) fn finish(mut self, answer: Option<&mut Batch>) {
        let Some(batch) = answer else { return self.leave(Outcome::Interrupted, None) };
        batch.waited = self.alarm.as_ref().map_or(Micros::ZERO, |_| self.arrived.elapsed().into());
        match batch.allowed() {
            true => self.leave(Outcome::Allowed, Some(batch)),
            false => self.leave(Outcome::Denied, None),
        }
    }

    fn leave(&mut self, outcome: Outcome, grant: Option<&Batch>) {
        if self.alarm.take().is_some() {
            self.waiting.update(|queue| queue.leave(self.ticket, grant));
            self.waiting.figures.lock().add(outcome, self.arrived.elapsed());
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave(Outcome::Abandoned, None);
    }
}
