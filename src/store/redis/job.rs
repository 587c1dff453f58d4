//! Calls that wait on the store, and the way back to their caller.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::fallback::Failure;
use crate::rule::Rule;
use crate::step::{Answer, Ask};
use crate::strategy::Micros;

/// One call with its rule picked, owning all that it needs.
pub(super) struct Item {
    pub(super) redis_key: Arc<str>,
    pub(super) rule: Rule,
    pub(super) ask: Ask,
    /// Where its reply goes among the caller's.
    pub(super) place: usize,
}

/// One call, or one all-or-nothing batch.
pub(super) struct Job {
    pub(super) items: SmallVec<[Item; 1]>,
    pub(super) kind: Kind,
    pub(super) caller: Arc<Caller>,
    /// When it was first tried. The longer it has waited, the sooner its turn on a contended key.
    pub(super) since: Option<Micros>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Single,
    /// A `vetoed` batch is decided, but counts nothing.
    AllOrNothing {
        vetoed: bool,
    },
}

pub(super) type Reply = Result<Answer, Failure>;

/// Someone who waits for the replies to several jobs. They are sent when the last job lets go of this.
pub(super) struct Caller {
    pub(super) replies: Mutex<Vec<Reply>>,
    pub(super) send_to: Option<oneshot::Sender<Vec<Reply>>>,
    pub(super) _room_in_queue: OwnedSemaphorePermit,
}

impl Drop for Caller {
    fn drop(&mut self) {
        if let Some(waiting) = self.send_to.take() {
            _ = waiting.send(std::mem::take(self.replies.get_mut()));
        }
    }
}

impl Job {
    pub(super) fn reply(self, replies: impl IntoIterator<Item = Reply>) {
        let mut all = self.caller.replies.lock();
        self.items.iter().zip(replies).for_each(|(item, reply)| all[item.place] = reply);
    }

    pub(super) fn fail(self, failure: Failure) {
        self.reply(std::iter::repeat(Err(failure)));
    }
}
