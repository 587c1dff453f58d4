//! Time as whole microseconds.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) const MILLION: u64 = 1_000_000;
const LATEST_SEC: f64 = 4e9;

/// A Unix time, or a length of time, in whole microseconds. Its arithmetic saturates.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Micros(u64);

/// A number of seconds that is not a time.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TimeError {
    /// It is negative or NaN.
    #[error("must be a number of seconds from 0 to 4e9, got {0:?}")]
    NotATime(f64),
    /// It is past the year 2096.
    #[error("must be a number of seconds from 0 to 4e9, got {0:?}; is it in milliseconds?")]
    TooLate(f64),
}

impl Micros {
    /// No time.
    pub const ZERO: Self = Self(0);
    #[doc(hidden)]
    pub const NEVER: Self = Self(u64::MAX);
    pub(super) const TEN_YEARS: Self = Self::from_secs(315_360_000);

    /// This many microseconds.
    pub const fn new(micros: u64) -> Self {
        Self(micros)
    }

    /// This many whole seconds.
    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(MILLION))
    }

    /// The microsecond nearest to `secs`, which is 0 to 4e9.
    pub fn try_from_secs(secs: f64) -> Result<Self, TimeError> {
        if secs > LATEST_SEC {
            Err(TimeError::TooLate(secs))
        } else if secs >= 0.0 {
            Ok(Self(millionths(secs)))
        } else {
            Err(TimeError::NotATime(secs))
        }
    }

    /// The length of `secs`, if that is from a microsecond to ten years.
    pub fn length(secs: f64) -> Option<Self> {
        Self::try_from_secs(secs).ok().filter(|it| secs >= 1e-6 && *it <= Self::TEN_YEARS)
    }

    /// The number of microseconds.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The nearest number of seconds, for reporting.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / MILLION as f64
    }

    /// Rounded up, since a client that is told to come back too soon is denied again.
    pub fn whole_secs(self) -> u64 {
        self.0.div_ceil(MILLION)
    }

    pub(super) fn saturating(micros: u128) -> Self {
        Self(u64::try_from(micros).unwrap_or(u64::MAX))
    }
}

/// Scales only the fraction: scaling the whole number would round twice at Unix-time scale.
pub(super) fn millionths(value: f64) -> u64 {
    value as u64 * MILLION + (value.fract() * MILLION as f64).round() as u64
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self::saturating(duration.as_micros())
    }
}

impl From<Micros> for Duration {
    fn from(micros: Micros) -> Self {
        Self::from_micros(micros.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_decimals_are_exact_at_any_scale() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let micros = random.u64(..4_000_000_000 * MILLION);
            let typed = format!("{}.{:06}", micros / MILLION, micros % MILLION);
            let parsed = Micros::try_from_secs(typed.parse().unwrap()).unwrap();
            assert_eq!(parsed.get(), micros, "{typed}");
            assert_eq!(Micros::try_from_secs(parsed.as_secs_f64()), Ok(parsed));
        }
    }
}
