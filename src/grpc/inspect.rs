//! The calls that show how a key stands, and those that name it by one of Envoy's descriptors.

use futures_util::future::try_join_all;
use limiter_core::Error;
use limiter_core::pipeline::{Request, check_key};
use limiter_core::step::{Action, Source};
use limiter_core::strategy::Micros;
use tonic::Status;

use super::usage::request;
use super::{GrpcService, convert, open, proto, status};
use crate::auth::Caller;
use crate::envoy::Counters;

/// The policies looked under at a time, after which other calls get a turn.
const POLICIES_AT_ONCE: usize = 256;

impl GrpcService {
    pub(super) async fn get(
        &self,
        call: tonic::Request<proto::GetKeyRequest>,
    ) -> Result<proto::GetKeyResponse, Error> {
        let (caller, proto::GetKeyRequest { key, policy, tier, options, now_sec }) = &open(call)?;
        let request = request(policy, key, tier, options, *now_sec);
        Ok(convert::key_response(&request, tier, self.service.inspect(caller, &request).await?))
    }

    pub(super) async fn get_everywhere(
        &self,
        call: tonic::Request<proto::InspectKeyRequest>,
    ) -> Result<proto::InspectKeyResponse, Error> {
        let (caller, proto::InspectKeyRequest { key, tier, options, now_sec }) = &open(call)?;
        check_key(key)?;
        let catalog = self.service.catalog(caller);
        let policies: Vec<_> = catalog.policies.keys().map(|it| it.as_str()).collect();
        let mut keys = Vec::new();
        for some in policies.chunks(POLICIES_AT_ONCE) {
            let requests = some.iter().map(|policy| request(policy, key, tier, options, *now_sec));
            let known: Vec<_> =
                requests.map(|request| self.get_if_known(caller, request, tier)).collect();
            keys.extend(try_join_all(known).await?.into_iter().flatten());
            tokio::task::yield_now().await;
        }
        Ok(proto::InspectKeyResponse { keys })
    }

    async fn get_if_known(
        &self,
        caller: &Caller,
        request: Request<'_>,
        tier: &str,
    ) -> Result<Option<proto::GetKeyResponse>, Error> {
        let view = match self.service.inspect(caller, &request).await {
            // It was deleted after it was listed, or its keys are addresses and this is none.
            Err(Error::UnknownPolicy(_) | Error::Invalid { field: "key", .. }) => return Ok(None),
            view => view?,
        };
        let is_known = view.reset_after > Micros::ZERO
            || view.credit > Some(0)
            || !view.periods.is_empty()
            || view.source == Source::Override
            || view.access.is_some();
        Ok(is_known.then(|| convert::key_response(&request, tier, view)))
    }

    pub(super) async fn get_descriptor(
        &self,
        call: tonic::Request<proto::InspectDescriptorRequest>,
    ) -> Result<proto::InspectKeyResponse, Status> {
        let (caller, message) = open(call).map_err(status)?;
        let mut keys = Vec::new();
        for request in self.counters(&caller, &message.domain, &message.entries)?.requests() {
            keys.push(convert::key_response(
                &request,
                "",
                self.service.inspect(&caller, &request).await.map_err(status)?,
            ));
        }
        Ok(proto::InspectKeyResponse { keys })
    }

    pub(super) async fn reset_counters(
        &self,
        request: tonic::Request<proto::ResetDescriptorRequest>,
    ) -> Result<proto::ResetDescriptorResponse, Status> {
        let (caller, message) = open(request).map_err(status)?;
        for request in self.counters(&caller, &message.domain, &message.entries)?.requests() {
            let reset = request.action(Action::Reset);
            let (policy, key) = reset.policy_and_key();
            caller
                .author()
                .attempt(
                    format!("ResetDescriptor {policy:?} {key:?}"),
                    self.service.run_one(&caller, &reset),
                )
                .await
                .map_err(status)?;
        }
        Ok(proto::ResetDescriptorResponse {})
    }

    fn counters(
        &self,
        caller: &Caller,
        domain: &str,
        entries: &[proto::Entry],
    ) -> Result<Counters, Status> {
        let no_rules = || Status::failed_precondition("this daemon has no --envoy-config");
        let entries = entries.iter().map(|entry| (&*entry.key, &*entry.value));
        self.envoy
            .as_ref()
            .ok_or_else(no_rules)?
            .counters(domain, entries, caller.envoy_domains())
            .map_err(Status::not_found)
    }
}
