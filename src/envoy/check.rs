//! From a request's descriptors to the limits that apply to them.

use foldhash::HashSet;
use limiter_core::policy::IpRange;
use limiter_core::{Error, Limiter};
use smallvec::SmallVec;

use super::key::CounterKey;
use super::limit::{Limit, Limits, MAX_LIMITS};
use super::proto::rate_limit_descriptor::{Entry, RateLimitOverride};
use super::proto::{RateLimitDescriptor, RateLimitRequest};
use super::tree::{Domain, Id, Miss, Node};
use super::unit::Unit;

/// A descriptor that has matched a rule with limits, or has brought its own, or has a blocked address.
pub(super) struct MatchedDescriptor<'a> {
    source: Source<'a>,
    /// The rule's, or the domain's for a limit of its own.
    pub(super) id: Id,
    pub(super) key: String,
    /// The address by which access lists hold for it.
    pub(super) address: Option<IpRange>,
    pub(super) hits: u64,
    /// Whether those are its own, and not the request's.
    pub(super) states_hits: bool,
    pub(super) is_negative: bool,
    /// A bit for each of its limits that another descriptor's has replaced.
    replaced: u32,
}

const _: () = assert!(MAX_LIMITS <= u32::BITS as usize);

enum Source<'a> {
    File(&'a Limits),
    Caller(Box<Limits>),
    /// A limit of 0, which stands in for whatever the descriptor would have had, even no limit.
    Blocked(Box<Limits>),
}

/// One item for each descriptor; `None` where nothing limits it.
pub(super) fn checks<'a>(
    domain: &'a Domain,
    request: &RateLimitRequest,
    limiter: &Limiter,
    on_miss: impl Fn(&[Entry], Miss),
) -> Result<Vec<Option<MatchedDescriptor<'a>>>, Error> {
    let mut checks = Vec::with_capacity(request.descriptors.len());
    for descriptor @ RateLimitDescriptor { entries, .. } in &request.descriptors {
        let mut nodes = SmallVec::<[&Node; 4]>::new();
        let found = domain.find(entries, |_, node| nodes.push(node));
        let (source, id, key) = match descriptor.limit {
            Some(own) => {
                let (limit, mut key) =
                    (own_limit(domain, own)?, CounterKey::for_own_limit(entries, &nodes));
                if let Some((_, Some(_))) = limit.units {
                    key.push_window(limit.rule.window());
                }
                (Some(Source::Caller(only(limit, false))), domain.id, key)
            }
            None => {
                let mut key = CounterKey::for_rule();
                entries.iter().zip(&nodes).for_each(|(entry, node)| key.push(entry, node));
                let node = found.map_err(|miss| on_miss(entries, miss)).ok();
                let id = nodes.last().map_or(domain.id, |it| it.id);
                (node.and_then(|it| it.limits.as_ref()).map(Source::File), id, key)
            }
        };
        let mut addresses =
            entries.iter().zip(&nodes).filter_map(|(entry, node)| node.address_in(entry));
        let (source, address) = match addresses.clone().find(|it| limiter.blocks_everywhere(*it)) {
            Some(blocked) => (Some(Source::blocked(domain, source)?), Some(blocked)),
            None => (source, addresses.next()),
        };
        checks.push(source.map(|source| MatchedDescriptor {
            source,
            id,
            key: key.finish(),
            address,
            hits: descriptor.hits_addend.unwrap_or(request.hits_addend.max(1).into()),
            states_hits: descriptor.hits_addend.is_some(),
            is_negative: descriptor.is_negative_hits,
            replaced: 0,
        }));
    }
    if checks.iter().flatten().any(|check| !check.rule().replaces.is_empty()) {
        drop_replaced(&mut checks);
    }
    Ok(checks)
}

fn own_limit(domain: &Domain, own: RateLimitOverride) -> Result<Limit, Error> {
    let unit = Unit::of_override(own.unit).ok_or_else(|| {
        Error::invalid("limit.unit", format!("must be 1 (SECOND) to 6 (YEAR), got {}", own.unit))
    })?;
    match own.unit_multiplier {
        None | Some(1) => Limit::per_unit(domain, own.requests_per_unit, unit),
        Some(multiplier) => Limit::per_units(domain, own.requests_per_unit, unit, multiplier),
    }
}

fn only(limit: Limit, is_shadow: bool) -> Box<Limits> {
    Box::new(Limits { list: vec![limit], is_shadow, ..Limits::default() })
}

impl Source<'_> {
    fn blocked(domain: &Domain, otherwise: Option<Self>) -> Result<Self, Error> {
        let limit = Limit { is_per_unit: false, ..Limit::per_unit(domain, 0, Unit::SECOND)? };
        Ok(Self::Blocked(only(
            limit,
            matches!(otherwise, Some(Self::File(Limits { is_shadow: true, .. }))),
        )))
    }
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
            Source::Caller(limits) | Source::Blocked(limits) => limits,
        }
    }

    /// The limits that no other rule replaces. There are none if the rule is `unlimited`.
    pub(super) fn limits(&self) -> impl Iterator<Item = &Limit> {
        let all = self.rule().list.iter().enumerate();
        all.filter(|(place, _)| self.replaced >> place & 1 == 0).map(|(_, limit)| limit)
    }

    pub(super) fn is_blocked(&self) -> bool {
        matches!(self.source, Source::Blocked(_))
    }

    pub(super) fn is_unlimited(&self) -> bool {
        self.rule().list.is_empty()
    }
}
