//! Envoy's rate limit service, which stands in for envoyproxy/ratelimit. Comments call that "the original".
//!
//! `load` reads its YAML, or what `xds` has fetched, into the `tree`. For each call, `check` matches the descriptors,
//! `decide` asks the [service](crate::service), and `verdict` and `respond` make statuses of the answers.

mod check;
mod counters;
mod counts;
mod decide;
mod explain;
mod key;
mod limit;
mod load;
mod metadata;
mod metrics;
pub(crate) mod proto;
mod respond;
mod shown;
mod tree;
mod unit;
mod verdict;
mod xds;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
pub(crate) use counters::Counters;
pub(crate) use limit::domain_of;
use limiter_core::limiter::Limiter;
use limiter_core::policy::{OnStoreError, Policy};
use limiter_core::{Error, Micros};
pub(crate) use load::{Loaded, Source, Switches, is_for_envoy};
use metrics::{Metrics, Tally};
use parking_lot::Mutex;
use proto::{RateLimitRequest, RateLimitResponse};
use tree::Domains;
use verdict::Outcome;
pub(crate) use xds::{ControlPlane, ControlPlaneTls, Subscription};

use crate::auth::Caller;
use crate::service::Service;

pub(crate) const SERVICE_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService";
/// The name that the original answers gRPC health checks under.
pub(crate) const HEALTH_NAME: &str = "ratelimit";

pub(crate) struct Behaviour {
    pub(crate) headers: Option<HeaderNames>,
    pub(crate) metadata: bool,
    pub(crate) shadow: bool,
    pub(crate) quota_mode: bool,
    pub(crate) all_or_nothing: bool,
    /// With `None` the call fails, and Envoy's own `failure_mode_deny` decides.
    pub(crate) on_store_error: Option<OnStoreError>,
    pub(crate) ready_when: ReadyWhen,
    pub(crate) borrow: Option<Micros>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum ReadyWhen {
    /// At once; nothing is limited until the rules come
    Started,
    /// Once rules have been loaded, even none
    Loaded,
    /// While there is at least one domain
    HasRules,
}

pub(crate) struct HeaderNames {
    pub(crate) limit: String,
    pub(crate) remaining: String,
    pub(crate) reset: String,
}

/// The rules in force, which all threads share.
pub(crate) struct Rules {
    domains: ArcSwap<Domains>,
    has_loaded: AtomicBool,
    behaviour: Behaviour,
    metrics: Metrics,
}

impl Rules {
    pub(crate) fn new(behaviour: Behaviour) -> Self {
        let (domains, has_loaded, metrics) = Default::default();
        Self { domains, has_loaded, behaviour, metrics }
    }

    /// Fails while the health checks should.
    pub(crate) fn check_ready(&self) -> Result<(), Error> {
        self.check_loaded()?;
        match self.behaviour.ready_when == ReadyWhen::HasRules && self.domains.load().0.is_empty() {
            true => Err(Error::Unavailable("there are no rules for Envoy".into())),
            false => Ok(()),
        }
    }

    fn check_loaded(&self) -> Result<(), Error> {
        match self.has_loaded.load(Relaxed) || self.behaviour.ready_when == ReadyWhen::Started {
            true => Ok(()),
            false => {
                Err(Error::Unavailable("no rules have come from the control plane yet".into()))
            }
        }
    }

    /// Puts the `loaded` rules in force. The internal policies of both the old rules and the new exist while
    /// they are swapped, so that either finds its own.
    pub(crate) fn install(&self, loaded: Loaded, limiter: &Limiter) {
        loaded.first_warnings().for_each(|warning| tracing::warn!("{warning}"));
        let (wanted, domains) = (loaded.domains.policies(), Arc::new(loaded.domains));
        let on_store_error = self.behaviour.on_store_error.unwrap_or(OnStoreError::Deny);
        limiter.update_internal(|snapshot| {
            for (name, rule) in &wanted {
                let mut policy = Policy::new(rule.clone());
                (policy.on_store_error, policy.borrow) = (on_store_error, self.behaviour.borrow);
                snapshot.set_internal(name, Some(policy));
            }
        });
        self.domains.store(domains.clone());
        self.has_loaded.store(true, Relaxed);
        limiter.update_internal(|snapshot| {
            let all = snapshot.internal.policies.clone();
            let unwanted = all.keys().filter(|name| !wanted.contains_key(name.as_str()));
            unwanted.for_each(|name| snapshot.set_internal(name, None));
        });
        self.metrics.keep_only(&domains);
    }
}

/// One thread's way in.
#[derive(Clone)]
pub(crate) struct EnvoyService {
    rules: Arc<Rules>,
    service: Service,
    tally: Arc<Mutex<Tally>>,
}

impl EnvoyService {
    pub(crate) fn new(rules: Arc<Rules>, service: Service) -> Self {
        Self { tally: rules.metrics.new_tally(), rules, service }
    }

    pub(crate) async fn should_rate_limit(
        &self,
        caller: &Caller,
        message: &RateLimitRequest,
    ) -> Result<RateLimitResponse, Error> {
        // A call that no rule limits never reaches the service, and would still tell which rules there are.
        caller.check_domain(&String::from_utf8_lossy(&message.domain))?;
        let (domains, behaviour) = (self.rules.domains.load(), &self.rules.behaviour);
        if message.domain.is_empty() {
            return Err(Error::invalid("domain", "must not be empty"));
        }
        counts::check_descriptors(message.descriptors.len())?;
        let Some(domain) = domains.get(&message.domain) else {
            self.rules.check_loaded()?;
            self.rules.metrics.unknown_domain(&self.tally, &domains, &message.domain);
            let outcomes: Vec<_> = message.descriptors.iter().map(|_| Outcome::NoLimit).collect();
            return Ok(respond::respond(message, &outcomes, behaviour));
        };
        let checks =
            check::checks(domain, message, &self.service.store.limiter, |entries, miss| {
                metrics::unmatched(&self.tally, domain, entries, miss);
            })?;
        let answers = decide::decide(&self.service, caller, &checks, behaviour).await?;
        let outcomes = verdict::outcomes(&checks, &answers, behaviour)?;
        self.tally.lock().add(&outcomes, behaviour);
        Ok(respond::respond(message, &outcomes, behaviour))
    }
}
