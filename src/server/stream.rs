//! `AllowStream`, without tonic. It decodes, decides and encodes a few hundred requests at a time, where tonic
//! would hand each one on by itself. The `stream` benchmark is 1.3 times as fast that way.
//!
//! Requests are read only when the transport asks for answers, which it does only while the client has room for
//! them. That is all the back-pressure there needs to be.

use std::collections::VecDeque;
use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use http::Response;
use http::header::CONTENT_TYPE;
use hyper::body::{Body as _, Frame};
use limiter_client::proto::AllowRequest;
use limiter_core::Error;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;

use super::ending::resumable;
use super::router::Handler;
use super::wire::framing::{add_frame, first_message, trailers};
use crate::auth::Caller;
use crate::grpc::codec::decode_onto;
use crate::grpc::{GrpcService, open, status};

/// The most requests that are decided at a time. Other connections then get a turn.
const CHUNK: usize = 768;
/// The requests that may be waiting on a shared store.
const MAX_UNANSWERED: usize = 4096;
/// For sizing buffers: a short request, and an answer with no headers.
const REQUEST_BYTES: usize = 16;
const ANSWER_BYTES: usize = 64;

pub(super) fn handler(api: GrpcService) -> Handler {
    let api = Arc::new(api);
    Arc::new(move |request| {
        let (caller, body) = match open(tonic::Request::from_http(request)) {
            Ok((caller, body)) => (Arc::new(caller), body),
            Err(refusal) => return Box::pin(ready(Ok(status(refusal).into_http()))),
        };
        let (api, inbound, deciding) =
            (api.clone(), Inbound::Open(body, Bytes::new()), VecDeque::new());
        let answers = Answers { api, caller, inbound, deciding, unanswered: 0, must_yield: false };
        let mut response = Response::new(Body::new(answers));
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        Box::pin(ready(Ok(response)))
    })
}

/// From memory, these are ready at once.
type FramedAnswers = MaybeDone<BoxFuture<'static, Result<Bytes, Error>>>;

struct Answers {
    api: Arc<GrpcService>,
    caller: Arc<Caller>,
    inbound: Inbound,
    /// Each chunk's number of requests, and its answers.
    deciding: VecDeque<(usize, FramedAnswers)>,
    unanswered: usize,
    must_yield: bool,
}

enum Inbound {
    /// The body, which comes in pieces of whole messages, and what is left of the latest piece.
    Open(Body, Bytes),
    /// The status to end on, once all that was read has been answered.
    Closed(Status),
}

impl Inbound {
    /// Adds requests that have arrived, up to `most`. It fails with the status that ends the stream.
    fn read(
        &mut self,
        most: usize,
        requests: &mut Vec<AllowRequest>,
        cx: &mut Context,
    ) -> Result<(), Status> {
        let Self::Open(body, piece) = self else { return Ok(()) };
        if piece.is_empty()
            && most > 0
            && let Poll::Ready(frame) = Pin::new(body).poll_frame(cx)
        {
            *piece = frame.ok_or_else(|| Status::ok(""))??.into_data().unwrap_or_default();
        }
        requests.reserve(most.min(piece.len() / REQUEST_BYTES));
        while !piece.is_empty() && requests.len() < most {
            let (message, framed_length) = first_message(piece)?;
            decode_onto(requests, message)?;
            piece.advance(framed_length);
        }
        if piece.is_empty() {
            // An idle stream must not keep the memory of its last piece.
            *piece = Bytes::new();
        }
        Ok(())
    }
}

impl Answers {
    /// The service would refuse a whole chunk for one request outside the scope. Cutting the chunk there gets those
    /// before it answered, however the bytes happened to arrive.
    fn keep_permitted(&self, requests: &mut Vec<AllowRequest>) -> Result<(), Status> {
        self.caller.check_current().inspect_err(|_| requests.clear()).map_err(resumable)?;
        let Some(at) = requests.iter().position(|it| !self.caller.has_policy(&it.policy)) else {
            return Ok(());
        };
        self.caller.check_policy(&requests.split_off(at)[0].policy).map_err(status)
    }

    /// Starts on the requests that have arrived. Returns whether there were any.
    fn start_chunk(&mut self, cx: &mut Context) -> bool {
        let mut requests = Vec::new();
        if let Err(end) =
            self.inbound.read(CHUNK.min(MAX_UNANSWERED - self.unanswered), &mut requests, cx)
        {
            self.inbound = Inbound::Closed(end);
        }
        if let Err(end) = self.keep_permitted(&mut requests) {
            self.inbound = Inbound::Closed(end);
        }
        let (api, caller, count) = (self.api.clone(), self.caller.clone(), requests.len());
        if count == 0 {
            return false;
        }
        let deciding = async move {
            let mut framed = Vec::with_capacity(count * ANSWER_BYTES);
            api.allow_each(&caller, &requests, |response| add_frame(response, &mut framed)).await?;
            Ok(framed.into())
        };
        // The first poll puts the requests in the store's queue, behind those of earlier chunks.
        let mut chunk = maybe_done(deciding.boxed());
        _ = chunk.poll_unpin(cx);
        self.deciding.push_back((count, chunk));
        self.unanswered += count;
        true
    }
}

impl hyper::body::Body for Answers {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if std::mem::take(&mut self.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            let Self { deciding, unanswered, must_yield, .. } = &mut *self;
            if let Some((count, chunk)) = deciding.front_mut()
                && chunk.poll_unpin(cx).is_ready()
                && let Some(framed) = Pin::new(chunk).take_output()
            {
                (*unanswered, *must_yield) = (*unanswered - *count, true);
                deciding.pop_front();
                return Poll::Ready(Some(framed.map(Frame::data).map_err(status)));
            }
            if !self.start_chunk(cx) {
                return match &self.inbound {
                    Inbound::Closed(end) if self.deciding.is_empty() => {
                        Poll::Ready(Some(Ok(Frame::trailers(trailers(end)))))
                    }
                    _ => Poll::Pending,
                };
            }
        }
    }
}
