//! The commands for strategies and policies.

use anyhow::ensure;
use limiter_client::{OnStoreError, Policy};
use serde_json::{Value, json};

use super::remote::{Remote, describe};
use super::{as_config, setting};

#[derive(clap::Args)]
pub(super) struct ListStrategies {
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct UseStrategy {
    /// A name from list-strategies
    strategy: String,
    /// Its config, such as limit=2 windowSec=10
    #[arg(value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<(String, f64)>,
    /// Keep what keys have used; otherwise every key starts fresh
    #[arg(long)]
    keep_usage: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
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
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    Local,
    Allow,
    Deny,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", |policy| policy.required(true).help("The policy to delete")))]
pub(super) struct Delete {
    #[command(flatten)]
    remote: Remote,
}

impl ListStrategies {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let strategies = self.remote.connect().await?.list_strategies().await?;
        let rows = strategies.iter().map(|it| {
            let line = format!("{} ({})\n  {}", it.name, it.parameters.join(", "), it.description);
            (line, json!({ "name": it.name, "description": it.description, "parameters": it.parameters }))
        });
        Ok(self.remote.print_list("strategies", rows)?)
    }
}

impl UseStrategy {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, policy) = (self.remote.connect().await?, self.remote.policy());
        match self.keep_usage {
            true => client.retune(policy, &self.strategy, as_config(&self.config)).await?,
            false => client.use_strategy(policy, &self.strategy, as_config(&self.config)).await?,
        }
        let rule = describe(&self.strategy, &self.config.into_iter().collect());
        Ok(self
            .remote
            .print(format_args!("policy {policy} now uses {rule}"), json!({ "switched": true }))?)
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
        let on_store_error = self.on_store_error.map(|choice| match choice {
            Choice::Local => OnStoreError::Local,
            Choice::Allow => OnStoreError::Allow,
            Choice::Deny => OnStoreError::Deny,
        });
        let client = self.remote.connect().await?;
        let (line, json) =
            row(&client.update_policy(self.remote.policy(), self.shadow, on_store_error).await?);
        Ok(self.remote.print(line, json)?)
    }
}

impl Delete {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let policy = self.remote.policy();
        self.remote.connect().await?.delete_policy(policy).await?;
        Ok(self.remote.print(format_args!("deleted policy {policy}"), json!({}))?)
    }
}

fn row(policy: &Policy) -> (String, Value) {
    let Policy { name, strategy, config, shadow, on_store_error, max_keys, .. } = policy;
    let mut words = vec![format!("{name}: {}", describe(strategy, config))];
    words.extend(shadow.then(|| "shadow".into()));
    words.extend((on_store_error != "local").then(|| format!("on_store_error={on_store_error}")));
    words.extend(max_keys.map(|max_keys| format!("max_keys={max_keys}")));
    let json = json!({
        "name": name,
        "strategy": strategy,
        "config": config,
        "shadow": shadow,
        "on_store_error": on_store_error,
        "max_keys": max_keys,
    });
    (words.join(" "), json)
}
