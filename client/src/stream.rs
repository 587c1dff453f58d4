//! `AllowStream`, carried on across connections.
//!
//! A daemon that is shutting down, or whose connection has grown old, ends a stream with a promise
//! that it counted nothing for the requests that it did not answer. Those are kept, and sent again
//! on a new stream.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio_stream::{Stream, StreamExt};
use tonic::Streaming;

use crate::decision::decision;
use crate::proto::{AllowRequest, AllowResponse};
use crate::{Client, Decision, Error, Request};

/// The trailer that makes that promise.
const RESUMABLE: &str = "limiterd-resumable";

impl Client {
    /// Answers a stream of requests in order. The deadline is for opening it.
    ///
    /// If the daemon ends it in good order, as at `--max-connection-age`, it goes on over a new
    /// connection, and no request is lost or counted twice.
    pub async fn allow_stream<S: Stream<Item = Request> + Send + 'static>(
        &self,
        requests: S,
    ) -> Result<impl Stream<Item = Result<Decision, Error>> + Send + Unpin + use<S>, Error> {
        let requests = Requests(Arc::new(Mutex::new(Ledger {
            source: Box::pin(requests.fuse()),
            unanswered: VecDeque::new(),
            sent: 0,
            attempt: 0,
        })));
        let state = State::Open(Box::new(open(self.clone(), requests.clone()).await?));
        Ok(Answers { client: self.clone(), requests, state })
    }
}

struct Ledger {
    source: Pin<Box<dyn Stream<Item = Request> + Send>>,
    /// Taken from the source, oldest first.
    unanswered: VecDeque<AllowRequest>,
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
    type Item = AllowRequest;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<AllowRequest>> {
        let ledger = &mut *self.requests.0.lock();
        if ledger.attempt != self.number {
            return Poll::Ready(None);
        }
        if ledger.sent == ledger.unanswered.len() {
            let next = ready!(ledger.source.as_mut().poll_next(cx));
            ledger.unanswered.extend(next.map(|request| request.0));
        }
        let next = ledger.unanswered.get(ledger.sent).cloned();
        ledger.sent += usize::from(next.is_some());
        Poll::Ready(next)
    }
}

async fn open(client: Client, requests: Requests) -> Result<Streaming<AllowResponse>, Error> {
    client
        .call(requests, async |mut stub, it| stub.allow_stream(it.map(Requests::attempt)).await)
        .await
}

struct Answers {
    client: Client,
    requests: Requests,
    state: State,
}

enum State {
    Open(Box<Streaming<AllowResponse>>),
    Reopening(Pin<Box<dyn Future<Output = Result<Streaming<AllowResponse>, Error>> + Send>>),
    Failed,
}

impl Stream for Answers {
    type Item = Result<Decision, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { client, requests, state } = self.get_mut();
        let error = loop {
            *state = match state {
                State::Open(answers) => match ready!(Pin::new(answers).poll_next(cx)) {
                    Some(Ok(answer)) => {
                        requests.answered();
                        return Poll::Ready(Some(Ok(decision(answer))));
                    }
                    Some(Err(end)) if end.metadata().contains_key(RESUMABLE) => {
                        State::Reopening(Box::pin(open(client.clone(), requests.clone())))
                    }
                    Some(Err(status)) => break Error::from_status(&client.address, &status),
                    None => return Poll::Ready(None),
                },
                State::Reopening(opening) => match ready!(opening.as_mut().poll(cx)) {
                    Ok(answers) => State::Open(Box::new(answers)),
                    Err(error) => break error,
                },
                State::Failed => return Poll::Ready(None),
            };
        };
        *state = State::Failed;
        Poll::Ready(Some(Err(error)))
    }
}
