//! The gRPC API. It converts each message, calls the [service](crate::service), and converts back.

mod access;
mod admin;
mod backup;
pub(crate) mod codec;
mod config;
mod convert;
mod counts;
mod inspect;
mod keys;
mod overrides;
mod usage;

use std::sync::Arc;

pub(crate) use convert::status;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use limiter_client::proto;
use limiter_core::Error;
use limiter_core::pipeline::Mode;
use stubs::limiter_server::{self, LimiterServer};
use tonic::{Request, Response, Status, Streaming};

use crate::check::Checks;
use crate::envoy;
use crate::service::Service;

#[allow(unreachable_pub, clippy::all, reason = "generated")]
mod stubs {
    tonic::include_proto!("limiter.v1");
}

pub(crate) const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");
pub(crate) const SERVICE_NAME: &str = limiter_server::SERVICE_NAME;

/// The methods that callers are trusted with. Any other, a new one too, is an admin call.
pub(crate) const USAGE_METHODS: [&str; 10] = [
    "Allow",
    "AllowStream",
    "AllowBatch",
    "Charge",
    "Refund",
    "Renew",
    "Release",
    "ResetKey",
    "GetKey",
    "ListStrategies",
];

/// The usage calls that are logged, as admin changes are.
pub(crate) const LOGGED_USAGE_METHODS: [&str; 1] = ["ResetKey"];

#[derive(Clone)]
pub(crate) struct GrpcService {
    pub(crate) service: Service,
    /// Envoy's rules, for the admin calls that take a descriptor.
    pub(crate) envoy: Option<Arc<envoy::Rules>>,
    /// The checks, for the admin calls that are about a whole config file.
    pub(crate) checks: Arc<Checks>,
}

impl GrpcService {
    pub(crate) fn into_server(self) -> LimiterServer<Self> {
        LimiterServer::new(self)
    }

    pub(crate) async fn allow_one(
        &self,
        message: proto::AllowRequest,
    ) -> Result<proto::AllowResponse, Error> {
        Ok(convert::response(
            &message,
            &self.service.run_one(&usage::allow_request(&message)).await?,
        ))
    }

    /// Decides each of the `messages` by itself, and hands their responses to `respond` in order.
    pub(crate) async fn allow_each(
        &self,
        messages: &[proto::AllowRequest],
        mut respond: impl FnMut(&proto::AllowResponse),
    ) -> Result<(), Error> {
        let requests: Vec<_> = messages.iter().map(usage::allow_request).collect();
        let answers = self.service.run(&requests, Mode::Each).await?.answers;
        messages
            .iter()
            .zip(&answers)
            .for_each(|(message, it)| respond(&convert::item_response(message, it)));
        Ok(())
    }
}

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(result: Result<T, Error>) -> Reply<T> {
    result.map(Response::new).map_err(status)
}

type Pieces<T> = BoxStream<'static, Result<T, Status>>;

fn in_pieces<T>(pieces: impl Stream<Item = Result<T, Error>> + Send + 'static) -> Reply<Pieces<T>> {
    Ok(Response::new(pieces.map_err(status).boxed()))
}

#[tonic::async_trait]
impl limiter_server::Limiter for GrpcService {
    type ExportConfigStream = Pieces<proto::ExportConfigResponse>;
    type DiffConfigStream = Pieces<proto::DiffConfigResponse>;
    type ApplyConfigStream = Pieces<proto::DiffConfigResponse>;
    type BackupStream = Pieces<proto::BackupResponse>;

    async fn allow(&self, request: Request<proto::AllowRequest>) -> Reply<proto::AllowResponse> {
        reply(self.allow_one(request.into_inner()).await)
    }

    async fn allow_batch(
        &self,
        request: Request<proto::AllowBatchRequest>,
    ) -> Reply<proto::AllowBatchResponse> {
        reply(usage::allow_batch(&self.service, request.into_inner()).await)
    }

    async fn charge(&self, request: Request<proto::ChargeRequest>) -> Reply<proto::ChargeResponse> {
        reply(usage::charge(&self.service, request.into_inner()).await)
    }

    async fn refund(&self, request: Request<proto::RefundRequest>) -> Reply<proto::RefundResponse> {
        reply(usage::refund(&self.service, request.into_inner()).await)
    }

    async fn renew(&self, request: Request<proto::RenewRequest>) -> Reply<proto::RenewResponse> {
        reply(usage::renew(&self.service, request.get_ref()).await)
    }

    async fn release(
        &self,
        request: Request<proto::ReleaseRequest>,
    ) -> Reply<proto::ReleaseResponse> {
        reply(usage::release(&self.service, request.get_ref()).await)
    }

    async fn reset_key(
        &self,
        request: Request<proto::ResetKeyRequest>,
    ) -> Reply<proto::ResetKeyResponse> {
        reply(usage::reset_key(&self.service, request).await)
    }

    async fn get_key(
        &self,
        request: Request<proto::GetKeyRequest>,
    ) -> Reply<proto::GetKeyResponse> {
        reply(self.get(request.get_ref()).await)
    }

