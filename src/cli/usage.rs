//! `charge`, `refund` and `back-off`.

use std::time::Duration;

use limiter_client::{Access, Balance};
use serde_json::{Value, json};

use super::access;
use super::billing::notices;
use super::remote::{self, Amount, Remote, remarks, secs};
use super::wait::Wait;

#[derive(clap::Args)]
pub(super) struct Charge {
    /// Whoever is being limited
    key: String,
    #[command(flatten)]
    amount: Amount,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Refund {
    /// The decided_at_sec of what is refunded; without this, the newest usage
    #[arg(long, value_name = "SECONDS", value_parser = remote::time)]
    charged_at: Option<Duration>,
    #[command(flatten)]
    charge: Charge,
}

#[derive(clap::Args)]
pub(super) struct BackOff {
    /// Whoever is being limited
    key: String,
    /// How long, such as 30s, or a number of seconds as in Retry-After; at most 1h
    #[arg(long = "for", value_name = "TIME", value_parser = seconds_or_time)]
    time: Duration,
    #[command(flatten)]
    remote: Remote,
}

impl BackOff {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { key, time, remote } = self;
        let degraded = !remote.connect().await?.back_off(remote.policy(), &key, time).await?;
        let said =
            format_args!("backing off {key:?} for {}{}", Wait(time), remarks("", false, degraded));
        Ok(remote.print(said, json!({ "degraded": degraded }))?)
    }
}

fn seconds_or_time(text: &str) -> anyhow::Result<Duration> {
    remote::time(text).or_else(|_| Ok(humantime::parse_duration(text)?))
}

impl Charge {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let request = self.amount.request(self.remote.policy(), &self.key);
        print(&self.remote, &self.remote.connect().await?.charge(request).await?)
    }
}

impl Refund {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Charge { key, amount, remote } = self.charge;
        let request = amount.request(remote.policy(), &key);
        print(&remote, &remote.connect().await?.refund(request, self.charged_at).await?)
    }
}

fn print(remote: &Remote, balance: &Balance) -> anyhow::Result<()> {
    let (text, json) = describe(balance);
    Ok(remote.print(text, json)?)
}

pub(super) fn describe(balance: &Balance) -> (String, Value) {
    let remarks = notices(balance.credit, &balance.crossed)
        + &remarks(&balance.tier, balance.duplicate, balance.degraded);
    let text = match balance.access {
        None => {
            format!("{} left, resets in {}{remarks}", balance.remaining, Wait(balance.reset_after))
        }
        Some(Access::Block) => format!("{} used, and the key is blocked{remarks}", balance.used),
        Some(_) => "nothing changed: the key is exempt".into(),
    };
    let json = json!({
        "remaining": balance.remaining,
        "used": balance.used,
        "limit": balance.limit,
        "credit": balance.credit,
        "crossed": balance.crossed,
        "reset_after_sec": secs(balance.reset_after),
        "decided_at_sec": secs(balance.decided_at),
        "degraded": balance.degraded,
        "tier": balance.tier,
        "duplicate": balance.duplicate,
        "access": balance.access.map(access::name),
    });
    (text, json)
}
