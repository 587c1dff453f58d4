//! The flags that say when an override or an access entry ends, and why it is there.

use std::time::Duration;

use anyhow::Context;
use jiff::civil::Date;
use jiff::tz::Offset;
use limiter_core::Micros;
use limiter_core::clock::Timekeeper;
use limiter_core::rule::notation;

use super::wait::Wait;

#[derive(clap::Args)]
pub(super) struct Tenure {
    /// How long it lasts, such as 3d; without this or --until, until it is deleted
    #[arg(long = "for", value_name = "TIME", value_parser = length)]
    ttl: Option<Duration>,
    /// When it ends, such as 2027-03-01T09:00+01:00, or 2027-03-01 for the start of that day in UTC
    #[arg(long, value_name = "WHEN", value_parser = time_until, conflicts_with = "ttl")]
    until: Option<Duration>,
    /// Why, for whoever lists it later
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub(super) note: String,
}

impl Tenure {
    pub(super) fn ttl(&self) -> Option<Duration> {
        self.ttl.or(self.until)
    }
}

/// What follows an entry in a line of output.
pub(super) fn describe(ttl: Option<Duration>, note: &str, set_by: &str) -> String {
    let time = ttl.map(|ttl| format!(" for {}", Wait(ttl)));
    let why = (!note.is_empty()).then(|| format!(", note {note:?}"));
    let who = (!set_by.is_empty()).then(|| format!(", set by {set_by:?}"));
    time.into_iter().chain(why).chain(who).collect()
}

/// Tells of the timed entries that lie over one which has just been set.
pub(super) fn describe_cover(covered_for: Option<Duration>) -> String {
    let said = |time| format!(", but a timed entry lies over it for {}", Wait(time));
    covered_for.map(said).unwrap_or_default()
}

fn length(time: &str) -> anyhow::Result<Duration> {
    let length = Micros::length(notation::time("it", time)?);
    Ok(length.context("it must be above 0 and at most ten years")?.into())
}

fn time_until(when: &str) -> anyhow::Result<Duration> {
    let end = match when.contains(':') {
        true => when.parse::<jiff::Timestamp>(),
        false => when.parse().and_then(|day: Date| Offset::UTC.to_timestamp(day.into())),
    };
    let end = end.ok().context("it must be a date, or a date and time with Z or an offset")?;
    let now = Timekeeper::new(None).read().time;
    let left = Micros::length(end.as_duration().as_secs_f64() - now.as_secs_f64());
    Ok(left.context("it must be in the future, by at most ten years")?.into())
}
