//! Reading the checks that proxies ask for.

use std::collections::BTreeMap;

use limiter_core::pipeline::check_name;
use limiter_core::policy::{FilePolicy, IpRange};
use limiter_core::rule::notation;
use limiter_core::text::{Quoted, did_you_mean};
use limiter_core::waiting::MAX_WAIT;
use limiter_core::{Error, Micros};
use smol_str::SmolStr;
use toml::de::DeValue;

use super::policy_name;
use super::team::full_name;
use crate::check::{
    Check, ChecksByName, DEFAULT_DENY_STATUS, Limit, Paths, Proxy, Template, envoy_check_in,
};
use crate::config::fields::{expect, fields, integer, number, string, table};
use crate::config::outline::{Fault, Item, fault};

const MAX_CHECKS: usize = 1000;
/// A request goes through a check's lists one item at a time.
const MAX_LIMITS: usize = 100;
const MAX_LISTED: usize = 1000;

type Policies = BTreeMap<SmolStr, FilePolicy>;

pub(super) fn checks(
    checks: Option<Item>,
    team: Option<&str>,
    policies: &Policies,
) -> Result<ChecksByName, Fault> {
    let mut read = ChecksByName::new();
    let items = table("checks", checks)?;
    for &item in &items {
        let name = item.name();
        check_name("a check's name", &name).map_err(|it| fault(item.at(), it))?;
        if name.is_empty() {
            return Err(fault(item.at(), "a check's name must not be empty"));
        }
        let name = full_name(team, &name, item.at())?;
        if read.insert(name.clone(), check(item, team, policies)?).is_some() {
            return Err(fault(item.at(), format!("an earlier check is {name} too")));
        }
        Error::at_most("checks", MAX_CHECKS, read.len()).map_err(|it| fault(item.at(), it))?;
    }
    for item in items {
        let name = full_name(team, &item.name(), item.at())?;
        if let Some(other) = envoy_check_in(&name, &read) {
            let problem = format!(
                "{name} could never be asked: Envoy's check {other} takes the rest of it for a path"
            );
            return Err(fault(item.at(), problem));
        }
    }
    Ok(read)
}

