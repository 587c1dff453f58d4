//! The arithmetic that both buckets share: a level that drains at a steady rate.
//!
//! With a rate of n tokens in d seconds, a token is d·10⁶ units and a microsecond drains n units,
//! so every quantity is whole. The largest, twenty years of draining, is below 2^105.

use serde::{Deserialize, Serialize};

use super::rate::{self, Rate};
use super::time::{MILLION, millionths};
use super::{ConfigError, Fit, Micros, Moment, Standing, config};

/// What a key of a bucket had used at its last counted request.
// Packed, since aligning its `u128` would add a third to the memory that a key takes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(C, packed(8))]
pub struct Level {
    units: u128,
    /// The rate then, which says how large the units are.
    per_sec: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Bucket {
    capacity: u128,
    per_sec: f64,
    units_per_micro: u64,
    units_per_millionth: u64,
    limit: u64,
    window: Micros,
    /// A cost is counted on top of at least this level.
    floor: u128,
}

/// A level as of now, in this bucket's units.
struct Current {
    units: u128,
    /// A key whose rate has changed still resets when it was last told that it would, even if it now drains slower.
    new_within: Micros,
}

impl Bucket {
    pub(super) fn new(capacity: f64, rate_name: &str, per_sec: f64) -> Result<Self, ConfigError> {
        let millionths = if (0.0..1e9).contains(&capacity) {
            u128::from(millionths(capacity))
        } else {
            let accepted = "from 0 to 1e15, and a whole number from 1e9 up";
            let whole = config::count("capacity", capacity)
                .map_err(|_| ConfigError::invalid("capacity", accepted, capacity))?;
            u128::from(whole) * u128::from(MILLION)
        };
        if !(per_sec > 0.0 && per_sec <= rate::FASTEST) {
            return Err(ConfigError::invalid(rate_name, "above 0 and at most 1e12", per_sec));
        }
        let rate = Rate::nearest(per_sec);
        let capacity = millionths * u128::from(rate.seconds);
        let window = Micros::saturating(capacity.div_ceil(rate.tokens.into()));
        if window > Micros::TEN_YEARS {
            let accepted = "high enough that capacity ÷ rate is at most ten years";
            return Err(ConfigError::invalid(rate_name, accepted, per_sec));
        }
        Ok(Self {
            capacity,
            per_sec,
            units_per_micro: rate.tokens,
            units_per_millionth: rate.seconds,
            limit: (millionths / u128::from(MILLION)) as u64,
            window,
            floor: 0,
        })
    }

    /// Itself for a cost that may be spent up to `time` after it is counted. A full bucket gains nothing meanwhile, so
    /// the cost goes on top of as much as would drain in that time, and none of it drains before it is spent.
    pub(super) fn withholding(&self, time: Micros) -> Self {
        Self { floor: self.drained(time), ..self.clone() }
    }

    pub(super) fn config(&self) -> Vec<f64> {
        let millionths = self.capacity / u128::from(self.units_per_millionth);
        let capacity = match millionths % u128::from(MILLION) {
            0 => self.limit as f64,
            _ => millionths as f64 / MILLION as f64,
        };
        vec![capacity, self.per_sec]
    }

