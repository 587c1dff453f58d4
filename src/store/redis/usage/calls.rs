//! A call's way to the store and back: picking its rule, queueing it, and answering if the store fails.

use std::cell::OnceCell;
use std::sync::Arc;

use super::fallback::{self, Failure};
use super::job::{Item, Job, Kind, Reply, Room};
use super::{in_parts, local};
use crate::error::Error;
use crate::memory::InForce;
use crate::policy::Call;
use crate::step::{Action, Answer};
use crate::store::redis::{Fleet, Shared};
use crate::table::Hashed;

impl Fleet {
    pub(in crate::store) async fn run(&self, call: &Call<'_>) -> Result<Answer, Error> {
        let answer = self.run_each(&[Ok(call)]).await.pop();
        let answer = answer.unwrap_or_else(|| Err(Failure::Down.into()))?;
        if call.ask.op.action == Action::Reset {
            local::reset(&self.shared, call);
        }
        Ok(answer)
    }

    /// Queues all of `calls` when it is first polled, and decides each by itself.
    pub(in crate::store) async fn run_each(
        &self,
        calls: &[Result<&Call<'_>, Error>],
    ) -> Vec<Result<Answer, Error>> {
        let Some(admitted) = self.admit(calls.len()) else {
            let refuse = |call| fallback::run_one(&self.shared, call, Failure::Overloaded);
            return calls.iter().map(|call| call.clone().and_then(refuse)).collect();
        };
        admitted.run_each(calls).await
    }

    pub(in crate::store) async fn run_all_or_nothing(
        &self,
        calls: &[Call<'_>],
        vetoed: bool,
    ) -> Vec<Result<Answer, Error>> {
        match self.admit(calls.len()) {
            None => fallback::run_all_or_nothing(&self.shared, calls, vetoed, Failure::Overloaded),
            Some(admitted) => match in_parts::split(&self.shared, calls) {
                Some(parts) => in_parts::run(admitted, calls, parts, vetoed).await,
                None => admitted.run_in_one_script(calls, vetoed).await,
            },
        }
    }

    /// Finds room in the queue for this many calls.
    fn admit(&self, calls: usize) -> Option<Admitted<'_>> {
        let room = self.shared.room.clone().try_acquire_many_owned(u32::try_from(calls).ok()?);
        if room.is_err() {
            self.shared.health.overloads.report(Error::from(Failure::Overloaded));
        }
        Some(Admitted { shared: &self.shared, room: Arc::new(room.ok()?) })
    }
}

/// A caller that has room in the queue, for as many trips to the store as its calls need.
pub(super) struct Admitted<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) room: Room,
}

/// Why a call was not queued.
enum Unsent {
    Invalid(Error),
    UnknownRecord,
}

impl Admitted<'_> {
    pub(super) async fn run_each(
        &self,
        calls: &[Result<&Call<'_>, Error>],
    ) -> Vec<Result<Answer, Error>> {
        let replies = self.submit(calls, Kind::Single).await;
        let answers = calls.iter().zip(replies).map(|(call, reply)| {
            reply.unwrap_or_else(|failure| fallback::run_one(self.shared, call.clone()?, failure))
        });
        answers.collect()
    }

    /// An all-or-nothing batch whose keys are all on one server.
    pub(super) async fn run_in_one_script(
        &self,
        calls: &[Call<'_>],
        vetoed: bool,
    ) -> Vec<Result<Answer, Error>> {
        let checked: Vec<_> = calls.iter().map(Ok).collect();
        let replies = self.submit(&checked, Kind::AllOrNothing { vetoed }).await;
        let answers: Result<_, Failure> = replies.collect();
        answers.unwrap_or_else(|it| fallback::run_all_or_nothing(self.shared, calls, vetoed, it))
    }

    /// The store's reply to each call, or else why the call was not sent.
    ///
    /// Rules are picked now, so that no call which comes after a switch is decided by the old one.
    async fn submit(
        &self,
        calls: &[Result<&Call<'_>, Error>],
        mut kind: Kind,
    ) -> impl Iterator<Item = Reply> + use<> {
        let (mut items, in_force) =
            (Vec::with_capacity(calls.len()), self.shared.limiter.memory.in_force());
        let mut add = |call: &Result<&Call, Error>| {
            let call = call.clone().map_err(Unsent::Invalid)?;
            items.push(self.item(&in_force, call, items.len())?);
            Ok(items.len() - 1)
        };
        let places: Vec<Result<usize, Unsent>> = calls.iter().map(&mut add).collect();
        drop(in_force);
        if let Kind::AllOrNothing { vetoed } = &mut kind {
            *vetoed |= items.len() < calls.len();
        }
        let (jobs, replied) = Job::of(items, kind, self.room.clone());
        _ = self.shared.inbox.send(jobs);
        let replies = replied.await.unwrap_or_default();
        places.into_iter().map(move |place| match place {
            Ok(place) => replies.get(place).cloned().unwrap_or(Err(Failure::Down)),
            Err(Unsent::UnknownRecord) => Err(Failure::UnknownRecord),
            Err(Unsent::Invalid(error)) => Ok(Err(error)),
        })
    }

    fn item(&self, in_force: &InForce, call: &Call, place: usize) -> Result<Item, Unsent> {
        let (key, made, names) = (Hashed::new(call.key), OnceCell::new(), &self.shared.names);
        let (active, picked) = in_force.pick(call, key, &made).map_err(Unsent::Invalid)?;
        let (rule, ask) = (picked.rule, picked.terms(call.ask));
        if !in_force.catalog.understands(call.policy, rule) {
            return Err(Unsent::UnknownRecord);
        }
        let usage = names.usage(call.policy, active.entry.usage_label(key.bytes), call.key).into();
        let id = call.has_id().then(|| active.entry.request_id(call.id_digest()));
        let id = id.map(|id| Box::new((names.request_id(call.key, id.digest).into(), id.ttl)));
        Ok(Item { usage, id, rule: rule.clone(), ask, place })
    }
}
