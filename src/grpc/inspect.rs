//! The calls that show how a key stands, and those that name it by one of Envoy's descriptors.

use futures_util::future::try_join_all;
use limiter_core::Error;
use limiter_core::pipeline::{Request, check_key};
use limiter_core::step::{Action, Source};
use limiter_core::strategy::Micros;
use tonic::Status;

use super::admin::open;
use super::usage::request;
use super::{GrpcService, convert, proto, status};
use crate::envoy::Counters;

/// The policies looked under at a time, after which other calls get a turn.
const POLICIES_AT_ONCE: usize = 256;

impl GrpcService {
    pub(super) async fn get(
        &self,
        message: &proto::GetKeyRequest,
    ) -> Result<proto::GetKeyResponse, Error> {
        let proto::GetKeyRequest { key, policy, tier, options, now_sec } = message;
        let request = request(policy, key, tier, options, *now_sec);
        Ok(convert::key_response(&request, tier, self.service.inspect(&request).await?))
    }

    pub(super) async fn get_everywhere(
        &self,
        message: &proto::InspectKeyRequest,
    ) -> Result<proto::InspectKeyResponse, Error> {
        let proto::InspectKeyRequest { key, tier, options, now_sec } = message;
        check_key(key)?;
        let snapshot = self.service.store.limiter.snapshot();
        let policies: Vec<_> = snapshot.catalog.policies.keys().map(|it| it.as_str()).collect();
        let mut keys = Vec::new();
        for some in policies.chunks(POLICIES_AT_ONCE) {
            let requests = some.iter().map(|policy| request(policy, key, tier, options, *now_sec));
            let known: Vec<_> = requests.map(|request| self.get_if_known(request, tier)).collect();
            keys.extend(try_join_all(known).await?.into_iter().flatten());
            tokio::task::yield_now().await;
        }
        Ok(proto::InspectKeyResponse { keys })
    }

    async fn get_if_known(
        &self,
        request: Request<'_>,
        tier: &str,
    ) -> Result<Option<proto::GetKeyResponse>, Error> {
        let view = match self.service.inspect(&request).await {
            // It was deleted after it was listed, or its keys are addresses and this is none.
            Err(Error::UnknownPolicy(_) | Error::Invalid { field: "key", .. }) => return Ok(None),
            view => view?,
        };
        let is_known = view.reset_after > Micros::ZERO
            || view.source == Source::Override
            || view.access.is_some();
        Ok(is_known.then(|| convert::key_response(&request, tier, view)))
    }

    pub(super) async fn get_descriptor(
        &self,
        message: &proto::InspectDescriptorRequest,
    ) -> Result<proto::InspectKeyResponse, Status> {
        let mut keys = Vec::new();
        for request in self.counters(&message.domain, &message.entries)?.requests() {
            keys.push(convert::key_response(
                &request,
                "",
                self.service.inspect(&request).await.map_err(status)?,
            ));
        }
        Ok(proto::InspectKeyResponse { keys })
    }

    pub(super) async fn reset_counters(
        &self,
        request: tonic::Request<proto::ResetDescriptorRequest>,
    ) -> Result<proto::ResetDescriptorResponse, Status> {
        let (by, message) = open(request);
        for request in self.counters(&message.domain, &message.entries)?.requests() {
            let reset = request.action(Action::Reset);
            let (policy, key) = reset.policy_and_key();
            by.attempt(format!("ResetDescriptor {policy:?} {key:?}"), self.service.run_one(&reset))
                .await
                .map_err(status)?;
        }
        Ok(proto::ResetDescriptorResponse {})
    }

    fn counters(&self, domain: &str, entries: &[proto::Entry]) -> Result<Counters, Status> {
        let no_rules = || Status::failed_precondition("this daemon has no --envoy-config");
        let entries = entries.iter().map(|entry| (&*entry.key, &*entry.value));
        self.envoy
            .as_ref()
            .ok_or_else(no_rules)?
            .counters(domain, entries)
            .map_err(Status::not_found)
    }
}
