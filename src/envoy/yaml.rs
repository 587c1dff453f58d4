//! Reading envoyproxy/ratelimit's YAML into the tree. Every fault comes with its file and line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::tree::{Counter, Domains, Level, Limit, Node};
use super::unit::Unit;
use crate::files;
use crate::rule::Registry;
use crate::text::Quoted;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_DOMAIN_BYTES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with domain and descriptors")]
struct File {
    domain: Option<Spanned<Option<String>>>,
    descriptors: Option<Vec<Spanned<Descriptor>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a descriptor, which is a map")]
struct Descriptor {
    key: Option<String>,
    value: Option<String>,
    rate_limit: Option<Spanned<RateLimit>>,
    descriptors: Option<Vec<Spanned<Descriptor>>>,
    shadow_mode: bool,
    quota_mode: bool,
    share_threshold: bool,
    // These shape the original's statsd metrics and response metadata, which are not produced.
    detailed_metric: IgnoredAny,
    value_to_metric: IgnoredAny,
    metadata: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a rate_limit, which is a map")]
struct RateLimit {
    unit: Option<Spanned<String>>,
    requests_per_unit: Option<Spanned<String>>,
    unlimited: bool,
    name: Option<String>,
    replaces: Option<Vec<Spanned<Replaces>>>,
    strategy: Option<Spanned<String>>,
    config: Option<BTreeMap<String, f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replaces {
    name: Option<String>,
}

/// What is wrong, and on which line.
struct Fault(u64, String);

fn fault<T>(at: &Spanned<T>, problem: impl ToString) -> Fault {
    Fault(at.referenced.line(), problem.to_string())
}

/// `path` itself, or the YAML files in it. Dot entries are a ConfigMap's own, or an editor's.
pub(crate) fn files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.into()] };
    let visible =
        entries.flatten().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<_> =
        visible.map(|it| it.path()).filter(|it| is_yaml(it) && !it.is_dir()).collect();
    files.sort();
    files
}

pub(crate) fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"))
}

pub(crate) fn read(
    path: &Path,
    merge_domains: bool,
    registry: &Registry,
) -> anyhow::Result<Domains> {
    let (files, mut domains) = (files(path), Domains::default());
    ensure!(!files.is_empty(), "{} holds no .yaml or .yml file", path.display());
    for file in files {
        let text = files::read(&file, MAX_FILE_BYTES)?;
        let added = add_file(&mut domains, &text, merge_domains, registry);
        added.map_err(|Fault(line, problem)| {
            anyhow!("{}:{}: {problem}", file.display(), line.max(1))
        })?;
    }
    Ok(domains)
}

fn add_file(
    domains: &mut Domains,
    text: &str,
    merge: bool,
    registry: &Registry,
) -> Result<(), Fault> {
    // Roomy enough for a full-size file, while aliases still cannot blow a small one up.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: 20_000_000,
            max_nodes: 10_000_000,
            max_aliases: 1_000_000,
            max_merge_keys: 1_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let file: Option<File> = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| Fault(error.location().map_or(1, |at| at.line()), error.to_string()))?;
    let no_domain = || Fault(1, "domain is missing or empty".into());
    let File { domain, descriptors } = file.ok_or_else(no_domain)?;
    let at = domain.ok_or_else(no_domain)?;
    let domain =
        at.value.as_deref().filter(|it| !it.is_empty()).ok_or_else(|| fault(&at, no_domain().1))?;
    // It becomes part of a policy's name, and so of metric labels and Redis keys.
    let plain = |letter: char| !letter.is_control() && !matches!(letter, '"' | '\\');
    if domain.len() > MAX_DOMAIN_BYTES || !domain.chars().all(plain) {
        let accepted = format!(
            "up to {MAX_DOMAIN_BYTES} bytes, with no quote, backslash or control character"
        );
        return Err(fault(&at, format!("domain must be {accepted}")));
    }
    if domains.contains(domain) && !merge {
        let problem =
            format!("duplicate domain {}; --envoy-merge-domains joins them", Quoted(domain));
        return Err(fault(&at, problem));
    }
    Reader { domain, registry }.level(domains.root(domain), descriptors)
}

