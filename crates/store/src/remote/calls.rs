//! A call's way to the store and back: finding room in the queue, and answering if the store fails.

use std::future::ready;
use std::slice;
use std::sync::Arc;

use limiter_core::Error;
use limiter_core::pipeline::{Answers, Mode, PendingAnswers, Prepared, UsageStore};
use limiter_core::step::Action;

use super::fallback::Failure;
use super::job::{Calls, Job, Reply, Room};
use super::{Engine, RemoteUsage, in_parts};

/// A caller that has room in the queue, for as many trips to the store as its calls need.
pub(super) struct Admitted {
    pub(super) engine: Arc<Engine>,
    room: Room,
}

impl UsageStore for RemoteUsage {
    fn execute(&self, calls: &[Prepared], mode: Mode) -> PendingAnswers {
        let engine = self.0.clone();
        let Ok(room) = engine.room.clone().try_acquire_many_owned(calls.len() as u32) else {
            engine.health.overloads.report(Error::from(Failure::Overloaded));
            return Box::pin(ready(engine.fall_back(calls, mode, Failure::Overloaded)));
        };
        let admitted = Admitted { engine, room: room.into() };
        let calls: Calls = calls.iter().map(Prepared::to_static).collect();
        let spans_partitions = mode != Mode::Each
            && admitted.engine.store.is_partitioned()
            && calls.iter().any(|call| call.key != calls[0].key);
        match spans_partitions {
            true => Box::pin(in_parts::start(admitted, calls, mode)),
            false => Box::pin(admitted.execute(calls, mode)),
        }
    }
}

impl Admitted {
    /// Queues `calls` before it returns. Outside [`Mode::Each`], they must lie in one partition.
    pub(super) fn execute(
        &self,
        calls: Calls,
        mode: Mode,
    ) -> impl Future<Output = Answers> + use<> {
        let engine = self.engine.clone();
        let (jobs, replied) = Job::of(calls.clone(), mode, &*engine.store, self.room.clone());
        _ = engine.inbox.send(jobs);
        async move {
            let replies = replied.await.unwrap_or_else(|_| vec![Err(Failure::Down); calls.len()]);
            if mode != Mode::Each {
                let answers: Result<_, Failure> = replies.into_iter().collect();
                return answers.unwrap_or_else(|failure| engine.fall_back(&calls, mode, failure));
            }
            let answer = |(call, reply): (&Prepared, Reply)| match reply {
                Ok(Ok(answer)) if call.ask.op.action == Action::Reset => {
                    engine.reset_locally(call);
                    Ok(answer)
                }
                Ok(answer) => answer,
                Err(failure) => {
                    engine.fall_back(slice::from_ref(call), mode, failure).swap_remove(0)
                }
            };
            calls.iter().zip(replies).map(answer).collect()
        }
    }
}
