//! Reads a call's request within the bounds on memory and time.
//!
//! Services get only whole messages, so all that is unfinished waits here, where it is counted.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use h2::RecvStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Status;

use super::Shared;
use super::deadline::{hung_up, late};
use super::framing::framed_length;
use crate::server::budget::{CALL_BYTES, Held};

/// How much of a stream's messages is handed over at a time.
const PIECE_BYTES: usize = 16 << 10;

pub(super) struct Input {
    body: RecvStream,
    buffer: BytesMut,
    held: Held,
    /// The time that a message may take to arrive.
    patience: Duration,
}

impl Input {
    pub(super) fn open(body: RecvStream, shared: &Shared) -> Result<Self, Status> {
        let mut held = shared.account.hold(0);
        held.try_resize(CALL_BYTES)?;
        let patience = shared.router.server.limits.patience();
        Ok(Self { body, buffer: BytesMut::new(), held, patience })
    }

    /// All that is sent to a method that takes one message. Keep the `Held` until it is answered.
    pub(super) async fn into_body(mut self) -> Result<(BytesMut, Held), Status> {
        // Most have arrived already, and need no timer.
        match self.read_body().now_or_never() {
            Some(outcome) => outcome?,
            None => {
                let patience = self.patience;
                Box::pin(timeout(patience, self.read_body()))
                    .await
                    .map_err(|_| late(patience))??;
            }
        }
        Ok((self.buffer, self.held))
    }

    /// Goes on from where it was last dropped.
    async fn read_body(&mut self) -> Result<(), Status> {
        while let Some(chunk) = self.body.data().await.transpose().map_err(|_| hung_up())? {
            self.buffer.extend_from_slice(&chunk);
            if framed_length(&self.buffer)?.is_some_and(|length| self.buffer.len() > length) {
                return Err(Status::internal("More than one request message."));
            }
            if self.body.is_end_stream() {
                break;
            }
            self.held.try_resize(CALL_BYTES + self.buffer.len())?;
            self.open_window(chunk.len())?;
        }
        self.held.try_resize(self.buffer.len())
    }

    /// Hands a stream's messages to `service` as it takes them, until the client has sent the last.
    ///
    /// What arrives is always read, so that it is counted. It is the client's window that is kept shut
    /// while whole messages wait.
    pub(super) async fn forward(
        &mut self,
        service: &mpsc::Sender<Result<Bytes, Status>>,
    ) -> Result<(), Status> {
        // The bytes of whole messages that will go next, and those not yet given back to the window.
        let (mut piece, mut unreleased) = (0, 0_usize);
        // A handler's buffer may grow to the largest piece, and tonic's never shrinks.
        let mut largest = 0;
        let (mut is_open, mut due) = (true, None);
        loop {
            self.held.try_resize(CALL_BYTES + self.buffer.len() + largest)?;
            piece = self.extend_piece(piece, is_open)?;
            let waiting = if piece > 0 { unreleased.min(self.buffer.len()) } else { 0 };
            self.open_window(unreleased - waiting)?;
            unreleased = waiting;
            let is_unfinished = piece == 0 && !self.buffer.is_empty();
            due = is_unfinished.then(|| due.unwrap_or_else(|| Instant::now() + self.patience));
            tokio::select! {
                biased;
                chunk = self.body.data(), if is_open => match chunk.transpose().map_err(|_| hung_up())? {
                    Some(chunk) => {
                        self.buffer.extend_from_slice(&chunk);
                        unreleased += chunk.len();
                    }
                    None => is_open = false,
                },
                room = service.reserve(), if piece > 0 => {
                    let Ok(room) = room else { return Ok(()) };
                    room.send(Ok(self.take(piece)));
                    (piece, largest) = (0, largest.max(piece));
                }
                () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => {
                    return Err(late(self.patience));
                }
                else => return Ok(()),
            }
        }
    }

    /// Adds the whole messages that follow the first `piece` bytes of the buffer.
    fn extend_piece(&self, mut piece: usize, is_open: bool) -> Result<usize, Status> {
        while piece < PIECE_BYTES {
            match framed_length(&self.buffer[piece..]) {
                Ok(Some(length)) if piece + length <= self.buffer.len() => piece += length,
                // The messages before a bad one are still answered.
                Err(oversized) if piece == 0 => return Err(oversized),
                // One that was cut short is for the handler to refuse.
                Ok(_) if !is_open => return Ok(self.buffer.len()),
                _ => break,
            }
        }
        Ok(piece)
    }

    fn open_window(&mut self, bytes: usize) -> Result<(), Status> {
        self.body.flow_control().release_capacity(bytes).map_err(|_| hung_up())
    }

    fn take(&mut self, piece: usize) -> Bytes {
        let piece = self.buffer.split_to(piece).freeze();
        if self.buffer.len() < PIECE_BYTES {
            // A short rest must not keep a large allocation alive.
            self.buffer = self.buffer[..].into();
        }
        piece
    }
}
