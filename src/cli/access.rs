//! The commands for access lists.

use std::time::Duration;

use anyhow::Context;
use limiter_client::{Access, AccessEntry};
use limiter_core::policy::EVERY_POLICY;
use limiter_core::rule::notation;
use limiter_core::strategy::Micros;
use serde_json::{Value, json};

use super::remote::{Remote, of_each_policy, or_every_policy, secs};
use super::wait::Wait;

const POLICY_HELP: &str = "The policy, or '*' for every one; without this it is \"default\"";

#[derive(clap::Args)]
#[command(mut_arg("policy", |policy| policy.help(POLICY_HELP)))]
pub(super) struct Set {
    /// A key or, under an ip policy, an address or a range such as 203.0.113.0/24
    key: String,
    /// How long it lasts, such as 1h; without this, until it is deleted
    #[arg(long = "for", value_name = "TIME", value_parser = ttl)]
    ttl: Option<Duration>,
    /// Why, for whoever lists it later
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", |policy| policy.help(POLICY_HELP)))]
pub(super) struct Delete {
    /// The key, address or range that is listed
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
    pub(super) async fn run(self, access: Access) -> anyhow::Result<()> {
        let Self { key, ttl, note, remote } = self;
        let key =
            remote.connect().await?.set_access(remote.policy(), &key, access, ttl, &note).await?;
        let said = format_args!("{}: {}", remote.policy(), describe(access, &key, ttl));
        Ok(remote.print(said, json!({ "key": key }))?)
    }
}

impl Delete {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        self.remote.connect().await?.delete_access(self.remote.policy(), &self.key).await?;
        Ok(self
            .remote
            .print(format_args!("deleted the access entry for {:?}", self.key), json!({}))?)
    }
}

impl List {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect().await?;
        let (policy, list) =
            (self.remote.policy.as_deref(), async |name: &str| client.list_access(name).await);
        let mut entries = if policy.is_none() { list(EVERY_POLICY).await? } else { Vec::new() };
        entries.extend(of_each_policy(&client, policy, list).await?.into_iter().map(|(_, it)| it));
        Ok(self.remote.print_list("entries", entries.iter().map(row))?)
    }
}

fn ttl(time: &str) -> anyhow::Result<Duration> {
    Ok(Micros::length(notation::time("it", time)?)
        .context("it must be above 0 and at most ten years")?
        .into())
}

pub(super) fn name(access: Access) -> &'static str {
    if access == Access::Exempt { "exempt" } else { "block" }
}

fn describe(access: Access, key: &str, ttl: Option<Duration>) -> String {
    let time = ttl.map(|ttl| format!(" for {}", Wait(ttl)));
    format!("{} {key:?}{}", name(access), time.unwrap_or_default())
}

pub(super) fn row(entry: &AccessEntry) -> (String, Value) {
    let AccessEntry { policy, key, access, ttl, note, .. } = entry;
    let why = if note.is_empty() { String::new() } else { format!(", note {note:?}") };
    let json = json!({ "policy": policy, "key": key, "access": name(*access), "ttl_sec": ttl.map(secs), "note": note });
    (format!("{policy}: {}{why}", describe(*access, key, *ttl)), json)
}
