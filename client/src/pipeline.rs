use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{Client, Decision, Error, ErrorKind, Reason, Request};

/// The requests that may wait to be sent, and again those that may wait for an answer.
const DEPTH: usize = 1024;
/// Far above what the daemon accepts, and far below a message that would end the shared stream.
const MAX_TEXT_BYTES: usize = 64 * 1024;

type Reply = oneshot::Sender<Result<Decision, Error>>;

/// Lets many tasks each await their own `allow` over one shared stream, which costs far less than
/// a call each. Clones share the stream.
///
/// If the stream breaks, the requests on it fail and are not resent; the next one opens another.
/// One that the daemon ends in good order is replaced with no error.
#[derive(Clone, Debug)]
pub struct Pipeline {
    queue: mpsc::Sender<(Request, Reply)>,
    client: Client,
}

impl Client {
    /// Starts a [`Pipeline`] on this connection. It must be called inside a tokio runtime.
    pub fn pipeline(&self) -> Pipeline {
        let (queue, waiting) = mpsc::channel(DEPTH);
        tokio::spawn(drive(self.clone(), waiting));
        Pipeline { queue, client: self.clone() }
    }
}

impl Pipeline {
    /// As [`Client::allow`]. Time spent waiting for room in the queue counts towards the deadline.
    /// A request that is dropped or late before it is sent is never sent.
    pub async fn allow(&self, request: impl Into<Request>) -> Result<Decision, Error> {
        let request: Request = request.into();
        if request.0.key.len() + request.0.policy.len() > MAX_TEXT_BYTES {
            let message = "key must be 1 to 1024 bytes, and policy up to 128";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let exchange = async {
            let (reply, answer) = oneshot::channel();
            self.queue.send((request, reply)).await.map_err(|_| ended())?;
            answer.await.map_err(|_| ended())?
        };
        let timed = tokio::time::timeout(self.client.timeout, exchange);
        let decision = timed.await.map_err(|_| self.client.late())??;
        match decision.reason {
            Some(Reason::Invalid) => Err(Error::new(ErrorKind::InvalidArgument, decision.message)),
            Some(Reason::UnknownPolicy) => Err(Error::new(ErrorKind::NotFound, decision.message)),
            _ => Ok(decision),
        }
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Unavailable, "the stream to limiterd ended")
}

/// Opens one stream after another, until the last `Pipeline` is dropped.
async fn drive(client: Client, mut waiting: mpsc::Receiver<(Request, Reply)>) {
    let mut taken = Vec::new();
    while waiting.recv_many(&mut taken, DEPTH).await > 0 {
        // Answers come in the order of the requests. A caller that has gone keeps its place here,
        // and no place outlives its stream, so nobody is handed another's answer.
        let mut sent = VecDeque::<Reply>::new();
        let (outbound, requests) = mpsc::unbounded_channel();
        let error = match client.allow_stream(UnboundedReceiverStream::new(requests)).await {
            Err(error) => error,
            Ok(mut answers) => loop {
                for (request, reply) in taken.drain(..).filter(|(_, reply)| !reply.is_closed()) {
                    _ = outbound.send(request);
                    sent.push_back(reply);
                }
                let room = DEPTH - sent.len();
                tokio::select! {
                    biased;
                    answer = answers.next() => match answer {
                        Some(Ok(decision)) => if let Some(reply) = sent.pop_front() {
                            _ = reply.send(Ok(decision));
                        },
                        Some(Err(error)) => break error,
                        None => break ended(),
                    },
                    count = waiting.recv_many(&mut taken, room), if room > 0 => if count == 0 {
                        return;
                    },
                }
            },
        };
        for reply in sent.into_iter().chain(taken.drain(..).map(|(_, reply)| reply)) {
            _ = reply.send(Err(error.clone()));
        }
    }
}
