//! Priorities: how much of a key's limit each kind of request may fill.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::error::Error;
use crate::pipeline::check_name;
use crate::text::Quoted;

pub const MAX_PRIORITIES: usize = 100;
const MILLION: u32 = 1_000_000;

/// The part of a limit that a request may fill, in millionths. The higher it is, the sooner a waiter is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u32);

/// A policy's priorities. The default has none, so that every request may fill the whole limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Priorities(BTreeMap<SmolStr, Priority>);

/// [`Priorities`] as a file, an update or a stored record gives them.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PriorityFractions {
    #[prost(btree_map = "string, double", tag = 1)]
    pub by_name: BTreeMap<String, f64>,
}

impl Priority {
    /// That of a request which names none.
    pub const FULL: Self = Self(MILLION);

    pub fn from_fraction(fraction: f64) -> Option<Self> {
        (1e-6..=1.0)
            .contains(&fraction)
            .then(|| Self((fraction * f64::from(MILLION)).round() as u32))
    }

    /// Its part of `limit`, rounded down.
    pub(crate) fn ceiling(self, limit: u64) -> u64 {
        (u128::from(limit) * u128::from(self.0) / u128::from(MILLION)) as u64
    }
}

impl Priorities {
    /// Priorities from their names, each with the part of a limit that it may fill: above 0, and at most 1.
    ///
    /// ```
    /// use limiter_core::strategy::TokenBucket;
    /// use limiter_core::{Limiter, Options, Policy, Priorities, Request};
    ///
    /// let (limiter, mut policy) = (Limiter::with_options(Options::default()), Policy::new(TokenBucket::new(10.0, 0.001)?));
    /// policy.priorities = Priorities::new([("batch", 0.7)])?;
    /// limiter.set_policy("default", policy)?;
    ///
    /// assert_eq!(limiter.decide(Request::new("model").priority("batch").cost(7))?.remaining, 0);
    /// assert_eq!(limiter.decide("model")?.remaining, 2);
    /// # Ok::<(), limiter_core::Error>(())
    /// ```
    pub fn new<'a>(fractions: impl IntoIterator<Item = (&'a str, f64)>) -> Result<Self, Error> {
        let checked = fractions.into_iter().map(|(name, fraction)| {
            if check_name("the names in priorities", name)?.is_empty() {
                return Err(Error::invalid("the names in priorities", "must not be empty"));
            }
            let priority = Priority::from_fraction(fraction).ok_or_else(|| {
                let got = format!("got {fraction:?} for {}", Quoted(name));
                Error::invalid(
                    "priorities",
                    format!("must be from 0.000001 to 1, such as 0.7; {got}"),
                )
            });
            Ok((name.into(), priority?))
        });
        let all: BTreeMap<_, _> = checked.try_collect()?;
        Error::at_most("priorities", MAX_PRIORITIES, all.len()).map(|()| Self(all))
    }

    /// That of a request which gives this `name`. A misspelt name must not gain it anything, so it gets the lowest.
    pub(crate) fn of(&self, name: &str) -> Priority {
        let lowest = || self.0.values().min().filter(|_| !name.is_empty());
        self.0.get(name).or_else(lowest).copied().unwrap_or(Priority::FULL)
    }

    #[doc(hidden)]
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// There is nothing to give if there are none.
    #[doc(hidden)]
    pub fn to_fractions(&self) -> Option<PriorityFractions> {
        let each = self
            .0
            .iter()
            .map(|(name, it)| (name.to_string(), f64::from(it.0) / f64::from(MILLION)));
        (!self.0.is_empty()).then(|| PriorityFractions { by_name: each.collect() })
    }
}

impl PriorityFractions {
    pub(super) fn check(&self) -> Result<Priorities, Error> {
        Priorities::new(self.by_name.iter().map(|(name, it)| (&**name, *it)))
    }
}

/// Such as `{batch=0.7,bulk=0.3}`.
impl fmt::Display for PriorityFractions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.by_name.iter().map(|(name, it)| format!("{}={it}", name.escape_debug()));
        write!(f, "{{{}}}", each.format(","))
    }
}
