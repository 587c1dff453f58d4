//! limiterd with one more strategy, and no change to its source.
//!
//! `cargo run --example custom_strategy -- serve --strategy cooldown --set waitSec=30`

use limiterd::strategy::{Algorithm, Config, ConfigError, Fit, Moment, Standing};
use limiterd::{Micros, Registry};

/// One request, and then none until `waitSec` has passed: for a "send the code again" button.
pub struct Cooldown {
    wait: Micros,
}

impl Cooldown {
    fn left(&self, cooling: bool, at: Moment) -> Micros {
        if cooling { self.wait - at.elapsed() } else { Micros::ZERO }
    }
}

impl Algorithm for Cooldown {
    const NAME: &str = "cooldown";
    const DESCRIPTION: &str = "Allows one request, then none for waitSec.";
    const PARAMETERS: &[&str] = &["waitSec"];

    /// Whether a request has been counted. `Moment` already says when.
    type State = bool;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self { wait: config.duration("waitSec")? })
    }

    fn config(&self) -> Vec<f64> {
        vec![self.wait.as_secs_f64()]
    }

    fn limit(&self) -> u64 {
        1
    }

    fn window(&self) -> Micros {
        self.wait
    }

    /// A key is forgotten when its wait is over, so its usage cannot carry to another wait.
    fn usage_tag(&self) -> u64 {
        self.wait.get()
    }

    fn decide(&self, cooling: &bool, at: Moment, _cost: u64) -> Fit {
        match self.left(*cooling, at) {
            Micros::ZERO => Fit::Now,
            left => Fit::After(left),
        }
    }

    fn standing(&self, cooling: &bool, at: Moment, cost: u64) -> Standing {
        let left = if cost > 0 { self.wait } else { self.left(*cooling, at) };
        Standing::new(u64::from(left == Micros::ZERO), left)
    }

    fn commit(&self, cooling: &mut bool, _: Moment, _cost: u64) {
        *cooling = true;
    }

    fn refund(&self, cooling: &mut bool, at: Moment, cost: u64, charged_at: Option<Micros>) {
        if cost > 0 && charged_at.is_none_or(|then| then == at.last) {
            *cooling = false;
        }
    }
}

fn main() -> std::process::ExitCode {
    limiterd::run_cli(Registry::default().with::<Cooldown>())
}
