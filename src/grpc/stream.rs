//! `AllowStream`.
//!
//! Requests are read only when the transport asks for answers, which it does only while the client
//! has room for them. That is all the back-pressure there needs to be.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use futures_util::{FutureExt, Stream, StreamExt};
use limiter_core::Error;
use limiter_core::pipeline::Mode;
use limiter_core::step::Answer;
use tonic::{Status, Streaming};

use super::usage::allow_request;
use super::{GrpcService, convert, proto, status};
use crate::service::Service;

/// The requests decided at a time: about 50 µs of work, after which other connections get a turn.
const CHUNK: usize = 256;
/// The requests that may be waiting on a shared store.
const MAX_UNANSWERED: usize = 4096;

pub(crate) struct Answering {
    service: Arc<Service>,
    inbound: Inbound,
    deciding: VecDeque<Chunk>,
    unanswered: usize,
    /// The chunk that is being answered, and how many of its answers have been given.
    decided: Decided,
    given: usize,
    /// The answers given since other connections last had a turn.
    since_turn: usize,
}

enum Inbound {
    Open(Box<Streaming<proto::AllowRequest>>),
    /// With the error to end on, once all that was read has been answered.
    Closed(Option<Status>),
}

/// Requests that were started together. From memory their answers are ready at once.
type Chunk = MaybeDone<BoxFuture<'static, Result<Decided, Error>>>;

#[derive(Default)]
struct Decided {
    requests: Vec<proto::AllowRequest>,
    answers: Vec<Result<Answer, Error>>,
}

impl Answering {
    pub(super) fn new(grpc: &GrpcService, requests: Streaming<proto::AllowRequest>) -> Self {
        Self {
            service: Arc::new(grpc.service.clone()),
            inbound: Inbound::Open(Box::new(requests)),
            deciding: VecDeque::new(),
            unanswered: 0,
            decided: Decided::default(),
            given: 0,
            since_turn: 0,
        }
    }

    /// Starts on the requests that have arrived. Returns whether there were any.
    fn start_chunk(&mut self, cx: &mut Context<'_>) -> bool {
        let mut requests = Vec::new();
        while let Inbound::Open(inbound) = &mut self.inbound
            && requests.len() < CHUNK.min(MAX_UNANSWERED - self.unanswered)
        {
            match inbound.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(request))) => {
                    requests.push(request);
                }
                Poll::Ready(end) => self.inbound = Inbound::Closed(end.and_then(Result::err)),
                Poll::Pending => break,
            }
        }
        if requests.is_empty() {
            return false;
        }
        self.unanswered += requests.len();
        let service = self.service.clone();
        let deciding = async move {
            let batch = service
                .run(&requests.iter().map(allow_request).collect::<Vec<_>>(), Mode::Each)
                .await?;
            Ok(Decided { requests, answers: batch.answers })
        };
        // The first poll puts the requests in the store's queue, behind those of earlier chunks.
        let mut chunk = maybe_done(deciding.boxed());
        _ = chunk.poll_unpin(cx);
        self.deciding.push_back(chunk);
        true
    }

    fn poll_answers(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Decided, Status>>> {
        if self.since_turn >= CHUNK {
            self.since_turn = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            if let Some(chunk) = self.deciding.front_mut()
                && chunk.poll_unpin(cx).is_ready()
                && let Some(batch) = Pin::new(chunk).take_output()
            {
                self.deciding.pop_front();
                let batch = batch.map_err(status)?;
                self.unanswered -= batch.answers.len();
                self.since_turn += batch.answers.len();
                return Poll::Ready(Some(Ok(batch)));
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
            let Self { decided: Decided { requests, answers }, given, .. } = &mut *self;
            if let (Some(request), Some(answer)) = (requests.get(*given), answers.get(*given)) {
                *given += 1;
                return Poll::Ready(Some(Ok(convert::item_response(request, answer))));
            }
            // An idle stream must not keep its last chunk.
            (self.decided, self.given) = Default::default();
            match ready!(self.poll_answers(cx)?) {
                Some(decided) => self.decided = decided,
                None => return Poll::Ready(None),
            }
        }
    }
}
