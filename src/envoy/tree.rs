//! The descriptor tree, and finding the limit for a descriptor.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use foldhash::HashMap;

use super::key::CounterKey;
use super::unit::Unit;
use crate::error::Error;
use crate::rule::Rule;
use crate::strategy::FixedWindow;

#[derive(Default)]
pub(crate) struct Domains(HashMap<String, Level>);

/// The descriptors under one parent, by key.
#[derive(Default)]
pub(super) struct Level(HashMap<String, Choices>);

#[derive(Default)]
struct Choices {
    exact: HashMap<String, Node>,
    /// In file order.
    wildcards: Vec<(String, Node)>,
    bare: Option<Node>,
}

pub(super) struct Node {
    pub(super) limit: Option<Limit>,
    /// All the values that its wildcard matches count as one.
    pub(super) pooled: bool,
    pub(super) children: Level,
}

#[derive(Default)]
pub(super) struct Limit {
    /// `None` is unlimited.
    pub(super) counter: Option<Counter>,
    pub(super) name: String,
    pub(super) replaces: Vec<String>,
    pub(super) shadow: bool,
    pub(super) quota: bool,
}

/// How a limit counts.
///
/// Rules are not policies: a call brings its rule with it, and all rules of a domain that keep the
/// same kind of usage share one policy. So a changed number keeps usage, and callers' own limits
/// create nothing.
pub(super) struct Counter {
    pub(super) policy: Arc<str>,
    pub(super) rule: Rule,
    /// Whether it counts as the original does, denied hits included.
    pub(super) per_unit: bool,
}

impl Counter {
    pub(super) fn per_unit(domain: &str, requests: u32, unit: Unit) -> Result<Self, Error> {
        let rule = Rule::new(FixedWindow::new(requests.into(), unit.length.into())?);
        Ok(Self { per_unit: true, ..Self::with_strategy(domain, rule) })
    }

    pub(super) fn with_strategy(domain: &str, rule: Rule) -> Self {
        let (strategy, tag) = rule.usage_kind();
        let mut policy = format!("envoy@{domain}/{strategy}");
        if tag != 0 {
            // The windows' tag is their length in microseconds.
            policy += &format!("/{}", tag as f64 / 1e6);
        }
        Self { policy: policy.into(), rule, per_unit: false }
    }
}

impl Domains {
    pub(super) fn contains(&self, domain: &str) -> bool {
        self.0.contains_key(domain)
    }

    pub(super) fn root(&mut self, domain: &str) -> &mut Level {
        self.0.entry(domain.into()).or_default()
    }

    /// The limit of the node that the last entry matches, and the key that it counts under.
    pub(super) fn find(&self, domain: &str, entries: &[Entry]) -> Option<(&Limit, CounterKey)> {
        let (mut level, mut limit) = (self.0.get(domain)?, None);
        let mut counter_key = CounterKey::for_rule();
        for Entry { key, value } in entries {
            let (pattern, node) = level.0.get(key)?.choose(value)?;
            match pattern.filter(|_| node.pooled) {
                Some(pattern) => counter_key.push_pattern(key, pattern),
                None => counter_key.push(key, value),
            }
            (level, limit) = (&node.children, node.limit.as_ref());
        }
        Some((limit?, counter_key))
    }

    /// The policies that these rules, and callers' own limits, count under.
    pub(super) fn policies(&self) -> BTreeMap<Arc<str>, Rule> {
        let mut policies = BTreeMap::new();
        for (domain, level) in &self.0 {
            let own =
                Unit::ALL.into_iter().filter_map(|unit| Counter::per_unit(domain, 0, unit).ok());
            policies.extend(own.map(|counter| (counter.policy, counter.rule)));
            level.visit("", &mut |_, limit| {
                policies
                    .extend(limit.counter.iter().map(|it| (it.policy.clone(), it.rule.clone())));
            });
        }
        policies
    }
}

impl Level {
    /// Returns false if there already is such a descriptor. An empty value is the bare key.
    pub(super) fn add(&mut self, key: &str, value: &str, node: Node) -> bool {
        let choices = self.0.entry(key.into()).or_default();
        if value.is_empty() {
            choices.bare.replace(node).is_none()
        } else if value.contains('*') {
            let is_new = choices.wildcards.iter().all(|(pattern, _)| pattern != value);
            choices.wildcards.push((value.into(), node));
            is_new
        } else {
            choices.exact.insert(value.into(), node).is_none()
        }
    }

    /// Shows every limit, with the path to it.
    fn visit(&self, above: &str, show: &mut impl FnMut(&str, &Limit)) {
        for (key, Choices { exact, wildcards, bare }) in &self.0 {
            let valued =
                exact.iter().chain(wildcards.iter().map(|(pattern, node)| (pattern, node)));
            let valued = valued.map(|(value, node)| (format!("={}", value.escape_debug()), node));
            for (value, node) in valued.chain(bare.iter().map(|node| (String::new(), node))) {
                let path = format!("{above} {}{value}", key.escape_debug());
                node.limit.iter().for_each(|limit| show(&path, limit));
                node.children.visit(&path, show);
            }
        }
    }
}

impl Choices {
    /// The node for `value`, with its pattern if it is a wildcard.
    fn choose(&self, value: &str) -> Option<(Option<&str>, &Node)> {
        let wildcard =
            || self.wildcards.iter().find(|(pattern, _)| wildcard_matches(pattern, value));
        (self.exact.get(value).map(|node| (None, node)))
            .or_else(|| wildcard().map(|(pattern, node)| (Some(&**pattern), node)))
            .or_else(|| self.bare.as_ref().map(|node| (None, node)))
    }
}

/// Taking the earliest place for each inner part never loses a match, so nothing backtracks.
fn wildcard_matches(pattern: &str, value: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let inner = value.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner
        .and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// One line for each limit, as `limiterd check` prints them.
impl fmt::Display for Domains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for (domain, level) in &self.0 {
            level.visit(domain, &mut |path, limit| {
                let rule =
                    limit.counter.as_ref().map_or("unlimited".into(), |it| it.rule.to_string());
                let shadow = if limit.shadow { " shadow" } else { "" };
                lines.push(format!(
                    "{path}: {rule}{shadow}{}\n",
                    if limit.quota { " quota" } else { "" }
                ));
            });
        }
        lines.sort();
        f.write_str(&lines.concat())
    }
}
