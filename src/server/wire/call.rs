//! One call: from its headers to its method, and from there to its answer.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use h2::RecvStream;
use http::{Request, Response};
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::body::Body;

use super::Shared;
use super::deadline::Deadline;
use super::framing::sole_message;
use super::input::Input;
use super::output::{self, Chunk, Respond};
use crate::server::router::{ENCODING, Method};

struct Call {
    shared: Arc<Shared>,
    method: Arc<Method>,
    /// Such a call is left to tonic even if the encoding is `identity`. That lets tests and benchmarks
    /// compare the two ways in one daemon.
    names_encoding: bool,
    deadline: Deadline,
    respond: Respond,
}

enum Answer {
    Direct(Bytes),
    Tonic(Response<Body>),
}

/// The headers are dropped here, so a call that waits holds none of them.
pub(super) fn start(shared: &Arc<Shared>, request: Request<RecvStream>, mut respond: Respond) {
    let (head, body) = request.into_parts();
    let admitted = shared.router.route(&head).and_then(|method| {
        Ok((method.clone(), Deadline::of(&head.headers)?, Input::open(body, shared)?))
    });
    match admitted {
        Ok((method, deadline, input)) => {
            let names_encoding = head.headers.contains_key(ENCODING);
            let call = Call { shared: shared.clone(), method, names_encoding, deadline, respond };
            match call.method.takes_stream {
                true => tokio::spawn(call.answer_stream(input)),
                false => tokio::spawn(call.answer_message(input)),
            };
        }
        Err(refusal) => _ = output::refuse(&mut respond, refusal),
    }
}

impl Call {
    async fn answer_message(mut self, input: Input) -> Result<(), h2::Error> {
        let (shared, method) = (&self.shared, &self.method);
        let work = async {
            let (body, _held) = input.into_body().await?;
            // A body that is anything but one plain message is tonic's to refuse.
            let direct = method.direct.as_ref().filter(|_| !self.names_encoding);
            Ok(match direct.zip(sole_message(&body)) {
                Some((direct, message)) => Answer::Direct(direct.answer(message).await?),
                None => Answer::Tonic(
                    ask_tonic(shared, method, Body::new(Full::new(body.freeze()))).await,
                ),
            })
        };
        let answer = self.deadline.run(work, |cx| self.respond.poll_reset(cx)).await;
        self.send(answer.flatten()).await
    }

    async fn answer_stream(mut self, input: Input) -> Result<(), h2::Error> {
        let (shared, (messages, taken)) = (self.shared.clone(), mpsc::channel(1));
        let read = async {
            let mut input = input;
            let outcome = tokio::select! {
                biased;
                end = shared.ending.of_streams() => Err(end),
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
            let response = ask_tonic(&self.shared, &self.method, body).await;
            self.send(Ok(Answer::Tonic(response))).await
        };
        let mut answer = std::pin::pin!(answer);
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
            // Boxed, or its size would slow every direct call.
            Ok(Answer::Tonic(response)) => {
                Box::pin(output::relay(respond, response, &mut self.deadline, account)).await
            }
            Err(status) => output::refuse(respond, status),
        }
    }
}

async fn ask_tonic(shared: &Shared, method: &Method, body: Body) -> Response<Body> {
    let mut request = Request::new(body);
    *request.uri_mut() = method.path.clone();
    request.extensions_mut().insert(shared.peer.clone());
    request.extensions_mut().insert(shared.ending.clone());
    let Ok(response) = (method.tonic)(request).await;
    response
}
