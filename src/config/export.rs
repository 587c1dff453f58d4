//! Writing what is in force as a policy file. An entry that a file cannot hold, such as an override that
//! its policy's new key type has made unreachable, is written as a comment.

use std::fmt::{self, Display, Write};

use itertools::Itertools;
use limiter_core::policy::{
    Access, Catalog, CatalogEntry, EVERY_POLICY, KeyType, Layer, PolicySettings, Tenure,
};
use limiter_core::rule::Values;
use serde_json::Value;

use crate::check::{Check, ChecksByName, DEFAULT_DENY_STATUS, Limit};

pub(crate) fn export(catalog: &Catalog, checks: &ChecksByName, out: &mut dyn Write) -> fmt::Result {
    let mut gap = if access(catalog, EVERY_POLICY, None, out)? { "\n" } else { "" };
    for (name, entry) in catalog.policies.iter() {
        writeln!(out, "{}[policies.{}]", std::mem::replace(&mut gap, "\n"), Name(name))?;
        settings(entry, out)?;
        if let Some(old) = &entry.record.renamed_from {
            let is_chain = catalog.get(old).is_ok_and(|it| it.record.renamed_from.is_some());
            writeln!(
                out,
                "{}renamed_from = {}",
                unless(!is_chain, "was renamed itself"),
                Text(old)
            )?;
        }
        access(catalog, name, Some(entry.settings().key_type), out)?;
        overrides(name, entry, out)?;
    }
    checks.iter().try_for_each(|(name, it)| check(name, it, catalog, out))
}

fn settings(entry: &CatalogEntry, out: &mut dyn Write) -> fmt::Result {
    let policy = entry.settings();
    let (strategy, values) = (policy.rule.name(), policy.rule.values());
    writeln!(out, "strategy = {}\nconfig = {}", Text(strategy), Config(&values))?;
    let given = serde_json::to_value(policy.to_settings()).map_err(|_| fmt::Error)?;
    for (name, _) in PolicySettings::FIELDS {
        match &given[name] {
            Value::Null => {}
            Value::String(text) => writeln!(out, "{name} = {}", Text(text))?,
            Value::Object(table) => {
                let numbers = table.iter().filter_map(|(name, it)| Some((&**name, it.as_f64()?)));
                writeln!(out, "{name} = {}", Config(&Values::new(numbers, [])))?
            }
            value if value.is_f64() => {
                writeln!(out, "{name} = {}", Number(value.as_f64().unwrap_or_default()))?
            }
            value => writeln!(out, "{name} = {value}")?,
        }
    }
    entry.tiers.iter().try_for_each(|(name, tier)| {
        let mark = unless(entry.tier(name).is_some(), "does not fit the policy");
        writeln!(out, "{mark}tiers.{}.config = {}", Name(name), Config(&tier.values))
    })
}

/// Writes the entries that do not end, with their notes as comments. Returns whether there were any.
fn access(
    catalog: &Catalog,
    policy: &str,
    key_type: Option<KeyType>,
    out: &mut dyn Write,
) -> Result<bool, fmt::Error> {
    let (Ok(list), mut has_any) = (catalog.access_list(policy), false) else { return Ok(false) };
    for access in [Access::Block, Access::Exempt] {
        let mut entries =
            list.entries.lasting.iter().filter(|(_, it)| it.access == access).peekable();
        if entries.peek().is_none() {
            continue;
        }
        writeln!(out, "{} = [", access.name())?;
        for (key, rule) in entries {
            let mark =
                unless(Access::key_for(key, key_type).is_ok_and(|it| it == *key), OTHER_KEY_TYPE);
            writeln!(out, "  {mark}{},{}", Text(key), note(&rule.tenure))?;
        }
        writeln!(out, "]")?;
        has_any = true;
    }
    Ok(has_any)
}

fn overrides(name: &str, entry: &CatalogEntry, out: &mut dyn Write) -> fmt::Result {
    if !entry.overrides.lasting.is_empty() {
        writeln!(out, "\n[policies.{}.overrides]", Name(name))?;
    }
    entry.overrides.lasting.iter().try_for_each(|(key, own)| {
        let mark = unless(
            entry.settings().key_type.name_of(key).is_ok_and(|it| it == *key),
            OTHER_KEY_TYPE,
        );
        let (strategy, values) = (own.strategy(), own.values_under(&entry.settings().rule));
        writeln!(
            out,
            "{mark}{} = {{ strategy = {}, config = {} }}{}",
            Text(key),
            Text(strategy),
            Config(&values),
            note(own.tenure())
        )
    })
}

