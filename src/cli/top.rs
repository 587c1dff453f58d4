//! `top`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use limiter_client::{DenialQuery, DeniedKey, MostDenied};
use serde_json::json;

use super::columns::lined_up;
use super::remote::{Remote, or_every_policy, secs};
use super::wait::Wait;

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
pub(super) struct Top {
    /// How many keys to show
    #[arg(long, default_value_t = 20)]
    count: u32,
    /// How far back to look, up to 1h; it reaches back to the start of a minute
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = since)]
    since: Duration,
    /// Show only this key, or the group of this address
    #[arg(long)]
    key: Option<String>,
    /// Print once, even on a terminal
    #[arg(long)]
    once: bool,
    /// Cover only this daemon, and not its whole fleet
    #[arg(long)]
    local: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Top {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect().await?;
        let live = io::stdout().is_terminal() && !self.once && !self.remote.json;
        let mut query = DenialQuery::default();
        (query.policy, query.key) = (self.remote.policy.clone(), self.key);
        (query.count, query.fleet, query.since) = (self.count, !self.local, self.since);
        loop {
            let MostDenied { keys, degraded, .. } = client.find_denied(query.clone()).await?;
            if live {
                write!(io::stdout(), "{CLEAR_SCREEN}")?;
            }
            let rows = keys.iter().map(|it| {
                json!({
                    "policy": it.policy,
                    "key": it.key,
                    "denied": it.denied,
                    "reason": it.reason,
                    "limit": it.limit,
                    "used": it.used,
                    "shadow": it.shadow,
                    "denied_at_sec": secs(it.denied_at),
                })
            });
            self.remote.print(
                table(&keys, self.since),
                json!({ "keys": rows.collect::<Vec<_>>(), "degraded": degraded }),
            )?;
            if degraded {
                _ = writeln!(
                    io::stderr(),
                    "limiterd: the store is down, so this covers one daemon alone"
                );
            }
            if !live {
                return Ok(());
            }
            tokio::time::sleep(REFRESH).await;
        }
    }
}

fn since(text: &str) -> anyhow::Result<Duration> {
    let time = super::period(text)?;
    anyhow::ensure!(
        time <= Duration::from_secs(3600),
        "it must be at most 1h, which is all that is kept"
    );
    Ok(time)
}

fn table(keys: &[DeniedKey], since: Duration) -> String {
    if keys.is_empty() {
        return format!("nobody was denied in the last {}", Wait(since));
    }
    let row = |it: &DeniedKey| {
        let reason = format!("{}{}", it.reason, if it.shadow { " (shadow)" } else { "" });
        let [denied, used, limit] = [it.denied, it.used, it.limit].map(|it| it.to_string());
        vec![denied, used, limit, reason, it.policy.clone(), format!("{:?}", it.key)]
    };
    let heads = ["DENIED", "USED", "LIMIT", "REASON", "POLICY", "KEY"].map(String::from).to_vec();
    let rows: Vec<_> = keys.iter().map(row).collect();
    lined_up(&[&heads].into_iter().chain(&rows).collect::<Vec<_>>(), &(0..3), "")
}
