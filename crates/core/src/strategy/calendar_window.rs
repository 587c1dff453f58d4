use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::civil::{DateTime, Time, date};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::time::MILLION;
use super::{Algorithm, Config, ConfigError, Fit, Micros, Moment, Script, Standing, TextOption};
use super::{config, next_fit_on, window};

const DAY: u64 = 86_400;
/// Enough for the seconds in any period.
const LENGTH_BITS: u32 = 26;

/// A fixed window that follows the calendar: a day, a week, a month or a year in some time zone.
#[derive(Debug)]
pub struct CalendarWindow {
    limit: u64,
    unit: Unit,
    zone: TimeZone,
    anchor: DateTime,
    /// The period that was worked out last, since that takes several decisions' time. It is its end
    /// above its length, in seconds.
    latest: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
struct Unit {
    name: &'static str,
    /// A unit is some days or some months.
    days: i64,
    months: i64,
    usual_days: u64,
}

const UNITS: [Unit; 4] = [
    Unit { name: "day", days: 1, months: 0, usual_days: 1 },
    Unit { name: "week", days: 7, months: 0, usual_days: 7 },
    Unit { name: "month", days: 0, months: 1, usual_days: 30 },
    Unit { name: "year", days: 0, months: 12, usual_days: 365 },
];

/// The period that a key is in. It keeps its own end, which a later zone or anchor must not move.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Period {
    count: u64,
    end: Micros,
    length: Micros,
}

impl CalendarWindow {
    /// At most `limit` in each `day`, `week`, `month` or `year` of UTC. A week starts on Monday.
    pub fn new(limit: u64, period: &str) -> Result<Self, ConfigError> {
        let unit = UNITS.into_iter().find(|unit| unit.name.eq_ignore_ascii_case(period));
        let no_unit = || ConfigError::invalid_text("period", "day, week, month or year", period);
        Ok(Self {
            limit: config::count("limit", limit as f64)?,
            unit: unit.ok_or_else(no_unit)?,
            zone: TimeZone::UTC,
            anchor: date(2001, 1, 1).into(),
            latest: AtomicU64::new(0),
        })
    }

    /// Follows the clocks of the zone with this IANA name, such as `Asia/Tokyo`.
    pub fn time_zone(self, name: &str) -> Result<Self, ConfigError> {
        Ok(Self { zone: zone(name)?, latest: AtomicU64::new(0), ..self })
    }

    /// Has one period start at this local date or time, such as `2026-01-31` or `2026-01-31T09:00`.
    pub fn anchor(self, local: &str) -> Result<Self, ConfigError> {
        Ok(Self { anchor: anchor(local)?, latest: AtomicU64::new(0), ..self })
    }

    /// When the period that holds `time` ends.
    pub fn end_after(&self, time: Micros) -> Micros {
        self.period_at(time).end
    }

    /// The period that a key is in at `now`.
    fn current(&self, held: &Period, now: Micros) -> Period {
        match held.count > 0 && now < held.end {
            true if held.end - held.length <= now => *held,
            // The clock has stepped back to before the period, and the count goes with it.
            true => Period { count: held.count, ..self.period_at(now) },
            false => self.period_at(now),
        }
    }

    fn period_at(&self, time: Micros) -> Period {
        let (second, latest) = (time.get() / MILLION, self.latest.load(Relaxed));
        let (mut end, mut length) = (latest >> LENGTH_BITS, latest % (1 << LENGTH_BITS));
        if !(end.saturating_sub(length)..end).contains(&second) {
            // Only a clock that is past the year 9999 has no period.
            (end, length) = self.work_out(second).unwrap_or((second + DAY, DAY));
            self.latest.store(end << LENGTH_BITS | length, Relaxed);
        }
        Period { count: 0, end: Micros::from_secs(end), length: Micros::from_secs(length) }
    }

    /// The end and the length of the period that holds this second of Unix time.
    fn work_out(&self, second: u64) -> Option<(u64, u64)> {
        let second = i64::try_from(second).ok()?;
        let local = self.zone.to_datetime(Timestamp::from_second(second).ok()?);
        let months = |it: DateTime| i64::from(it.year()) * 12 + i64::from(it.month());
        // The dates give its number to within one or two.
        let mut number = match self.unit.months {
            0 => local.duration_since(self.anchor).as_hours() / 24 / self.unit.days,
            each => (months(local) - months(self.anchor)) / each,
        };
        while self.start(number)? > second {
            number -= 1;
        }
        while self.start(number + 1)? <= second {
            number += 1;
        }
        let (start, end) = (self.start(number)?, self.start(number + 1)?);
        Some((end.unsigned_abs(), end.abs_diff(start)))
    }