fn check(item: Item, team: Option<&str>, policies: &Policies) -> Result<Check, Fault> {
    let [deny_status, proxy, cors_origins, trusted_proxies, max_wait, limits] = fields(
        "a check",
        item,
        ["deny_status", "proxy", "cors_origins", "trusted_proxies", "max_wait", "limits"],
    )?;
    let status = |it: &DeValue| integer(it)?.try_into().ok().filter(|it| (400..600).contains(it));
    let deny_status = deny_status.map(|it| expect("deny_status", "from 400 to 599", it, status));
    let (at, example) = (limits.unwrap_or(item).at(), r#"[{ policy = "api", key = "{ip}" }]"#);
    let limits = limits.and_then(Item::tables);
    let limits =
        limits.ok_or_else(|| fault(at, format!("a check needs limits, such as {example}")))?;
    Error::at_most("limits", MAX_LIMITS, limits.len()).map_err(|it| fault(at, it))?;
    Ok(Check {
        deny_status: deny_status.transpose()?.unwrap_or(DEFAULT_DENY_STATUS),
        proxy: proxy
            .map(|it| text(it, "x-forwarded, ingress-nginx or envoy", Proxy::named))
            .transpose()?,
        cors_origins: list(cors_origins, "* or an origin, such as https://example.com", origin)?,
        trusted_proxies: list(trusted_proxies, "an address or a range", IpRange::parse)?,
        max_wait: max_wait.map(wait).transpose()?.unwrap_or_default(),
        limits: limits.into_iter().map(|it| limit(it, team, policies)).collect::<Result<_, _>>()?,
    })
}

/// Seconds, or a time such as `"500ms"`.
fn wait(item: Item) -> Result<Micros, Fault> {
    let secs = match item.value()?.as_str() {
        Some(text) => notation::time("max_wait", text).map_err(|it| fault(item.at(), it))?,
        None => expect("max_wait", "a time", item, number)?,
    };
    let wait = Micros::try_from_secs(secs).ok().filter(|it| *it <= MAX_WAIT);
    wait.ok_or_else(|| {
        fault(item.at(), format!("max_wait must be from 0 to ten minutes, got {secs:?} s"))
    })
}

/// As a browser sends it: in lower case, with no path and no default port.
fn origin(text: &str) -> Option<String> {
    if text == "*" {
        return Some(text.into());
    }
    let url: http::Uri = text.to_ascii_lowercase().parse().ok()?;
    let (scheme, host) = (url.scheme_str()?, url.host().filter(|it| !it.contains('*'))?);
    let port =
        url.port_u16().filter(|port| !matches!((scheme, port), ("http", 80) | ("https", 443)));
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    (url.path() == "/").then(|| format!("{scheme}://{host}{port}"))
}

fn limit(item: Item, team: Option<&str>, policies: &Policies) -> Result<Limit, Fault> {
    let names = [
        "policy",
        "key",
        "tier",
        "priority",
        "cost",
        "methods",
        "path",
        "path_prefix",
        "hash",
        "when_missing",
    ];
    let [policy, key, tier, priority, cost, methods, path, path_prefix, hash, when_missing] =
        fields("a limit", item, names)?;
    let missing = |name| fault(item.at(), format!("{name} is missing"));
    let policy = policy_of(policy.ok_or_else(|| missing("policy"))?, team, policies)?;
    let has_priority =
        |name: &str| policies.get(&policy).is_some_and(|it| it.policy.priorities.has(name));
    let accepted = format!("one of the priorities of {policy}");
    let priority =
        priority.map(|it| text(it, &accepted, |name| has_priority(name).then(|| name.into())));
    let mut limit = Limit::new(policy, template(key.ok_or_else(|| missing("key"))?)?);
    limit.priority = priority.transpose()?.unwrap_or_default();
    limit.tier = tier.map(template).transpose()?;
    if let Some(cost) = cost {
        let count = |it: &DeValue| integer(it)?.try_into().ok();
        limit.cost = expect("cost", "a whole number from 0 up", cost, count)?;
    }
    // A comma or a space is not in any method, so "GET, POST" is refused here.
    let method = |it: &str| it.to_ascii_uppercase().parse::<http::Method>().ok();
    limit.methods = list(methods, "a method, such as POST", |it| Some(method(it)?.to_string()))?;
    if let Some(methods) = methods.filter(|_| limit.methods.is_empty()) {
        return Err(fault(methods.at(), "methods is empty; leave it out to mean every method"));
    }
    let accepted = "a path that starts with / and has no query";
    limit.paths = match (path, path_prefix) {
        (Some(path), Some(_)) => {
            return Err(fault(path.at(), "give path or path_prefix, not both"));
        }
        (Some(path), None) => Some(text(path, accepted, Paths::under)?),
        (None, prefix) => prefix.map(|it| text(it, accepted, Paths::starting_with)).transpose()?,
    };
    if let Some(hash) = hash {
        limit.hash = expect("hash", "true or false", hash, DeValue::as_bool)?;
    }
    if let Some(choice) = when_missing {
        limit.skips_missing = text(choice, "deny or skip", |it| match &*it.to_ascii_lowercase() {
            "deny" => Some(false),
            "skip" => Some(true),
            _ => None,
        })?;
    }
    Ok(limit)
}

fn policy_of(item: Item, team: Option<&str>, policies: &Policies) -> Result<SmolStr, Fault> {
    let name = expect("policy", "a string", item, string)?;
    let name = &*policy_name(team, &name, item.at())?;
    let problem = match policies.get(name).map(|it| &it.policy.rule) {
        Some(rule) if !rule.leases() => return Ok(name.into()),
        Some(rule) => {
            format!("{name} uses {}, and nobody would release a check's lease", rule.name())
        }
        None => {
            let hint = did_you_mean(name, policies.keys().map(SmolStr::as_str));
            format!("{}{hint}", Error::UnknownPolicy(name.into()))
        }
    };
    Err(fault(item.at(), problem))
}

fn template(item: Item) -> Result<Template, Fault> {
    let parsed = expect(item.name(), "a string", item, string)?.parse();
    parsed.map_err(|problem| fault(item.at(), format!("{} {problem}", item.name())))
}

/// A string that `read` accepts.
fn text<T>(item: Item, accepted: &str, read: impl Fn(&str) -> Option<T>) -> Result<T, Fault> {
    let text = expect(item.name(), "a string", item, string)?;
    let problem = || format!("{} must be {accepted}, got {}", item.name(), Quoted(&text));
    read(&text).ok_or_else(|| fault(item.at(), problem()))
}

/// A list of such strings. One that is left out is empty.
fn list<T>(
    item: Option<Item>,
    accepted: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, Fault> {
    let (Some(item), mut all) = (item, Vec::new()) else { return Ok(Vec::new()) };
    item.for_each_string(|at, text| {
        let problem =
            || format!("each of {} must be {accepted}, got {}", item.name(), Quoted(text));
        all.push(read(text).ok_or_else(|| fault(at, problem()))?);
        Error::at_most("this list", MAX_LISTED, all.len()).map_err(|it| fault(at, it))
    })?;
    Ok(all)
}
