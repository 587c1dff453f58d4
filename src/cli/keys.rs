//! `keys`. It prints each page as it comes, and keeps only a digest of each key.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::time::Duration;

use limiter_client::{KeyUsage, Period};
use limiter_core::policy::EVERY_POLICY;
use serde::Serialize;

use super::billing::date;
use super::progress;
use super::remote::{self, Remote, or_every_policy, secs};
use super::wait::Wait;

const COLUMNS: &str = "key,policy,used,limit,remaining,reset_after_sec";
const PERIOD_COLUMNS: &str =
    "key,policy,tier,used,credit_used,starts_at,ends_at,starts_at_sec,ends_at_sec";
/// The width of a table's policies, when they are not known ahead.
const POLICY_WIDTH: usize = 16;

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
#[command(mut_arg("json", |json| json.help("Print a line of JSON for each key")))]
pub(super) struct Keys {
    /// Print CSV, with a ' before any key that a spreadsheet would take for a formula
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// List each key's latest finished period, under calendar-window
    #[arg(long)]
    previous: bool,
    /// The time to use, in seconds, in place of the daemon's clock
    #[arg(long, alias = "now-sec", value_name = "SECONDS", value_parser = remote::time, allow_negative_numbers = true)]
    now: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row {
    /// Its fields are the [`COLUMNS`].
    Present {
        key: String,
        policy: String,
        used: u64,
        limit: u64,
        remaining: u64,
        reset_after_sec: f64,
    },
    /// Its fields are the [`PERIOD_COLUMNS`].
    Past {
        key: String,
        policy: String,
        tier: String,
        used: u64,
        credit_used: u64,
        starts_at: String,
        ends_at: String,
        starts_at_sec: u64,
        ends_at_sec: u64,
    },
}

/// JSON has room for what only some keys have.
#[derive(Serialize)]
struct JsonRow<'a> {
    #[serde(flatten)]
    row: Row,
    #[serde(skip_serializing_if = "str::is_empty")]
    tier: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    credit: Option<u64>,
}

/// The keys listed so far. A store's scan can give one twice, which would then be billed twice.
#[derive(Default)]
struct Printed {
    digests: HashSet<[u64; 2]>,
    hashers: [RandomState; 2],
}

impl Printed {
    /// Whether it is new.
    fn insert(&mut self, it: &KeyUsage) -> bool {
        self.digests.insert(self.hashers.each_ref().map(|by| by.hash_one((&it.policy, &it.key))))
    }
}

impl Keys {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (client, policy) =
            (self.remote.connect().await?, self.remote.policy.as_deref().unwrap_or(EVERY_POLICY));
        let progress = progress::beside_output(|| progress::keys("listing"));
        let (mut next, mut text) = (None, self.heading().into_bytes());
        let mut printed = Printed::default();
        loop {
            let mut page = match self.previous {
                true => client.list_previous(policy, self.now, next).await?,
                false => client.list_keys(policy, self.now, next).await?,
            };
            page.keys.retain(|it| printed.insert(it));
            self.write(&page.keys, &mut text)?;
            io::stdout().write_all(&text)?;
            text.clear();
            progress.inc(page.keys.len() as u64);
            next = page.next;
            if next.is_none() {
                return Ok(());
            }
        }
    }

    fn heading(&self) -> String {
        match (self.csv, self.previous) {
            _ if self.remote.json => String::new(),
            (true, false) => format!("{COLUMNS}\n"),
            (true, true) => format!("{PERIOD_COLUMNS}\n"),
            (false, false) => {
                self.line(present_cells(&"USED", &"LIMIT", &"RESET"), "POLICY", "KEY")
            }
            (false, true) => self.line(
                past_cells(&"USED", &"CREDIT USED", ["FROM", "UNTIL", "TIER"]),
                "POLICY",
                "KEY",
            ),
        }
    }

    fn write(&self, keys: &[KeyUsage], out: &mut Vec<u8>) -> anyhow::Result<()> {
        if self.csv {
            return write_csv(keys, out);
        }
        for it in keys {
            if self.remote.json {
                let tier = if self.previous { "" } else { &it.tier };
                let row = JsonRow { row: Row::new(it, str::to_owned), tier, credit: it.credit };
                serde_json::to_writer(&mut *out, &row)?;
                out.push(b'\n');
                continue;
            }
            let cells = match &it.previous {
                None => present_cells(&it.used, &it.limit, &Wait(it.reset_after)),
                Some(past) => past_cells(
                    &past.used,
                    &past.credit_used,
                    [&date(past.starts_at), &date(past.ends_at), &past.tier],
                ),
            };
            out.extend(self.line(cells, &it.policy, format_args!("{:?}", it.key)).bytes());
        }
        Ok(())
    }

    fn line(&self, cells: String, policy: &str, key: impl Display) -> String {
        let width =
            self.remote.policy.as_ref().map_or(POLICY_WIDTH, |name| name.len().max("POLICY".len()));
        format!("{cells}  {policy:width$}  {key}\n")
    }
}

fn present_cells(used: &dyn Display, limit: &dyn Display, reset: &dyn Display) -> String {
    format!("{used:>12}  {limit:>12}  {reset:>9}")
}

fn past_cells(
    used: &dyn Display,
    credit_used: &dyn Display,
    [from, until, tier]: [&str; 3],
) -> String {
    format!("{used:>12}  {credit_used:>12}  {from:20}  {until:20}  {tier:10}")
}

impl Row {
    /// `spell` makes a cell of a user's text.
    fn new(it: &KeyUsage, spell: fn(&str) -> String) -> Self {
        let (key, policy, &KeyUsage { used, limit, remaining, .. }) =
            (spell(&it.key), spell(&it.policy), it);
        match it.previous {
            None => Self::Present {
                key,
                policy,
                used,
                limit,
                remaining,
                reset_after_sec: secs(it.reset_after),
            },
            Some(Period { starts_at, ends_at, used, credit_used, ref tier, .. }) => Self::Past {
                key,
                policy,
                tier: spell(tier),
                used,
                credit_used,
                starts_at: date(starts_at),
                ends_at: date(ends_at),
                starts_at_sec: starts_at.as_secs(),
                ends_at_sec: ends_at.as_secs(),
            },
        }
    }
}

/// Text is always quoted, so that no `;` or tab in a key starts a cell where those are the separator.
fn write_csv(keys: &[KeyUsage], out: &mut Vec<u8>) -> anyhow::Result<()> {
    let mut settings = csv::WriterBuilder::new();
    let mut csv =
        settings.has_headers(false).quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
    keys.iter().try_for_each(|it| csv.serialize(Row::new(it, as_text)))?;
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
