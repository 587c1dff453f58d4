//! Says in words how a descriptor is matched, for `limiterd explain` and for the log.

use std::borrow::Cow;

use itertools::Itertools;
use limiter_core::policy::Scope;
use limiter_core::text::did_you_mean;

use super::key::CounterKey;
use super::proto::rate_limit_descriptor::Entry;
use super::shown::{Escaped, quoted};
use super::tree::{Domains, Miss, Node};

/// How many of the keys or values that would have matched are named.
const MAX_CHOICES: usize = 8;

pub(crate) struct Explanation {
    pub(crate) lines: Vec<String>,
    pub(crate) matches_a_rule: bool,
}

impl Domains {
    pub(crate) fn explain(&self, domain: &[u8], entries: &[Entry]) -> Explanation {
        let Some(domain) = self.get(domain) else {
            let lines =
                vec![format!("no rule: {}", self.describe_unknown(domain, &Scope::everything()))];
            return Explanation { lines, matches_a_rule: false };
        };
        let (mut lines, mut path, mut key) = (Vec::new(), String::new(), CounterKey::for_rule());
        let found = domain.find(entries, |entry, node| {
            let (given, written) = (Escaped(&entry.value), node.path_from(""));
            lines.push(format!(
                "{}={given} matches {written}, at {}",
                Escaped(&entry.key),
                node.at
            ));
            path = node.path_from(&path);
            key.push(entry, node);
        });
        match &found {
            Ok(Node { limits: Some(limits), .. }) => {
                lines.push(format!("rule {path}: {limits}"));
                let key = key.finish();
                let counters = limits.list.iter().map(|limit| &limit.policy);
                lines.extend(counters.map(|policy| format!("counted as {key:?} under {policy}")));
            }
            Ok(_) => lines.push(format!("rule {path}: no rate_limit, so it is exempt")),
            Err(miss) => lines.push(format!("no rule: {}", miss.describe(entries))),
        }
        Explanation { lines, matches_a_rule: found.is_ok() }
    }

    pub(super) fn describe_unknown(&self, name: &[u8], visible: &Scope) -> String {
        let known = self.0.keys().map(|it| &**it).sorted();
        let known = known.filter(|it| visible.contains(&String::from_utf8_lossy(it)));
        format!("no file has the domain {}{}", quoted(name), choices(name, known, "domains"))
    }
}

impl Miss<'_> {
    /// Describes a descriptor by its keys, and never by its values.
    pub(super) fn describe(&self, entries: &[Entry]) -> String {
        let nodes = self.level.nodes();
        let keys = nodes.iter().map(|node| &*node.key);
        let Some(Entry { key, value }) = entries.get(self.matched) else {
            return format!(
                "it needs another entry to reach a limit{}",
                choices(b"", keys, "keys")
            );
        };
        let entry = format!("entry {}, {},", self.matched + 1, quoted(key));
        let mut values = nodes.iter().filter(|it| it.key == key).map(|it| &*it.value).peekable();
        if nodes.is_empty() {
            format!(
                "{entry} is one more than the rules have, and takes no limit from those before it"
            )
        } else if values.peek().is_none() {
            format!("{entry} has a key that no rule has there{}", choices(key, keys, "keys"))
        } else {
            format!("{entry} has a value that no rule matches{}", choices(value, values, "values"))
        }
    }
}

/// Which of `known` may have been meant by `given`, and the first few of them.
fn choices<'a>(given: &[u8], known: impl Iterator<Item = &'a [u8]>, noun: &str) -> String {
    let known: Vec<Cow<str>> = known.unique().take(1000).map(String::from_utf8_lossy).collect();
    if known.is_empty() {
        return String::new();
    }
    let hint = did_you_mean(&String::from_utf8_lossy(given), known.iter().map(|it| &**it));
    let listed = known.iter().take(MAX_CHOICES).map(|it| quoted(it.as_bytes())).join(", ");
    let more = if known.len() > MAX_CHOICES { " and more" } else { "" };
    format!("{hint}; the {noun} are {listed}{more}")
}
