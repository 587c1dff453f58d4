use std::collections::VecDeque;

use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::attempts::WhenSlow;
use crate::daemons::Route;
use crate::{Client, Decision, Error, ErrorKind, Request};

/// The requests that may wait to be sent, and again those that may wait for an answer.
const DEPTH: usize = 1024;
/// Far above what the daemon accepts, and far below a message that would end the shared stream.
const MAX_TEXT_BYTES: usize = 64 * 1024;
/// More can end it too.
const MAX_OPTIONS: usize = 16;

type Reply = oneshot::Sender<Result<Decision, Error>>;

/// Lets many tasks each await their own `allow` over one shared stream, which costs far less than
/// a call each. Clones share the stream.
///
/// If the stream breaks, the requests on it fail, unless the client [retries](crate::Builder::retry).
/// The next one opens another. One that the daemon ends in good order is replaced with no error.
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
    /// A request that is dropped or late before it is sent is never sent. One that may
    /// [wait](Request::max_wait) gets a call of its own.
    pub async fn allow(&self, request: impl Into<Request>) -> Result<Decision, Error> {
        let (client, request) = (&self.client, self.client.identified(request.into()));
        request.check_size()?;
        if request.0.max_wait_sec > 0.0 {
            return Box::pin(client.allow(request)).await;
        }
        let answer = match client.retries {
            true => {
                client
                    .persist(Route::Kept, WhenSlow::AskAnother, |_| self.exchange(request.clone()))
                    .await
            }
            false => client.in_time(Route::Kept, |_| self.exchange(request)).await,
        };
        let decision = answer.or_else(|error| client.unanswered(error))?;
        decision.check_for_mistake().map(|()| decision)
    }

    async fn exchange(&self, request: Request) -> Result<Decision, Error> {
        let (reply, answer) = oneshot::channel();
        self.queue.send((request, reply)).await.map_err(|_| ended())?;
        answer.await.map_err(|_| ended())?
    }
}

impl Request {
    pub(crate) fn check_size(&self) -> Result<(), Error> {
        if self.0.encoded_len() <= MAX_TEXT_BYTES && self.0.options.len() <= MAX_OPTIONS {
            return Ok(());
        }
        let message = "key must be 1 to 1024 bytes; policy, tier, priority and request_id up to 128; and options at \
                   most 16 of up to 256 bytes";
        Err(Error::new(ErrorKind::InvalidArgument, message))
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
        let error = tokio::select! {
            biased;
            carried = carry(&client, &mut waiting, &mut taken, &mut sent) => match carried {
                Ok(()) => return,
                Err(error) => error,
            },
            // A daemon that hangs never ends its stream.
            () = client.daemons.left() => ended(),
        };
        for reply in sent.into_iter().chain(taken.drain(..).map(|(_, reply)| reply)) {
            _ = reply.send(Err(error.clone()));
        }
    }
}

/// Runs one stream, until it fails or no `Pipeline` is left.
async fn carry(
    client: &Client,
    waiting: &mut mpsc::Receiver<(Request, Reply)>,
    taken: &mut Vec<(Request, Reply)>,
    sent: &mut VecDeque<Reply>,
) -> Result<(), Error> {
    let (outbound, requests) = mpsc::unbounded_channel();
    let mut answers = client.allow_stream(UnboundedReceiverStream::new(requests)).await?;
    loop {
        for (request, reply) in taken.drain(..).filter(|(_, reply)| !reply.is_closed()) {
            _ = outbound.send(request);
            sent.push_back(reply);
        }
        let room = DEPTH - sent.len();
        tokio::select! {
            biased;
            answer = answers.next() => {
                let decision = answer.ok_or_else(ended)??;
                if let Some(reply) = sent.pop_front() {
                    _ = reply.send(Ok(decision));
                }
            }
            count = waiting.recv_many(taken, room), if room > 0 => if count == 0 {
                return Ok(());
            },
        }
    }
}
