//! `top`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use limiter_client::{DeniedKey, MostDenied};
use serde_json::json;

use super::remote::{Remote, or_every_policy};

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
pub(super) struct Top {
    /// How many keys to show
    #[arg(long, default_value_t = 20)]
    count: u32,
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
        loop {
            let MostDenied { keys, degraded, .. } =
                client.most_denied(self.remote.policy.as_deref(), self.count, !self.local).await?;
            if live {
                write!(io::stdout(), "{CLEAR_SCREEN}")?;
            }
            let rows = keys
                .iter()
                .map(|it| json!({ "policy": it.policy, "key": it.key, "denied": it.denied }));
            self.remote.print(
                table(&keys),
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

fn table(keys: &[DeniedKey]) -> String {
    let Some(width) = keys.iter().map(|it| it.policy.len().max(6)).max() else {
        return "nobody was denied in the last minute".into();
    };
    let rows =
        keys.iter().map(|it| format!("\n{:>10}  {:width$}  {:?}", it.denied, it.policy, it.key));
    format!("{:>10}  {:width$}  KEY{}", "DENIED", "POLICY", rows.collect::<String>())
}
