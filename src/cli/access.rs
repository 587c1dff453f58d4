//! The commands for access lists.

use limiter_client::{Access, AccessEntry, Listed};
use limiter_core::policy::EVERY_POLICY;
use serde_json::{Value, json};

use super::remote::{Remote, of_each_policy, or_every_policy, secs};
use super::tenure::{Tenure, describe, describe_cover};

const POLICY_HELP: &str = "The policy, or '*' for every one; without this it is \"default\"";

#[derive(clap::Args)]
#[command(mut_arg("policy", |policy| policy.help(POLICY_HELP)))]
pub(super) struct Set {
    /// A key or, under an ip policy, an address or a range such as 203.0.113.0/24
    key: String,
    #[command(flatten)]
    tenure: Tenure,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", |policy| policy.help(POLICY_HELP)))]
pub(super) struct Delete {
    /// The key, address or range that is listed
    key: String,
    /// End only its timed entries, and leave any lasting one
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
    pub(super) async fn run(self, access: Access) -> anyhow::Result<()> {
        let Self { key, tenure, remote } = self;
        let (client, policy, ttl) = (remote.connect().await?, remote.policy(), tenure.ttl());
        let Listed { key, covered_for, .. } =
            client.put_on_list(policy, &key, access, ttl, &tenure.note).await?;
        let (time, cover) = (describe(ttl, "", ""), describe_cover(covered_for));
        let said = format_args!("{policy}: {} {key:?}{time}{cover}", name(access));
        Ok(remote.print(said, json!({ "key": key, "covered_for_sec": covered_for.map(secs) }))?)
    }
}

impl Delete {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { key, timed_only, remote } = self;
        let client = remote.connect().await?;
        let what = match timed_only {
            true => {
                client.delete_timed_access(remote.policy(), &key).await.map(|()| "timed access")
            }
            false => client.delete_access(remote.policy(), &key).await.map(|()| "access"),
        }?;
        Ok(remote.print(format_args!("deleted the {what} entry for {key:?}"), json!({}))?)
    }
}

impl List {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect().await?;
        let (policy, list) =
            (self.remote.policy.as_deref(), async |name: &str| client.list_access(name).await);
        let mut entries = if policy.is_none() {
            client.list_access_in_scope(EVERY_POLICY).await?
        } else {
            Vec::new()
        };
        entries.extend(of_each_policy(&client, policy, list).await?.into_iter().map(|(_, it)| it));
        Ok(self.remote.print_list("entries", entries.iter().map(row))?)
    }
}

pub(super) fn name(access: Access) -> &'static str {
    if access == Access::Exempt { "exempt" } else { "block" }
}

pub(super) fn row(entry: &AccessEntry) -> (String, Value) {
    let AccessEntry { policy, key, access, ttl, note, set_by, .. } = entry;
    let json = json!({ "policy": policy, "key": key, "access": name(*access), "ttl_sec": ttl.map(secs), "note": note, "set_by": set_by });
    (format!("{policy}: {} {key:?}{}", name(*access), describe(*ttl, note, set_by)), json)
}
