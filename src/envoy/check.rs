//! From a request's descriptors to the limits that apply to them.

use foldhash::HashSet;
use limiter_core::Error;

use super::key::CounterKey;
use super::limit::{Limit, Limits, MAX_LIMITS};
use super::proto::rate_limit_descriptor::{Entry, RateLimitOverride};
use super::proto::{RateLimitDescriptor, RateLimitRequest};
use super::tree::{Domain, Id, Miss};
use super::unit::Unit;

/// A descriptor that has matched a rule with limits, or has brought its own.
pub(super) struct MatchedDescriptor<'a> {
    source: Source<'a>,
    /// The rule's, or the domain's for a limit of its own.
    pub(super) id: Id,
    pub(super) key: String,
    pub(super) hits: u64,
    pub(super) is_negative: bool,
    /// A bit for each of its limits that another descriptor's has replaced.
    replaced: u32,
}

const _: () = assert!(MAX_LIMITS <= u32::BITS as usize);

enum Source<'a> {
    File(&'a Limits),
    Caller(Box<Limits>),
}

/// One item for each descriptor; `None` where nothing limits it.
pub(super) fn checks<'a>(
    domain: &'a Domain,
    request: &RateLimitRequest,
    on_miss: impl Fn(&[Entry], Miss),
) -> Result<Vec<Option<MatchedDescriptor<'a>>>, Error> {
    let mut checks = Vec::with_capacity(request.descriptors.len());
    for descriptor @ RateLimitDescriptor { entries, .. } in &request.descriptors {
        let found = match descriptor.limit {
            Some(own) => {
                Some((own_limit(domain, own)?, domain.id, CounterKey::for_own_limit(entries)))
            }
            None => {
                let mut key = CounterKey::for_rule();
                let node = domain.find(entries, |entry, node| key.push(entry, node));
                let node = node.map_err(|miss| on_miss(entries, miss)).ok();
                node.and_then(|node| Some((Source::File(node.limits.as_ref()?), node.id, key)))
            }
        };
        checks.push(found.map(|(source, id, key)| MatchedDescriptor {
            source,
            id,
            key: key.finish(),
            hits: descriptor.hits_addend.unwrap_or(request.hits_addend.max(1).into()),
            is_negative: descriptor.is_negative_hits,
            replaced: 0,
        }));
    }
    if checks.iter().flatten().any(|check| !check.rule().replaces.is_empty()) {
        drop_replaced(&mut checks);
    }
    Ok(checks)
}

fn own_limit(domain: &Domain, own: RateLimitOverride) -> Result<Source<'static>, Error> {
    let unit = Unit::of_override(own.unit).ok_or_else(|| {
        Error::invalid("limit.unit", format!("must be 1 (SECOND) to 6 (YEAR), got {}", own.unit))
    })?;
    let list = vec![Limit::per_unit(domain, own.requests_per_unit, unit)?];
    Ok(Source::Caller(Box::new(Limits { list, ..Limits::default() })))
}

fn drop_replaced(checks: &mut [Option<MatchedDescriptor>]) {
    let names: HashSet<_> =
        checks.iter().flatten().flat_map(|it| &it.rule().replaces).cloned().collect();
    for slot in checks {
        slot.take_if(|check| {
            let replaced = (0..).zip(&check.rule().list).filter(|(_, it)| names.contains(&it.name));
            check.replaced = replaced.map(|(place, _)| 1 << place).sum();
            check.replaced != 0 && check.limits().next().is_none()
        });
    }
}

impl MatchedDescriptor<'_> {
    pub(super) fn rule(&self) -> &Limits {
        match &self.source {
            Source::File(limits) => limits,
            Source::Caller(limits) => limits,
        }
    }

    /// The limits that no other rule replaces. There are none if the rule is `unlimited`.
    pub(super) fn limits(&self) -> impl Iterator<Item = &Limit> {
        let all = self.rule().list.iter().enumerate();
        all.filter(|(place, _)| self.replaced >> place & 1 == 0).map(|(_, limit)| limit)
    }

    pub(super) fn is_unlimited(&self) -> bool {
        self.rule().list.is_empty()
    }
}
