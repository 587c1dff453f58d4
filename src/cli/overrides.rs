//! The commands for overrides.

use limiter_client::{NewOverride, Override};
use serde_json::{Value, json};

use super::remote::{Remote, of_each_policy, or_every_policy, secs};
use super::settings::{Setting, describe, setting, values_for};
use super::tenure::{self, Tenure};

#[derive(clap::Args)]
pub(super) struct Set {
    /// The key that gets its own config
    key: String,
    /// What differs from the policy's config, such as limit=5000; under another strategy, all of it
    #[arg(value_name = "NAME=VALUE", value_parser = setting)]
    config: Vec<Setting>,
    /// Its strategy; without this, the one that the policy has now
    #[arg(long, value_name = "NAME")]
    strategy: Option<String>,
    #[command(flatten)]
    tenure: Tenure,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Delete {
    /// The key that has an override
    key: String,
    /// End only its timed overrides, and leave any lasting one
    #[arg(long)]
    timed_only: bool,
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
        let Self { key, config, strategy, tenure, remote } = self;
        let client = remote.connect().await?;
        let values = values_for(&client, strategy.as_deref(), &config).await?;
        let mut new = NewOverride::default();
        (new.config, new.options) = values.to_maps();
        (new.strategy, new.ttl, new.note) = (strategy, tenure.ttl(), tenure.note.clone());
        let covered_for = client.set_override_with(remote.policy(), &key, new).await?;
        let (time, cover) =
            (tenure::describe(tenure.ttl(), "", ""), tenure::describe_cover(covered_for));
        let json = json!({ "covered_for_sec": covered_for.map(secs) });
        Ok(remote.print(format_args!("set the override for {key:?}{time}{cover}"), json)?)
    }
}

impl Delete {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { key, timed_only, remote } = self;
        let client = remote.connect().await?;
        let what = match timed_only {
            true => {
                client.delete_timed_override(remote.policy(), &key).await.map(|()| "timed override")
            }
            false => client.delete_override(remote.policy(), &key).await.map(|()| "override"),
        }?;
        Ok(remote.print(format_args!("deleted the {what} for {key:?}"), json!({}))?)
    }
}

impl List {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, only) = (self.remote.connect().await?, self.remote.policy.as_deref());
        let overrides =
            of_each_policy(&client, only, async |name| client.list_overrides(name).await).await?;
        let rows = overrides.iter().map(|(policy, it)| {
            let start = if only.is_none() { format!("{policy} ") } else { String::new() };
            let (line, json) = row(policy, it);
            (start + &line, json)
        });
        Ok(self.remote.print_list("overrides", rows)?)
    }
}

pub(super) fn row(policy: &str, it: &Override) -> (String, Value) {
    let (config, tenure) =
        (describe(&it.config, &it.options), tenure::describe(it.ttl, &it.note, &it.set_by));
    let json = json!({
        "policy": policy,
        "key": it.key,
        "strategy": it.strategy,
        "config": it.config,
        "options": it.options,
        "ttl_sec": it.ttl.map(secs),
        "note": it.note,
        "set_by": it.set_by,
    });
    (format!("{:?}: {}{config}{tenure}", it.key, it.strategy), json)
}
