//! Envoy's units of time.

use limiter_core::strategy::Micros;

use super::proto::rate_limit_response::rate_limit::Unit as Wire;

const DAY: u64 = 86_400;

#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub(super) name: &'static str,
    pub(super) wire: Wire,
    pub(super) length: Micros,
}

const fn unit(name: &'static str, wire: Wire, secs: u64) -> Unit {
    Unit { name, wire, length: Micros::from_secs(secs) }
}

impl Unit {
    pub(super) const SECOND: Self = unit("second", Wire::Second, 1);
    pub(super) const ALL: [Self; 7] = [
        Self::SECOND,
        unit("minute", Wire::Minute, 60),
        unit("hour", Wire::Hour, 3600),
        unit("day", Wire::Day, DAY),
        unit("week", Wire::Week, 7 * DAY),
        unit("month", Wire::Month, 30 * DAY),
        unit("year", Wire::Year, 365 * DAY),
    ];

    pub(super) fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.name.as_bytes().eq_ignore_ascii_case(name))
    }

    /// The enum of a descriptor's own limit has the same numbers, but no week.
    pub(super) fn of_override(number: i32) -> Option<Self> {
        Self::numbered(number).filter(|unit| unit.wire != Wire::Week)
    }

    pub(super) fn numbered(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.wire as i32 == number)
    }

    pub(super) fn lasting(length: Micros) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.length == length)
    }

    /// Its `period` under `calendar-window`, if its length on the calendar varies.
    pub(super) fn calendar_period(self) -> Option<&'static str> {
        matches!(self.wire, Wire::Month | Wire::Year).then_some(self.name)
    }

    pub(super) fn names() -> String {
        Self::ALL.map(|unit| unit.name).join(", ")
    }
}
