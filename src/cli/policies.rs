//! The commands for strategies and policies.

use std::time::Duration;

use anyhow::ensure;
use limiter_client::{KeyType, OnStoreError, OnSwitch, Policy, PolicyUpdate, Strategy, Switched};
use limiter_core::policy::{
    DEFAULT_ID_TTL, Percentages, PriorityFractions, check_borrow, check_id_ttl,
};
use limiter_core::rule::notation;
use serde_json::{Value, json};

use super::remote::{Remote, hidden, or_every_policy, secs};
use super::settings::{Setting, describe, setting, values_for};

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden))]
pub(super) struct ListStrategies {
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct UseStrategy {
    /// A name from list-strategies
    strategy: String,
    /// The strategy's config, such as limit=100 windowSec=15m
    #[arg(value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<Setting>,
    /// Set all usage aside, even if it could carry over
    #[arg(long, group = "usage")]
    fresh: bool,
    /// Refuse the switch if usage cannot carry over
    #[arg(long, group = "usage")]
    keep_usage: bool,
    /// Delete all usage for good, so that undo cannot bring it back
    #[arg(long, group = "usage")]
    erase: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Set {
    /// What changes, such as limit=2000
    #[arg(value_name = "NAME=VALUE", value_parser = setting, required = true)]
    config: Vec<Setting>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Undo {
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
pub(super) struct List {
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Update {
    /// Keep usage and give reasons, but allow everything
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    shadow: Option<bool>,
    /// The answer when the shared store fails
    #[arg(long, value_name = "CHOICE", ignore_case = true)]
    on_store_error: Option<Choice>,
    /// How long a request id is remembered
    #[arg(long, value_name = "TIME", value_parser = id_ttl)]
    id_ttl: Option<Duration>,
    /// What its keys are; to change this or a prefix sets usage aside
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    key_type: Option<Keys>,
    /// IPv4 addresses share a budget if they have this many bits in common
    #[arg(long, value_name = "BITS")]
    ipv4_prefix: Option<u32>,
    /// IPv6 addresses share a budget if they have this many bits in common
    #[arg(long, value_name = "BITS")]
    ipv6_prefix: Option<u32>,
    /// The part of a limit that each priority may fill, such as batch=0.7,bulk=0.3; give no value for none
    #[arg(long, value_name = "NAME=PART", value_parser = priority, value_delimiter = ',', num_args = 0..)]
    priorities: Option<Vec<(String, f64)>>,
    /// The percentages of a limit that an answer tells of reaching, such as 80,100; give no value for none
    #[arg(long, value_name = "PERCENT", value_delimiter = ',', num_args = 0..)]
    thresholds: Option<Vec<u32>>,
    /// Whether its numbers go into HTTP headers
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    headers: Option<bool>,
    /// Let its keys be granted prepaid credit
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    credits: Option<bool>,
    /// In a fleet, decide busy keys from permits that are taken in advance and held this long, such as 2s; 0 for never
    #[arg(long, value_name = "TIME", value_parser = borrow_time)]
    borrow: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    Local,
    Allow,
    Deny,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Keys {
    Text,
    Ip,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", |policy| policy.required(true).help("The policy to delete")))]
pub(super) struct Delete {
    /// Free all that it has for good, even if it is already retired or deleted
    #[arg(long)]
    erase: bool,
    #[command(flatten)]
    remote: Remote,
}

impl ListStrategies {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let strategies = self.remote.connect().await?.list_strategies().await?;
        Ok(self.remote.print_list("strategies", strategies.iter().map(strategy_row))?)
    }
}

impl UseStrategy {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, policy) = (self.remote.connect().await?, self.remote.policy());
        let values = values_for(&client, Some(&self.strategy), &self.config).await?;
        let (strategy, config, options) = (&*self.strategy, values.numbers(), values.options());
        let usage = match self {
            Self { fresh: true, .. } => OnSwitch::StartFresh,
            Self { keep_usage: true, .. } => OnSwitch::Keep,
            Self { erase: true, .. } => OnSwitch::Erase,
            _ => OnSwitch::KeepIfPossible,
        };
        let (outcome, did) = match client.switch(policy, strategy, config, options, usage).await? {
            Some(Switched::Created) => ("created", "created it, since no policy had that name"),
            Some(Switched::KeptUsage) => ("kept_usage", "kept its usage"),
            Some(Switched::SetUsageAside) => {
                ("set_usage_aside", "set its usage aside, which undo puts back")
            }
            Some(Switched::ErasedUsage) => ("erased_usage", "erased its usage"),
            _ => ("unknown", "this daemon does not say what became of its usage"),
        };
        let said = format_args!("policy {policy} now uses {strategy}{values}; {did}");
        Ok(self.remote.print(said, json!({ "switched": true, "outcome": outcome }))?)
    }
}

impl Set {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, policy) = (self.remote.connect().await?, self.remote.policy());
        let values = values_for(&client, None, &self.config).await?;
        let (line, json) =
            row(&client.update_config(policy, values.numbers(), values.options()).await?);
        Ok(self.remote.print(line, json)?)
    }
}

impl Undo {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (line, json) = row(&self.remote.connect().await?.undo(self.remote.policy()).await?);
        Ok(self.remote.print(line, json)?)
    }
}

impl List {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let mut policies = self.remote.connect().await?.list_policies().await?;
        if let Some(name) = &self.remote.policy {
            policies.retain(|policy| policy.name == *name);
            ensure!(!policies.is_empty(), "unknown policy {name:?}");
        }
        Ok(self.remote.print_list("policies", policies.iter().map(row))?)
    }
}

