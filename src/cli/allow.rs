//! `allow` and `allow-batch`, and how a decision is printed.

use std::time::Duration;

use anyhow::Context;
use limiter_client::{Decision, Reason, Request};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::billing::notices;
use super::remote::{Amount, Remote, remarks, secs};
use super::wait::Wait;
use super::{progress, turn};

#[derive(clap::Args)]
pub(super) struct One {
    /// Whoever is being limited
    key: String,
    /// Block until allowed, and then for any pacing delay
    #[arg(long, conflicts_with_all = ["now", "dry_run"])]
    wait: bool,
    /// As --wait, but give up if it is not allowed within this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with_all = ["now", "dry_run"])]
    max_wait: Option<Duration>,
    #[command(flatten)]
    question: Question,
}

#[derive(clap::Args)]
pub(super) struct Batch {
    /// A key under --policy, or with --pairs a POLICY=KEY
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<String>,
    /// Take each argument as POLICY=KEY
    #[arg(long, conflicts_with = "policy")]
    pairs: bool,
    /// Count all of them or none
    #[arg(long)]
    all_or_nothing: bool,
    /// Wait up to this long until they are all allowed, and then for any pacing delay
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, requires = "all_or_nothing", conflicts_with_all = ["now", "dry_run"])]
    max_wait: Option<Duration>,
    #[command(flatten)]
    question: Question,
}

#[derive(clap::Args)]
pub(super) struct Question {
    #[command(flatten)]
    amount: Amount,
    /// One of the policy's priorities; without this, it may fill the whole limit
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    priority: String,
    /// Get the answer, and count nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the HTTP headers for the answer too
    #[arg(long, alias = "headers")]
    with_headers: bool,
    #[command(flatten)]
    pub(super) remote: Remote,
}

impl Question {
    pub(super) fn request(&self, policy: &str, key: &str) -> Request {
        let request = self.amount.request(policy, key).priority(&self.priority);
        let request = if self.with_headers { request.with_headers() } else { request };
        if self.dry_run { request.dry_run() } else { request }
    }
}

impl One {
    pub(super) async fn run(self) -> anyhow::Result<bool> {
        let remote = &self.question.remote;
        let (client, request) =
            (remote.connect().await?, self.question.request(remote.policy(), &self.key));
        let max_wait = self.max_wait.or(self.wait.then_some(Duration::MAX));
        let ask = async |time| client.allow(request.clone().max_wait(time)).await;
        let decision = turn::wait_for(max_wait.unwrap_or_default(), ask).await?;
        pace(decision.delay, max_wait).await;
        // The exit code is the answer, whether or not anyone reads this.
        _ = remote.print(line(&decision), to_json(&decision));
        Ok(decision.allowed)
    }
}

impl Batch {
    pub(super) async fn run(self) -> anyhow::Result<bool> {
        let remote = &self.question.remote;
        let requests = self.keys.iter().map(|text| {
            let pair =
                if self.pairs { text.split_once('=') } else { Some((remote.policy(), &**text)) };
            let (policy, key) = pair.with_context(|| format!("{text:?} is not POLICY=KEY"))?;
            Ok(self.question.request(policy, key))
        });
        let (requests, client) =
            (requests.collect::<anyhow::Result<Vec<_>>>()?, remote.connect().await?);
        let ask = async |time| match self.all_or_nothing {
            true => client.allow_all(requests.iter().map(|it| it.clone().max_wait(time))).await,
            false => client.allow_each(requests.clone()).await,
        };
        let batch = turn::wait_for(self.max_wait.unwrap_or_default(), ask).await?;
        pace(batch.delay, self.max_wait).await;
        let lines = self.keys.iter().zip(&batch.decisions);
        let lines: Vec<_> =
            lines.map(|(key, it)| format!("{}: {}", key.escape_debug(), line(it))).collect();
        let responses: Vec<_> = batch.decisions.iter().map(to_json).collect();
        let retry = batch.retry_after.map(secs);
        let json = json!({
            "allowed": batch.allowed,
            "retry_after_sec": retry,
            "delay_sec": secs(batch.delay),
            "waited_sec": secs(batch.waited),
            "responses": responses,
            "headers": header_map(&batch.http_headers),
        });
        _ = remote.print(lines.join("\n") + &header_lines(&batch.http_headers), json);
        Ok(batch.allowed)
    }
}

/// A command that was told to wait sleeps out the `delay` too.
async fn pace(delay: Duration, max_wait: Option<Duration>) {
    if max_wait.is_some() {
        progress::during("waiting for its slot", sleep(delay)).await;
    }
}

fn reason_name(reason: Reason) -> &'static str {
    match reason {
        Reason::OverLimit => "over_limit",
        Reason::CostExceedsLimit => "cost_exceeds_limit",
        Reason::BatchDenied => "batch_denied",
        Reason::MemoryFull => "memory_full",
        Reason::StoreDown => "store_down",
        Reason::Overloaded => "overloaded",
        Reason::Blocked => "blocked",
        Reason::QueueFull => "queue_full",
        Reason::UnknownPolicy => "unknown_policy",
        Reason::Invalid => "invalid",
        _ => "other",
    }
}

pub(super) fn line(decision: &Decision) -> String {
    let verdict = if decision.allowed { "allowed" } else { "denied" };
    let reason = decision.reason.map(|it| format!(" ({})", reason_name(it))).unwrap_or_default();
    if !decision.message.is_empty() {
        return format!("{verdict}{reason}: {}", decision.message);
    }
    let left = format!("{} of {} left", decision.remaining, decision.limit);
    let mut parts = vec![if decision.exempt { "exempt".into() } else { left }];
    parts.extend((!decision.lease_id.is_empty()).then(|| format!("lease {}", decision.lease_id)));
    parts.extend(decision.retry_after.map(|wait| format!("retry in {}", Wait(wait))));
    parts.extend((!decision.delay.is_zero()).then(|| format!("delay {}", Wait(decision.delay))));
    parts.extend((!decision.waited.is_zero()).then(|| format!("waited {}", Wait(decision.waited))));
    let remarks = notices(decision.credit, &decision.crossed)
        + &remarks(&decision.tier, decision.duplicate, decision.degraded)
        + if decision.estimated { ", estimated" } else { "" };
    format!(
        "{verdict}{reason}: {}{remarks}{}",
        parts.join(", "),
        header_lines(&decision.http_headers)
    )
}

/// Each after a line break.
fn header_lines(headers: &[(String, String)]) -> String {
    headers.iter().map(|(name, value)| format!("\n{name}: {value}")).collect()
}

fn header_map(headers: &[(String, String)]) -> Value {
    headers.iter().cloned().collect()
}

pub(super) fn to_json(decision: &Decision) -> Value {
    json!({
        "allowed": decision.allowed,
        "reason": decision.reason.map(reason_name),
        "message": decision.message,
        "limit": decision.limit,
        "window_sec": secs(decision.window),
        "remaining": decision.remaining,
        "used": decision.used,
        "credit": decision.credit,
        "crossed": decision.crossed,
        "retry_after_sec": decision.retry_after.map(secs),
        "reset_after_sec": secs(decision.reset_after),
        "delay_sec": secs(decision.delay),
        "waited_sec": secs(decision.waited),
        "decided_at_sec": secs(decision.decided_at),
        "degraded": decision.degraded,
        "estimated": decision.estimated,
        "tier": decision.tier,
        "duplicate": decision.duplicate,
        "available_after_sec": decision.available_after.map(secs),
        "lease_id": decision.lease_id,
        "exempt": decision.exempt,
        "headers": header_map(&decision.http_headers),
    })
}
