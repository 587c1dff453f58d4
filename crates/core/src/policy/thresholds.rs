//! Thresholds: the percentages of a key's limit at which a caller is told that they have been reached.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::Error;

const MAX_THRESHOLDS: usize = 100;
/// Charges and credit can take a key far past its limit.
const MAX_PERCENTAGE: u32 = 1000;

/// A policy's thresholds. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thresholds(Vec<u32>);

/// [`Thresholds`] as a file, an update or a stored record gives them.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Percentages {
    #[prost(uint32, repeated, tag = 1)]
    pub each: Vec<u32>,
}

impl Thresholds {
    /// Thresholds at these percentages of a key's limit, each from 1 to 1,000.
    ///
    /// ```
    /// use limiter_core::strategy::CalendarWindow;
    /// use limiter_core::{Limiter, Options, Policy, Request, Thresholds};
    ///
    /// let (limiter, mut policy) = (Limiter::with_options(Options::default()), Policy::new(CalendarWindow::new(10, "year")?));
    /// policy.thresholds = Thresholds::new([80, 100])?;
    /// limiter.set_policy("default", policy)?;
    ///
    /// assert_eq!(limiter.decide(Request::new("acme").cost(8))?.crossed, [80]);
    /// assert!(limiter.decide("acme")?.crossed.is_empty());
    /// # Ok::<(), limiter_core::Error>(())
    /// ```
    pub fn new(percentages: impl IntoIterator<Item = u32>) -> Result<Self, Error> {
        let all = percentages.into_iter().collect_vec();
        Error::at_most("thresholds", MAX_THRESHOLDS, all.len())?;
        if let Some(got) = all.iter().find(|it| !(1..=MAX_PERCENTAGE).contains(it)) {
            let problem = format!("must be percentages from 1 to {MAX_PERCENTAGE}, got {got}");
            return Err(Error::invalid("thresholds", problem));
        }
        Ok(Self(all.into_iter().sorted().dedup().collect()))
    }

    /// The percentages, from the lowest up.
    pub fn percentages(&self) -> &[u32] {
        &self.0
    }

    /// Each percentage, with the usage at which it is reached under `limit`.
    #[doc(hidden)]
    pub fn under(&self, limit: u64) -> impl ExactSizeIterator<Item = (u32, u64)> {
        self.0.iter().map(move |it| (*it, limit.saturating_mul((*it).into()).div_ceil(100)))
    }

    /// Those that usage reaches as it goes from `before` to `after`.
    pub(crate) fn crossed(&self, limit: u64, before: u64, after: u64) -> Vec<u32> {
        let reached = self.under(limit).filter(|(_, usage)| before < *usage && *usage <= after);
        reached.map(|(percentage, _)| percentage).collect()
    }

    /// There is nothing to give if there are none.
    pub(super) fn to_percentages(&self) -> Option<Percentages> {
        (!self.0.is_empty()).then(|| Percentages { each: self.0.clone() })
    }
}

/// Such as `80,100`.
impl fmt::Display for Percentages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.each.iter().format(",").fmt(f)
    }
}
