//! The layer above the storage where calls wait for their turn.
//!
//! The rules are those of the core's [`Queue`]. This gives it a lock, a clock and a way to wake a call. Each waiter
//! runs in its own call's task, so one that hangs up is simply dropped.

mod attempt;
mod figures;
mod waiter;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use figures::Figures;
use futures_util::FutureExt;
use limiter_core::Micros;
use limiter_core::limiter::CatalogWatcher;
use limiter_core::pipeline::{Mode, PendingAnswers, Prepared, UsageStore};
use limiter_core::policy::Catalog;
use limiter_core::step::Action;
use limiter_core::waiting::{Admitted, KeyName, Queue, Ticket, affected_keys};
use limiter_store::Store;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
pub(crate) use waiter::Waiter;

use crate::server::Seat;

pub(crate) const DEFAULT_MAX_WAITERS: usize = 100_000;

pub(crate) struct Waiting {
    usage: Arc<dyn UsageStore>,
    queue: RwLock<Queue<(Arc<Notify>, Seat)>>,
    /// While it is false, a call that does not wait takes no lock here.
    has_waiters: AtomicBool,
    is_closed: AtomicBool,
    giving_back: TaskTracker,
    figures: Mutex<Figures>,
}

impl Waiting {
    /// If the store `is_shared`, its keys can gain room with no word to this daemon.
    pub(crate) fn new(store: &Store, max_waiters: usize, is_shared: bool) -> Arc<Self> {
        let waiting = Arc::new(Self {
            usage: store.usage.clone(),
            queue: Queue::new(max_waiters, is_shared, fastrand::u64(..)).into(),
            has_waiters: false.into(),
            is_closed: false.into(),
            giving_back: TaskTracker::new(),
            figures: Figures::new(max_waiters).into(),
        });
        store.limiter.watch_catalog(Arc::downgrade(&waiting) as _);
        waiting
    }

    /// [`UsageStore::execute`], for calls that do not wait. They cannot overtake those that do.
    pub(crate) fn execute(
        self: &Arc<Self>,
        calls: &[Prepared],
        mode: Mode,
        deadline: Option<Instant>,
    ) -> PendingAnswers {
        let (answers, _) = self.execute_in_turn(calls, mode, deadline, None);
        let frees = |call: &&Prepared| {
            use Action::*;
            matches!(call.ask.op.action, Release | Refund { .. } | Credit { .. } | Reset)
        };
        let freed: Vec<_> = calls.iter().filter(frees).map(KeyName::of).collect();
        if freed.is_empty() {
            return answers;
        }
        let waiting = self.clone();
        Box::pin(answers.inspect(move |_| {
            waiting.wake(freed.iter().map(|it| (&*it.namespace, Some(&*it.key))))
        }))
    }

    /// Sends every waiter away, and lets no more wait.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Release);
        self.update(Queue::wake_all);
    }

    /// Completes when all that was granted to callers who had gone is given back.
    pub(crate) async fn drain(&self) {
        self.giving_back.close();
        self.giving_back.wait().await;
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    /// Also says whether it was the turn of all the calls.
    fn execute_in_turn(
        &self,
        calls: &[Prepared],
        mode: Mode,
        deadline: Option<Instant>,
        ticket: Option<Ticket>,
    ) -> (PendingAnswers, bool) {
        let concerns_queue = ticket.is_some() || self.has_waiters.load(Acquire);
        let admitted = concerns_queue.then(|| self.queue.read().admit(calls, mode, ticket));
        let Some(Admitted { calls, mode, corrections }) = admitted.flatten() else {
            return (self.usage.execute(calls, mode, deadline), true);
        };
        let (answers, is_turn) =
            (self.usage.execute(&calls, mode, deadline), !corrections.holds_back());
        (Box::pin(answers.map(move |it| corrections.apply(it))), is_turn)
    }

    /// Takes namespaces, each with a key or else for all of its keys.
    fn wake<'a>(&self, keys: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) {
        if self.has_waiters.load(Acquire) {
            self.update(|queue| {
                keys.into_iter().for_each(|(namespace, key)| queue.freed(namespace, key))
            });
        }
    }

    /// Makes a `change` to the queue, and wakes those whose turn it brings.
    fn update<T>(&self, change: impl FnOnce(&mut Queue<(Arc<Notify>, Seat)>) -> T) -> T {
        let mut queue = self.queue.write();
        let outcome = change(&mut queue);
        queue.take_woken().for_each(|(alarm, _)| alarm.notify_one());
        self.has_waiters.store(!queue.is_empty(), Release);
        outcome
    }
}

impl CatalogWatcher for Waiting {
    fn changed(&self, before: &Catalog, after: &Catalog, now: Micros) {
        if self.has_waiters.load(Acquire) {
            let affected = affected_keys(before, after, now);
            self.wake(
                affected
                    .iter()
                    .map(|(namespace, key)| (namespace.as_str(), key.map(|it| it.as_str()))),
            );
        }
    }
}
