//! Where a calendar's periods begin and end.

use std::hash::Hasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use jiff::civil::{DateTime, Time, date};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Span, Timestamp};
use siphasher::sip::SipHasher13;

use crate::strategy::billing::{CalendarId, Total};
use crate::strategy::time::MILLION;
use crate::strategy::{ConfigError, Micros};

pub(super) const DAY: u64 = 86_400;
/// Enough for the seconds in any period.
const LENGTH_BITS: u32 = 26;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
pub(super) const DEFAULT_ANCHOR: DateTime = date(2001, 1, 1).at(0, 0, 0, 0);

static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

#[derive(Debug)]
pub(super) struct Calendar {
    pub(super) unit: Unit,
    pub(super) zone: TimeZone,
    pub(super) anchor: DateTime,
    pub(super) id: CalendarId,
    /// The period that was worked out last, since that takes several decisions' time. It is its end
    /// above its length, in seconds.
    latest: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Unit {
    pub(super) name: &'static str,
    /// A unit is some days or some months.
    days: i64,
    months: i64,
    pub(super) usual_days: u64,
    pub(super) most_days: u64,
}

const UNITS: [Unit; 4] = [
    Unit { name: "day", days: 1, months: 0, usual_days: 1, most_days: 1 },
    Unit { name: "week", days: 7, months: 0, usual_days: 7, most_days: 7 },
    Unit { name: "month", days: 0, months: 1, usual_days: 30, most_days: 31 },
    Unit { name: "year", days: 0, months: 12, usual_days: 365, most_days: 366 },
];

impl Calendar {
    pub(super) fn new(unit: Unit, zone: TimeZone, anchor: DateTime) -> Self {
        let id = CalendarId {
            zone: hash_of(zone.iana_name().unwrap_or("UTC")),
            anchor: anchor.duration_since(EPOCH).as_secs(),
        };
        Self { unit, zone, anchor, id, latest: AtomicU64::new(0) }
    }

    /// The calendar with this `id` and the same unit. It is this one if there is no such other.
    pub(super) fn with_id(&self, id: CalendarId) -> Self {
        static NAMES: LazyLock<HashMap<u32, String>> = LazyLock::new(|| {
            ZONES.available().map(|it| (hash_of(it.as_str()), it.to_string())).collect()
        });
        let other = || {
            let anchor = EPOCH.checked_add(SignedDuration::from_secs(id.anchor)).ok()?;
            Some(Self::new(self.unit, zone(NAMES.get(&id.zone)?).ok()?, anchor))
        };
        (id != self.id).then(other).flatten().unwrap_or_else(|| self.clone())
    }

    /// The period that holds `time`, with nothing used.
    pub(super) fn period_at(&self, time: Micros) -> Total {
        let (second, latest) = (time.get() / MILLION, self.latest.load(Relaxed));
        let (mut end, mut length) = (latest >> LENGTH_BITS, latest % (1 << LENGTH_BITS));
        if !(end.saturating_sub(length)..end).contains(&second) {
            // Only a clock that is past the year 9999 has no period.
            (end, length) = self.work_out(second).unwrap_or((second + DAY, DAY));
            self.latest.store(end << LENGTH_BITS | length, Relaxed);
        }
        Total::new(Micros::from_secs(end), Micros::from_secs(length))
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

impl Clone for Calendar {
    fn clone(&self) -> Self {
        Self { zone: self.zone.clone(), latest: self.latest.load(Relaxed).into(), ..*self }
    }
}

/// It is stored, so it must not change.
fn hash_of(zone: &str) -> u32 {
    let mut hasher = SipHasher13::new();
    hasher.write(zone.as_bytes());
    hasher.finish() as u32
}

pub(super) fn unit(name: &str) -> Result<Unit, ConfigError> {
    let found = UNITS.into_iter().find(|unit| unit.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| ConfigError::invalid_text("period", "day, week, month or year", name))
}

pub(super) fn zone(name: &str) -> Result<TimeZone, ConfigError> {
    let found = ZONES.get(name).ok().filter(|zone| !zone.is_unknown());
    found.ok_or_else(|| {
        ConfigError::invalid_text("timeZone", "an IANA name such as Asia/Tokyo", name)
    })
}

pub(super) fn anchor(text: &str) -> Result<DateTime, ConfigError> {
    let is_local = |it: &Pieces| it.offset().is_none() && it.time_zone_annotation().is_none();
    let pieces = Pieces::parse(text).ok().filter(is_local);
    let local = pieces.map(|it| it.date().to_datetime(it.time().unwrap_or(Time::midnight())));
    local.filter(|it| it.subsec_nanosecond() == 0).ok_or_else(|| {
        let accepted = "a date, or a date and time in whole seconds with no zone, such as \
                        2026-01-31 or 2026-01-31T09:00";
        ConfigError::invalid_text("anchor", accepted, text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_zone_is_found_again_by_its_id_and_the_ids_never_change() {
        let (month, day) = (unit("month").unwrap(), anchor("1969-07-20T20:17").unwrap());
        let plain = Calendar::new(month, TimeZone::UTC, DEFAULT_ANCHOR);
        for name in ZONES.available() {
            let Ok(zone) = zone(name.as_str()) else { continue };
            let found = plain.with_id(Calendar::new(month, zone.clone(), day).id);
            assert_eq!((found.zone.iana_name(), found.anchor), (zone.iana_name(), day));
        }
        assert_eq!(plain.id, CalendarId { zone: 864_102_388, anchor: 978_307_200 });
    }
}
