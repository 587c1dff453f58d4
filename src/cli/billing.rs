//! `settle` and `credit`, and how a past period is printed.

use std::time::Duration;

use anyhow::Context;
use itertools::Itertools;
use jiff::Timestamp;
use limiter_client::{Period, Request};
use serde_json::{Value, json};

use super::remote::{self, Remote, Terms, hidden, remarks, secs};
use super::usage::describe;

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden), group = clap::ArgGroup::new("items").required(true).multiple(true))]
pub(super) struct Settle {
    /// A cost to count, even past the limit; it may be given many times
    #[arg(long, num_args = 3, value_names = ["POLICY", "KEY", "COST"], group = "items", allow_hyphen_values = true)]
    charge: Vec<String>,
    /// A cost to give back; it may be given many times
    #[arg(long, num_args = 3, value_names = ["POLICY", "KEY", "COST"], group = "items", allow_hyphen_values = true)]
    refund: Vec<String>,
    /// The decided_at_sec of what is refunded; without this, the newest usage
    #[arg(long, value_name = "SECONDS", value_parser = remote::time)]
    charged_at: Option<Duration>,
    /// An id that makes each key's charge and refund count once, however often they are sent
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    request_id: String,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Credit {
    /// Whoever is being limited
    key: String,
    /// How much to add, or with a minus sign to take away
    #[arg(long, allow_negative_numbers = true)]
    amount: i64,
    /// An id that makes it count once, such as that of the payment
    #[arg(long, value_name = "ID")]
    request_id: String,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
    #[command(flatten)]
    remote: Remote,
}

impl Settle {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (charges, refunds) = (self.requests(&self.charge)?, self.requests(&self.refund)?);
        let refunds = refunds.into_iter().map(|it| (it, self.charged_at));
        let settled = self.remote.connect_for_all().await?.settle(charges, refunds).await?;
        let both = [
            ("charged", &self.charge, settled.charges),
            ("refunded", &self.refund, settled.refunds),
        ];
        let [charges, refunds] = both.map(|(verb, words, balances)| {
            let rows =
                words.iter().tuples().zip(&balances).map(|((policy, key, cost), balance)| {
                    let (text, json) = describe(balance);
                    (format!("{policy} {key:?}: {verb} {cost}, {text}"), json)
                });
            rows.unzip::<_, _, Vec<_>, Vec<_>>()
        });
        let json = json!({ "charges": charges.1, "refunds": refunds.1 });
        Ok(self.remote.print([charges.0, refunds.0].concat().join("\n"), json)?)
    }

    fn requests(&self, words: &[String]) -> anyhow::Result<Vec<Request>> {
        let each = words.iter().tuples().map(|(policy, key, cost)| {
            let cost = cost
                .parse()
                .with_context(|| format!("the cost {cost:?} is no whole number from 0 up"))?;
            Ok(self.terms.request(policy, key).cost(cost).request_id(&self.request_id))
        });
        each.collect()
    }
}

impl Credit {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { key, amount, request_id, note, remote } = self;
        let it = remote
            .connect()
            .await?
            .credit_with_note(remote.policy(), &key, amount, &request_id, &note)
            .await?;
        let said = format_args!(
            "{} of credit, {} left{}",
            it.credit,
            it.remaining,
            remarks("", it.duplicate, false)
        );
        Ok(remote.print(
            said,
            json!({ "credit": it.credit, "remaining": it.remaining, "duplicate": it.duplicate }),
        )?)
    }
}

/// A key's credit and the thresholds that a call has crossed, each after a comma.
pub(super) fn notices(credit: Option<u64>, crossed: &[u32]) -> String {
    let credit = credit.map(|it| format!(", credit {it}"));
    credit.into_iter().chain(crossed.iter().map(|it| format!(", crossed {it}%"))).collect()
}

/// In UTC, such as `2026-03-15T00:00:00Z`.
pub(super) fn date(time: Duration) -> String {
    Timestamp::UNIX_EPOCH.saturating_add(time).unwrap_or(Timestamp::MAX).to_string()
}

/// Its text starts a line of its own.
pub(super) fn period_row(period: &Period) -> (String, Value) {
    let Period { starts_at, ends_at, used, credit_used, tier, .. } = period;
    let paid =
        if *credit_used > 0 { format!(", {credit_used} of it from credit") } else { String::new() };
    let text = format!(
        "\n  {} to {}: {used} used{paid}{}",
        date(*starts_at),
        date(*ends_at),
        remarks(tier, false, false)
    );
    let json = json!({
        "starts_at_sec": secs(*starts_at),
        "ends_at_sec": secs(*ends_at),
        "used": used,
        "credit_used": credit_used,
        "tier": tier,
    });
    (text, json)
}
