//! Making a long answer in pieces, no faster than its caller reads them.

use futures_util::{Stream, StreamExt, stream};
use limiter_core::Error;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

/// About the most that one piece should hold. The thread that sends it decides nothing meanwhile.
pub const PIECE_BYTES: usize = 64 << 10;

/// Where the pieces go. Sending fails once the caller has gone.
pub struct StreamSender<T>(mpsc::Sender<T>);

impl<T> StreamSender<T> {
    pub async fn send(&self, piece: T) -> Result<(), Error> {
        self.0.send(piece).await.map_err(|_| gone())
    }

    pub fn blocking_send(&self, piece: T) -> Result<(), Error> {
        self.0.blocking_send(piece).map_err(|_| gone())
    }
}

impl<T> Clone for StreamSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The pieces that `work` sends. They end in an error unless it has got to its end.
pub fn pieces_of<T: Send, F: Future<Output = Result<(), Error>> + Send + 'static>(
    work: impl FnOnce(StreamSender<T>) -> F,
) -> impl Stream<Item = Result<T, Error>> + Send {
    let (sender, pieces) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(work(StreamSender(sender))));
    let failure = stream::once(task)
        .filter_map(async |ended| ended.map_err(Error::cut_short).flatten().err().map(Err));
    ReceiverStream::new(pieces).map(Ok).chain(failure)
}

fn gone() -> Error {
    Error::cut_short("its caller has gone")
}
