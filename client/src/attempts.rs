//! Sending a call again until one of the daemons answers it.

use std::error::Error as _;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{ConnectError, Response, Status};

use crate::daemons::Route;
use crate::proto::limiter_client::LimiterClient;
use crate::{Client, Error, ErrorKind, Request};

/// How often a call that met a closing connection is sent again. Once is enough unless connections are very young.
const RESENDS: usize = 4;
/// The waits after every daemon has failed a call double from the first of these to the second.
pub(crate) const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(200)];

/// What a client that retries does when a daemon has said nothing for half of the deadline.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenSlow {
    Wait,
    /// The daemon may have hung or only be slow, so the next is asked beside it.
    AskAnother,
}

impl Client {
    /// Makes one call within the deadline. It is sent again only if it cannot have begun.
    pub(crate) async fn call<M: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        message: M,
        method: impl Fn(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T, Error> {
        self.in_time(Route::Kept, |turn| self.send(turn, &message, &method)).await
    }

    /// Makes a call that is safe to repeat. If the client retries, it is sent until the deadline.
    pub(crate) async fn repeatable_call<
        M: Clone,
        T,
        F: Future<Output = Result<Response<T>, Status>>,
    >(
        &self,
        message: M,
        method: impl Fn(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T, Error> {
        let attempt = |turn| self.send(turn, &message, &method);
        self.persist(Route::RoundRobin, WhenSlow::AskAnother, attempt).await
    }

    /// Makes an `attempt` within the deadline and, if the client retries, as many more as it takes.
    pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        route: Route,
        when_slow: WhenSlow,
        attempt: impl Fn(usize) -> F,
    ) -> Result<T, Error> {
        if !self.retries {
            return self.in_time(route, attempt).await;
        }
        // Boxed, or its size would slow the calls of a client that does not retry.
        Box::pin(self.retry(route, when_slow, attempt)).await
    }

    async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        route: Route,
        when_slow: WhenSlow,
        attempt: impl Fn(usize) -> F,
    ) -> Result<T, Error> {
        let (count, last_failure) = (self.daemons.count(), parking_lot::Mutex::new(None));
        let after = |turn: usize| self.daemons.first_from(turn + 1).unwrap_or(turn + 1);
        // Each line of attempts tells whose turn it has come to.
        let attempts = async |turn: &AtomicUsize| {
            let mut pause = PAUSES[0];
            loop {
                for _ in 0..count {
                    match attempt(turn.load(Relaxed)).await {
                        Err(error) if error.kind() == ErrorKind::Unavailable => {
                            *last_failure.lock() = Some(error)
                        }
                        outcome => {
                            self.daemons.at(turn.load(Relaxed)).note_answer();
                            return outcome;
                        }
                    }
                    turn.store(after(turn.load(Relaxed)), Relaxed);
                }
                sleep(pause).await;
                pause = (pause * 2).min(PAUSES[1]);
            }
        };
        let first = AtomicUsize::new(self.daemons.turn(route)?);
        let asks_another = count > 1 && when_slow == WhenSlow::AskAnother;
        let second_line = async {
            sleep(self.timeout / 2).await;
            let slow = first.load(Relaxed);
            self.note_miss(slow);
            attempts(&after(slow).into()).await
        };
        let either = async {
            tokio::select! {
                biased;
                outcome = attempts(&first) => outcome,
                outcome = second_line, if asks_another => outcome,
            }
        };
        timeout(self.timeout, either).await.unwrap_or_else(|_| {
            Err(last_failure.lock().take().unwrap_or_else(|| self.late(first.load(Relaxed))))
        })
    }

    /// Makes one `attempt` within the deadline.
    pub(crate) async fn in_time<T, F: Future<Output = Result<T, Error>>>(
        &self,
        route: Route,
        attempt: impl FnOnce(usize) -> F,
    ) -> Result<T, Error> {
        let turn = self.daemons.turn(route)?;
        let outcome = timeout(self.timeout, attempt(turn)).await.map_err(|_| self.late(turn))?;
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            self.daemons.at(turn).note_answer();
        }
        outcome
    }

    /// Sends a message to the daemon of this `turn`, or to the next that can be connected to.
    pub(crate) async fn send<M: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        mut turn: usize,
        message: &M,
        method: &impl Fn(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T, Error> {
        let (first, mut resends) = (turn, 0..RESENDS);
        loop {
            let stub = self.daemons.at(turn).stub.clone();
            let status = match method(stub, self.signed(message.clone())).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if never_began(&status) && resends.next().is_some() => continue,
                Err(status) => status,
            };
            let error = self.failed(turn, &status);
            turn = match self.daemons.first_from(turn + 1) {
                Ok(next) if next < first + self.daemons.count() && never_connected(&status) => next,
                _ => return Err(error),
            };
        }
    }

    /// The error for a `status` from the daemon of this `turn`, which is left if it is unavailable.
    pub(crate) fn failed(&self, turn: usize, status: &Status) -> Error {
        let error = Error::from_status(&self.daemons.at(turn).address, status);
        if error.kind() == ErrorKind::Unavailable {
            self.daemons.move_on(turn);
        }
        error
    }

    fn late(&self, turn: usize) -> Error {
        self.note_miss(turn);
        let address = &self.daemons.at(turn).address;
        let message = format!("limiterd at {address} gave no answer in {:?}", self.timeout);
        Error::new(ErrorKind::DeadlineExceeded, message)
    }

    /// The same client, for calls whose cost must not be lost.
    pub(crate) fn retrying(&self) -> Self {
        Self { retries: true, ..self.clone() }
    }

    /// Gives a request that has no id one of its own, if the client retries.
    pub(crate) fn identified(&self, request: Request) -> Request {
        match self.retries && request.0.request_id.is_empty() {
            true => request.request_id(new_id()),
            false => request,
        }
    }
}

/// 128 bits that tell this process from any other, and a count.
pub(crate) fn new_id() -> String {
    static PROCESS: LazyLock<String> = LazyLock::new(|| {
        // The standard library keys this from the system's randomness.
        let random = RandomState::new();
        format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
    });
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("{}-{:x}", *PROCESS, COUNT.fetch_add(1, Relaxed))
}

/// Whether the daemon cannot have seen the call, as when it met a connection that was closing.
fn never_began(status: &Status) -> bool {
    causes(status).any(|cause| {
        let turned_away = |error: &h2::Error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
            || cause.downcast_ref().is_some_and(turned_away)
    })
}

fn never_connected(status: &Status) -> bool {
    causes(status).any(|cause| cause.is::<ConnectError>())
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(status.source(), |&error| error.source())
}