    async fn list_strategies(
        &self,
        _: Request<proto::ListStrategiesRequest>,
    ) -> Reply<proto::ListStrategiesResponse> {
        Ok(Response::new(admin::list_strategies(&self.service.store)))
    }

    async fn use_strategy(
        &self,
        request: Request<proto::UseStrategyRequest>,
    ) -> Reply<proto::UseStrategyResponse> {
        reply(admin::use_strategy(&self.service.store, request).await)
    }

    async fn list_policies(
        &self,
        request: Request<proto::ListPoliciesRequest>,
    ) -> Reply<proto::ListPoliciesResponse> {
        Ok(Response::new(admin::list_policies(&self.service.store, request.get_ref())))
    }

    async fn update_policy(
        &self,
        request: Request<proto::UpdatePolicyRequest>,
    ) -> Reply<proto::Policy> {
        reply(admin::update_policy(&self.service.store, request).await)
    }

    async fn delete_policy(
        &self,
        request: Request<proto::DeletePolicyRequest>,
    ) -> Reply<proto::DeletePolicyResponse> {
        reply(admin::delete_policy(&self.service.store, request).await)
    }

    async fn undo(&self, request: Request<proto::UndoRequest>) -> Reply<proto::Policy> {
        reply(admin::undo(&self.service.store, request).await)
    }

    async fn set_tier(
        &self,
        request: Request<proto::SetTierRequest>,
    ) -> Reply<proto::SetTierResponse> {
        reply(admin::set_tier(&self.service.store, request).await)
    }

    async fn delete_tier(
        &self,
        request: Request<proto::DeleteTierRequest>,
    ) -> Reply<proto::DeleteTierResponse> {
        reply(admin::delete_tier(&self.service.store, request).await)
    }

    async fn set_override(
        &self,
        request: Request<proto::SetOverrideRequest>,
    ) -> Reply<proto::SetOverrideResponse> {
        reply(overrides::set(&self.service.store, request).await)
    }

    async fn delete_override(
        &self,
        request: Request<proto::DeleteOverrideRequest>,
    ) -> Reply<proto::DeleteOverrideResponse> {
        reply(overrides::delete(&self.service.store, request).await)
    }

    async fn list_overrides(
        &self,
        request: Request<proto::ListOverridesRequest>,
    ) -> Reply<proto::ListOverridesResponse> {
        reply(overrides::list(&self.service.store, request.into_inner()).await)
    }

    async fn set_access(
        &self,
        request: Request<proto::SetAccessRequest>,
    ) -> Reply<proto::SetAccessResponse> {
        reply(access::set(&self.service.store, request).await)
    }

    async fn delete_access(
        &self,
        request: Request<proto::DeleteAccessRequest>,
    ) -> Reply<proto::DeleteAccessResponse> {
        reply(access::delete(&self.service.store, request).await)
    }

    async fn list_access(
        &self,
        request: Request<proto::ListAccessRequest>,
    ) -> Reply<proto::ListAccessResponse> {
        reply(access::list(&self.service.store, request.into_inner()).await)
    }

    async fn list_denied_keys(
        &self,
        request: Request<proto::ListDeniedKeysRequest>,
    ) -> Reply<proto::ListDeniedKeysResponse> {
        reply(keys::list_denied(&self.service, request.into_inner()).await)
    }

    async fn inspect_key(
        &self,
        request: Request<proto::InspectKeyRequest>,
    ) -> Reply<proto::InspectKeyResponse> {
        reply(self.get_everywhere(request.get_ref()).await)
    }

    async fn inspect_descriptor(
        &self,
        request: Request<proto::InspectDescriptorRequest>,
    ) -> Reply<proto::InspectKeyResponse> {
        self.get_descriptor(request.get_ref()).await.map(Response::new)
    }

    async fn reset_descriptor(
        &self,
        request: Request<proto::ResetDescriptorRequest>,
    ) -> Reply<proto::ResetDescriptorResponse> {
        self.reset_counters(request).await.map(Response::new)
    }

    async fn list_keys(
        &self,
        request: Request<proto::ListKeysRequest>,
    ) -> Reply<proto::ListKeysResponse> {
        reply(keys::list(&self.service.store, request.into_inner()).await)
    }

    async fn export_config(
        &self,
        _: Request<proto::ExportConfigRequest>,
    ) -> Reply<Self::ExportConfigStream> {
        in_pieces(self.export())
    }

    async fn diff_config(
        &self,
        request: Request<Streaming<proto::DiffConfigRequest>>,
    ) -> Reply<Self::DiffConfigStream> {
        in_pieces(self.diff(request.into_inner()))
    }

    async fn apply_config(
        &self,
        request: Request<Streaming<proto::DiffConfigRequest>>,
    ) -> Reply<Self::ApplyConfigStream> {
        in_pieces(self.apply(request))
    }

    async fn backup(&self, _: Request<proto::BackupRequest>) -> Reply<Self::BackupStream> {
        in_pieces(backup::back_up(self.service.store.clone()))
    }

    async fn restore(
        &self,
        request: Request<Streaming<proto::RestoreRequest>>,
    ) -> Reply<proto::RestoreResponse> {
        backup::restore(&self.service.store, request).await.map(Response::new)
    }
}
