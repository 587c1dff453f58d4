//! Sends a call's answer. An `h2` error here means that the caller has gone, so nobody is told of it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use h2::SendStream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::BodyExt;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;

use super::deadline::Deadline;
use super::framing;
use crate::server::budget::{Account, Chunk};

pub(super) type Respond = h2::server::SendResponse<Chunk>;

pub(super) fn refuse(respond: &mut Respond, status: Status) -> Result<(), h2::Error> {
    respond.send_response(status.into_http(), true).map(drop)
}

/// Answers with one framed message.
pub(super) fn send_message(respond: &mut Respond, message: Chunk) -> Result<(), h2::Error> {
    let (mut head, mut trailers) = (Response::new(()), HeaderMap::new());
    head.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
    let mut stream = respond.send_response(head, false)?;
    stream.send_data(message, false)?;
    stream.send_trailers(trailers)
}

/// Passes on a handler's answer, which is produced only as the client makes room for it.
pub(super) async fn relay(
    respond: &mut Respond,
    response: Response<Body>,
    deadline: &mut Deadline,
    account: &Arc<Account>,
) -> Result<(), h2::Error> {
    let (head, mut body) = response.into_parts();
    let is_refusal = head.headers.contains_key(Status::GRPC_STATUS);
    let mut stream = respond.send_response(Response::from_parts(head, ()), is_refusal)?;
    if is_refusal {
        return Ok(());
    }
    let status = loop {
        let next = deadline.run(pin!(body.frame()), |cx| stream.poll_reset(cx)).await;
        match next.and_then(Option::transpose).map(|frame| frame.map(|it| it.into_data())) {
            Ok(Some(Ok(bytes))) => send_chunk(&mut stream, Chunk::new(bytes, account)).await?,
            Ok(Some(Err(last))) => {
                return stream.send_trailers(last.into_trailers().unwrap_or_default());
            }
            Ok(None) => break Status::internal("the answer has no status"),
            Err(status) => break status,
        }
    };
    stream.send_trailers(framing::trailers(&status))
}

/// Room is asked for only with a chunk in hand. Else an idle stream would keep some from the others.
async fn send_chunk(stream: &mut SendStream<Chunk>, chunk: Chunk) -> Result<(), h2::Error> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|cx| stream.poll_capacity(cx)).await.ok_or(h2::Reason::CANCEL)??;
    }
    stream.send_data(chunk, false)
}
