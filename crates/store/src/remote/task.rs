//! The one task that drives the engine: it reads the clocks, and makes the engine's exchanges with the store.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use limiter_core::borrowing::Unspent;
use limiter_core::{Clock, Error, Micros};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::engine::{Engine, Exchange, Time};
use super::inbox::{Inbox, Receiver, inbox};
use super::outage::Unsent;
use super::{Job, RemoteStore, Settings};
use crate::health::Health;

/// The calls that may wait on the store: a second or two of its work. More are refused as overloaded.
pub(super) const MAX_WAITING: usize = 1 << 18;

/// Usage in a [`RemoteStore`]. Clones share one queue.
#[derive(Clone)]
pub(crate) struct RemoteUsage(pub(super) Arc<Shared>);

/// What the callers and the task share.
pub(super) struct Shared {
    pub(super) store: Arc<dyn RemoteStore>,
    pub(super) health: Arc<Health>,
    /// The store's.
    pub(super) clock: Arc<dyn Clock>,
    pub(super) inbox: Inbox<Message>,
    /// One permit for each call that may wait on the store.
    pub(super) room: Arc<Semaphore>,
    pub(super) batches_in_parts: TaskTracker,
    unsent: Mutex<Unsent>,
}

pub(super) enum Message {
    Jobs(Vec<Job>),
    Unspent(Vec<Unspent>),
    /// Another daemon has reset the usage with this name, at about this time.
    Reset(Arc<str>, Micros),
    /// No more calls will come. It is answered once the store has all that was counted.
    Close(oneshot::Sender<()>),
}

impl RemoteUsage {
    /// Also gives the task that takes calls to the store, which must run for as long as this is used.
    pub(crate) fn new(
        store: Arc<dyn RemoteStore>,
        settings: Settings,
        health: Arc<Health>,
        clock: Arc<dyn Clock>,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (inbox, messages) = inbox();
        let engine =
            Engine::new(store.clone(), settings, health.clone(), fastrand::u64(..), Instant::now());
        let (room, batches_in_parts) = (Semaphore::new(MAX_WAITING).into(), TaskTracker::new());
        let unsent = Mutex::default();
        let shared =
            Arc::new(Shared { store, health, clock, inbox, room, batches_in_parts, unsent });
        (Self(shared.clone()), async move { shared.drive(engine, messages).await })
    }

    /// What this daemon has counted and the store does not have yet.
    pub(crate) fn unsent(&self) -> Unsent {
        *self.0.unsent.lock()
    }

    /// Another daemon has reset the usage with this `name`, so what this one saw before `time` must not be put back.
    pub(crate) fn note_reset(&self, name: Arc<str>, time: Micros) {
        self.0.inbox.send(Message::Reset(name, time));
    }

    /// Completes when no batch is half counted, and nothing is unsent. No call is decided after that.
    pub(crate) async fn drain(&self) {
        self.0.batches_in_parts.close();
        self.0.batches_in_parts.wait().await;
        let (send_to, closed) = oneshot::channel();
        self.0.inbox.send(Message::Close(send_to));
        _ = closed.await;
    }

    /// Fails, and says how much is lost, if the daemon stops with usage that is unsent.
    pub(crate) fn check_all_sent(&self) -> Result<(), Error> {
        match self.unsent() {
            Unsent { keys: 0, .. } => Ok(()),
            Unsent { keys, cost, .. } => Err(Error::Unavailable(format!(
                "the store was not back by --drain-timeout, so unsent usage is lost: a cost of {cost} on {keys} {}",
                if keys == 1 { "key" } else { "keys" }
            ))),
        }
    }
}

impl Shared {
    fn now(&self) -> Time {
        Time { store: self.clock.now(), moment: Instant::now() }
    }

    async fn drive(&self, mut engine: Engine, mut inbox: Receiver<Message>) {
        let (mut exchanges, mut timer) = (FuturesUnordered::new(), pin!(sleep(Duration::ZERO)));
        let mut closed_for = None;
        while closed_for.is_none() || !engine.is_settled() {
            let mut ended = None;
            tokio::select! {
                biased;
                Some(first) = exchanges.next() => ended = Some(first),
                () = inbox.woken() => {}
                () = &mut timer => {}
            }
            while let Some((exchange, result)) =
                ended.take().or_else(|| exchanges.next().now_or_never()?)
            {
                engine.settle(exchange, result, self.now());
            }
            while let Some(message) = inbox.take() {
                match message {
                    Message::Jobs(jobs) => engine.submit(jobs),
                    Message::Unspent(all) => all.iter().for_each(|it| engine.give_back(it)),
                    Message::Reset(name, time) => engine.note_reset(&name, time),
                    Message::Close(waiting) => closed_for = Some(waiting),
                }
            }

            for exchange in engine.poll(self.now()) {
                exchanges.push(async move {
                    let Exchange { turn, attempts, terms, .. } = &exchange;
                    let backlog = (MAX_WAITING - self.room.available_permits()) as u32;
                    let result = self.store.exchange(turn, attempts, terms, backlog).await;
                    (exchange, result)
                });
            }
            engine.take_resets().for_each(|(name, time)| self.store.announce_reset(name, time));
            *self.unsent.lock() = engine.unsent();
            // Moving a timer on is costly, and one that ends early does no harm.
            if timer.is_elapsed() || engine.wake_at() < timer.deadline().into_std() {
                timer.as_mut().reset(engine.wake_at().into());
            }
        }
        drop(inbox);
        self.store.remove_lanes(engine.lanes()).await;
        drop(closed_for);
        std::future::pending().await
    }
}
