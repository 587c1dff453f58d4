//! Envoy's front door. It turns descriptors into requests for the [service](crate::service), and the
//! answers into statuses.

mod check;
mod counts;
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

use crate::error::Error;
use crate::limiter::{Limiter, Request};
use crate::policy::{Edit, Policy, PolicyRecord};
use crate::service::Service;
use crate::step::Answer;

pub(crate) const SERVICE_NAME: &str = rate_limit_service_server::SERVICE_NAME;
pub(crate) const METHOD: &str = "ShouldRateLimit";

#[derive(Clone, Copy)]
pub(crate) struct Behaviour {
    pub(crate) headers: bool,
    pub(crate) shadow: bool,
    pub(crate) all_or_nothing: bool,
}

/// The rules in force, which all threads share.
pub(crate) struct Rules {
    domains: ArcSwap<Domains>,
    behaviour: Behaviour,
}

impl Rules {
    pub(crate) fn new(behaviour: Behaviour) -> Self {
        Self { domains: ArcSwap::default(), behaviour }
    }

    /// Puts `domains` in force. The internal policies of both the old rules and the new exist while
    /// they are swapped, so that either finds its own.
    pub(crate) fn install(&self, domains: Domains, limiter: &Limiter) {
        let wanted = domains.policies();
        limiter.memory.update_internal(|catalog| {
            for (name, rule) in &wanted {
                // A fixed generation, so that every daemon on a store labels their usage alike.
                let (epoch, generation) = Default::default();
                let record = PolicyRecord { policy: Policy::new(rule.clone()), epoch, generation };
                catalog.apply(Edit::Policy { name: (**name).into(), to: Some(record) });
            }
        });
        self.domains.store(Arc::new(domains));
        limiter.memory.update_internal(|catalog| {
            let all = catalog.policies.clone();
            for (name, _) in all.iter().filter(|(name, _)| !wanted.contains_key(name.as_str())) {
                catalog.apply(Edit::Policy { name: name.clone(), to: None });
            }
        });
    }
}

#[derive(Clone)]
pub(crate) struct Front {
    pub(crate) rules: Arc<Rules>,
    pub(crate) service: Service,
}

impl Front {
    pub(crate) async fn should_rate_limit(
        &self,
        message: &RateLimitRequest,
    ) -> Result<RateLimitResponse, Error> {
        let (domains, behaviour) = (self.rules.domains.load(), self.rules.behaviour);
        let checks = check::checks(&domains, message)?;
        let quotas_can_deny = checks.iter().flatten().all(|it| !it.limit().quota || it.can_deny());
        let requests =
            checks.iter().flatten().filter_map(|it| it.request(quotas_can_deny, behaviour));
        let requests: SmallVec<[_; 2]> = requests.collect();
        let answers = match behaviour.all_or_nothing {
            true => Box::pin(self.all_or_nothing(&requests)).await?,
            false => self.service.run_each(&requests).await?.answers,
        };
        Ok(respond::respond(&checks, &answers, behaviour))
    }

    /// Negative hits stand outside the batch: they are given back whatever becomes of it.
    async fn all_or_nothing(
        &self,
        requests: &[Request<'_>],
    ) -> Result<Vec<Result<Answer, Error>>, Error> {
        let is_hit = |request: &Request| request.limits().is_some();
        let (hits, refunds): (Vec<_>, Vec<_>) = requests.iter().cloned().partition(is_hit);
        let mut refunds = self.service.run_each(&refunds).await?.answers.into_iter();
        let mut hits = self.service.run_all_or_nothing(&hits).await?.answers.into_iter();
        Ok(requests
            .iter()
            .filter_map(|it| if is_hit(it) { hits.next() } else { refunds.next() })
            .collect())
    }
}