struct Reader<'a> {
    domain: &'a str,
    registry: &'a Registry,
}

impl Reader<'_> {
    fn level(
        &self,
        level: &mut Level,
        descriptors: Option<Vec<Spanned<Descriptor>>>,
    ) -> Result<(), Fault> {
        for mut at in descriptors.into_iter().flatten() {
            let descriptor = std::mem::take(&mut at.value);
            let key = descriptor.key.as_deref().filter(|key| !key.is_empty());
            let key = key.ok_or_else(|| fault(&at, "a descriptor's key is missing or empty"))?;
            let value = descriptor.value.as_deref().unwrap_or_default();
            if descriptor.share_threshold && !value.contains('*') {
                return Err(fault(&at, "share_threshold needs a value with a * in it"));
            }
            let limit =
                descriptor.rate_limit.as_ref().map(|it| self.limit(it, &descriptor)).transpose()?;
            let mut node =
                Node { limit, pooled: descriptor.share_threshold, children: Level::default() };
            self.level(&mut node.children, descriptor.descriptors)?;
            if !level.add(key, value, node) {
                let problem = format!(
                    "duplicate descriptor: key {} and value {}",
                    Quoted(key),
                    Quoted(value)
                );
                return Err(fault(&at, problem));
            }
        }
        Ok(())
    }

    fn limit(&self, at: &Spanned<RateLimit>, owner: &Descriptor) -> Result<Limit, Fault> {
        let name = at.value.name.clone().unwrap_or_default();
        let replaces =
            at.value.replaces.iter().flatten().map(|entry| match entry.value.name.as_deref() {
                None | Some("") => Err(fault(entry, "replaces has an empty name")),
                Some(own) if own == name => Err(fault(entry, "replaces names this limit itself")),
                Some(other) => Ok(other.to_owned()),
            });
        Ok(Limit {
            replaces: replaces.collect::<Result<_, _>>()?,
            counter: self.counter(at)?,
            name,
            shadow: owner.shadow_mode,
            quota: owner.quota_mode,
        })
    }

    fn counter(&self, at: &Spanned<RateLimit>) -> Result<Option<Counter>, Fault> {
        let RateLimit { unit, requests_per_unit, unlimited, strategy, config, .. } = &at.value;
        match (unlimited, unit, strategy) {
            (true, Some(unit), _) => Err(fault(unit, "an unlimited rate_limit takes no unit")),
            (true, _, Some(name)) => Err(fault(name, "an unlimited rate_limit takes no strategy")),
            (_, _, None) if config.is_some() => Err(fault(at, "config needs a strategy")),
            (true, None, None) => Ok(None),
            (false, None, None) => {
                Err(fault(at, "a rate_limit needs a unit, a strategy or unlimited"))
            }
            (false, Some(name), None) => {
                let unit = Unit::named(&name.value).ok_or_else(|| {
                    fault(
                        name,
                        format!(
                            "bad unit {}; the units are {}",
                            Quoted(&name.value),
                            Unit::names()
                        ),
                    )
                })?;
                // Left out, it is 0, as in the original.
                let requests = requests_per_unit.as_ref().map_or(Ok(0), count)?;
                let counter = Counter::per_unit(self.domain, requests, unit);
                counter.map(Some).map_err(|error| fault(at, error))
            }
            (false, None, Some(name)) if requests_per_unit.is_none() => {
                let config = config.iter().flatten().map(|(name, value)| (&**name, *value));
                let rule =
                    self.registry.rule(&name.value, config).map_err(|error| fault(name, error))?;
                Ok(Some(Counter::with_strategy(self.domain, rule)))
            }
            (false, _, Some(name)) => {
                Err(fault(name, "a strategy takes config, not unit or requests_per_unit"))
            }
        }
    }
}

fn count(at: &Spanned<String>) -> Result<u32, Fault> {
    at.value.replace('_', "").parse().map_err(|_| {
        let accepted = format!("a whole number from 0 to {}", u32::MAX);
        fault(at, format!("requests_per_unit must be {accepted}, got {}", Quoted(&at.value)))
    })
}