impl Update {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let mut update = PolicyUpdate::default();
        (update.shadow, update.id_ttl, update.borrow) = (self.shadow, self.id_ttl, self.borrow);
        update.on_store_error = self.on_store_error.map(|choice| match choice {
            Choice::Local => OnStoreError::Local,
            Choice::Allow => OnStoreError::Allow,
            Choice::Deny => OnStoreError::Deny,
        });
        (update.ipv4_prefix, update.ipv6_prefix) = (self.ipv4_prefix, self.ipv6_prefix);
        update.priorities = self.priorities.map(FromIterator::from_iter);
        (update.thresholds, update.headers, update.credits) =
            (self.thresholds, self.headers, self.credits);
        update.key_type = self.key_type.map(|keys| match keys {
            Keys::Text => KeyType::Text,
            Keys::Ip => KeyType::Ip,
        });
        let client = self.remote.connect().await?;
        let (line, json) = row(&client.update_policy_with(self.remote.policy(), update).await?);
        Ok(self.remote.print(line, json)?)
    }
}

impl Delete {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, policy) = (self.remote.connect().await?, self.remote.policy());
        let said = match self.erase {
            true => {
                client.erase_policy(policy).await.map(|()| format!("erased policy {policy}"))?
            }
            false => {
                client.delete_policy(policy).await?;
                format!("deleted policy {policy}; undo brings it back")
            }
        };
        Ok(self.remote.print(said, json!({}))?)
    }
}

pub(super) fn borrow_time(time: &str) -> anyhow::Result<Duration> {
    Ok(check_borrow(notation::time("it", time)?)?.unwrap_or_default().into())
}

fn id_ttl(time: &str) -> anyhow::Result<Duration> {
    Ok(check_id_ttl(notation::time("it", time)?)?.into())
}

fn priority(text: &str) -> Result<(String, f64), &'static str> {
    let pair =
        text.split_once('=').and_then(|(name, part)| Some((name.into(), notation::number(part)?)));
    pair.ok_or("it must be a name and a number, such as batch=0.7")
}

fn strategy_row(strategy: &Strategy) -> (String, Value) {
    let Strategy { name, description, parameters, optional_parameters, options, .. } = strategy;
    let mut names = parameters.clone();
    names.extend(optional_parameters.iter().map(|(name, default)| format!("[{name}={default}]")));
    names.extend(options.iter().map(|it| match &it.default {
        Some(default) => format!("[{}={default}]", it.name),
        None => it.name.clone(),
    }));
    let options = options.iter().map(|it| {
        json!({ "name": it.name, "description": it.description, "default": it.default, "per_request": it.per_request })
    });
    let json = json!({
        "name": name,
        "description": description,
        "parameters": parameters,
        "optional_parameters": optional_parameters,
        "options": Value::from_iter(options),
    });
    (format!("{name} ({})\n  {description}", names.join(", ")), json)
}

fn row(policy: &Policy) -> (String, Value) {
    let Policy { name, strategy, config, options, shadow, on_store_error, max_keys, .. } = policy;
    let mut words = vec![format!("{name}: {strategy}{}", describe(config, options))];
    words.extend(shadow.then(|| "shadow".into()));
    words.extend((on_store_error != "local").then(|| format!("on_store_error={on_store_error}")));
    words.extend(max_keys.map(|max_keys| format!("max_keys={max_keys}")));
    // A daemon that has no request ids gives 0.
    let is_usual = [DEFAULT_ID_TTL.into(), Duration::ZERO].contains(&policy.id_ttl);
    words.extend((!is_usual).then(|| format!("id_ttl={}s", secs(policy.id_ttl))));
    let prefixes = policy.ipv4_prefix.zip(policy.ipv6_prefix);
    words.extend(
        prefixes.map(|(v4, v6)| {
            format!("key_type={} ipv4_prefix={v4} ipv6_prefix={v6}", policy.key_type)
        }),
    );
    let priorities = PriorityFractions { by_name: policy.priorities.clone() };
    words.extend((!policy.priorities.is_empty()).then(|| format!("priorities={priorities}")));
    let thresholds = Percentages { each: policy.thresholds.clone() };
    words.extend((!policy.thresholds.is_empty()).then(|| format!("thresholds={thresholds}")));
    words.extend((!policy.headers).then(|| "headers=false".into()));
    words.extend(policy.credits.then(|| "credits=true".into()));
    words.extend(policy.borrow.map(|it| format!("borrow={}s", secs(it))));
    let (tier_lines, tiers): (String, Vec<_>) = policy
        .tiers
        .iter()
        .map(|it| {
            let line = format!("\n  tier {}:{}", it.name, describe(&it.config, &it.options));
            (line, json!({ "name": it.name, "config": it.config, "options": it.options }))
        })
        .unzip();
    let json = json!({
        "name": name,
        "strategy": strategy,
        "config": config,
        "options": options,
        "tiers": tiers,
        "id_ttl_sec": secs(policy.id_ttl),
        "key_type": policy.key_type,
        "ipv4_prefix": policy.ipv4_prefix,
        "ipv6_prefix": policy.ipv6_prefix,
        "priorities": policy.priorities,
        "thresholds": policy.thresholds,
        "headers": policy.headers,
        "credits": policy.credits,
        "borrow_sec": policy.borrow.map(secs),
        "shadow": shadow,
        "on_store_error": on_store_error,
        "max_keys": max_keys,
    });
    (words.join(" ") + &tier_lines, json)
}
