//! One connection: its TLS handshake and its HTTP/2.

use std::io::Cursor;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::listener::Accepted;
use super::router::{Routed, Router};
use crate::grpc::Peer;

const MAX_STREAMS: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// What a client may send ahead on one stream, and on all of them together. A stream that is not
/// being read holds one window, so it takes sixteen of them to stall their connection.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;
/// The answers that may wait for a slow reader on one stream.
const SEND_BUFFER: usize = 64 << 10;
/// The longest that a ping may go unanswered.
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a drained connection waits for its client to close first.
const LINGER: Duration = Duration::from_secs(1);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Accepted {
    /// Puts the connection on the calling thread's runtime.
    pub(super) fn register(self) -> std::io::Result<(Box<dyn Io>, Peer)> {
        Ok(match self {
            Self::Tcp(it, peer) => {
                (Box::new(TcpStream::from_std(it)?), Peer(peer.to_string().into()))
            }
            Self::Unix(it) => (Box::new(UnixStream::from_std(it)?), Peer("unix".into())),
        })
    }
}

pub(super) async fn serve(
    accepted: Accepted,
    router: Arc<Router>,
    draining: CancellationToken,
) -> anyhow::Result<()> {
    let (mut stream, peer) = accepted.register()?;
    let keep_alive = router.server.limits.keep_alive;
    // Pings start only after the client's preface, so until then a deadline stands in for them.
    let handshake = timeout(keep_alive, async {
        if let Some(tls) = &router.server.tls {
            stream = Box::new(tls.acceptor().accept(stream).await?);
        }
        let mut preface = [0; 24];
        stream.read_exact(&mut preface).await?;
        let (reader, writer) = tokio::io::split(stream);
        std::io::Result::Ok(tokio::io::join(Cursor::new(preface).chain(reader), writer))
    });
    let Some(stream) = draining.run_until_cancelled(handshake).await else { return Ok(()) };
    let mut stream = stream??;

    let mut connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(keep_alive)
        .keep_alive_timeout(keep_alive.min(PING_TIMEOUT))
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(SEND_BUFFER)
        // Callers give up on calls whenever a deadline passes, and that must not cost them the rest.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(&mut stream), Routed(router, peer));
    if let Some(ended) = draining.run_until_cancelled(&mut connection).await {
        return Ok(ended?);
    }
    Pin::new(&mut connection).graceful_shutdown();
    connection.await?;
    // Closing while the client still sends would reset the connection, and lose it the last answers.
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    Ok(())
}
