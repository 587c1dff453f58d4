use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::window::{self, Window};
use super::{
    Algorithm, Config, ConfigError, Fit, Lending, Micros, Moment, Script, Standing, next_fit_on,
};

/// Fixed windows, with the previous one counted in proportion to how much of it is still in view.
#[derive(Clone, Debug)]
pub struct SlidingWindowCounter(Window);

/// The counts in the window of a key's last counted request, and in the one before it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    previous: u64,
    current: u64,
}

impl SlidingWindowCounter {
    /// About `limit` in any `window`.
    pub fn new(limit: u64, window: Duration) -> Result<Self, ConfigError> {
        Window::new(limit, window).map(Self)
    }

    fn rolled(&self, counts: &Counts, at: Moment) -> Counts {
        match self.0.index(at.now) - self.0.index(at.last) {
            0 => *counts,
            1 => Counts { previous: counts.current, current: 0 },
            _ => Counts::default(),
        }
    }

    /// Rounding the weighted part up changes no verdict, since costs and limits are whole.
    fn used(&self, counts: Counts, now: Micros) -> u128 {
        self.0.share(counts.previous, self.0.left(now)) + u128::from(counts.current)
    }

    /// The most time that may be left in a window for `previous` to weigh no more than `room`.
    fn left_when_fits(&self, previous: u64, room: u64) -> Micros {
        let scaled = u128::from(room) * u128::from(self.0.length().get());
        Micros::saturating(scaled / u128::from(previous.max(1)))
    }
}

impl Algorithm for SlidingWindowCounter {
    const NAME: &str = "sliding-window-counter";
    const DESCRIPTION: &str = "Allows about limit in any windowSec, by weighing the previous fixed window; two counts a key.";
    const PARAMETERS: &[&str] = window::PARAMETERS;
    const LIMIT_ONLY_CAPS: bool = true;
    const SCRIPT: Option<Script<Self>> = Some(Script {
        source: include_str!("sliding_window_counter.lua"),
        numbers: |it, _| it.0.script_numbers(),
    });

    type State = Counts;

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
        Some(Lending::WithinWindow { before_reset: self.0.length() })
    }

    fn decide(&self, counts: &Counts, at: Moment, cost: u64) -> Fit {
        let counts = self.rolled(counts, at);
        self.0.admit(self.used(counts, at.now), cost, || {
            let (left, room) = (self.0.left(at.now), self.0.limit.saturating_sub(cost));
            match room.checked_sub(counts.current) {
                Some(room) => left - self.left_when_fits(counts.previous, room),
                None => left + self.0.length() - self.left_when_fits(counts.current, room),
            }
        })
    }

    fn standing(&self, counts: &Counts, at: Moment, cost: u64) -> Standing {
        let counts = self.rolled(counts, at);
        let reset_after = if counts.current > 0 || cost > 0 {
            self.0.left(at.now) + self.0.length()
        } else if counts.previous > 0 {
            self.0.left(at.now)
        } else {
            Micros::ZERO
        };
        Standing::new(self.0.remaining(self.used(counts, at.now), cost), reset_after)
    }

    fn commit(&self, counts: &mut Counts, at: Moment, cost: u64) {
        *counts = self.rolled(counts, at);
        counts.current = counts.current.saturating_add(cost);
    }

    fn refund(&self, counts: &mut Counts, at: Moment, mut cost: u64, charged_at: Option<Micros>) {
        let last = self.0.index(at.last);
        for (age, count) in [(0, &mut counts.current), (1, &mut counts.previous)] {
            let in_view = self.0.index(at.now) - last + age <= 1;
            if in_view && charged_at.is_none_or(|then| self.0.index(then) + age == last) {
                let given = cost.min(*count);
                *count -= given;
                cost -= given;
            }
        }
    }

    fn amount_used(&self, counts: &Counts, at: Moment) -> u64 {
        self.used(self.rolled(counts, at), at.now).try_into().unwrap_or(u64::MAX)
    }

    fn next_fit(&self, counts: &Counts, at: Moment, cost: u64) -> Fit {
        next_fit_on(self, *counts, at, cost)
    }
}