fn note(tenure: &Tenure) -> String {
    tenure.note.as_deref().map(|note| format!("  # {}", Text(note))).unwrap_or_default()
}

/// A check without one of its limits would let more through, so it is left out whole.
fn check(name: &str, check: &Check, catalog: &Catalog, out: &mut dyn Write) -> fmt::Result {
    let mut lines = vec![format!("[checks.{}]", Name(name))];
    lines.extend(
        (check.deny_status != DEFAULT_DENY_STATUS)
            .then(|| format!("deny_status = {}", check.deny_status)),
    );
    lines.extend(check.proxy.map(|it| format!("proxy = {}", Text(it.name()))));
    lines.extend(list("cors_origins", &check.cors_origins));
    lines.extend(list("trusted_proxies", &check.trusted_proxies));
    let max_wait = check.max_wait.as_secs_f64();
    lines.extend((max_wait > 0.0).then(|| format!("max_wait = {}", Number(max_wait))));
    lines.push("limits = [".into());
    lines.extend(check.limits.iter().map(|it| format!("  {{ {} }},", limit(it))));
    lines.push("]".into());
    let can_decide =
        |it: &Limit| catalog.get(&it.policy).is_ok_and(|it| !it.settings().rule.leases());
    let mark =
        unless(check.limits.iter().all(can_decide), "names a policy that is gone, or gives leases");
    writeln!(out)?;
    lines.iter().try_for_each(|line| writeln!(out, "{mark}{line}"))
}

fn limit(limit: &Limit) -> String {
    let fields = [
        Some(format!("policy = {}, key = {}", Text(&limit.policy), Text(limit.key.text()))),
        limit.tier.as_ref().map(|tier| format!("tier = {}", Text(tier.text()))),
        (!limit.priority.is_empty()).then(|| format!("priority = {}", Text(&limit.priority))),
        (limit.cost != 1).then(|| format!("cost = {}", limit.cost)),
        list("methods", &limit.methods),
        limit.paths.as_ref().map(|it| format!("{} = {}", it.setting, Text(&it.text))),
        limit.hash.then(|| "hash = true".into()),
        limit.skips_missing.then(|| "when_missing = \"skip\"".into()),
    ];
    fields.into_iter().flatten().join(", ")
}

fn list(name: &str, items: &[impl Display]) -> Option<String> {
    let mut texts = items.iter().map(|it| Text(&it.to_string()).to_string());
    (!items.is_empty()).then(|| format!("{name} = [{}]", texts.join(", ")))
}

const OTHER_KEY_TYPE: &str = "is for another key_type";

/// What makes a line a comment that gives the `reason`, unless a file `can_hold` it.
fn unless(can_hold: bool, reason: &str) -> String {
    if can_hold { String::new() } else { format!("# ({reason}) ") }
}

/// A string on one line. Unlike the `toml` crate's, it holds no character that a terminal would act on.
pub(super) struct Text<'a>(pub(super) &'a str);

/// The name of an entry, in quotes if it needs them.
pub(super) struct Name<'a>(pub(super) &'a str);

struct Number(f64);

struct Config<'a>(&'a Values);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|letter| match letter {
            '"' | '\\' => write!(f, "\\{letter}"),
            _ if letter.is_control() => write!(f, "\\u{:04X}", u32::from(letter)),
            _ => f.write_char(letter),
        })?;
        f.write_char('"')
    }
}

impl Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare =
            self.0.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if is_bare { f.write_str(self.0) } else { Text(self.0).fmt(f) }
    }
}

impl Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = format!("{:?}", self.0);
        f.write_str(exact.strip_suffix(".0").unwrap_or(&exact))
    }
}

impl Display for Config<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers =
            self.0.numbers().map(|(name, it)| format!(" {} = {}", Name(name), Number(it)));
        let options = self.0.options().map(|(name, it)| format!(" {} = {}", Name(name), Text(it)));
        write!(f, "{{{} }}", numbers.chain(options).format(","))
    }
}
