//! `keys`. It prints each page as it comes, so any number of keys take the same memory.

use std::io::{self, Write};
use std::time::Duration;

use limiter_client::KeyUsage;
use limiter_core::policy::EVERY_POLICY;
use serde::Serialize;

use super::progress;
use super::remote::{self, Remote, or_every_policy, secs};
use super::wait::Wait;

const COLUMNS: [&str; 6] = ["key", "policy", "used", "limit", "remaining", "reset_after_sec"];
/// The width of a table's policies, when they are not known ahead.
const POLICY_WIDTH: usize = 16;

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
#[command(mut_arg("json", |json| json.help("Print a line of JSON for each key")))]
pub(super) struct Keys {
    /// Print CSV, with a ' before any key that a spreadsheet would take for a formula
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// The time to use, in seconds, in place of the daemon's clock
    #[arg(long, alias = "now-sec", value_name = "SECONDS", value_parser = remote::time, allow_negative_numbers = true)]
    now: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
}

/// Its fields are the [`COLUMNS`].
#[derive(Serialize)]
struct Row<'a> {
    key: &'a str,
    policy: &'a str,
    used: u64,
    limit: u64,
    remaining: u64,
    reset_after_sec: f64,
}

impl Keys {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, policy) =
            (self.remote.connect().await?, self.remote.policy.as_deref().unwrap_or(EVERY_POLICY));
        let progress = progress::beside_output(|| progress::keys("listing"));
        let (mut page, mut text) =
            (client.list_keys(policy, self.now, None).await?, self.heading());
        loop {
            self.write(&page.keys, &mut text)?;
            io::stdout().write_all(&text)?;
            text.clear();
            progress.inc(page.keys.len() as u64);
            let Some(next) = page.next else { return Ok(()) };
            page = client.list_keys(policy, self.now, Some(next)).await?;
        }
    }

    fn heading(&self) -> Vec<u8> {
        match (self.csv, self.remote.json) {
            (true, _) => COLUMNS.join(",") + "\n",
            (_, true) => String::new(),
            _ => format!(
                "{:>12}  {:>12}  {:>9}  {:4$}  KEY\n",
                "USED",
                "LIMIT",
                "RESET",
                "POLICY",
                self.width()
            ),
        }
        .into()
    }

    fn write(&self, keys: &[KeyUsage], out: &mut Vec<u8>) -> anyhow::Result<()> {
        if self.csv {
            return write_csv(keys, out);
        }
        for it in keys {
            if self.remote.json {
                serde_json::to_writer(&mut *out, &Row::new(it, &it.key, &it.policy))?;
            } else {
                let (KeyUsage { used, limit, policy, key, .. }, reset, width) =
                    (it, Wait(it.reset_after), self.width());
                write!(out, "{used:>12}  {limit:>12}  {reset:>9}  {policy:width$}  {key:?}")?;
            }
            out.push(b'\n');
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.remote.policy.as_ref().map_or(POLICY_WIDTH, |name| name.len().max("POLICY".len()))
    }
}

impl<'a> Row<'a> {
    fn new(
        &KeyUsage { used, limit, remaining, reset_after, .. }: &KeyUsage,
        key: &'a str,
        policy: &'a str,
    ) -> Self {
        Self { key, policy, used, limit, remaining, reset_after_sec: secs(reset_after) }
    }
}

/// Text is always quoted, so that no `;` or tab in a key starts a cell where those are the separator.
fn write_csv(keys: &[KeyUsage], out: &mut Vec<u8>) -> anyhow::Result<()> {
    let mut settings = csv::WriterBuilder::new();
    let mut csv =
        settings.has_headers(false).quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
    keys.iter()
        .try_for_each(|it| csv.serialize(Row::new(it, &as_text(&it.key), &as_text(&it.policy))))?;
    Ok(csv.flush()?)
}

/// A cell that a spreadsheet takes for neither a formula nor a number, whose leading zeros or last digits
/// it would drop. One that starts with `'` gets another, so that taking off a first `'` gives the text back.
fn as_text(text: &str) -> String {
    let is_marked = |first: char| {
        "=+-@'＝＋－＠".contains(first) || first.is_whitespace() || first.is_control()
    };
    let is_risky = text.starts_with(is_marked) || text.parse::<f64>().is_ok_and(f64::is_finite);
    [if is_risky { "'" } else { "" }, text].concat()
}
