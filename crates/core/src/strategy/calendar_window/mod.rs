//! `calendar-window`: a quota for each day, week, month or year, with past periods and prepaid credit.

mod books;
mod calendar;
mod packed;

use calendar::{Calendar, DAY, DEFAULT_ANCHOR, anchor, unit, zone};
use jiff::tz::TimeZone;
use packed::PackedBooks;

use super::billing::{Billing, Total};
use super::{
    Algorithm, Config, ConfigError, Fit, Lending, Micros, Moment, Script, Standing, TextOption,
};
use super::{config, window};
use crate::tier_name::TierName;

const KEEP_PERIODS: &str = "keepPeriods";
const USUALLY_KEPT: usize = 1;
const MOST_KEPT: usize = 36;

/// A fixed window that follows the calendar: a day, a week, a month or a year in some time zone.
#[derive(Clone, Debug)]
pub struct CalendarWindow {
    /// The limit, after which credit is spent.
    quota: u64,
    /// How far this request may fill that.
    ceiling: u64,
    keep: usize,
    calendar: Calendar,
}

impl CalendarWindow {
    /// At most `limit` in each `day`, `week`, `month` or `year` of UTC. A week starts on Monday.
    pub fn new(limit: u64, period: &str) -> Result<Self, ConfigError> {
        let limit = config::count("limit", limit as f64)?;
        let calendar = Calendar::new(unit(period)?, TimeZone::UTC, DEFAULT_ANCHOR);
        Ok(Self { quota: limit, ceiling: limit, keep: USUALLY_KEPT, calendar })
    }

    /// Follows the clocks of the zone with this IANA name, such as `Asia/Tokyo`.
    pub fn time_zone(self, name: &str) -> Result<Self, ConfigError> {
        let Calendar { unit, anchor, .. } = self.calendar;
        Ok(Self { calendar: Calendar::new(unit, zone(name)?, anchor), ..self })
    }

    /// Has one period start at this local date or time, such as `2026-01-31` or `2026-01-31T09:00`.
    pub fn anchor(self, local: &str) -> Result<Self, ConfigError> {
        let Calendar { unit, zone, .. } = self.calendar;
        Ok(Self { calendar: Calendar::new(unit, zone, anchor(local)?), ..self })
    }

    /// Keeps each key's totals for this many finished periods, up to 36. It is 1 unless set.
    pub fn keep_periods(self, periods: usize) -> Result<Self, ConfigError> {
        Ok(Self { keep: check_keep(periods as f64)?, ..self })
    }

    /// When the period that holds `time` ends.
    pub fn end_after(&self, time: Micros) -> Micros {
        self.calendar.period_at(time).end
    }

    /// The period that a key is in at `now`.
    fn running(&self, books: &PackedBooks, now: Micros) -> Total {
        books.newest().filter(|it| now < it.end).unwrap_or_else(|| self.calendar.period_at(now))
    }

    /// Credit is for what lies beyond the limit, so a request with a lower ceiling never gets to it.
    fn usable_credit(&self, books: &PackedBooks) -> u64 {
        if self.ceiling == self.quota { books.credit() } else { 0 }
    }

    /// What counts as used, and out of how much. With credit, a key that is past its limit is only at it.
    fn level(&self, books: &PackedBooks, period: &Total) -> (u64, u64) {
        match self.usable_credit(books) {
            0 => (period.unpaid(), self.ceiling),
            _ => (period.unpaid().min(self.ceiling), self.largest_cost(books)),
        }
    }

    fn script_numbers(&self, time: Micros) -> Vec<f64> {
        let (Total { end, length, .. }, id) = (self.calendar.period_at(time), self.calendar.id);
        // This is how postcard writes a signed number.
        let anchor = (id.anchor << 1 ^ id.anchor >> 63).cast_unsigned();
        let [retention, end, length] = [self.retention(), end, length].map(Micros::get);
        [self.quota, self.ceiling, retention, end, length, id.zone.into(), anchor]
            .map(|it| it as f64)
            .into()
    }
}

fn check_keep(periods: f64) -> Result<usize, ConfigError> {
    let found = (0..=MOST_KEPT).find(|it| *it as f64 == periods);
    found.ok_or_else(|| ConfigError::invalid(KEEP_PERIODS, "a whole number from 0 to 36", periods))
}

