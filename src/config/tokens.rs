//! The file that `--tokens` names.
//!
//! A secret may be pasted into it by mistake, and faults are logged. So no fault here quotes the file's text.

use std::collections::HashSet;
use std::path::Path;

use anyhow::ensure;
use clap::ValueEnum;
use itertools::Itertools;
use limiter_core::Error;
use limiter_core::pipeline::check_name;
use limiter_core::policy::Scope;
use limiter_store::plumbing::files;
use smol_str::SmolStr;

use super::export::{Name, Text};
use super::fields::{expect, fields, string, table};
use super::outline::{Fault, Item, Outline, fault};
use crate::auth::{Role, SecretHash, Token};

/// Room for 100,000 tokens.
const MAX_BYTES: u64 = 32 << 20;
/// A call goes through its token's patterns one at a time.
const MAX_PATTERNS: usize = 1000;

const NAME: &str = "up to 128 letters, digits and _.:/-";

pub(crate) fn read_tokens(path: &Path) -> anyhow::Result<Vec<(SecretHash, Token)>> {
    let text = files::read(path, MAX_BYTES)?;
    let cause = "as a failed write leaves it; to have no tokens, leave a comment in it";
    ensure!(!text.trim().is_empty(), "{} is empty, {cause}", path.display());
    tokens(&text).map_err(|it| it.in_file(path.display(), &text))
}

/// The table that puts `token` in such a file.
pub(crate) fn token_table(
    name: &str,
    hash: SecretHash,
    role: Role,
    [policies, domains]: [&[String]; 2],
) -> String {
    let list = |patterns: &[String]| patterns.iter().map(|it| Text(it)).join(", ");
    let (name, hash, role) = (Name(name), hash.to_hex(), role.name());
    let (policies, domains) = (list(policies), list(domains));
    format!(
        "[tokens.{name}]\nsha256 = \"{hash}\"\nrole = \"{role}\"\npolicies = [{policies}]\nenvoy_domains = [{domains}]\n"
    )
}

pub(crate) fn check_token_name(name: &str) -> Result<String, String> {
    let is_valid = !name.is_empty() && check_name("name", name).is_ok();
    is_valid.then(|| name.into()).ok_or_else(|| format!("a token's name must be {NAME}"))
}

pub(crate) fn check_policy_pattern(pattern: &str) -> Result<String, String> {
    let is_valid = |it: &String| check_name("policy", it.trim_end_matches('*')).is_ok();
    let pattern = check_domain_pattern(pattern).ok().filter(is_valid);
    pattern.ok_or_else(|| format!("each policy must be a name, or a prefix and one *, of {NAME}"))
}

pub(crate) fn check_domain_pattern(pattern: &str) -> Result<String, String> {
    let is_valid =
        !pattern.is_empty() && !pattern.strip_suffix('*').unwrap_or(pattern).contains('*');
    is_valid
        .then(|| pattern.into())
        .ok_or_else(|| "each domain must be a name, or a prefix and one *".into())
}

fn tokens(text: &str) -> Result<Vec<(SecretHash, Token)>, Fault> {
    let hint = "each token is a table, [tokens.NAME], as `limiterd token` prints it";
    let outline = Outline::parse(text).map_err(|Fault(at, problem)| {
        let problem = if problem.contains('"') { "this is not valid TOML" } else { &problem };
        fault(at, format!("{problem}; {hint}"))
    })?;
    let [tokens] = fields("the file", outline.root(), ["tokens"]).map_err(instead(hint))?;
    let (mut read, mut hashes) = (Vec::new(), HashSet::new());
    for item in table("tokens", tokens).map_err(instead(hint))? {
        let (hash, token) = token(item)?;
        if !hashes.insert(hash) {
            return Err(fault(item.at(), "an earlier token has the same sha256"));
        }
        read.push((hash, token));
    }
    Ok(read)
}

fn token(item: Item) -> Result<(SecretHash, Token), Fault> {
    let names = ["sha256", "role", "policies", "envoy_domains"];
    let hint = format!("a token is a table that has only {}", names.join(", "));
    let [hash, role, policies, domains] = fields("a token", item, names).map_err(instead(hint))?;
    let missing = |name| fault(item.at(), format!("{name} is missing"));
    let hash = text(
        hash.ok_or_else(|| missing("sha256"))?,
        "the secret's SHA-256, as 64 hex digits",
        SecretHash::from_hex,
    )?;
    // That is what a script hashes if its variable is unset.
    if hash == SecretHash::of("") {
        return Err(fault(item.at(), "sha256 is that of an empty secret"));
    }
    let role = text(role.ok_or_else(|| missing("role"))?, "use, read, operate or admin", |it| {
        Role::from_str(it, true).ok()
    })?;
    policies.or(domains).ok_or_else(|| missing("policies"))?;
    let name = check_token_name(&item.name()).map_err(|it| fault(item.at(), it))?.into();
    let (policies, envoy_domains) =
        (scope(policies, check_policy_pattern)?, scope(domains, check_domain_pattern)?);
    Ok((hash, Token { name, role, policies, envoy_domains }))
}

/// A string that `read` accepts.
fn text<T>(item: Item, accepted: &str, read: impl Fn(&str) -> Option<T>) -> Result<T, Fault> {
    let read = expect(item.name(), accepted, item, |it| read(&string(it)?));
    read.map_err(instead(format!("{} must be {accepted}", item.name())))
}

fn scope(list: Option<Item>, check: fn(&str) -> Result<String, String>) -> Result<Scope, Fault> {
    let (Some(list), mut patterns) = (list, Vec::new()) else { return Ok(Scope::default()) };
    list.for_each_string(|at, pattern| {
        patterns.push(SmolStr::from(check(pattern).map_err(|it| fault(at, it))?));
        Error::at_most("this list", MAX_PATTERNS, patterns.len()).map_err(|it| fault(at, it))
    })?;
    Ok(Scope::new(patterns))
}

/// Keeps only the place of a fault that may quote the file.
fn instead(problem: impl ToString) -> impl FnOnce(Fault) -> Fault {
    move |Fault(at, _)| fault(at, problem)
}
