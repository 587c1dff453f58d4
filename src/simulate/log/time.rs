//! The time on a line.

use jiff::Timestamp;
use limiter_core::strategy::Micros;

use super::Unreadable;

/// As in `02/Mar/2026:09:15:42 +0100`.
const COMMON: &str = "%d/%b/%Y:%H:%M:%S %z";
const COMMON_LENGTH: usize = 26;
const SECONDS_AT: usize = 18;

/// Parses times. It remembers the latest minute in the common format, since most lines share it with the one
/// before.
#[derive(Default)]
pub(super) struct Times {
    minute: Option<([u8; COMMON_LENGTH], Micros)>,
}

impl Times {
    pub(super) fn read(&mut self, text: &[u8]) -> Result<Micros, Unreadable> {
        if let Ok(common @ [_, _, b'/', ..]) = <[u8; COMMON_LENGTH]>::try_from(text) {
            return self.common(common);
        }
        let text = str::from_utf8(text).map_err(|_| Unreadable::NotATime)?;
        match text.parse::<f64>() {
            Ok(secs) if secs.is_finite() => {
                Micros::try_from_secs(secs).map_err(|_| Unreadable::TimeOutOfRange)
            }
            _ => in_range(text.parse()),
        }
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
            (Times::default(), |micros: u64| Ok(Micros::new(1_772_442_942_000_000 + micros)));
        for (text, expected) in [
            ("02/Mar/2026:09:15:42 +0000", at(0)),
            ("02/Mar/2026:09:15:43 +0000", at(1_000_000)),
            ("02/Mar/2026:09:15:42 -0100", at(3_600_000_000)),
            ("02/MAR/2026:14:45:60 +0530", at(17_000_000)),
            ("2026-03-02T10:15:42.000123456+01:00", at(123)),
            ("2026-03-02 09:15:42z", at(0)),
            ("1772442942.25", at(250_000)),
            ("1.772442942e9", at(0)),
            ("1772442942000", Err(Unreadable::TimeOutOfRange)),
            ("1969-12-31T23:59:59Z", Err(Unreadable::TimeOutOfRange)),
            ("30/Feb/2026:09:15:42 +0000", Err(Unreadable::NotATime)),
            ("02/Mar/2026:09:15:61 +0000", Err(Unreadable::NotATime)),
            ("2026-03-02T09:15:42", Err(Unreadable::NotATime)),
            ("NaN", Err(Unreadable::NotATime)),
        ] {
            assert_eq!(times.read(text.as_bytes()), expected, "{text}");
        }
    }
}
