//! `status` and `list-timed`.

use limiter_client::{TimedEntry, Traffic};
use serde_json::json;

use super::remote::{Remote, or_every_policy};
use super::{access, overrides};

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
pub(super) struct Status {
    /// How many policies to show, the most denied first
    #[arg(long, default_value_t = 20)]
    count: u32,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
pub(super) struct ListTimed {
    /// Add the blocks that callers have set with back-off
    #[arg(long)]
    back_offs: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    /// Returns whether all is well.
    pub(super) async fn run(self) -> anyhow::Result<bool> {
        let status =
            self.remote.connect().await?.status(self.remote.policy.as_deref(), self.count).await?;
        let mut lines: Vec<_> =
            status.problems.iter().map(|(_, message)| message.clone()).collect();
        if lines.is_empty() {
            lines.push("Nothing is wrong.".into());
        }
        lines.push(match status.fleet_size {
            0 => "In the last hour:".into(),
            size => format!("In the last hour, at this daemon alone, in a fleet of {size}:"),
        });
        lines.push(format!("{:>12}{:>12}{:>15}  POLICY", "ALLOWED", "DENIED", "SHADOW DENIED"));
        let mut policies = Vec::new();
        for Traffic { policy, allowed, denied, shadow_denied, .. } in &status.policies {
            let sum = |minutes: &[u32]| minutes.iter().copied().map(u64::from).sum::<u64>();
            lines.push(format!(
                "{:12}{:12}{:15}  {policy}",
                sum(allowed),
                sum(denied),
                sum(shadow_denied)
            ));
            policies.push(json!({ "policy": policy, "allowed": allowed, "denied": denied, "shadow_denied": shadow_denied }));
        }
        let problems = status
            .problems
            .iter()
            .map(|(kind, message)| json!({ "kind": kind, "message": message }));
        let problems: Vec<_> = problems.collect();
        let json =
            json!({ "problems": problems, "policies": policies, "fleet_size": status.fleet_size });
        self.remote.print(lines.join("\n"), json)?;
        Ok(problems.is_empty())
    }
}

impl ListTimed {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect().await?;
        let entries = client.list_timed(self.remote.policy.as_deref(), self.back_offs).await?;
        let rows = entries.iter().map(|entry| match entry {
            TimedEntry::Access(it) => access::row(it),
            TimedEntry::Override(policy, it) => {
                let (line, json) = overrides::row(policy, it);
                (format!("{policy}: override {line}"), json)
            }
        });
        Ok(self.remote.print_list("entries", rows)?)
    }
}
