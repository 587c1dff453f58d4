//! `Allow` and `ShouldRateLimit` without tonic, whose layers cost more than all else that we do in
//! such a call. Only the way in differs: the decoding and the front doors are the same.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tonic::Status;
use tonic::server::Grpc;

use super::router::Handler;
use super::wire::framing::frame;
use crate::grpc::codec::{Codec, decode};
use crate::{envoy, grpc};

pub(super) trait Direct: Send + Sync {
    /// From an encoded request to its framed answer.
    fn answer(&self, message: Bytes) -> BoxFuture<'_, Result<Bytes, Status>>;
}

impl Direct for grpc::Front {
    fn answer(&self, message: Bytes) -> BoxFuture<'_, Result<Bytes, Status>> {
        Box::pin(async move { Ok(frame(&self.decide(&mut decode(message)?).await?)) })
    }
}

impl Direct for envoy::Front {
    fn answer(&self, message: Bytes) -> BoxFuture<'_, Result<Bytes, Status>> {
        Box::pin(async move { Ok(frame(&self.should_rate_limit(&decode(message)?).await?)) })
    }
}

/// The same method through tonic, for the calls that the direct way leaves to it.
pub(super) fn envoy_by_tonic(front: envoy::Front) -> Handler {
    Arc::new(move |request| {
        let front = front.clone();
        Box::pin(async move {
            let method = tower::service_fn(|request: tonic::Request<_>| {
                let (front, request) = (&front, request.into_inner());
                async move { Ok(tonic::Response::new(front.should_rate_limit(&request).await?)) }
            });
            Ok(Grpc::new(Codec::default()).unary(method, request).await)
        })
    })
}
