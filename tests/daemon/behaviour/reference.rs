//! Five of the strategies as their definitions read: exact fractions, every request remembered, and
//! waits found by searching. It shares no code with the daemon.

use num_rational::Ratio;

use crate::support::{AllowResponse, Reason};

type Fraction = Ratio<i128>;
/// What usage cannot carry across.
pub(super) type Shape = (Kind, Option<i128>);
pub(super) const SECOND: i128 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Fixed,
    Log,
    Counter,
    Token,
    Leaky,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    pub(super) kind: Kind,
    pub(super) limit: Fraction,
    /// In microseconds.
    pub(super) window: i128,
    /// A second.
    pub(super) rate: Fraction,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Key {
    last: i128,
    counted: Vec<(i128, i128)>,
    level: Fraction,
    rate_then: Fraction,
}

pub(super) fn secs(micros: i128) -> f64 {
    micros as f64 / 1e6
}

/// The least wait after which `holds` does.
fn search(holds: impl Fn(i128) -> bool) -> i128 {
    let (mut low, mut high) = (0, 10_000 * SECOND);
    while low < high {
        let middle = (low + high) / 2;
        if holds(middle) { high = middle } else { low = middle + 1 }
    }
    low
}

/// Up to what a bucket at `rate` can hold. This changes a level only after a change of rate.
fn round_up(level: Fraction, rate: Fraction) -> Fraction {
    let units = rate.denom() * SECOND;
    (level * units).ceil() / units
}

impl Rule {
    pub(super) fn text(&self) -> String {
        let number = |it: Fraction| *it.numer() as f64 / *it.denom() as f64;
        let (limit, window, rate) = (number(self.limit), secs(self.window), number(self.rate));
        match self.kind {
            Kind::Fixed => format!("fixed-window limit={limit} windowSec={window}"),
            Kind::Log => format!("sliding-window-log limit={limit} windowSec={window}"),
            Kind::Counter => format!("sliding-window-counter limit={limit} windowSec={window}"),
            Kind::Token => format!("token-bucket capacity={limit} refillPerSec={rate}"),
            Kind::Leaky => format!("leaky-bucket capacity={limit} leakPerSec={rate}"),
        }
    }

    pub(super) fn is_bucket(&self) -> bool {
        matches!(self.kind, Kind::Token | Kind::Leaky)
    }

    pub(super) fn shape(&self) -> Shape {
        (self.kind, (!self.is_bucket()).then_some(self.window))
    }

    /// How much a request counted at `then` weighs at `now`.
    fn weight(&self, then: i128, now: i128) -> Fraction {
        match (self.kind, now / self.window - then / self.window) {
            (Kind::Log, _) => i128::from(then > now - self.window).into(),
            (_, 0) => 1.into(),
            (Kind::Counter, 1) => Fraction::new(self.window - now % self.window, self.window),
            _ => 0.into(),
        }
    }

    pub(super) fn used(&self, key: &Key, now: i128) -> Fraction {
        let now = now.max(key.last);
        let elapsed = Fraction::new(now - key.last, SECOND);
        if !self.is_bucket() {
            key.counted.iter().map(|&(then, cost)| self.weight(then, now) * cost).sum()
        } else if elapsed * key.rate_then >= key.level {
            0.into()
        } else {
            (key.level - elapsed * self.rate).max(0.into())
        }
    }

    pub(super) fn count(&self, key: &mut Key, now: i128, cost: i128) {
        if cost > 0 {
            if self.is_bucket() {
                (key.level, key.rate_then) =
                    (round_up(self.used(key, now), self.rate) + cost, self.rate);
            }
            key.last = now.max(key.last);
            key.counted.push((key.last, cost));
        }
    }

    pub(super) fn refund(
        &self,
        key: &mut Key,
        now: i128,
        mut cost: i128,
        charged_at: Option<i128>,
    ) {
        let now = now.max(key.last);
        if self.is_bucket() {
            let owed = round_up(round_up(self.used(key, now), self.rate), key.rate_then);
            key.level = (key.level - owed.min(cost.into())).max(0.into());
            return;
        }
        for (then, held) in key.counted.iter_mut().rev() {
            let charged = |at: i128| {
                if self.kind == Kind::Log {
                    at == *then
                } else {
                    at / self.window == *then / self.window
                }
            };
            if self.weight(*then, now) > 0.into() && charged_at.is_none_or(charged) {
                let given = cost.min(*held);
                (*held, cost) = (*held - given, cost - given);
            }
        }
    }

    /// Decides, and counts what is allowed.
    pub(super) fn allow(&self, key: &mut Key, now: i128, cost: i128) -> AllowResponse {
        let fits = |key: &Key, wait| self.used(key, now + wait) + cost <= self.limit;
        let empty_in = |key: &Key| search(|wait| self.used(key, now + wait) == 0.into());
        let reason = match cost == 0 || fits(key, 0) {
            true => Reason::Unspecified,
            false if self.limit < cost.into() => Reason::CostExceedsLimit,
            false => Reason::OverLimit,
        };
        let allowed = reason == Reason::Unspecified;
        let delay = if allowed && self.kind == Kind::Leaky { empty_in(key) } else { 0 };
        if allowed {
            self.count(key, now, cost);
        }
        let window = if self.is_bucket() {
            (self.limit / self.rate * SECOND).ceil().to_integer()
        } else {
            self.window
        };
        let one_fits = |wait| self.used(key, now + wait) + Fraction::from(1) <= self.limit;
        let is_spent = self.limit >= 1.into() && !one_fits(0);
        AllowResponse {
            available_after_sec: is_spent.then(|| secs(search(one_fits))),
            allowed: Some(allowed),
            limit: self.limit.to_integer() as u64,
            window_sec: secs(window),
            remaining: Some((self.limit - self.used(key, now)).to_integer().max(0) as u64),
            used: Some(self.used(key, now).ceil().to_integer() as u64),
            retry_after_sec: (reason == Reason::OverLimit)
                .then(|| secs(search(|wait| fits(key, wait)))),
            reset_after_sec: secs(empty_in(key)),
            delay_sec: secs(delay),
            decided_at_sec: secs(now.max(key.last)),
            reason: reason.into(),
            ..Default::default()
        }
    }
}
