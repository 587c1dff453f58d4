//! From a request's descriptors to the service's requests.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;

use super::Behaviour;
use super::counts::check_descriptors;
use super::key::CounterKey;
use super::tree::{Counter, Domains, Limit};
use super::unit::Unit;
use crate::error::Error;
use crate::limiter::Request;
use crate::step::{Action, BatchRole};

/// A descriptor that has a limit.
pub(super) struct Check<'a> {
    limit: Source<'a>,
    pub(super) key: String,
    hits: u64,
    pub(super) negative: bool,
}

enum Source<'a> {
    File(&'a Limit),
    Caller(Box<Limit>),
}

/// One entry for each descriptor; `None` where nothing limits it.
pub(super) fn checks<'a>(
    domains: &'a Domains,
    request: &RateLimitRequest,
) -> Result<Vec<Option<Check<'a>>>, Error> {
    if request.domain.is_empty() {
        return Err(Error::invalid("domain", "must not be empty"));
    }
    check_descriptors(request.descriptors.len())?;
    let checks = request.descriptors.iter().map(|descriptor| {
        Ok(find(domains, &request.domain, descriptor)?.map(|(limit, key)| Check {
            limit,
            key: key.finish(),
            hits: descriptor.hits_addend.map_or(request.hits_addend.max(1).into(), |it| it.value),
            negative: descriptor.is_negative_hits,
        }))
    });
    let mut checks = checks.collect::<Result<Vec<_>, Error>>()?;
    let replaced: Vec<String> =
        checks.iter().flatten().flat_map(|it| it.limit().replaces.clone()).collect();
    for check in &mut checks {
        check.take_if(|check| replaced.contains(&check.limit().name));
    }
    Ok(checks)
}

fn find<'a>(
    domains: &'a Domains,
    domain: &str,
    descriptor: &RateLimitDescriptor,
) -> Result<Option<(Source<'a>, CounterKey)>, Error> {
    let Some(own) = descriptor.limit.as_ref().filter(|_| domains.contains(domain)) else {
        return Ok(domains
            .find(domain, &descriptor.entries)
            .map(|(limit, key)| (Source::File(limit), key)));
    };
    let unit = Unit::of_override(own.unit).ok_or_else(|| {
        Error::invalid("limit.unit", format!("must be 1 (SECOND) to 6 (YEAR), got {}", own.unit))
    })?;
    let counter = Some(Counter::per_unit(domain, own.requests_per_unit, unit)?);
    let mut key = CounterKey::for_override();
    descriptor.entries.iter().for_each(|entry| key.push(&entry.key, &entry.value));
    Ok(Some((Source::Caller(Box::new(Limit { counter, ..Limit::default() })), key)))
}

impl Check<'_> {
    pub(super) fn limit(&self) -> &Limit {
        match &self.limit {
            Source::File(limit) => limit,
            Source::Caller(limit) => limit,
        }
    }

    pub(super) fn can_deny(&self) -> bool {
        self.limit().counter.is_some() && !self.limit().shadow && !self.negative
    }

    /// Its request, unless it is unlimited. Quotas deny only together, so `quotas_can_deny` says
    /// whether every quota descriptor of the message can.
    pub(super) fn request(
        &self,
        quotas_can_deny: bool,
        behaviour: Behaviour,
    ) -> Option<Request<'_>> {
        let limit = self.limit();
        let counter = limit.counter.as_ref()?;
        let role = match (limit.shadow, limit.quota) {
            (false, false) => BatchRole::Required,
            (false, true) if quotas_can_deny => BatchRole::Alternative,
            _ => BatchRole::Ignored,
        };
        let request =
            Request::new(&self.key).cost(self.hits).under_own_rule(&counter.policy, &counter.rule);
        let request = request.terms(role, limit.shadow || behaviour.shadow);
        Some(match self.negative {
            // A slot that was handed out stays booked, so this only reports the key.
            true if counter.rule.paces() => request.cost(0).dry_run(),
            true => request.action(Action::Refund { charged_at: None }),
            false if counter.per_unit => request.action(Action::Hit),
            false => request,
        })
    }
}
