//! The commands for overrides.

use serde_json::json;

use super::remote::{Remote, of_each_policy, or_every_policy};
use super::settings::{Setting, describe, setting, values_for};

#[derive(clap::Args)]
pub(super) struct Set {
    /// The key that gets its own config
    key: String,
    /// The whole config, such as capacity=1000 refillPerSec=100
    #[arg(value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<Setting>,
    /// Its strategy; without this, the one that the policy has now
    #[arg(long, value_name = "NAME")]
    strategy: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Delete {
    /// The key that has an override
    key: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
pub(super) struct List {
    #[command(flatten)]
    remote: Remote,
}

impl Set {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { key, config, strategy, remote } = self;
        let client = remote.connect().await?;
        let (policy, strategy) = (remote.policy(), strategy.as_deref());
        let values = values_for(&client, strategy, &config).await?;
        client
            .set_override_with_options(policy, &key, strategy, values.numbers(), values.options())
            .await?;
        Ok(remote.print(format_args!("set the override for {key:?}"), json!({}))?)
    }
}

impl Delete {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        self.remote.connect().await?.delete_override(self.remote.policy(), &self.key).await?;
        Ok(self.remote.print(format_args!("deleted the override for {:?}", self.key), json!({}))?)
    }
}

impl List {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, only) = (self.remote.connect().await?, self.remote.policy.as_deref());
        let overrides =
            of_each_policy(&client, only, async |name| client.list_overrides(name).await).await?;
        let rows = overrides.iter().map(|(policy, it)| {
            let start = if only.is_none() { format!("{policy} ") } else { String::new() };
            let line = format!("{start}{:?}: {}{}", it.key, it.strategy, describe(&it.config, &it.options));
            (line, json!({ "policy": policy, "key": it.key, "strategy": it.strategy, "config": it.config, "options": it.options }))
        });
        Ok(self.remote.print_list("overrides", rows)?)
    }
}
