//! `AllowStream`, carried on across connections.
//!
//! A daemon that is shutting down, or whose connection has grown old, ends a stream with a promise
//! that it counted nothing for the requests that it did not answer. Those are kept, and sent again
//! on a new stream. A client that retries does the same after a break, since its requests have ids.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_stream::{Stream, StreamExt};
use tonic::{Status, Streaming};

use crate::attempts::{PAUSES, WhenSlow};
use crate::daemons::Route;
use crate::decision::decision;
use crate::error::is_resumable;
use crate::proto::limiter_client::LimiterClient;
use crate::proto::{AllowRequest, AllowResponse};
use crate::{Client, Decision, Error, ErrorKind, Request};

impl Client {
    /// Answers a stream of requests in order. The deadline is for opening it.
    ///
    /// If the daemon ends it in good order, as at `--max-connection-age`, it goes on over a new
    /// connection, and no request is lost or counted twice. If the client
    /// [retries](crate::Builder::retry), it goes on in the same way after a break.
    pub async fn allow_stream<S: Stream<Item = Request> + Send + 'static>(
        &self,
        requests: S,
    ) -> Result<impl Stream<Item = Result<Decision, Error>> + Send + Unpin + use<S>, Error> {
        let client = self.clone();
        let requests = Requests(Arc::new(Mutex::new(Ledger {
            source: Box::pin(requests.map(move |request| client.identified(request).0).fuse()),
            unanswered: VecDeque::new(),
            sent: 0,
            attempt: 0,
        })));
        let state = State::Open(Box::new(open(self.clone(), requests.clone()).await?));
        Ok(Answers { client: self.clone(), requests, state, broken_since: None })
    }
}

struct Ledger {
    source: Pin<Box<dyn Stream<Item = Box<AllowRequest>> + Send>>,
    /// Taken from the source, oldest first.
    unanswered: VecDeque<Box<AllowRequest>>,
    /// How many of those the latest attempt has sent.
    sent: usize,
    attempt: u64,
}

#[derive(Clone)]
struct Requests(Arc<Mutex<Ledger>>);

impl Requests {
    /// Starts again from the oldest request that has no answer. Earlier attempts send no more.
    fn attempt(self) -> Attempt {
        let mut ledger = self.0.lock();
        (ledger.sent, ledger.attempt) = (0, ledger.attempt + 1);
        Attempt { number: ledger.attempt, requests: self.clone() }
    }

    fn answered(&self) {
        let mut ledger = self.0.lock();
        ledger.unanswered.pop_front();
        ledger.sent = ledger.sent.saturating_sub(1);
    }
}

/// What one stream sends.
struct Attempt {
    requests: Requests,
    number: u64,
}

impl Stream for Attempt {
    type Item = Box<AllowRequest>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Box<AllowRequest>>> {
        let ledger = &mut *self.requests.0.lock();
        if ledger.attempt != self.number {
            return Poll::Ready(None);
        }
        if ledger.sent == ledger.unanswered.len() {
            let next = ready!(ledger.source.as_mut().poll_next(cx));
            ledger.unanswered.extend(next);
        }
        let next = ledger.unanswered.get(ledger.sent).cloned();
        ledger.sent += usize::from(next.is_some());
        Poll::Ready(next)
    }
}

struct Opened {
    answers: Streaming<Box<AllowResponse>>,
    /// Whose turn it was among the client's daemons.
    turn: usize,
}

async fn open(client: Client, requests: Requests) -> Result<Opened, Error> {
    let (client, requests) = (&client, &requests);
    let attempt = |turn| async move {
        let open = async |mut stub: LimiterClient<_>, it: tonic::Request<Requests>| {
            stub.allow_stream(it.map(Requests::attempt)).await
        };
        let answers = client.send(turn, requests, &open).await?;
        Ok(Opened { answers, turn: client.daemons.turn(Route::Kept).unwrap_or(turn) })
    };
    // Only the latest attempt is fed requests, so two cannot run side by side.
    client.persist(Route::Kept, WhenSlow::Wait, attempt).await
}

struct Answers {
    client: Client,
    requests: Requests,
    state: State,
    /// When the stream broke, if requests have waited for an answer ever since.
    broken_since: Option<Instant>,
}

enum State {
    Open(Box<Opened>),
    Reopening(Pin<Box<dyn Future<Output = Result<Opened, Error>> + Send>>),
    Failed,
}

impl Answers {
    /// What comes after the stream with the daemon of this `turn` has ended in `status`.
    fn after(&mut self, turn: usize, status: &Status) -> Result<State, Error> {
        let reopening = open(self.client.clone(), self.requests.clone());
        if is_resumable(status) {
            return Ok(State::Reopening(Box::pin(reopening)));
        }
        let error = self.client.failed(turn, status);
        self.broken_since.take_if(|_| self.requests.0.lock().unanswered.is_empty());
        let is_late =
            self.broken_since.get_or_insert_with(Instant::now).elapsed() > self.client.timeout;
        if !self.client.retries || error.kind() != ErrorKind::Unavailable || is_late {
            return Err(error);
        }
        Ok(State::Reopening(Box::pin(async {
            tokio::time::sleep(PAUSES[0]).await;
            reopening.await
        })))
    }
}

impl Stream for Answers {
    type Item = Result<Decision, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            let next = match &mut this.state {
                State::Open(opened) => match ready!(Pin::new(&mut opened.answers).poll_next(cx)) {
                    Some(Ok(answer)) => {
                        this.requests.answered();
                        this.broken_since = None;
                        return Poll::Ready(Some(Ok(decision(*answer))));
                    }
                    Some(Err(status)) => {
                        let turn = opened.turn;
                        this.after(turn, &status)
                    }
                    None => return Poll::Ready(None),
                },
                State::Reopening(opening) => {
                    ready!(opening.as_mut().poll(cx)).map(|opened| State::Open(Box::new(opened)))
                }
                State::Failed => return Poll::Ready(None),
            };
            match next {
                Ok(state) => this.state = state,
                Err(error) => {
                    this.state = State::Failed;
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
    }
}
