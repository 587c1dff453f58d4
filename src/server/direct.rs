//! `Allow` and `ShouldRateLimit` without tonic, whose layers cost more than all else that we do in
//! such a call. Only the way in differs: the decoding and the services are the same.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tonic::Status;
use tonic::server::Grpc;

use super::router::Handler;
use super::wire::framing::frame;
use crate::auth::Caller;
use crate::envoy::EnvoyService;
use crate::grpc::codec::{Codec, decode};
use crate::grpc::{GrpcService, open, status};

pub(super) trait Direct: Send + Sync {
    /// From an encoded request to its framed answer.
    fn answer<'a>(
        &'a self,
        caller: &'a Caller,
        message: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Status>>;
}

impl Direct for GrpcService {
    fn answer<'a>(
        &'a self,
        caller: &'a Caller,
        message: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Status>> {
        Box::pin(async move {
            let message = decode(message)?;
            Ok(frame(&self.allow_one(caller, &message).await.map_err(status)?))
        })
    }
}

impl Direct for EnvoyService {
    fn answer<'a>(
        &'a self,
        caller: &'a Caller,
        message: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Status>> {
        Box::pin(async move {
            Ok(frame(&self.should_rate_limit(caller, &decode(message)?).await.map_err(status)?))
        })
    }
}

/// The same method through tonic, for the calls that the direct way leaves to it.
pub(super) fn envoy_by_tonic(envoy: EnvoyService) -> Handler {
    Arc::new(move |request| {
        let envoy = envoy.clone();
        Box::pin(async move {
            let method = tower::service_fn(|request| async {
                let (caller, message) = open(request).map_err(status)?;
                envoy
                    .should_rate_limit(&caller, &message)
                    .await
                    .map(tonic::Response::new)
                    .map_err(status)
            });
            Ok(Grpc::new(Codec::default()).unary(method, request).await)
        })
    })
}
