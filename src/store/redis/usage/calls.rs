//! A call's way to the store and back: picking its rule, queueing it, and answering if the store fails.

use std::cell::OnceCell;
use std::slice;
use std::sync::Arc;

use super::fallback::{self, Failure};
use super::job::{Item, Job, Kind, Reply, Room};
use super::{in_parts, local};
use crate::error::Error;
use crate::limiter::{Batch, Request};
use crate::memory::InForce;
use crate::policy::Call;
use crate::step::{Action, Answer};
use crate::store::redis::{Fleet, Shared};
use crate::table::Hashed;

impl Fleet {
    pub(in crate::store) async fn run(&self, request: &Request<'_>) -> Result<Answer, Error> {
        let answer = self.run_each(slice::from_ref(request)).await?.answers.pop();
        answer.unwrap_or_else(|| Err(Failure::Down.into()))
    }

    /// Queues all of `requests` when it is first polled, and decides each by itself.
    pub(in crate::store) async fn run_each(
        &self,
        requests: &[Request<'_>],
    ) -> Result<Batch, Error> {
        let (shared, in_force) = (&self.shared, self.shared.limiter.memory.in_force());
        let screened = shared.limiter.screen(&in_force, requests)?;
        let mut calls = Vec::with_capacity(requests.len());
        calls.extend(screened.calls());
        let decided = match self.admit(calls.len(), in_force) {
            Some(admitted) => admitted.run_each(&calls).await,
            None => calls
                .iter()
                .map(|call| fallback::run_one(shared, call, Failure::Overloaded))
                .collect(),
        };
        for (call, answer) in calls.iter().zip(&decided) {
            if call.ask.op.action == Action::Reset && answer.is_ok() {
                local::reset(shared, call);
            }
        }
        Ok(screened.answer_each(decided))
    }

    pub(in crate::store) async fn run_all_or_nothing(
        &self,
        requests: &[Request<'_>],
    ) -> Result<Batch, Error> {
        let (shared, in_force) = (&self.shared, self.shared.limiter.memory.in_force());
        let screened = shared.limiter.screen_all_or_nothing(&in_force, requests)?;
        let merged = screened.merged();
        let (calls, vetoed) = (&*merged.calls, merged.is_vetoed);
        let decided = match self.admit(calls.len(), in_force) {
            None => fallback::run_all_or_nothing(shared, calls, vetoed, Failure::Overloaded),
            Some(admitted) => match in_parts::split(&admitted, calls) {
                Some(parts) => in_parts::run(admitted, calls, parts, vetoed).await,
                None => admitted.run_in_one_script(calls, vetoed).await,
            },
        };
        Ok(screened.answer_all_or_nothing(merged, decided))
    }

    /// Finds room in the queue for this many calls.
    fn admit(&self, calls: usize, in_force: Arc<InForce>) -> Option<Admitted<'_>> {
        let room = self.shared.room.clone().try_acquire_many_owned(u32::try_from(calls).ok()?);
        if room.is_err() {
            self.shared.health.overloads.report(Error::from(Failure::Overloaded));
        }
        Some(Admitted { shared: &self.shared, room: Arc::new(room.ok()?), in_force })
    }
}

/// A caller that has room in the queue, for as many trips to the store as its calls need.
pub(super) struct Admitted<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) room: Room,
    /// The policies that its calls were screened under, which they are decided under too. So no call that
    /// comes after a switch is decided by the old rule.
    pub(super) in_force: Arc<InForce>,
}

/// Why a call was not queued.
enum Unsent {
    Invalid(Error),
    UnknownRecord,
}

impl Admitted<'_> {
    pub(super) async fn run_each(&self, calls: &[Call<'_>]) -> Vec<Result<Answer, Error>> {
        let replies = self.submit(calls, Kind::Single).await;
        let answers = calls.iter().zip(replies).map(|(call, reply)| {
            reply.unwrap_or_else(|failure| fallback::run_one(self.shared, call, failure))
        });
        answers.collect()
    }

    /// An all-or-nothing batch whose keys are all on one server.
    pub(super) async fn run_in_one_script(
        &self,
        calls: &[Call<'_>],
        vetoed: bool,
    ) -> Vec<Result<Answer, Error>> {
        let replies = self.submit(calls, Kind::AllOrNothing { vetoed }).await;
        let answers: Result<_, Failure> = replies.collect();
        answers.unwrap_or_else(|it| fallback::run_all_or_nothing(self.shared, calls, vetoed, it))
    }

    /// The store's reply to each call, or else why the call was not sent.
    async fn submit(
        &self,
        calls: &[Call<'_>],
        mut kind: Kind,
    ) -> impl Iterator<Item = Reply> + use<> {
        let mut items = Vec::with_capacity(calls.len());
        let mut add = |call| {
            items.push(self.item(call, items.len())?);
            Ok(items.len() - 1)
        };
        let places: Vec<Result<usize, Unsent>> = calls.iter().map(&mut add).collect();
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

    fn item(&self, call: &Call, place: usize) -> Result<Item, Unsent> {
        let in_force = &*self.in_force;
        let (key, made, names) = (Hashed::new(call.key), OnceCell::new(), &self.shared.names);
        let (active, picked) = in_force.pick(call, key, &made).map_err(Unsent::Invalid)?;
        let (rule, mut ask) = (picked.rule, picked.terms(call.ask));
        if rule.leases() {
            ask.op = ask.op.with_new_lease(ask.dry_run);
        }
        if !in_force.catalog.understands(call.policy, rule) {
            return Err(Unsent::UnknownRecord);
        }
        let usage = names.usage(call.policy, active.entry.usage_label(key.bytes), call.key).into();
        let id = call.has_id().then(|| active.entry.request_id(call.id_digest()));
        let id = id.map(|id| Box::new((names.request_id(call.key, id.digest).into(), id.ttl)));
        Ok(Item { usage, id, rule: rule.clone(), ask, place })
    }
}
