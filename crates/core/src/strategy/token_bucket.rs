use super::bucket::{Bucket, Level};
use super::{
    Algorithm, Config, ConfigError, Fit, Lending, Micros, Moment, Script, Standing, next_fit_on,
};

/// A key starts with `capacity` tokens, spends one for each unit of cost, and regains them steadily.
#[derive(Clone, Debug)]
pub struct TokenBucket(Bucket);

impl TokenBucket {
    /// A bucket of `capacity` tokens that regains `refill_per_sec` each second.
    pub fn new(capacity: f64, refill_per_sec: f64) -> Result<Self, ConfigError> {
        Bucket::new(capacity, "refillPerSec", refill_per_sec).map(Self)
    }
}

impl Algorithm for TokenBucket {
    const NAME: &str = "token-bucket";
    const DESCRIPTION: &str = "Allows a burst of capacity, then refillPerSec each second.";
    const PARAMETERS: &[&str] = &["capacity", "refillPerSec"];
    const LIMIT_ONLY_CAPS: bool = true;
    const SCRIPT: Option<Script<Self>> =
        Some(Script { source: include_str!("bucket.lua"), numbers: |it, _| it.0.script_numbers() });

    type State = Level;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Self::new(config.number("capacity")?, config.number("refillPerSec")?)
    }

    fn config(&self) -> Vec<f64> {
        self.0.config()
    }

    fn limit(&self) -> u64 {
        self.0.limit()
    }

    fn window(&self) -> Micros {
        self.0.window()
    }

    /// A loan withholds the refill of its length, so that is kept to a third of the capacity.
    fn lending(&self, longest: Micros) -> Option<Lending<Self>> {
        let length = longest.min(Micros::new(self.window().get() / 3));
        Some(Lending::BeforeRefill { rule: Self(self.0.withholding(length)), length })
    }

    fn decide(&self, level: &Level, at: Moment, cost: u64) -> Fit {
        self.0.decide(level, at, cost)
    }

    fn standing(&self, level: &Level, at: Moment, cost: u64) -> Standing {
        self.0.standing(level, at, cost)
    }

    fn commit(&self, level: &mut Level, at: Moment, cost: u64) {
        self.0.commit(level, at, cost);
    }

    fn refund(&self, level: &mut Level, at: Moment, cost: u64, _: Option<Micros>) {
        self.0.refund(level, at, cost);
    }

    fn amount_used(&self, level: &Level, at: Moment) -> u64 {
        self.0.amount_used(level, at)
    }

    fn next_fit(&self, level: &Level, at: Moment, cost: u64) -> Fit {
        next_fit_on(self, *level, at, cost)
    }
}
