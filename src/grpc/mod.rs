//! The gRPC API. It converts each message, calls the [service](crate::service), and converts back.

mod access;
mod admin;
mod backup;
pub(crate) mod codec;
mod config;
mod convert;
mod counts;
mod health;
mod inspect;
mod keys;
mod overrides;
mod permissions;
mod sent_config;
mod timed;
mod usage;

use std::sync::Arc;

pub(crate) use convert::status;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use limiter_client::proto;
use limiter_core::Error;
use limiter_core::pipeline::Mode;
pub(crate) use permissions::{open, roles};
use stubs::limiter_server::{self, LimiterServer};
use tonic::{Request, Response, Status, Streaming};

use crate::auth::Caller;
use crate::check::Checks;
use crate::envoy;
use crate::service::Service;

#[allow(unreachable_pub, clippy::all, reason = "generated")]
mod stubs {
    tonic::include_proto!("limiter.v1");
}

pub(crate) const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");
pub(crate) const SERVICE_NAME: &str = limiter_server::SERVICE_NAME;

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
        caller: &Caller,
        message: &proto::AllowRequest,
    ) -> Result<proto::AllowResponse, Error> {
        let request = [usage::allow_request(message).without_wait(false)];
        let mode = if message.max_wait_sec == 0.0 { Mode::Each } else { Mode::AllOrNothing };
        let deciding = self.service.run_within(caller, &request, mode, message.max_wait_sec)?;
        let batch = deciding.await?;
        let waited_sec = batch.waited.as_secs_f64();
        Ok(proto::AllowResponse { waited_sec, ..convert::response(message, &batch.into_only()?) })
    }

    /// Decides each of the `messages` by itself, and hands their responses to `respond` in order.
    pub(crate) async fn allow_each(
        &self,
        caller: &Caller,
        messages: &[proto::AllowRequest],
        mut respond: impl FnMut(&proto::AllowResponse),
    ) -> Result<(), Error> {
        let requests: Vec<_> = messages.iter().map(usage::allow_request).collect();
        let answers = self.service.run(caller, &requests, Mode::Each).await?.answers;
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

/// They stop when the token of `caller` is removed.
fn in_pieces<T>(
    caller: Caller,
    pieces: impl Stream<Item = Result<T, Error>> + Send + 'static,
) -> Reply<Pieces<T>> {
    Ok(Response::new(pieces.map(move |it| caller.check_current().and(it.map_err(status))).boxed()))
}

#[tonic::async_trait]
impl limiter_server::Limiter for GrpcService {
    type ExportConfigStream = Pieces<proto::ExportConfigResponse>;
    type DiffConfigStream = Pieces<proto::DiffConfigResponse>;
    type ApplyConfigStream = Pieces<proto::DiffConfigResponse>;
    type BackupStream = Pieces<proto::BackupResponse>;

    async fn allow(&self, request: Request<proto::AllowRequest>) -> Reply<proto::AllowResponse> {
        let (caller, message) = open(request).map_err(status)?;
        reply(self.allow_one(&caller, &message).await)
    }

    async fn allow_batch(
        &self,
        request: Request<proto::AllowBatchRequest>,
    ) -> Reply<proto::AllowBatchResponse> {
        reply(usage::allow_batch(&self.service, request).await)
    }

    async fn charge(&self, request: Request<proto::ChargeRequest>) -> Reply<proto::ChargeResponse> {
        reply(usage::charge(&self.service, request).await)
    }

    async fn refund(&self, request: Request<proto::RefundRequest>) -> Reply<proto::RefundResponse> {
        reply(usage::refund(&self.service, request).await)
    }

    async fn settle(&self, request: Request<proto::SettleRequest>) -> Reply<proto::SettleResponse> {
        reply(usage::settle(&self.service, request).await)
    }

    async fn credit(&self, request: Request<proto::CreditRequest>) -> Reply<proto::CreditResponse> {
        reply(usage::credit(&self.service, request).await)
    }

    async fn back_off(
        &self,
        request: Request<proto::BackOffRequest>,
    ) -> Reply<proto::BackOffResponse> {
        reply(usage::back_off(&self.service, request).await)
    }

    async fn renew(&self, request: Request<proto::RenewRequest>) -> Reply<proto::RenewResponse> {
        reply(usage::renew(&self.service, request).await)
    }

    async fn release(
        &self,
        request: Request<proto::ReleaseRequest>,
    ) -> Reply<proto::ReleaseResponse> {
        reply(usage::release(&self.service, request).await)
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
        reply(self.get(request).await)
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
        reply(admin::use_strategy(&self.service, request).await)
    }

    async fn list_policies(
        &self,
        request: Request<proto::ListPoliciesRequest>,
    ) -> Reply<proto::ListPoliciesResponse> {
        reply(admin::list_policies(&self.service, request))
    }

    async fn update_policy(
        &self,
        request: Request<proto::UpdatePolicyRequest>,
    ) -> Reply<proto::Policy> {
        reply(admin::update_policy(&self.service, request).await)
    }

    async fn delete_policy(
        &self,
        request: Request<proto::DeletePolicyRequest>,
    ) -> Reply<proto::DeletePolicyResponse> {
        reply(admin::delete_policy(&self.service, request).await)
    }

    async fn undo(&self, request: Request<proto::UndoRequest>) -> Reply<proto::Policy> {
        reply(admin::undo(&self.service, request).await)
    }

    async fn set_tier(
        &self,
        request: Request<proto::SetTierRequest>,
    ) -> Reply<proto::SetTierResponse> {
        reply(admin::set_tier(&self.service, request).await)
    }

    async fn delete_tier(
        &self,
        request: Request<proto::DeleteTierRequest>,
    ) -> Reply<proto::DeleteTierResponse> {
        reply(admin::delete_tier(&self.service, request).await)
    }

    async fn set_override(
        &self,
        request: Request<proto::SetOverrideRequest>,
    ) -> Reply<proto::SetOverrideResponse> {
        reply(overrides::set(&self.service, request).await)
    }

    async fn delete_override(
        &self,
        request: Request<proto::DeleteOverrideRequest>,
    ) -> Reply<proto::DeleteOverrideResponse> {
        reply(overrides::delete(&self.service, request).await)
    }

    async fn list_overrides(
        &self,
        request: Request<proto::ListOverridesRequest>,
    ) -> Reply<proto::ListOverridesResponse> {
        reply(overrides::list(&self.service, request).await)
    }

    async fn set_access(
        &self,
        request: Request<proto::SetAccessRequest>,
    ) -> Reply<proto::SetAccessResponse> {
        reply(access::set(&self.service, request).await)
    }

    async fn delete_access(
        &self,
        request: Request<proto::DeleteAccessRequest>,
    ) -> Reply<proto::DeleteAccessResponse> {
        reply(access::delete(&self.service, request).await)
    }

    async fn list_access(
        &self,
        request: Request<proto::ListAccessRequest>,
    ) -> Reply<proto::ListAccessResponse> {
        reply(access::list(&self.service, request).await)
    }

    async fn list_timed_entries(
        &self,
        request: Request<proto::ListTimedEntriesRequest>,
    ) -> Reply<proto::ListTimedEntriesResponse> {
        reply(timed::list(&self.service, request).await)
    }

    async fn get_status(
        &self,
        request: Request<proto::GetStatusRequest>,
    ) -> Reply<proto::GetStatusResponse> {
        reply(self.report_status(request).await)
    }

    async fn list_denied_keys(
        &self,
        request: Request<proto::ListDeniedKeysRequest>,
    ) -> Reply<proto::ListDeniedKeysResponse> {
        reply(keys::list_denied(&self.service, request).await)
    }

    async fn inspect_key(
        &self,
        request: Request<proto::InspectKeyRequest>,
    ) -> Reply<proto::InspectKeyResponse> {
        reply(self.get_everywhere(request).await)
    }

    async fn inspect_descriptor(
        &self,
        request: Request<proto::InspectDescriptorRequest>,
    ) -> Reply<proto::InspectKeyResponse> {
        self.get_descriptor(request).await.map(Response::new)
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
        reply(keys::list(&self.service, request).await)
    }

    async fn export_config(
        &self,
        request: Request<proto::ExportConfigRequest>,
    ) -> Reply<Self::ExportConfigStream> {
        let (caller, message) = open(request).map_err(status)?;
        in_pieces(caller.clone(), self.export(caller, message.team))
    }

    async fn diff_config(
        &self,
        request: Request<Streaming<proto::DiffConfigRequest>>,
    ) -> Reply<Self::DiffConfigStream> {
        let (caller, pieces) = open(request).map_err(status)?;
        in_pieces(caller.clone(), self.diff(caller, pieces))
    }

    async fn apply_config(
        &self,
        request: Request<Streaming<proto::DiffConfigRequest>>,
    ) -> Reply<Self::ApplyConfigStream> {
        let (caller, pieces) = open(request).map_err(status)?;
        in_pieces(caller.clone(), self.apply(caller, pieces))
    }

    async fn backup(&self, request: Request<proto::BackupRequest>) -> Reply<Self::BackupStream> {
        let (caller, _) = open(request).map_err(status)?;
        in_pieces(caller, backup::back_up(self.service.store.clone()))
    }

    async fn restore(
        &self,
        request: Request<Streaming<proto::RestoreRequest>>,
    ) -> Reply<proto::RestoreResponse> {
        backup::restore(&self.service.store, request).await.map(Response::new)
    }
}
