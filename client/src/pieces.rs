//! Admin calls whose request or answer comes in pieces. They may take minutes, so the deadline covers
//! only their start. After that, it is the connection's pings that find a daemon that has died.

use tokio_stream::{Stream, StreamExt};
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

use crate::daemons::Route;
use crate::proto::limiter_client::LimiterClient;
use crate::{Client, Error};

/// The size of a request's pieces.
pub(crate) const PIECE_BYTES: usize = 64 << 10;

impl Client {
    /// Makes a call that has no deadline, and is never sent again.
    pub(crate) async fn long_call<M, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        message: M,
        method: impl FnOnce(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T, Error> {
        let turn = self.daemons.turn(Route::Kept)?;
        let stub = self.daemons.at(turn).stub.clone();
        let response = method(stub, self.signed(message)).await;
        response.map(Response::into_inner).map_err(|status| self.failed(turn, &status))
    }

    /// Starts a call within the deadline, and gives the pieces of its answer.
    pub(crate) async fn call_for_pieces<M, T, F, C>(
        &self,
        message: M,
        method: C,
    ) -> Result<impl Stream<Item = Result<T, Error>> + use<M, T, F, C>, Error>
    where
        F: Future<Output = Result<Response<Streaming<T>>, Status>>,
        C: FnOnce(LimiterClient<Channel>, tonic::Request<M>) -> F,
    {
        let (client, turn) = (self.clone(), self.daemons.turn(Route::Kept)?);
        let pieces = self.in_time(Route::Kept, |_| self.long_call(message, method)).await?;
        Ok(pieces.map(move |piece| piece.map_err(|status| client.failed(turn, &status))))
    }
}
