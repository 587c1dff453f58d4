use super::bucket::{Bucket, Level};
use super::{Algorithm, Config, ConfigError, Fit, Micros, Moment, Script, Standing, next_fit_on};

/// A queue of `capacity` that drains steadily. Each allowed request is told how long to wait.
#[derive(Clone, Debug)]
pub struct LeakyBucket(Bucket);

impl LeakyBucket {
    /// A queue of `capacity` that lets `leak_per_sec` out each second.
    pub fn new(capacity: f64, leak_per_sec: f64) -> Result<Self, ConfigError> {
        Bucket::new(capacity, "leakPerSec", leak_per_sec).map(Self)
    }
}

impl Algorithm for LeakyBucket {
    const NAME: &str = "leaky-bucket";
    const DESCRIPTION: &str = "Paces: queues up to capacity, and gives each request the delay that spaces them at leakPerSec.";
    const PARAMETERS: &[&str] = &["capacity", "leakPerSec"];
    const PACES: bool = true;
    const LIMIT_ONLY_CAPS: bool = true;
    const SCRIPT: Option<Script<Self>> =
        Some(Script { source: include_str!("bucket.lua"), numbers: |it, _| it.0.script_numbers() });

    type State = Level;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Self::new(config.number("capacity")?, config.number("leakPerSec")?)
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

    fn decide(&self, level: &Level, at: Moment, cost: u64) -> Fit {
        self.0.decide(level, at, cost)
    }

    fn standing(&self, level: &Level, at: Moment, cost: u64) -> Standing {
        self.0.standing(level, at, cost)
    }

    fn commit(&self, level: &mut Level, at: Moment, cost: u64) {
        self.0.commit(level, at, cost);
    }

    /// No caller can ask for this. It frees a slot that a store booked and that was never handed out.
    fn refund(&self, level: &mut Level, at: Moment, cost: u64, _: Option<Micros>) {
        self.0.refund(level, at, cost);
    }

    fn delay(&self, level: &Level, at: Moment) -> Micros {
        self.0.standing(level, at, 0).reset_after
    }

    fn amount_used(&self, level: &Level, at: Moment) -> u64 {
        self.0.amount_used(level, at)
    }

    fn next_fit(&self, level: &Level, at: Moment, cost: u64) -> Fit {
        next_fit_on(self, *level, at, cost)
    }
}
