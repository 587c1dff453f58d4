//! A config on the command line: reading its `NAME=VALUE` arguments, and printing one.

use std::collections::BTreeMap;

use anyhow::Context;
use limiter_client::Client;
use limiter_core::Error;
use limiter_core::rule::{ConfigValue, Registry, Rule, Values};
use limiter_core::strategy::{Algorithm, TokenBucket, spells};

pub(super) const DEFAULT_STRATEGY: &str = TokenBucket::NAME;

/// A name, and its value as it was typed.
pub(super) type Setting = (String, String);

pub(super) fn setting(text: &str) -> Result<Setting, &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE, such as limit=100")?;
    Ok((name.into(), value.into()))
}

/// Sorts `settings` into numbers and options.
pub(super) fn values(
    settings: &[Setting],
    is_option: impl Fn(&str) -> bool,
) -> Result<Values, Error> {
    Ok(Values::sorted(
        settings.iter().map(|(name, text)| (&**name, ConfigValue::Text(text))),
        is_option,
    )?)
}

/// The same for a daemon, which alone knows its strategies' options. With no `strategy`, any of them may be meant.
pub(super) async fn values_for(
    client: &Client,
    strategy: Option<&str>,
    settings: &[Setting],
) -> anyhow::Result<Values> {
    let mut strategies = client.list_strategies().await?;
    strategies.retain(|it| strategy.is_none_or(|name| it.name == name));
    let options = || strategies.iter().flat_map(|it| &it.options);
    Ok(values(settings, |name| options().any(|option| spells(name, &option.name)))?)
}

/// The rule that `--strategy` and `--set` give. `--set` alone adjusts the default strategy's numbers.
pub(super) fn rule(
    strategy: Option<&str>,
    settings: &[Setting],
    registry: &Registry,
) -> anyhow::Result<Rule> {
    let default = Rule::new(TokenBucket::new(10.0, 1.0)?);
    let name = strategy.unwrap_or(DEFAULT_STRATEGY);
    let base = if name == default.name() { default.values() } else { Values::default() };
    values(settings, |it| registry.has_option(name, it))
        .and_then(|given| registry.rule_of(name, &given.over(base)))
        .context("--strategy and --set")
}

/// Each value after a space.
pub(super) fn describe(
    config: &BTreeMap<String, f64>,
    options: &BTreeMap<String, String>,
) -> String {
    Values::of_maps(config, options).to_string()
}