    /// What `bucket.lua` takes.
    pub(super) fn script_numbers(&self) -> Vec<f64> {
        let (per_token, per_micro) = (self.units(1) as f64, self.units_per_micro as f64);
        let [capacity, fullest, floor] =
            [self.capacity, self.fullest(), self.floor].map(|it| it as f64);
        vec![capacity, self.per_sec, per_token, per_micro, fullest, floor]
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn window(&self) -> Micros {
        self.window
    }

    /// The one place that keeps a bucket within its capacity.
    #[inline(always)]
    pub(super) fn decide(&self, level: &Level, at: Moment, cost: u64) -> Fit {
        let current = self.current(level, at);
        match self.with(current.units, cost).saturating_sub(self.capacity) {
            0 => Fit::Now,
            excess => Fit::After(self.time_to_drain(excess).min(current.new_within)),
        }
    }

    #[inline(always)]
    pub(super) fn standing(&self, level: &Level, at: Moment, cost: u64) -> Standing {
        let current = self.current(level, at);
        let (units, new_within) = match cost {
            0 => (current.units, current.new_within),
            _ => (self.filled(current.units, cost), Micros::NEVER),
        };
        let free = self.capacity.saturating_sub(units) / u128::from(self.units_per_millionth);
        let remaining = match u64::try_from(free) {
            Ok(small) => small / MILLION,
            Err(_) => (free / u128::from(MILLION)) as u64,
        };
        Standing::new(remaining, self.time_to_drain(units).min(new_within))
    }

    pub(super) fn commit(&self, level: &mut Level, at: Moment, cost: u64) {
        let units = self.filled(self.current(level, at).units, cost);
        *level = Level { units, per_sec: self.per_sec };
    }

    pub(super) fn amount_used(&self, level: &Level, at: Moment) -> u64 {
        self.current(level, at).units.div_ceil(self.units(1)).try_into().unwrap_or(u64::MAX)
    }

    /// Works in the level's own units, so that a refund never puts off the reset of a key whose rate has changed.
    pub(super) fn refund(&self, level: &mut Level, at: Moment, cost: u64) {
        let theirs = Rate::nearest(level.per_sec).seconds;
        let owed = rescale(self.current(level, at).units, self.units_per_millionth, theirs);
        level.units = level.units.saturating_sub(owed.min(units(cost, theirs)));
    }

    #[inline(always)]
    fn current(&self, level: &Level, at: Moment) -> Current {
        // Worked out ahead of the branch, so that `decide` and `standing` can share it once inlined.
        let units = level.units.saturating_sub(self.drained(at.elapsed()));
        if level.per_sec.to_bits() != self.per_sec.to_bits() {
            return self.at_new_rate(level, at);
        }
        Current { units, new_within: Micros::NEVER }
    }

    /// The level now, for one that was counted at another rate or was never counted.
    fn at_new_rate(&self, level: &Level, at: Moment) -> Current {
        if level.units == 0 {
            return Current { units: 0, new_within: Micros::NEVER };
        }
        let old = Rate::nearest(level.per_sec);
        let new_within = Micros::saturating(level.units.div_ceil(old.tokens.into())) - at.elapsed();
        let units = match new_within {
            Micros::ZERO => 0,
            _ => rescale(level.units, old.seconds, self.units_per_millionth),
        };
        Current { units: units.saturating_sub(self.drained(at.elapsed())), new_within }
    }

    fn with(&self, units: u128, cost: u64) -> u128 {
        units.max(self.floor).saturating_add(self.units(cost))
    }

    fn filled(&self, units: u128, cost: u64) -> u128 {
        match self.with(units, cost) {
            within if within <= self.capacity => within,
            over => over.min(self.fullest()),
        }
    }

    /// A charge may overfill the bucket, by at most ten years of draining.
    fn fullest(&self) -> u128 {
        self.capacity + self.drained(Micros::TEN_YEARS)
    }

    fn units(&self, cost: u64) -> u128 {
        units(cost, self.units_per_millionth)
    }

    fn drained(&self, time: Micros) -> u128 {
        u128::from(time.get()) * u128::from(self.units_per_micro)
    }

    fn time_to_drain(&self, units: u128) -> Micros {
        Micros::saturating(units.div_ceil(self.units_per_micro.into()))
    }
}

fn units(cost: u64, units_per_millionth: u64) -> u128 {
    // With any everyday cost, this is one multiplication that cannot overflow.
    match cost.checked_mul(MILLION) {
        Some(millionths) => u128::from(millionths) * u128::from(units_per_millionth),
        None => (u128::from(cost) * u128::from(units_per_millionth)).saturating_mul(MILLION.into()),
    }
}

/// `units · to ÷ from`. Rounding up changes no verdict, since all that it is compared with is whole.
fn rescale(units: u128, from: u64, to: u64) -> u128 {
    let (from, to) = (u128::from(from), u128::from(to));
    (units / from).saturating_mul(to).saturating_add((units % from * to).div_ceil(from))
}
