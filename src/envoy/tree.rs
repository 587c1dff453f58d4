//! The rules as a tree of descriptors, and matching a request's descriptor against it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use limiter_core::policy::{IpRange, KeyType};
use limiter_core::rule::Rule;
use limiter_store::plumbing::log_throttle::LogThrottle;
use memchr::memmem;
use smol_str::SmolStr;

use super::limit::{Limit, Limits};
use super::proto::rate_limit_descriptor::Entry;
use super::shown::{Escaped, plain, shortened};
use super::unit::Unit;

/// A longer path is cut short, or each child of a huge key would hold a copy of it.
const MAX_PATH_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Domains(pub(super) HashMap<Bytes, Domain>);

pub(super) struct Domain {
    /// The rule's name, as it is shown in policies' names and in labels.
    pub(super) name: String,
    pub(super) id: Id,
    /// Whether the units `month` and `year` follow the calendar.
    pub(super) has_calendar_months: bool,
    pub(super) root: Level,
    pub(super) unmatched_log: LogThrottle,
}

/// Stands for a domain or a path in it, and is the same after a reload.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Id(u64);

/// One descriptor of a file.
pub(super) struct Node {
    pub(super) key: Bytes,
    /// Empty for a bare key, which matches any value.
    pub(super) value: Bytes,
    pub(super) id: Id,
    pub(super) at: Location,
    pub(super) limits: Option<Limits>,
    /// `share_threshold`: all the values that its wildcard matches count as one.
    pub(super) is_pooled: bool,
    pub(super) key_type: KeyType,
    pub(super) children: Level,
}

pub(super) struct Location {
    pub(super) file: Arc<Path>,
    /// It is 0 in a resource from a control plane, which has no lines.
    pub(super) line: usize,
}

/// The descriptors under one parent. The numbers are places in `nodes`, which is in file order.
#[derive(Default)]
pub(super) struct Level {
    nodes: Vec<Node>,
    by_key: HashMap<Bytes, Choices>,
    /// The rules that have a `*` in their key.
    wild_keys: Vec<usize>,
}

#[derive(Default)]
struct Choices {
    /// A wildcard is here too, under its pattern.
    by_value: HashMap<Bytes, usize>,
    wildcards: Vec<usize>,
    bare: Option<usize>,
}

/// Why a descriptor matches no rule.
pub(super) struct Miss<'a> {
    /// How many of its entries matched. If all did, it needed more to reach a limit.
    pub(super) matched: usize,
    /// The descriptors that could have come next.
    pub(super) level: &'a Level,
}

impl Id {
    pub(super) fn below(self, key: &[u8], value: &[u8]) -> Self {
        Self(FixedState::default().hash_one((self.0, key, value)))
    }
}

impl Domains {
    pub(super) fn get(&self, name: &[u8]) -> Option<&Domain> {
        self.0.get(name)
    }

    /// The policies that these rules, and callers' own limits, count under.
    pub(super) fn policies(&self) -> BTreeMap<Arc<str>, Rule> {
        let mut policies = BTreeMap::new();
        for domain in self.0.values() {
            let own = Unit::ALL.into_iter().flat_map(|unit| Limit::per_unit(domain, 0, unit));
            policies.extend(own.map(|limit| (limit.policy, limit.rule)));
            domain.each_rule(|_, _, limits| {
                policies.extend(limits.list.iter().map(|it| (it.policy.clone(), it.rule.clone())));
            });
        }
        policies
    }
}

impl Domain {
    pub(super) fn new(name: &[u8], has_calendar_months: bool) -> Self {
        let id = Id::default().below(name, b"");
        let (root, unmatched_log) = Default::default();
        Self { name: plain(name), id, has_calendar_months, root, unmatched_log }
    }

    /// The node that the last entry matches. `each` is shown every entry with its node on the way.
    pub(super) fn find<'a>(
        &'a self,
        entries: &[Entry],
        mut each: impl FnMut(&Entry, &'a Node),
    ) -> Result<&'a Node, Miss<'a>> {
        let (mut level, mut last) = (&self.root, None);
        for (matched, entry) in entries.iter().enumerate() {
            let node = level.choose(entry).ok_or(Miss { matched, level })?;
            each(entry, node);
            (level, last) = (&node.children, Some(node));
        }
        // A node with neither limits nor children is how a file exempts a value.
        let is_rule = |node: &&Node| node.limits.is_some() || level.nodes.is_empty();
        last.filter(is_rule).ok_or(Miss { matched: entries.len(), level })
    }

    /// Shows each node that has limits, with its path, such as `user=ann path`.
    pub(super) fn each_rule<'a>(&'a self, mut show: impl FnMut(&str, &'a Node, &'a Limits)) {
        self.root.visit("", &mut show);
    }
}

