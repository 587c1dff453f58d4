//! Closing a connection so that its client gets the last answer.
//!
//! To close while a client still sends resets the connection. A proxy would then take a denial, or a
//! refusal of oversized headers, for a limiter that is down, and might let the request pass.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::server::listener::Io;

/// A stream whose shutdown drops what arrives until the client has closed too. That has no deadline here.
pub(super) struct Lingering {
    stream: Box<dyn Io>,
    is_shut: bool,
}

impl Lingering {
    pub(super) fn new(stream: Box<dyn Io>) -> Self {
        Self { stream, is_shut: false }
    }

    fn stream(self: Pin<&mut Self>) -> Pin<&mut dyn Io> {
        Pin::new(&mut *self.get_mut().stream)
    }
}

impl AsyncRead for Lingering {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, buf)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match bufs {
            // A check's answer is one piece, for which the kernel has a shorter way.
            [buf] => self.stream().poll_write(cx, buf),
            _ => self.stream().poll_write_vectored(cx, bufs),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if !self.is_shut {
            ready!(self.as_mut().stream().poll_shutdown(cx))?;
            self.is_shut = true;
        }
        let mut dropped = [0; 8 << 10];
        loop {
            let mut dropped = ReadBuf::new(&mut dropped);
            ready!(self.as_mut().poll_read(cx, &mut dropped))?;
            if dropped.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}
