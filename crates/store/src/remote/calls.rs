//! A call's way to the engine and back: finding room in the queue, and the time by which it must be answered.

use std::future::ready;
use std::time::Instant;

use limiter_core::Error;
use limiter_core::pipeline::{Answers, Mode, PendingAnswers, Prepared, UsageStore, answer_by};

use super::job::{Caller, Calls, Room, Wishes};
use super::outage::Failure;
use super::task::Message;
use super::{RemoteUsage, in_parts};

/// So many calls go to the store without waiting for any others.
const ENOUGH_FOR_AN_EXCHANGE: usize = 32;

/// A caller that has room in the queue, for as many trips to the store as its calls need.
pub(super) struct Admitted {
    pub(super) usage: RemoteUsage,
    room: Room,
    answer_by: Option<Instant>,
}

impl UsageStore for RemoteUsage {
    fn execute(&self, calls: &[Prepared], mode: Mode, deadline: Option<Instant>) -> PendingAnswers {
        self.submit(calls.iter().map(Prepared::to_static).collect(), Wishes::new(mode), deadline)
    }
}

impl RemoteUsage {
    /// See [`UsageStore::execute`].
    pub(super) fn submit(
        &self,
        calls: Calls,
        wishes: Wishes,
        deadline: Option<Instant>,
    ) -> PendingAnswers {
        let Ok(room) = self.0.room.clone().try_acquire_many_owned(calls.len() as u32) else {
            self.0.health.overloads.report(Error::from(Failure::Overloaded));
            let now = self.0.clock.now();
            let answers = calls.iter().map(|call| Failure::Overloaded.answer(call, now));
            return Box::pin(ready(answers.collect()));
        };
        let answer_by = deadline.map(|it| answer_by(it, Instant::now()));
        let admitted = Admitted { usage: self.clone(), room: room.into(), answer_by };
        let spans_partitions = wishes.mode != Mode::Each
            && self.0.store.is_partitioned()
            && calls.iter().any(|call| call.key != calls[0].key);
        match spans_partitions {
            true => Box::pin(in_parts::start(admitted, calls, wishes.mode)),
            false => Box::pin(admitted.execute(calls, wishes)),
        }
    }
}

impl Admitted {
    /// Queues `calls` before it returns. Outside [`Mode::Each`], they must lie in one partition.
    pub(super) fn execute(
        &self,
        calls: Calls,
        wishes: Wishes,
    ) -> impl Future<Output = Answers> + use<> {
        let (count, wishes) = (calls.len(), Wishes { answer_by: self.answer_by, ..wishes });
        let (caller, answered) = Caller::new(calls, wishes, Some(self.room.clone()));
        let (jobs, inbox) = (Message::Jobs(caller.jobs(&*self.usage.0.store)), &self.usage.0.inbox);
        if count < ENOUGH_FOR_AN_EXCHANGE {
            inbox.send_with_others(jobs)
        } else {
            inbox.send(jobs)
        }
        async move { answered.await.unwrap_or_else(|_| vec![Err(Failure::Down.into()); count]) }
    }
}
