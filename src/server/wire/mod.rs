//! One connection of the gRPC port, straight on `h2`: its handshake, its calls and its end.

mod call;
pub(super) mod deadline;
mod filter;
pub(super) mod framing;
mod input;
mod not_grpc;
mod output;

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use filter::Filtered;
use futures_util::FutureExt;
use h2::server::{Builder, Connection};
use h2::{Ping, PingPong};
use limiter_store::Author;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Limits;
use super::budget::{Account, Chunk};
use super::ending::Ending;
use super::listener::{Io, Port};
use super::newcomers::Newcomer;
use super::router::Router;
use super::tls::subject;
use crate::auth::Peer;

pub(super) const MAX_STREAMS: u32 = 4096;
/// A client holds back its calls while it has no stream for them, so waiters must not take them all.
pub(super) const MAX_WAITING_STREAMS: usize = MAX_STREAMS as usize - 1024;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// What a client may send ahead on one stream, and on all of them together. A stream that is not
/// being read holds one window, so it takes sixteen of them to stall their connection.
pub(super) const STREAM_WINDOW: u32 = 256 << 10;
pub(super) const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;
/// The answers that may wait for a slow reader on one stream.
pub(super) const SEND_BUFFER: usize = 64 << 10;
/// How long open streams are still served once their connection has been told to go away. They have
/// no end of their own to wait for.
const STREAM_GRACE: Duration = Duration::from_secs(1);
/// How long a drained connection waits for its client to close first.
const LINGER: Duration = Duration::from_secs(1);

/// What the calls of one connection share.
struct Shared {
    router: Arc<Router>,
    peer: Peer,
    account: Arc<Account>,
    ending: Ending,
}

pub(super) async fn serve(
    mut stream: Box<dyn Io>,
    mut peer: Author,
    router: Arc<Router>,
    draining: CancellationToken,
    newcomer: Arc<Newcomer>,
) -> anyhow::Result<()> {
    let limits = router.server.limits;
    if let Some(tls) = &router.server.tls {
        let handshake = tls.acceptor(Port::Grpc).accept(stream);
        let Some(secured) = draining.run_until_cancelled(handshake).await else { return Ok(()) };
        let secured = secured?;
        (peer.subject, stream) = (subject(&secured), Box::new(secured) as _);
    }
    let mut start = [0; not_grpc::HTTP2_START.len()];
    draining.run_until_cancelled(stream.read_exact(&mut start)).await.transpose()?;
    if start != not_grpc::HTTP2_START && !draining.is_cancelled() {
        stream.write_all(not_grpc::http1_refusal().as_bytes()).await?;
        stream.shutdown().await?;
        return linger(stream).await;
    }
    let handshake = settings().handshake(Filtered::new(&start, &mut stream));
    let Some(connection) = draining.run_until_cancelled(handshake).await else { return Ok(()) };
    let mut connection = connection?;
    newcomer.has_spoken();

    let account =
        Account::open(router.server.budget.clone(), Semaphore::new(MAX_WAITING_STREAMS).into());
    let shared =
        Arc::new(Shared { router, peer: peer.into(), account, ending: Ending::new(draining) });
    let pings = connection.ping_pong().ok_or_else(|| anyhow::anyhow!("cannot ping"))?;
    tokio::select! {
        // An answer to a ping that has arrived must be read before the ping counts as lost.
        biased;
        served = serve_calls(connection, &shared) => served?,
        Err(silent) = keep_alive(pings, limits) => return Err(silent),
    }
    linger(stream).await
}

/// Closing while the client still sends would reset the connection, and lose it the last answers.
async fn linger(mut stream: Box<dyn Io>) -> anyhow::Result<()> {
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    Ok(())
}

fn settings() -> Builder {
    let mut settings = Builder::new();
    settings
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER)
        // Callers give up on calls whenever a deadline passes, and that must not cost them the rest.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize);
    settings
}

/// Serves until the client closes. At shutdown or at its age, the connection is asked to.
async fn serve_calls(
    mut connection: Connection<impl Io, Chunk>,
    shared: &Arc<Shared>,
) -> Result<(), h2::Error> {
    let limits = shared.router.server.limits;
    tokio::select! {
        biased;
        closed = accept(&mut connection, shared) => return closed,
        () = shared.ending.shutdown() => {}
        () = grown_old(limits.pick_age()) => {}
    }
    connection.graceful_shutdown();
    match timeout(STREAM_GRACE.min(limits.drain / 2), accept(&mut connection, shared)).await {
        Ok(closed) => closed,
        Err(_) => {
            shared.ending.end_streams();
            accept(&mut connection, shared).await
        }
    }
}

async fn accept(
    connection: &mut Connection<impl Io, Chunk>,
    shared: &Arc<Shared>,
) -> Result<(), h2::Error> {
    let mut arrived = Vec::new();
    poll_fn(|cx| {
        // Each turn of this loop writes what has been answered, so answers wait to go out together.
        while let Poll::Ready(next) = connection.poll_accept(cx) {
            let Some((request, respond)) = next.transpose()? else { return Poll::Ready(Ok(())) };
            arrived.extend(call::start(shared, request, respond));
        }
        // Most are answered at once, which saves them a task. An answer wakes this task again.
        for mut call in arrived.drain(..) {
            if call.as_mut().now_or_never().is_none() {
                tokio::spawn(call);
            }
        }
        Poll::Pending
    })
    .await
}

async fn grown_old(age: Option<Duration>) {
    match age {
        Some(age) => sleep(age).await,
        None => pending().await,
    }
}

/// Fails when a ping goes unanswered. Busy clients are pinged too, since one can go on sending when
/// it has stopped reading.
async fn keep_alive(mut pings: PingPong, limits: Limits) -> anyhow::Result<Infallible> {
    loop {
        sleep(limits.keep_alive).await;
        timeout(limits.patience(), pings.ping(Ping::opaque())).await??;
    }
}

#[cfg(test)]
mod tests;
