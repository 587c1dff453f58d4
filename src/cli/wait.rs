//! Lengths of time, for people to read. JSON has them exactly.

use std::fmt;
use std::time::Duration;

const UNITS: [(u128, &str); 4] = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];

/// Shows the two largest units, such as `6d 19h`. Under a minute, it is rounded up to a millisecond.
pub(super) struct Wait(pub(super) Duration);

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_micros().div_ceil(1000);
        let secs = millis.div_ceil(1000);
        let units =
            UNITS.array_windows().find(|[(large, _), _]| millis >= 60_000 && secs >= *large);
        f.pad(&match units {
            None => format!("{}s", millis as f64 / 1000.0),
            Some([(large, name), (small, small_name)]) => match secs % large / small {
                0 => format!("{}{name}", secs / large),
                rest => format!("{}{name} {rest}{small_name}", secs / large),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_read_as_people_say_them() {
        for (secs, said) in [
            (0.0, "0s"),
            (0.000_001, "0.001s"),
            (59.25, "59.25s"),
            (59.9999, "1m"),
            (90.2, "1m 31s"),
            (3599.9, "1h"),
            (86_399.0, "23h 59m"),
            (587_803.338_46, "6d 19h"),
            (315_360_000.0, "3650d"),
        ] {
            assert_eq!(Wait(Duration::from_secs_f64(secs)).to_string(), said);
        }
    }
}
