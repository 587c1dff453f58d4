//! A call's way to the store and back: picking its rule, queueing it, and answering if the store fails.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::fallback::{self, Failure};
use super::job::{Caller, Item, Job, Kind, Reply};
use super::link::Down;
use super::{Fleet, across_slots};
use crate::error::Error;
use crate::memory::InForce;
use crate::policy::{Call, Picked};
use crate::step::Answer;
use crate::table::Hashed;

impl Fleet {
    pub(in crate::store) async fn run(&self, call: &Call<'_>) -> Result<Answer, Error> {
        self.run_each(&[Ok(call)]).await.pop().unwrap_or_else(|| Err(Down.into()))
    }

    /// Queues all of `calls` when it is first polled, and decides each by itself.
    pub(in crate::store) async fn run_each(
        &self,
        calls: &[Result<&Call<'_>, Error>],
    ) -> Vec<Result<Answer, Error>> {
        let (replies, memory) =
            (self.submit(calls, Kind::Single).await, &self.shared.limiter.memory);
        let answers = calls.iter().zip(replies).map(|(call, reply)| {
            reply?.or_else(|failure| fallback::run_one(memory, call.clone()?, failure))
        });
        answers.collect()
    }

    pub(in crate::store) async fn run_all_or_nothing(
        &self,
        calls: &[Call<'_>],
        vetoed: bool,
    ) -> Vec<Result<Answer, Error>> {
        let has_several_keys = calls.windows(2).any(|pair| pair[0].key != pair[1].key);
        match self.shared.link.is_cluster() && has_several_keys {
            true => across_slots::run(self, calls, vetoed).await,
            false => self.run_in_one_script(calls, vetoed).await,
        }
    }

    /// An all-or-nothing batch whose keys are all on one server.
    pub(super) async fn run_in_one_script(
        &self,
        calls: &[Call<'_>],
        vetoed: bool,
    ) -> Vec<Result<Answer, Error>> {
        let checked: Vec<_> = calls.iter().map(Ok).collect();
        let replies = self.submit(&checked, Kind::AllOrNothing { vetoed }).await;
        let answers: Result<_, Failure> = replies
            .into_iter()
            .map(|reply| match reply {
                Ok(reply) => reply.map(Ok),
                Err(error) => Ok(Err(error)),
            })
            .collect();
        let memory = &self.shared.limiter.memory;
        answers
            .unwrap_or_else(|failure| fallback::run_all_or_nothing(memory, calls, vetoed, failure))
    }

    /// The store's reply to each call, or the error that kept the call from being sent.
    ///
    /// Rules are picked now, so that no call which comes after a switch is decided by the old one.
    async fn submit(
        &self,
        calls: &[Result<&Call<'_>, Error>],
        kind: Kind,
    ) -> impl Iterator<Item = Result<Reply, Error>> + use<> {
        let (mut items, in_force) =
            (Vec::with_capacity(calls.len()), self.shared.limiter.memory.in_force());
        let mut add = |call: &Result<&Call, Error>| {
            items.push(self.item(&in_force, call.clone()?, items.len())?);
            Ok(items.len() - 1)
        };
        let places: Vec<Result<usize, Error>> = calls.iter().map(&mut add).collect();
        drop(in_force);
        let kind = match kind {
            Kind::AllOrNothing { vetoed } => {
                Kind::AllOrNothing { vetoed: vetoed || items.len() < calls.len() }
            }
            Kind::Single => kind,
        };
        let replies = self.queue(items, kind).await.unwrap_or_default();
        places
            .into_iter()
            .map(move |place| Ok(replies.get(place?).cloned().unwrap_or(Err(Failure::Down))))
    }

    fn item(&self, in_force: &InForce, call: &Call, place: usize) -> Result<Item, Error> {
        let (entry, key) = (&in_force.get(call.policy)?.entry, Hashed::new(call.key));
        let Picked { rule, ask, .. } = entry.pick(call, key)?;
        let redis_key =
            self.shared.names.usage(call.policy, entry.usage_label(key.bytes), call.key);
        Ok(Item { redis_key, rule: rule.clone(), ask, place })
    }

    /// Gives no replies if the queue is full or its task has gone.
    async fn queue(&self, items: Vec<Item>, kind: Kind) -> Option<Vec<Reply>> {
        let Ok(room) = self.room.clone().try_acquire_many_owned(items.len() as u32) else {
            self.shared.health.store_errors.report("too many calls are waiting on the store");
            return None;
        };
        let (send_to, replied) = oneshot::channel();
        let replies = Mutex::new(vec![Err(Failure::Down); items.len()]);
        let caller = Arc::new(Caller { replies, send_to: Some(send_to), _room_in_queue: room });
        let job = move |items| Job { items, kind, caller: caller.clone(), since: None };
        let jobs = match kind {
            Kind::AllOrNothing { .. } if !items.is_empty() => vec![job(items.into())],
            _ => items.into_iter().map(|item| job([item].into())).collect(),
        };
        drop(job);
        _ = self.inbox.send(jobs);
        replied.await.ok()
    }
}
