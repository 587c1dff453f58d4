//! Ends a connection's open streams, at shutdown and at `--max-connection-age`.

use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::metadata::MetadataValue;

/// A trailer that promises that nothing was counted for the requests that got no answer.
pub(super) const RESUMABLE: &str = "limiterd-resumable";

#[derive(Clone)]
pub(super) struct Ending {
    draining: CancellationToken,
    streams: CancellationToken,
}

impl Ending {
    pub(super) fn new(draining: CancellationToken) -> Self {
        Self { draining, streams: CancellationToken::new() }
    }

    /// Completes when the daemon starts to shut down.
    pub(super) async fn shutdown(&self) {
        self.draining.cancelled().await;
    }

    pub(super) fn end_streams(&self) {
        self.streams.cancel();
    }

    /// Completes when streams must stop taking requests, with the status to end on.
    pub(super) async fn of_streams(&self) -> Status {
        self.streams.cancelled().await;
        resumable(Status::unavailable(match self.draining.is_cancelled() {
            true => "the daemon is shutting down",
            false => "the connection has reached --max-connection-age",
        }))
    }
}

/// For a call that has answered all that it has counted: a stream that stops taking requests, or a waiter.
pub(crate) fn resumable(mut status: Status) -> Status {
    status.metadata_mut().insert(RESUMABLE, MetadataValue::from_static("true"));
    status
}
