//! Calls that wait on the store, and the way back to their caller.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::fallback::Failure;
use crate::error::Error;
use crate::rule::Rule;
use crate::step::{Action, Answer, Ask, IdUse};
use crate::strategy::Micros;

/// One call with its rule picked, owning all that it needs.
pub(super) struct Item {
    pub(super) usage: RedisKey,
    /// Where its request id is remembered, and for how long.
    pub(super) id: Option<Box<(RedisKey, Micros)>>,
    pub(super) rule: Rule,
    pub(super) ask: Ask,
    /// Where its reply goes among the caller's.
    pub(super) place: usize,
}

pub(super) struct RedisKey {
    pub(super) name: Arc<str>,
    /// Its place among its group's keys, once it is in a group.
    pub(super) number: usize,
}

impl From<Arc<str>> for RedisKey {
    fn from(name: Arc<str>) -> Self {
        Self { name, number: 0 }
    }
}

/// One call, or one all-or-nothing batch.
pub(in crate::store::redis) struct Job {
    pub(super) items: SmallVec<[Item; 1]>,
    pub(super) kind: Kind,
    caller: Arc<Caller>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Single,
    /// A `vetoed` batch is decided, but counts nothing.
    AllOrNothing {
        vetoed: bool,
    },
}

/// The inner error is a refusal of the call, which the store had to be asked to find out.
pub(super) type Reply = Result<Result<Answer, Error>, Failure>;

/// Places in the queue. They are free again when all the jobs that share them have ended.
pub(super) type Room = Arc<OwnedSemaphorePermit>;

/// Someone who waits for the replies to several jobs. They are sent when the last job lets go of this.
struct Caller {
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
    /// Makes one job of each item, or one of them all, and returns where their replies will arrive.
    pub(super) fn of(
        items: Vec<Item>,
        kind: Kind,
        room: Room,
    ) -> (Vec<Self>, oneshot::Receiver<Vec<Reply>>) {
        let (send_to, replied) = oneshot::channel();
        let replies = Mutex::new(vec![Err(Failure::Down); items.len()]);
        let caller = Arc::new(Caller { replies, send_to: Some(send_to), _room: room });
        let job = |items| Self { items, kind, caller: caller.clone() };
        let jobs = match kind {
            Kind::AllOrNothing { .. } if !items.is_empty() => vec![job(items.into())],
            _ => items.into_iter().map(|item| job([item].into())).collect(),
        };
        (jobs, replied)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        let ids = self.items.iter().filter_map(|item| Some(&item.id.as_ref()?.0));
        self.items.iter().map(|item| &item.usage).chain(ids).map(|key| &key.name)
    }

    pub(super) fn each_key_mut(&mut self, mut change: impl FnMut(&mut RedisKey)) {
        for Item { usage, id, .. } in &mut self.items {
            change(usage);
            id.iter_mut().for_each(|id| change(&mut id.0));
        }
    }

    /// Whether it only asks for a verdict that nobody waits for any more. Under overload, deciding
    /// those would keep the store from the callers that still do.
    pub(super) fn is_abandoned(&self) -> bool {
        self.caller.send_to.as_ref().is_none_or(oneshot::Sender::is_closed)
            && self.items.iter().all(|it| matches!(it.ask.op.action, Action::Allow | Action::Hit))
    }

    /// Whether it is the same single call as `earlier`, so that a script can count both in one step.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        let ([item], [other]) = (&*self.items, &*earlier.items) else { return false };
        (self.kind, earlier.kind) == (Kind::Single, Kind::Single)
            && item.ask.op.action.spends()
            // Once one charge has started a block, the rest count nothing.
            && (item.ask.op.action == Action::Allow || !item.rule.blocks())
            && (item.ask.op, item.ask.dry_run) == (other.ask.op, other.ask.dry_run)
            && (item.ask.id, other.ask.id) == (IdUse::None, IdUse::None)
            && item.rule.is_clone_of(&other.rule)
            && item.usage.name == other.usage.name
    }

    pub(super) fn reply(self, replies: impl IntoIterator<Item = Reply>) {
        let mut all = self.caller.replies.lock();
        self.items.iter().zip(replies).for_each(|(item, reply)| all[item.place] = reply);
    }

    pub(super) fn fail(self, failure: Failure) {
        self.reply(std::iter::repeat(Err(failure)));
    }
}

#[cfg(test)]
impl Job {
    /// A job for these keys, rules and asks, and where its replies will arrive. A key is followed by a
    /// space and an id if its ask has one.
    pub(super) fn for_test(
        calls: impl IntoIterator<Item = (String, Rule, Ask)>,
        kind: Kind,
    ) -> (Self, oneshot::Receiver<Vec<Reply>>) {
        let items = calls.into_iter().enumerate().map(|(place, (key, rule, ask))| Item {
            usage: Arc::<str>::from(key.split(' ').next().unwrap()).into(),
            id: (ask.id != IdUse::None)
                .then(|| (Arc::<str>::from(key).into(), rule.window()).into()),
            rule,
            ask,
            place,
        });
        let room = Arc::new(tokio::sync::Semaphore::new(1)).try_acquire_owned().unwrap();
        let (mut jobs, replies) = Self::of(items.collect(), kind, Arc::new(room));
        (jobs.remove(0), replies)
    }
}
