//! Envoy's rate-limit service, as a thin front on the same limiter.

mod check;
mod key;
mod respond;
mod tree;
mod unit;
pub(crate) mod yaml;

use std::sync::Arc;

use arc_swap::ArcSwap;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use smallvec::SmallVec;

pub(crate) use tree::Domains;

use crate::limiter::batch::Batch;
use crate::limiter::{Action, Call, Error, Limiter, Outcome};
use crate::observe::Recorder;
use crate::store::Store;

pub(crate) const SERVICE_NAME: &str = rate_limit_service_server::SERVICE_NAME;
pub(crate) const METHOD: &str = "ShouldRateLimit";

#[derive(Clone, Copy)]
pub(crate) struct Behaviour {
    pub(crate) headers: bool,
    pub(crate) shadow: bool,
    pub(crate) all_or_nothing: bool,
}

/// The rules in force.
pub(crate) struct Front {
    domains: ArcSwap<Domains>,
    behaviour: Behaviour,
}

impl Front {
    pub(crate) fn new(behaviour: Behaviour) -> Self {
        Self { domains: ArcSwap::default(), behaviour }
    }

    pub(crate) fn install(&self, domains: Domains, limiter: &Limiter) {
        limiter.set_internal(&domains.policies(), || self.domains.store(Arc::new(domains)));
    }
}

pub(crate) struct Service {
    pub(crate) front: Arc<Front>,
    pub(crate) store: Store,
    pub(crate) recorder: Recorder,
}

impl Service {
    /// Refunds stand outside the batch: they are made whatever becomes of it.
    async fn all_or_nothing(&self, calls: &[Call<'_>]) -> Vec<Outcome> {
        let (hits, refunds): (Vec<&Call>, Vec<&Call>) = calls.iter().partition(|call| is_hit(call));
        let mut refunds =
            self.store.run_each(refunds.into_iter().copied().map(Ok)).await.into_iter();
        let batch = Batch::new(hits.into_iter().copied().map(Ok));
        let mut hits = self.store.run_all_or_nothing(batch).await.into_iter();
        calls
            .iter()
            .filter_map(|call| if is_hit(call) { hits.next() } else { refunds.next() })
            .collect()
    }

    pub(crate) async fn should_rate_limit(
        &self,
        request: &RateLimitRequest,
    ) -> Result<RateLimitResponse, Error> {
        let (started, behaviour) = (self.recorder.start(), self.front.behaviour);
        let domains = self.front.domains.load();
        let checks = check::checks(&domains, request)?;
        let quotas_can_deny = checks.iter().flatten().all(|it| !it.limit().quota || it.can_deny());
        let calls: SmallVec<[_; 2]> =
            checks.iter().flatten().filter_map(|it| it.call(quotas_can_deny)).collect();
        let mut outcomes = match behaviour.all_or_nothing {
            true => Box::pin(self.all_or_nothing(&calls)).await,
            false => self.store.run_each(calls.iter().copied().map(Ok)).await,
        };
        let response = respond::respond(&checks, &outcomes, behaviour);

        let counted = checks.iter().flatten().filter(|check| check.limit().counter.is_some());
        for (check, outcome) in counted.zip(&mut outcomes) {
            if let Some(decision) =
                outcome.as_mut().ok().filter(|_| behaviour.shadow || check.limit().shadow)
            {
                decision.make_shadow();
            }
        }
        let hits = calls.iter().zip(&outcomes).filter(|(call, _)| is_hit(call));
        self.recorder.record(started, hits.map(|(call, outcome)| (call.policy, call.key, outcome)));
        Ok(response)
    }
}

fn is_hit(call: &Call) -> bool {
    matches!(call.action, Action::Hit | Action::Allow)
}
