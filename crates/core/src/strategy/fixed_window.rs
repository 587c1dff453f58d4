use std::time::Duration;

use super::window::{self, Window};
use super::{
    Algorithm, Config, ConfigError, Fit, Lending, Micros, Moment, Script, Standing, next_fit_on,
};

/// One count for each window, with windows aligned to time 0.
#[derive(Clone, Debug)]
pub struct FixedWindow(Window);

impl FixedWindow {
    /// At most `limit` in each aligned `window`.
    pub fn new(limit: u64, window: Duration) -> Result<Self, ConfigError> {
        Window::new(limit, window).map(Self)
    }

    /// The state is the count in the window of the last counted request.
    fn used(&self, count: u64, at: Moment) -> u64 {
        if self.0.index(at.last) == self.0.index(at.now) { count } else { 0 }
    }
}

impl Algorithm for FixedWindow {
    const NAME: &str = "fixed-window";
    const DESCRIPTION: &str = "Allows limit in each windowSec, aligned to Unix time 0; twice that can pass around a boundary.";
    const PARAMETERS: &[&str] = window::PARAMETERS;
    const LIMIT_ONLY_CAPS: bool = true;
    const SCRIPT: Option<Script<Self>> = Some(Script {
        source: include_str!("fixed_window.lua"),
        numbers: |it, _| it.0.script_numbers(),
    });

    type State = u64;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Window::from_config(config).map(Self)
    }

    fn config(&self) -> Vec<f64> {
        self.0.config()
    }

    fn limit(&self) -> u64 {
        self.0.limit
    }

    fn window(&self) -> Micros {
        self.0.length()
    }

    fn usage_tag(&self) -> u64 {
        self.0.length().get()
    }

    fn lending(&self, _: Micros) -> Option<Lending<Self>> {
        Some(Lending::WithinWindow { before_reset: Micros::ZERO })
    }

    fn decide(&self, count: &u64, at: Moment, cost: u64) -> Fit {
        self.0.admit(self.used(*count, at).into(), cost, || self.0.left(at.now))
    }

    fn standing(&self, count: &u64, at: Moment, cost: u64) -> Standing {
        let used = self.used(*count, at);
        let reset_after = if used > 0 || cost > 0 { self.0.left(at.now) } else { Micros::ZERO };
        Standing::new(self.0.remaining(used.into(), cost), reset_after)
    }

    fn commit(&self, count: &mut u64, at: Moment, cost: u64) {
        *count = self.used(*count, at).saturating_add(cost);
    }

    fn refund(&self, count: &mut u64, at: Moment, cost: u64, charged_at: Option<Micros>) {
        if charged_at.is_none_or(|then| self.0.index(then) == self.0.index(at.now)) {
            *count -= cost.min(self.used(*count, at));
        }
    }

    fn amount_used(&self, count: &u64, at: Moment) -> u64 {
        self.used(*count, at)
    }

    fn next_fit(&self, count: &u64, at: Moment, cost: u64) -> Fit {
        next_fit_on(self, *count, at, cost)
    }
}
