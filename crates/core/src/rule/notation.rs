//! A config's values where people write them as text: in files, and on the command line.

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de};

use crate::rule::{ConfigValue, Values};
use crate::strategy::{ConfigError, quotient};
use crate::text::Quoted;

const NO_MONTHS: &str = "months and years have no fixed length, so those take calendar-window";

impl Values {
    /// Sorts `config` into numbers and options. Text that reads as a number is one, unless its name `is_option`.
    pub fn sorted<'a>(
        config: impl IntoIterator<Item = (&'a str, ConfigValue<'a>)>,
        is_option: impl Fn(&str) -> bool,
    ) -> Result<Self, ConfigError> {
        let mut values = Self::default();
        for (name, value) in config {
            match value {
                ConfigValue::Number(it) => values.numbers.push((name.into(), it)),
                ConfigValue::Text(text) => match number(text).filter(|_| !is_option(name)) {
                    Some(it) => values.numbers.push((name.into(), it)),
                    None => values.add_text(name, text, is_option(name))?,
                },
            }
        }
        Ok(values)
    }

    /// Adds a value that was written as text. A name says whether it is a rate or a time. Any other text
    /// is added as an option, for the strategy to take or to refuse.
    pub fn add_text(&mut self, name: &str, text: &str, is_option: bool) -> Result<(), ConfigError> {
        let ends_in =
            |endings: [&str; 2]| !is_option && endings.iter().any(|it| name.ends_with(it));
        if ends_in(["PerSec", "_per_sec"]) {
            self.numbers.push((name.into(), rate(name, text)?));
        } else if ends_in(["Sec", "_sec"]) {
            self.numbers.push((name.into(), time(name, text)?));
        } else {
            self.options.push((name.into(), text.into()));
        }
        Ok(())
    }
}

/// A number, or a fraction such as `1/3600`.
pub fn number(text: &str) -> Option<f64> {
    let plain = |text: &str| text.trim().parse().ok();
    match text.split_once('/') {
        Some((above, below)) => Some(quotient(plain(above)?, plain(below)?)),
        None => plain(text),
    }
}

/// The seconds in a time such as `1h30m`.
pub fn time(name: &str, text: &str) -> Result<f64, ConfigError> {
    seconds(text)
        .ok_or_else(|| refusal(name, "a time in lower case, such as 90s, 1h30m or 7d", text))
}

pub(crate) fn deserialize_id_ttl<'de, D: Deserializer<'de>>(
    it: D,
) -> Result<Option<f64>, D::Error> {
    deserialize_time("id_ttl", it)
}

pub(crate) fn deserialize_borrow<'de, D: Deserializer<'de>>(
    it: D,
) -> Result<Option<f64>, D::Error> {
    deserialize_time("borrow", it)
}

/// Reads the setting with this `name` from a file, as seconds or as a time such as `15m`.
fn deserialize_time<'de, D: Deserializer<'de>>(
    name: &str,
    value: D,
) -> Result<Option<f64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Time {
        Seconds(f64),
        Text(String),
    }
    match Time::deserialize(value)? {
        Time::Seconds(secs) => Ok(Some(secs)),
        Time::Text(text) => time(name, &text).map(Some).map_err(de::Error::custom),
    }
}

/// What a rate such as `100/min` or `5/2s` is in each second.
fn rate(name: &str, text: &str) -> Result<f64, ConfigError> {
    let per_time = || {
        let (count, time) = text.split_once('/')?;
        let is_bare_unit = time.trim().starts_with(char::is_alphabetic);
        let time = seconds(&if is_bare_unit { format!("1{}", time.trim()) } else { time.into() })?;
        Some(quotient(number(count)?, time))
    };
    let accepted = "a rate in lower case, such as 100/min, 100/60 or 5/2s";
    number(text).or_else(per_time).ok_or_else(|| refusal(name, accepted, text))
}

fn seconds(text: &str) -> Option<f64> {
    number(text).or_else(|| {
        // With nothing to count from, this fails for months and years.
        let span: Span = text.trim().parse().ok()?;
        let time = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Some(time.as_nanos() as f64 / 1e9)
    })
}

fn refusal(name: &str, accepted: &str, text: &str) -> ConfigError {
    // The name is not yet known to be one of a strategy's.
    let is_plain = name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_graphic());
    let name = if is_plain { name.into() } else { Quoted(name).to_string() };
    ConfigError::invalid_text(&name, accepted, text).with_hint(NO_MONTHS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, text: &str) -> Result<f64, String> {
        let mut values = Values::default();
        values.add_text(name, text, false).map_err(|error| error.to_string())?;
        Ok(values.numbers[0].1)
    }

    #[test]
    fn times_and_rates_are_the_numbers_that_people_meant() {
        for (name, text, meant) in [
            ("windowSec", "90s", 90.0),
            ("windowSec", "15m", 900.0),
            ("window_sec", "1h30m", 5400.0),
            ("windowSec", "7d", 604_800.0),
            ("windowSec", "2 weeks", 1_209_600.0),
            ("windowSec", "1.5h", 5400.0),
            ("windowSec", "300ms", 0.3),
            ("windowSec", "60", 60.0),
            ("refillPerSec", "100/min", 5.0 / 3.0),
            ("leak_per_sec", "100/60", 5.0 / 3.0),
            ("refillPerSec", "5/2s", 2.5),
            ("refillPerSec", "7 / day", 7.0 / 86_400.0),
            ("refillPerSec", "1/300ms", 10.0 / 3.0),
            // Dividing the doubles is wrong in the last bit for these.
            ("refillPerSec", "0.1/min", 1.0 / 600.0),
            ("refillPerSec", "0.3/0.1", 3.0),
        ] {
            assert_eq!(read(name, text), Ok(meant), "{text}");
        }
    }

    #[test]
    fn months_and_years_point_to_the_calendar() {
        for text in ["1mo", "1 month", "1M", "2y", "1 year", "1y1d", "P1M"] {
            assert!(read("windowSec", text).unwrap_err().contains("calendar-window"), "{text}");
        }
        for text in ["1000/month", "5/year", "5/2mo"] {
            assert!(read("refillPerSec", text).unwrap_err().contains("calendar-window"), "{text}");
        }
        for (name, text) in
            [("windowSec", "100/min"), ("refillPerSec", "90s"), ("refillPerSec", "5/")]
        {
            assert!(read(name, text).unwrap_err().starts_with(name), "{text}");
        }
    }
}
