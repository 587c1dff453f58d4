//! The daemons that a client was given, and sending a call again until one of them answers it.

use std::error::Error as _;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::proto::limiter_client::LimiterClient;
use crate::{Client, Error, ErrorKind, Request};

/// How often a call that never began is sent again. Once is enough unless connections are very young.
const RESENDS: usize = 4;
/// The waits after every daemon has failed a call double from the first of these to the second.
pub(crate) const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(200)];

#[derive(Debug)]
pub(crate) struct Daemon {
    pub(crate) stub: LimiterClient<Channel>,
    pub(crate) address: String,
}

/// Calls all go to one daemon until it fails, and then to the next.
#[derive(Debug)]
pub(crate) struct Daemons {
    /// There is at least one.
    all: Vec<Daemon>,
    /// How often they have moved on.
    turn: watch::Sender<usize>,
}

/// What a client that retries does when a daemon has said nothing for half of the deadline.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenSlow {
    Wait,
    /// The daemon may have hung or only be slow, so the next is asked beside it.
    AskAnother,
}

impl Daemons {
    pub(crate) fn new(all: Vec<Daemon>, first: usize) -> Self {
        Self { all, turn: watch::Sender::new(first) }
    }

    pub(crate) fn current(&self) -> (usize, &Daemon) {
        let turn = if self.all.len() > 1 { *self.turn.borrow() } else { 0 };
        (turn, &self.all[turn % self.all.len()])
    }

    /// Completes when the daemon of this `turn` has been left.
    pub(crate) async fn left(&self, turn: usize) {
        if self.all.len() == 1 {
            return std::future::pending().await;
        }
        _ = self.turn.subscribe().wait_for(|current| *current != turn).await;
    }

    /// The daemon of this `turn` has failed. However many calls say so, they move on by one.
    pub(crate) fn move_on(&self, turn: usize) {
        self.turn.send_if_modified(|current| {
            let moves = self.all.len() > 1 && *current == turn;
            *current += usize::from(moves);
            moves
        });
    }
}

impl Client {
    /// Makes one call within the deadline. It is sent again only if it cannot have begun.
    pub(crate) async fn call<M: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        message: M,
        method: impl Fn(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T, Error> {
        self.in_time(self.send(&message, &method)).await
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
        self.persist(WhenSlow::AskAnother, || self.send(&message, &method)).await
    }

    /// Makes an `attempt` within the deadline and, if the client retries, as many more as it takes.
    pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        when_slow: WhenSlow,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        if !self.retries {
            return self.in_time(attempt()).await;
        }
        // Boxed, or its size would slow the calls of a client that does not retry.
        Box::pin(self.retry(when_slow, attempt)).await
    }

    async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        when_slow: WhenSlow,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let (count, last_failure) = (self.daemons.all.len(), parking_lot::Mutex::new(None));
        let attempts = || async {
            let mut pause = PAUSES[0];
            loop {
                for _ in 0..count {
                    match attempt().await {
                        Err(error) if error.kind() == ErrorKind::Unavailable => {
                            *last_failure.lock() = Some(error)
                        }
                        outcome => return outcome,
                    }
                }
                sleep(pause).await;
                pause = (pause * 2).min(PAUSES[1]);
            }
        };
        let (turn, _) = self.daemons.current();
        let second_line = async {
            sleep(self.timeout / 2).await;
            self.daemons.move_on(turn);
            attempts().await
        };
        let either = async {
            tokio::select! {
                biased;
                outcome = attempts() => outcome,
                outcome = second_line, if count > 1 && when_slow == WhenSlow::AskAnother => outcome,
            }
        };
        self.in_time(either).await.map_err(|error| match error.kind() {
            ErrorKind::DeadlineExceeded => last_failure.lock().take().unwrap_or(error),
            _ => error,
        })
    }

    pub(crate) async fn in_time<T>(
        &self,
        attempt: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let (turn, _) = self.daemons.current();
        timeout(self.timeout, attempt).await.unwrap_or_else(|_| {
            self.daemons.move_on(turn);
            Err(self.late(turn))
        })
    }

    pub(crate) async fn send<M: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        message: &M,
        method: &impl Fn(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T, Error> {
        let ((turn, daemon), mut resends) = (self.daemons.current(), 0..RESENDS);
        loop {
            match method(daemon.stub.clone(), self.signed(message.clone())).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if never_began(&status) && resends.next().is_some() => {}
                Err(status) => return Err(self.failed(turn, &status)),
            }
        }
    }

    /// The error for a `status` from the daemon of this `turn`, which is left if it is unavailable.
    pub(crate) fn failed(&self, turn: usize, status: &Status) -> Error {
        let error = Error::from_status(self.address(turn), status);
        if error.kind() == ErrorKind::Unavailable {
            self.daemons.move_on(turn);
        }
        error
    }

    fn late(&self, turn: usize) -> Error {
        let message =
            format!("limiterd at {} gave no answer in {:?}", self.address(turn), self.timeout);
        Error::new(ErrorKind::DeadlineExceeded, message)
    }

    fn address(&self, turn: usize) -> &str {
        &self.daemons.all[turn % self.daemons.all.len()].address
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
    let mut causes = std::iter::successors(status.source(), |&error| error.source());
    causes.any(|cause| {
        let turned_away = |error: &h2::Error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
            || cause.downcast_ref().is_some_and(turned_away)
    })
}
