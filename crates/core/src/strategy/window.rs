//! What the window algorithms share: a limit and a length.

use std::time::Duration;

use super::{Config, ConfigError, Fit, Micros, config};

pub(super) const PARAMETERS: &[&str] = &["limit", "windowSec"];

/// The one place that keeps a window within its limit.
pub(super) fn admit(limit: u64, used: u128, cost: u64, wait: impl FnOnce() -> Micros) -> Fit {
    if used + u128::from(cost) <= u128::from(limit) { Fit::Now } else { Fit::After(wait()) }
}

#[derive(Clone, Debug)]
pub(super) struct Window {
    pub(super) limit: u64,
    /// Above zero.
    length: Micros,
}

impl Window {
    pub(super) fn new(limit: u64, length: Duration) -> Result<Self, ConfigError> {
        Ok(Self {
            limit: config::count("limit", limit as f64)?,
            length: config::duration("windowSec", length.as_secs_f64())?,
        })
    }

    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Self::new(config.count("limit")?, config.duration("windowSec")?.into())
    }

    pub(super) fn config(&self) -> Vec<f64> {
        vec![self.limit as f64, self.length().as_secs_f64()]
    }

    /// What the windows' scripts take: the limit, and the length in microseconds.
    pub(super) fn script_numbers(&self) -> Vec<f64> {
        vec![self.limit as f64, self.length.get() as f64]
    }

    pub(super) fn length(&self) -> Micros {
        self.length
    }

    pub(super) fn admit(&self, used: u128, cost: u64, wait: impl FnOnce() -> Micros) -> Fit {
        admit(self.limit, used, cost, wait)
    }

    pub(super) fn remaining(&self, used: u128, cost: u64) -> u64 {
        u128::from(self.limit).saturating_sub(used + u128::from(cost)) as u64
    }

    /// Which of the fixed windows, counted from time 0, holds `time`.
    pub(super) fn index(&self, time: Micros) -> u64 {
        time.get() / self.length.get()
    }

    /// The time left in the fixed window that holds `time`.
    pub(super) fn left(&self, time: Micros) -> Micros {
        self.length - Micros::new(time.get() % self.length.get())
    }

    /// `count · part ÷ length`, rounded up.
    pub(super) fn share(&self, count: u64, part: Micros) -> u128 {
        (u128::from(count) * u128::from(part.get())).div_ceil(self.length.get().into())
    }
}
