//! One call: from its headers to its method, and from there to its answer.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use h2::RecvStream;
use http::{Request, Response};
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::body::Body;

use super::deadline::Deadline;
use super::framing::sole_message;
use super::input::Input;
use super::output::{self, Respond};
use super::{Shared, not_grpc};
use crate::auth::Caller;
use crate::server::budget::Chunk;
use crate::server::ending::resumable;
use crate::server::router::{ENCODING, Method};
use crate::service::{ACCOUNT, DEADLINE};

struct Call {
    shared: Arc<Shared>,
    method: Arc<Method>,
    /// A call that names its encoding is left to tonic, even if that is `identity`. That lets tests and
    /// benchmarks compare the two ways in one daemon.
    is_direct: bool,
    caller: Caller,
    deadline: Deadline,
    respond: Respond,
}

enum Answer {
    Direct(Bytes),
    /// Boxed, like all that only a handler needs, or its size would slow every direct call.
    FromHandler(Box<Response<Body>>),
}

/// A call of a direct method is returned, for the connection to run. Any other gets a task of its own.
///
/// The headers are dropped here, so a call that waits holds none of them.
pub(super) fn start(
    shared: &Arc<Shared>,
    request: Request<RecvStream>,
    mut respond: Respond,
) -> Option<BoxFuture<'static, Result<(), h2::Error>>> {
    if let Some(refusal) = not_grpc::refusal(&request) {
        _ = respond.send_response(refusal, true);
        return None;
    }
    let headers = request.headers();
    let is_plain = !headers.contains_key(ENCODING);
    let routed = shared.router.route(request.uri().path(), headers, &shared.peer);
    let admitted =
        routed.and_then(|(method, caller)| Ok((method.clone(), caller, Deadline::of(headers)?)));
    match admitted.and_then(|it| Ok((it, Input::open(request.into_body(), shared)?))) {
        Ok(((method, caller, deadline), input)) => {
            let is_direct = is_plain && method.direct.is_some();
            let call =
                Call { shared: shared.clone(), method, is_direct, caller, deadline, respond };
            match (is_direct, call.method.takes_stream) {
                (true, _) => return Some(Box::pin(call.answer_message(input))),
                (false, false) => tokio::spawn(call.answer_message(input)),
                (false, true) => tokio::spawn(call.answer_stream(input)),
            };
        }
        Err(refusal) => _ = output::refuse(&mut respond, refusal),
    }
    None
}

impl Call {
    #[expect(
        clippy::manual_async_fn,
        reason = "an async fn would hold two copies of `self` for every waiter"
    )]
    fn answer_message(mut self, input: Input) -> impl Future<Output = Result<(), h2::Error>> {
        async move {
            let (shared, method, caller) = (&self.shared, &self.method, &self.caller);
            let work = async {
                let (body, _held) = input.into_body().await?;
                // A body that is anything but one plain message is tonic's to refuse.
                let body = match method.direct.as_ref().filter(|_| self.is_direct) {
                    Some(direct) => match sole_message(body.freeze()) {
                        Ok(message) => {
                            return direct.answer(caller, message).await.map(Answer::Direct);
                        }
                        Err(body) => body,
                    },
                    None => body.freeze(),
                };
                Ok(ask_handler(shared, method, caller, Body::new(Full::new(body))).await)
            };
            let work =
                DEADLINE.scope(self.deadline.moment(), ACCOUNT.scope(shared.account.clone(), work));
            let answer = self.deadline.run(pin!(work), |cx| self.respond.poll_reset(cx)).await;
            self.send(answer.flatten()).await
        }
    }

    async fn answer_stream(mut self, input: Input) -> Result<(), h2::Error> {
        let (shared, (messages, taken)) = (self.shared.clone(), mpsc::channel(1));
        // An admin call sends a file, which has an end of its own to wait for.
        let (is_endless, caller) = (!self.method.is_admin(), self.caller.clone());
        let read = async {
            let mut input = input;
            let outcome = tokio::select! {
                biased;
                end = shared.ending.of_streams(), if is_endless => Err(end),
                end = caller.revoked() => Err(resumable(end)),
                outcome = input.forward(&messages) => outcome,
            };
            drop(input);
            // The service ends on it, after it has answered all that it was given.
            if let Err(status) = outcome {
                _ = messages.send(Err(status)).await;
            }
            drop(messages);
        };
        let answer = async {
            let body = Body::new(StreamBody::new(ReceiverStream::new(taken).map_ok(Frame::data)));
            let answer = ask_handler(&self.shared, &self.method, &self.caller, body).await;
            self.send(Ok(answer)).await
        };
        let mut answer = pin!(answer);
        tokio::select! {
            biased;
            () = read => answer.await,
            sent = &mut answer => sent,
        }
    }

    async fn send(&mut self, answer: Result<Answer, Status>) -> Result<(), h2::Error> {
        let (respond, account) = (&mut self.respond, &self.shared.account);
        match answer {
            Ok(Answer::Direct(message)) => {
                output::send_message(respond, Chunk::new(message, account))
            }
            Ok(Answer::FromHandler(response)) => {
                Box::pin(output::relay(respond, *response, &mut self.deadline, account)).await
            }
            Err(status) => output::refuse(respond, status),
        }
    }
}

fn ask_handler(
    shared: &Shared,
    method: &Method,
    caller: &Caller,
    body: Body,
) -> impl Future<Output = Answer> {
    let mut request = method.request(body, caller.clone());
    request.extensions_mut().insert(shared.ending.clone());
    (method.handler)(request).map(|Ok(response)| Answer::FromHandler(Box::new(response)))
}
