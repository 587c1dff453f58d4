//! The time on a line.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use limiter_core::strategy::Micros;

use super::Unreadable;

/// As in `02/Mar/2026:09:15:42 +0100`.
const COMMON: &str = "%d/%b/%Y:%H:%M:%S %z";
/// The same with no offset, as HAProxy writes it.
const LOCAL: &str = "%d/%b/%Y:%H:%M:%S%.f";
const COMMON_LENGTH: usize = 26;
const SECONDS_AT: usize = 18;

/// Parses times. It remembers the latest minute in the common format, since most lines share it with the one
/// before.
pub(super) struct Times {
    /// The zone of the times that have no offset.
    zone: Option<TimeZone>,
    /// The latest of those.
    latest_local: Option<Timestamp>,
    minute: Option<([u8; COMMON_LENGTH], Micros)>,
}

impl Times {
    pub(super) fn new(zone: Option<TimeZone>) -> Self {
        Self { zone, latest_local: None, minute: None }
    }

    pub(super) fn read(&mut self, text: &[u8]) -> Result<Micros, Unreadable> {
        if let Ok(common @ [_, _, b'/', .., b'+' | b'-', _, _, _, _]) =
            <[u8; COMMON_LENGTH]>::try_from(text)
        {
            return self.common(common);
        }
        let text = str::from_utf8(text).map_err(|_| Unreadable::NotATime)?;
        match text.parse::<f64>() {
            // Any time since 1973 is told apart by its size: seconds, or their thousandths down to nanoseconds.
            Ok(number) if number.is_finite() => {
                let secs = [1.0, 1e3, 1e6, 1e9]
                    .map(|per_sec| number / per_sec)
                    .into_iter()
                    .find(|secs| *secs < 1e11);
                secs.and_then(|it| Micros::try_from_secs(it).ok()).ok_or(Unreadable::TimeOutOfRange)
            }
            _ if let Ok(time) = text.parse() => in_range(Ok(time)),
            _ => self.local(text),
        }
    }

    /// When clocks go back, an hour comes twice. It is the one that is nearer to the line before.
    fn local(&mut self, text: &str) -> Result<Micros, Unreadable> {
        let local = DateTime::strptime(LOCAL, text).or_else(|_| text.parse());
        // A date alone is read as its midnight.
        let local = local.ok().filter(|_| text.contains(':')).ok_or(Unreadable::NotATime)?;
        let either = self.zone.as_ref().ok_or(Unreadable::NoOffset)?.to_ambiguous_timestamp(local);
        let readings = [either.compatible(), either.later()].into_iter().flatten();
        let time = readings
            .min_by_key(|it| self.latest_local.map(|latest| it.duration_since(latest).abs()));
        in_range(Ok(*self.latest_local.insert(time.ok_or(Unreadable::TimeOutOfRange)?)))
    }

    fn common(&mut self, mut text: [u8; COMMON_LENGTH]) -> Result<Micros, Unreadable> {
        let digits = &mut text[SECONDS_AT..][..2];
        let second = match *digits {
            [tens @ b'0'..=b'5', ones @ b'0'..=b'9'] => (tens - b'0') * 10 + (ones - b'0'),
            // Unix time has no leap second.
            [b'6', b'0'] => 59,
            _ => return Err(Unreadable::NotATime),
        };
        digits.fill(b'0');
        let minute = match self.minute {
            Some((known, minute)) if known == text => minute,
            _ => self.minute.insert((text, in_range(Timestamp::strptime(COMMON, text))?)).1,
        };
        Ok(minute + Micros::from_secs(second.into()))
    }
}

fn in_range(parsed: Result<Timestamp, jiff::Error>) -> Result<Micros, Unreadable> {
    let secs = parsed.map_err(|_| Unreadable::NotATime)?.as_microsecond() as f64 / 1e6;
    Micros::try_from_secs(secs).map_err(|_| Unreadable::TimeOutOfRange)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_time_is_read_or_refused() {
        let (mut times, at) =
            (Times::new(None), |micros: u64| Ok(Micros::new(1_772_442_942_000_000 + micros)));
        for (text, expected) in [
            ("02/Mar/2026:09:15:42 +0000", at(0)),
            ("02/Mar/2026:09:15:43 +0000", at(1_000_000)),
            ("02/Mar/2026:09:15:42 -0100", at(3_600_000_000)),
            ("02/MAR/2026:14:45:60 +0530", at(17_000_000)),
            ("2026-03-02T10:15:42.000123456+01:00", at(123)),
            ("2026-03-02 09:15:42z", at(0)),
            ("1772442942.25", at(250_000)),
            ("1.772442942e9", at(0)),
            ("1772442942250", at(250_000)),
            ("1772442942000123", at(123)),
            ("1772442942000123000", at(123)),
            ("17724429420", Err(Unreadable::TimeOutOfRange)),
            ("1969-12-31T23:59:59Z", Err(Unreadable::TimeOutOfRange)),
            ("30/Feb/2026:09:15:42 +0000", Err(Unreadable::NotATime)),
            ("02/Mar/2026:09:15:61 +0000", Err(Unreadable::NotATime)),
            ("2026-03-02T09:15:42", Err(Unreadable::NoOffset)),
            ("02/Mar/2026:09:15:42.25", Err(Unreadable::NoOffset)),
            ("2026-03-02", Err(Unreadable::NotATime)),
            ("NaN", Err(Unreadable::NotATime)),
        ] {
            assert_eq!(times.read(text.as_bytes()), expected, "{text}");
        }
    }

    #[test]
    fn the_hour_that_comes_twice_is_read_in_order() {
        let mut times = Times::new(TimeZone::get("Europe/Berlin").ok());
        let read =
            ["01:50", "02:10", "02:30", "02:50", "02:10", "02:30", "02:50", "03:10"].map(|time| {
                times.read(format!("2026-10-25 {time}:00").as_bytes()).unwrap().whole_secs()
            });
        assert!(read.windows(2).all(|pair| pair[1] - pair[0] == 1200), "{read:?}");
    }
}
