//! The usage that a descriptor counts under, for an operator who wants to see or reset it.

use std::sync::Arc;

use bytes::Bytes;
use limiter_core::pipeline::Request;
use limiter_core::policy::Scope;
use limiter_core::rule::Rule;

use super::Rules;
use super::key::CounterKey;
use super::proto::rate_limit_descriptor::Entry;

pub(crate) struct Counters {
    key: String,
    /// The internal policy and the rule of each limit.
    limits: Vec<(Arc<str>, Rule)>,
}

impl Rules {
    /// The error says why no rule limits the descriptor.
    pub(crate) fn counters<'a>(
        &self,
        domain: &str,
        entries: impl Iterator<Item = (&'a str, &'a str)>,
        visible_domains: &Scope,
    ) -> Result<Counters, String> {
        let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        let entries: Vec<_> =
            entries.map(|(key, value)| Entry { key: bytes(key), value: bytes(value) }).collect();
        let (domains, mut key) = (self.domains.load(), CounterKey::for_rule());
        let domain = domains
            .get(domain.as_bytes())
            .ok_or_else(|| domains.describe_unknown(domain.as_bytes(), visible_domains))?;
        let found = domain.find(&entries, |entry, node| key.push(entry, node));
        let node = found.map_err(|miss| format!("no rule: {}", miss.describe(&entries)))?;
        let limits = node.limits.iter().flat_map(|limits| &limits.list);
        let limits: Vec<_> = limits.map(|it| (it.policy.clone(), it.rule.clone())).collect();
        if limits.is_empty() {
            return Err(format!("the rule at {} has no limit, so nothing is counted", node.at));
        }
        Ok(Counters { key: key.finish(), limits })
    }
}

impl Counters {
    pub(crate) fn requests(&self) -> Vec<Request<'_>> {
        let each = self.limits.iter();
        each.map(|(policy, rule)| Request::new(&self.key).under_own_rule(policy, rule)).collect()
    }
}
