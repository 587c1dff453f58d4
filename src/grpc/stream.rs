//! `AllowStream`.
//!
//! Requests are read only when the transport asks for answers, which it does only while the client
//! has room for them. That is all the back-pressure there needs to be.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::{FutureExt, Stream, StreamExt};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tonic::{Status, Streaming};

use super::{Service, convert, proto};
use crate::limiter::Outcome;
use crate::store::Answers;

/// The requests decided at a time: about 50 µs of work, after which other connections get a turn.
const CHUNK: usize = 256;
/// The requests that may be waiting on a shared store.
const MAX_UNANSWERED: usize = 4096;

pub(crate) struct Answering {
    service: Service,
    inbound: Inbound,
    end_streams: Pin<Box<WaitForCancellationFutureOwned>>,
    deciding: VecDeque<Chunk>,
    unanswered: usize,
    answers: std::vec::IntoIter<Outcome>,
    since_turn: usize,
}

enum Inbound {
    Open(Box<Streaming<proto::AllowRequest>>),
    /// With the error to end on, once all that was read has been answered.
    Closed(Option<Status>),
}

struct Chunk {
    requests: Vec<proto::AllowRequest>,
    started: Option<Instant>,
    answers: Answers,
}

impl Answering {
    pub(super) fn new(service: Service, requests: Streaming<proto::AllowRequest>) -> Self {
        Self {
            end_streams: Box::pin(service.end_streams.clone().cancelled_owned()),
            service,
            inbound: Inbound::Open(Box::new(requests)),
            deciding: VecDeque::new(),
            unanswered: 0,
            answers: Vec::new().into_iter(),
            since_turn: 0,
        }
    }

    /// Starts on the requests that have arrived. Returns whether there were any.
    fn start_chunk(&mut self, cx: &mut Context<'_>) -> bool {
        let mut requests = Vec::new();
        if matches!(self.inbound, Inbound::Open(_)) && self.end_streams.poll_unpin(cx).is_ready() {
            let status = Status::unavailable("the daemon is shutting down");
            self.inbound = Inbound::Closed(Some(status));
        }
        while let Inbound::Open(inbound) = &mut self.inbound
            && requests.len() < CHUNK.min(MAX_UNANSWERED - self.unanswered)
        {
            match inbound.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(request))) => requests.push(request),
                Poll::Ready(end) => self.inbound = Inbound::Closed(end.and_then(Result::err)),
                Poll::Pending => break,
            }
        }
        if requests.is_empty() {
            return false;
        }
        let started = self.service.recorder.start();
        let answers =
            self.service.store.run_each(requests.iter().map(|it| self.service.allow_call(it)));
        self.unanswered += requests.len();
        self.deciding.push_back(Chunk { requests, started, answers });
        true
    }

    fn poll_answers(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Vec<Outcome>, Status>>> {
        if self.since_turn >= CHUNK {
            self.since_turn = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            if let Some(chunk) = self.deciding.front_mut()
                && let Poll::Ready(outcomes) = chunk.answers.poll_unpin(cx)
            {
                self.service.record(chunk.started, &chunk.requests, &outcomes);
                self.deciding.pop_front();
                self.unanswered -= outcomes.len();
                self.since_turn += outcomes.len();
                return Poll::Ready(Some(Ok(outcomes)));
            }
            if !self.start_chunk(cx) {
                self.since_turn = 0;
                return match &mut self.inbound {
                    Inbound::Closed(error) if self.deciding.is_empty() => {
                        Poll::Ready(error.take().map(Err))
                    }
                    _ => Poll::Pending,
                };
            }
        }
    }
}

impl Stream for Answering {
    type Item = Result<proto::AllowResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(outcome) = self.answers.next() {
                return Poll::Ready(Some(Ok(convert::item_response(&outcome))));
            }
            match ready!(self.poll_answers(cx)?) {
                Some(outcomes) => self.answers = outcomes.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }
}