impl Algorithm for CalendarWindow {
    const NAME: &str = "calendar-window";
    const DESCRIPTION: &str = "Allows limit in each day, week, month or year of the calendar.";
    const PARAMETERS: &[&str] = &["limit"];
    const OPTIONAL_PARAMETERS: &[(&str, f64)] = &[(KEEP_PERIODS, USUALLY_KEPT as f64)];
    const OPTIONS: &[TextOption] = &[
        TextOption::new("period", "day, week, month or year"),
        TextOption::new("timeZone", "an IANA name, such as Asia/Tokyo")
            .with_default("UTC")
            .per_request(|name| zone(name).map(drop)),
        TextOption::new("anchor", "a local date, or date and time, at which one period starts")
            .with_default("2001-01-01")
            .per_request(|local| anchor(local).map(drop)),
    ];
    const LIMIT_ONLY_CAPS: bool = true;
    const SCRIPT: Option<Script<Self>> =
        Some(Script { source: include_str!("script.lua"), numbers: Self::script_numbers });

    type State = PackedBooks;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let in_utc = Self::new(config.count("limit")?, config.option("period")?)?;
        let local =
            in_utc.time_zone(config.option("timeZone")?)?.anchor(config.option("anchor")?)?;
        Ok(Self { keep: check_keep(config.number(KEEP_PERIODS)?)?, ..local })
    }

    fn config(&self) -> Vec<f64> {
        // Most policies are not billed from, and are shown without it.
        let keep = (self.keep != USUALLY_KEPT).then_some(self.keep as f64);
        [self.ceiling as f64].into_iter().chain(keep).collect()
    }

    fn options(&self) -> Vec<String> {
        let Calendar { unit, zone, anchor, .. } = &self.calendar;
        let anchor = anchor.to_string();
        let anchor =
            anchor.strip_suffix("T00:00:00").or(anchor.strip_suffix(":00")).unwrap_or(&anchor);
        [unit.name, zone.iana_name().unwrap_or("UTC"), anchor].map(Into::into).into()
    }

    fn limit(&self) -> u64 {
        self.ceiling
    }

    fn window(&self) -> Micros {
        Micros::from_secs(self.calendar.unit.usual_days * DAY)
    }

    fn window_of(&self, books: &PackedBooks, at: Moment) -> Micros {
        self.running(books, at.now).length
    }

    fn usage_tag(&self) -> u64 {
        self.window().get()
    }

    fn with_ceiling(&self, ceiling: u64) -> Option<Self> {
        Some(Self { ceiling, ..self.clone() })
    }

    fn billing(&self) -> Option<&dyn Billing<PackedBooks>> {
        Some(self)
    }

    fn lending(&self, _: Micros) -> Option<Lending<Self>> {
        Some(Lending::WithinWindow { before_reset: Micros::ZERO })
    }

    fn decide(&self, books: &PackedBooks, at: Moment, cost: u64) -> Fit {
        let period = self.running(books, at.now);
        let (used, most) = self.level(books, &period);
        window::admit(most, used.into(), cost, || period.end - at.now)
    }

    fn standing(&self, books: &PackedBooks, at: Moment, cost: u64) -> Standing {
        let period = self.running(books, at.now);
        let (used, most) = self.level(books, &period);
        let is_idle = period.used == 0 && cost == 0;
        let reset_after = if is_idle { Micros::ZERO } else { period.end - at.now };
        Standing::new(most.saturating_sub(used).saturating_sub(cost), reset_after)
    }

    fn commit(&self, books: &mut PackedBooks, at: Moment, cost: u64) {
        self.book(books, at.now, at.now, cost, TierName::NONE);
    }

    fn refund(&self, books: &mut PackedBooks, at: Moment, cost: u64, charged_at: Option<Micros>) {
        books.edit(|books| self.give_back(books, at.now, charged_at.unwrap_or(at.now), cost));
    }

    fn amount_used(&self, books: &PackedBooks, at: Moment) -> u64 {
        self.running(books, at.now).used
    }

    fn next_fit(&self, books: &PackedBooks, at: Moment, _: u64) -> Fit {
        Fit::After(self.running(books, at.now).end - at.now)
    }

    fn heap_bytes(books: &PackedBooks) -> usize {
        books.heap_bytes()
    }

    fn heap_growth(&self, books: &PackedBooks, at: Moment) -> usize {
        let begins_period = books.newest().is_some_and(|it| it.end <= at.now);
        if begins_period && self.keep > 1 { PackedBooks::boxed_bytes(3) } else { 0 }
    }
}
