//! A share of the keys.

use std::fmt;
use std::str::FromStr;

const UNITS_A_PERCENT: u64 = 1_000_000;
const WHOLE: u64 = 100 * UNITS_A_PERCENT;

/// Above 0 and up to 100, in whole millionths, so that 99.9% of 1,000 keys is exactly 999.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Percent(u64);

impl Percent {
    pub(super) const USUAL: [Self; 5] = [
        Self::permille(500),
        Self::permille(900),
        Self::permille(990),
        Self::permille(999),
        Self(WHOLE),
    ];

    const fn permille(count: u64) -> Self {
        Self(count * UNITS_A_PERCENT / 10)
    }

    /// How many of `count` may be left out.
    pub(super) fn rest_of(self, count: usize) -> usize {
        (count as u128 * u128::from(WHOLE - self.0) / u128::from(WHOLE)) as usize
    }
}

impl FromStr for Percent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
        let units = number.map(|it| (it * UNITS_A_PERCENT as f64).round() as u64);
        units
            .filter(|it| (1..=WHOLE).contains(it))
            .map(Self)
            .ok_or("it must be a percentage above 0 and up to 100, such as 99.9")
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0 as f64 / UNITS_A_PERCENT as f64)
    }
}