impl Node {
    /// The address in an `entry` that has matched, under `key_type: ip`.
    pub(super) fn address_in(&self, entry: &Entry) -> Option<IpRange> {
        self.key_type.prefixes().and_then(|_| IpRange::parse(str::from_utf8(&entry.value).ok()?))
    }

    /// The group of that address. Any other value counts as itself, since a call that fails is let through.
    pub(super) fn group_of(&self, entry: &Entry) -> Option<SmolStr> {
        self.key_type
            .prefixes()
            .and_then(|_| self.key_type.name_of(str::from_utf8(&entry.value).ok()?).ok())
    }

    pub(super) fn path_from(&self, parent: &str) -> String {
        let (space, key) = (if parent.is_empty() { "" } else { " " }, Escaped(&self.key));
        let sign = if self.value.is_empty() { "" } else { "=" };
        shortened(format!("{parent}{space}{key}{sign}{}", Escaped(&self.value)), MAX_PATH_BYTES)
    }
}

impl Level {
    pub(super) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(super) fn into_nodes(self) -> Vec<Node> {
        self.nodes
    }

    /// The node here that has the same key and value as `node`.
    pub(super) fn twin_of(&self, node: &Node) -> Option<&Node> {
        let choices = self.by_key.get(&node.key)?;
        let valued = || choices.by_value.get(&node.value).copied();
        let place = if node.value.is_empty() { choices.bare } else { valued() };
        self.nodes.get(place?)
    }

    /// Adds a rule. No other here may have the same key and value.
    pub(super) fn add(&mut self, node: Node) {
        let (place, choices) = (self.nodes.len(), self.by_key.entry(node.key.clone()).or_default());
        match node.value.is_empty() {
            true => choices.bare = Some(place),
            false => _ = choices.by_value.insert(node.value.clone(), place),
        }
        if node.key.contains(&b'*') {
            self.wild_keys.push(place);
        } else if node.value.contains(&b'*') {
            choices.wildcards.push(place);
        }
        self.nodes.push(node);
    }

    /// The exact value, else the first wildcard that matches, else the bare key.
    fn choose(&self, entry: &Entry) -> Option<&Node> {
        let choices = self.by_key.get(&entry.key);
        let exact = choices.and_then(|it| it.by_value.get(&entry.value).copied());
        let place = exact.or_else(|| self.first_wildcard(choices, entry).or_else(|| choices?.bare));
        self.nodes.get(place?)
    }

    fn first_wildcard(&self, choices: Option<&Choices>, entry: &Entry) -> Option<usize> {
        let mut wild_values = choices.into_iter().flat_map(|it| &it.wildcards);
        let by_value = wild_values.find(|it| matches(&self.nodes[**it].value, &entry.value));
        // The original matches against `key_value` as one text, so a `*` in a key spans both.
        let by_key = self.wild_keys.iter().find(|place| {
            let Node { key, value, .. } = &self.nodes[**place];
            let pattern = [&key[..], if value.is_empty() { b"" } else { b"_" }, value].concat();
            matches(&pattern, &[&entry.key[..], b"_", &entry.value].concat())
        });
        by_value.into_iter().chain(by_key).min().copied()
    }

    fn visit<'a>(&'a self, parent: &str, show: &mut impl FnMut(&str, &'a Node, &'a Limits)) {
        for node in &self.nodes {
            let path = node.path_from(parent);
            node.limits.iter().for_each(|limits| show(&path, node, limits));
            node.children.visit(&path, show);
        }
    }
}

/// Taking the earliest place for each inner part never loses a match, so nothing backtracks.
fn matches(pattern: &[u8], value: &[u8]) -> bool {
    let mut parts = pattern.split(|byte| *byte == b'*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let inner = value.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let after = |rest: &[u8], part: &[u8]| Some(memmem::find(rest, part)? + part.len());
    inner.and_then(|it| parts.try_fold(it, |rest, part| rest.get(after(rest, part)?..))).is_some()
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Escaped(self.file.as_os_str().as_encoded_bytes()))?;
        if self.line > 0 { write!(f, ":{}", self.line) } else { Ok(()) }
    }
}

/// One line for each rule, as `limiterd check` prints them.
impl fmt::Display for Domains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for domain in self.0.values() {
            let name = &domain.name;
            domain.each_rule(|path, node, limits| {
                let groups = node
                    .key_type
                    .prefixes()
                    .map(|it| format!(" key_type=ip ipv4_prefix={} ipv6_prefix={}", it.v4, it.v6));
                lines.push(format!("{name} {path}: {limits}{}\n", groups.unwrap_or_default()));
            });
        }
        lines.sort();
        lines.iter().try_for_each(|line| f.write_str(line))
    }
}
