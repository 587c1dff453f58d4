//! Calls that wait on the store, and the way back to their caller.

use std::sync::Arc;

use limiter_core::pipeline::{Mode, Prepared};
use limiter_core::step::{Action, IdUse};
use limiter_core::{Answer, Error};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::RemoteStore;
use super::fallback::Failure;

pub(super) type Calls = Arc<[Prepared<'static>]>;

/// One call, or one all-or-nothing batch.
pub(crate) struct Job {
    /// One for each of its [calls](Self::calls).
    pub(crate) items: SmallVec<[Item; 1]>,
    /// Whether it is a batch that is decided, but counts nothing.
    pub(crate) is_vetoed: bool,
    /// The place of its first call among its caller's.
    first: usize,
    caller: Arc<Caller>,
}

/// Where one call's usage and request id are in the store.
pub(crate) struct Item {
    pub(crate) usage: StoreKey,
    pub(crate) id: Option<StoreKey>,
}

pub(crate) struct StoreKey {
    pub(super) name: Arc<str>,
    /// Its place among its group's keys, once it is in a group.
    pub(crate) number: usize,
}

/// The inner error is a refusal of the call, which the store had to be asked to find out.
pub(crate) type Reply = Result<Result<Answer, Error>, Failure>;

/// Places in the queue. They are free again when all the jobs that share them have ended.
pub(super) type Room = Arc<OwnedSemaphorePermit>;

/// Someone who waits for the replies to several jobs. They are sent when the last job lets go of this.
struct Caller {
    calls: Calls,
    replies: Mutex<Vec<Reply>>,
    send_to: Option<oneshot::Sender<Vec<Reply>>>,
    _room: Room,
}

impl Drop for Caller {
    fn drop(&mut self) {
        if let Some(waiting) = self.send_to.take() {
            _ = waiting.send(std::mem::take(self.replies.get_mut()));
        }
    }
}

impl Job {
    /// Makes one job of each call, or one of them all, and returns where their replies will arrive.
    pub(super) fn of(
        calls: Calls,
        mode: Mode,
        store: &dyn RemoteStore,
        room: Room,
    ) -> (Vec<Self>, oneshot::Receiver<Vec<Reply>>) {
        let (send_to, replied) = oneshot::channel();
        let replies = Mutex::new(vec![Err(Failure::Down); calls.len()]);
        let caller = Arc::new(Caller { calls, replies, send_to: Some(send_to), _room: room });
        let item = |call: &Prepared| Item {
            usage: StoreKey {
                name: store.usage_name(call.policy.namespace(), call.label, &call.key),
                number: 0,
            },
            id: call
                .ask
                .id
                .digest()
                .map(|it| StoreKey { name: store.id_name(&call.key, it), number: 0 }),
        };
        let size = if mode == Mode::Each { 1 } else { caller.calls.len().max(1) };
        let jobs = caller.calls.chunks(size).enumerate().map(|(first, calls)| Self {
            items: calls.iter().map(item).collect(),
            is_vetoed: mode == Mode::Vetoed,
            first,
            caller: caller.clone(),
        });
        (jobs.collect(), replied)
    }

    pub(crate) fn calls(&self) -> &[Prepared<'static>] {
        &self.caller.calls[self.first..][..self.items.len()]
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.items
            .iter()
            .flat_map(|item| [&item.usage].into_iter().chain(&item.id))
            .map(|key| &key.name)
    }

    pub(super) fn each_key_mut(&mut self, change: impl FnMut(&mut StoreKey)) {
        self.items
            .iter_mut()
            .flat_map(|item| [&mut item.usage].into_iter().chain(&mut item.id))
            .for_each(change);
    }

    /// Whether it only asks for a verdict that nobody waits for any more. Under overload, deciding
    /// those would keep the store from the callers that still do.
    pub(super) fn is_abandoned(&self) -> bool {
        self.caller.send_to.as_ref().is_none_or(oneshot::Sender::is_closed)
            && self.calls().iter().all(|it| matches!(it.ask.op.action, Action::Allow | Action::Hit))
    }

    /// Whether it is the same single call as `earlier`, so that a script can count both in one step.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        let ([call], [other]) = (self.calls(), earlier.calls()) else { return false };
        !(self.is_vetoed || earlier.is_vetoed)
            && call.ask.op.action.spends()
            // Once one charge has started a block, the rest count nothing.
            && (call.ask.op.action == Action::Allow || !call.rule.blocks())
            && (call.ask.op, call.ask.dry_run) == (other.ask.op, other.ask.dry_run)
            && (call.ask.id, other.ask.id) == (IdUse::None, IdUse::None)
            && call.rule.is_clone_of(&other.rule)
            && self.items[0].usage.name == earlier.items[0].usage.name
    }

    pub(super) fn reply(self, replies: impl IntoIterator<Item = Reply>) {
        let mut all = self.caller.replies.lock();
        all[self.first..][..self.items.len()]
            .iter_mut()
            .zip(replies)
            .for_each(|(it, reply)| *it = reply);
    }

    pub(super) fn fail(self, failure: Failure) {
        self.reply(std::iter::repeat(Err(failure)));
    }
}
