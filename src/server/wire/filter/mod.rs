//! Takes `:authority`, and other headers that nothing here reads, out of requests before `h2` sees them.
//!
//! `h2` resets a call whose authority is not a URI's host and port, and has no setting for that. A patched
//! `h2` would not survive `cargo install`.
//!
//! Real clients send others: Envoy its cluster's name, and grpcio a socket's path or a list of
//! addresses. Leaving the authority out accepts them all. The other headers go only to save time.

mod fields;
mod frames;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use frames::Filter;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

/// A connection, from its first byte.
pub(super) struct Filtered<T> {
    client: T,
    filter: Filter,
    filtered: Vec<u8>,
}

impl<T> Filtered<T> {
    /// `start` is what has already been read from the `client`.
    pub(super) fn new(start: &[u8], client: T) -> Self {
        let (mut filter, mut filtered) = (Filter::new(), Vec::new());
        filter.push(start, &mut filtered);
        Self { client, filter, filtered }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Filtered<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Self { client, filter, filtered }, start) = (&mut *self, buf.filled().len());
        while filtered.is_empty() {
            // The caller's buffer is only borrowed for the read.
            ready!(Pin::new(&mut *client).poll_read(cx, buf))?;
            if buf.filled().len() == start {
                break;
            }
            let frames = filter.push(&buf.filled()[start..], filtered);
            buf.set_filled(start);
            shorten_turn(frames, cx);
        }
        let length = filtered.len().min(buf.remaining());
        buf.put_slice(filtered.drain(..length).as_slice());
        Poll::Ready(Ok(()))
    }
}

/// Makes a connection that reads many frames yield sooner, so that its calls can take them.
///
/// `h2` closes a connection that holds over about 8,000 small frames, and grpc-go and grpc-java send
/// one for each message of a stream. tokio gives a task 128 units a turn, so this ends it by 4,096.
fn shorten_turn(frames: usize, cx: &mut Context<'_>) {
    for _ in 0..frames / 32 {
        let Poll::Ready(unit) = coop::poll_proceed(cx) else { return };
        unit.made_progress();
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Filtered<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.client).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.client).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.client.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests;
