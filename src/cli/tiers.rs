//! The commands for tiers. `list-policies` lists them.

use serde_json::json;

use super::remote::Remote;
use super::settings::{Setting, setting, values_for};

#[derive(clap::Args)]
pub(super) struct Set {
    /// The name that requests give
    tier: String,
    /// What differs from the policy's config, such as limit=100000
    #[arg(value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<Setting>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Delete {
    /// The tier's name
    tier: String,
    #[command(flatten)]
    remote: Remote,
}

impl Set {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { tier, config, remote } = self;
        let client = remote.connect().await?;
        let values = values_for(&client, None, &config).await?;
        client.set_tier(remote.policy(), &tier, values.numbers(), values.options()).await?;
        Ok(remote.print(format_args!("set the tier {tier}"), json!({}))?)
    }
}

impl Delete {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        self.remote.connect().await?.delete_tier(self.remote.policy(), &self.tier).await?;
        Ok(self.remote.print(format_args!("deleted the tier {}", self.tier), json!({}))?)
    }
}