    /// Always counted from the anchor, so that a short month does not pull the later ones back. jiff
    /// takes a missing day as the month's last, moves a skipped time on, and takes the first of two.
    fn start(&self, number: i64) -> Option<i64> {
        let span = Span::new().try_months(number * self.unit.months).ok()?;
        let local = self.anchor.checked_add(span.try_days(number * self.unit.days).ok()?).ok()?;
        Some(self.zone.to_timestamp(local).ok()?.as_second())
    }
}

fn zone(name: &str) -> Result<TimeZone, ConfigError> {
    static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);
    let found = ZONES.get(name).ok().filter(|zone| !zone.is_unknown());
    found.ok_or_else(|| {
        ConfigError::invalid_text("timeZone", "an IANA name such as Asia/Tokyo", name)
    })
}

fn anchor(text: &str) -> Result<DateTime, ConfigError> {
    let is_local = |it: &Pieces| it.offset().is_none() && it.time_zone_annotation().is_none();
    let pieces = Pieces::parse(text).ok().filter(is_local);
    let local = pieces.map(|it| it.date().to_datetime(it.time().unwrap_or(Time::midnight())));
    local.filter(|it| it.subsec_nanosecond() == 0).ok_or_else(|| {
        let accepted = "a date, or a date and time in whole seconds with no zone, such as \
                        2026-01-31 or 2026-01-31T09:00";
        ConfigError::invalid_text("anchor", accepted, text)
    })
}

impl Algorithm for CalendarWindow {
    const NAME: &str = "calendar-window";
    const DESCRIPTION: &str = "Allows limit in each day, week, month or year of the calendar.";
    const PARAMETERS: &[&str] = &["limit"];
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
    const SCRIPT: Option<Script<Self>> = Some(Script {
        source: include_str!("calendar_window.lua"),
        numbers: |it, time| {
            let Period { end, length, .. } = it.period_at(time);
            vec![it.limit as f64, end.get() as f64, length.get() as f64]
        },
    });

    type State = Period;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let in_utc = Self::new(config.count("limit")?, config.option("period")?)?;
        in_utc.time_zone(config.option("timeZone")?)?.anchor(config.option("anchor")?)
    }

    fn config(&self) -> Vec<f64> {
        vec![self.limit as f64]
    }

    fn options(&self) -> Vec<String> {
        let anchor = self.anchor.to_string();
        let anchor =
            anchor.strip_suffix("T00:00:00").or(anchor.strip_suffix(":00")).unwrap_or(&anchor);
        [self.unit.name, self.zone.iana_name().unwrap_or("UTC"), anchor].map(Into::into).into()
    }

    fn limit(&self) -> u64 {
        self.limit
    }

    fn window(&self) -> Micros {
        Micros::from_secs(self.unit.usual_days * DAY)
    }

    fn window_of(&self, held: &Period, at: Moment) -> Micros {
        self.current(held, at.now).length
    }

    fn usage_tag(&self) -> u64 {
        self.window().get()
    }

    fn decide(&self, held: &Period, at: Moment, cost: u64) -> Fit {
        let period = self.current(held, at.now);
        window::admit(self.limit, period.count.into(), cost, || period.end - at.now)
    }

    fn standing(&self, held: &Period, at: Moment, cost: u64) -> Standing {
        let period = self.current(held, at.now);
        let used = period.count.saturating_add(cost);
        let reset_after = if used > 0 { period.end - at.now } else { Micros::ZERO };
        Standing::new(self.limit.saturating_sub(used), reset_after)
    }

    fn commit(&self, held: &mut Period, at: Moment, cost: u64) {
        *held = self.current(held, at.now);
        held.count = held.count.saturating_add(cost);
    }

    fn refund(&self, held: &mut Period, at: Moment, cost: u64, charged_at: Option<Micros>) {
        let Period { count, end, length } = self.current(held, at.now);
        if charged_at.is_none_or(|then| (end - length..end).contains(&then)) {
            held.count -= cost.min(count);
        }
    }

    fn amount_used(&self, held: &Period, at: Moment) -> u64 {
        self.current(held, at.now).count
    }

    fn next_fit(&self, held: &Period, at: Moment, cost: u64) -> Fit {
        next_fit_on(self, *held, at, cost)
    }
}
