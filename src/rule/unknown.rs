//! A rule from a shared store that this daemon cannot make, because a newer or extended one set it.

use smol_str::SmolStr;

use super::{Rule, Values};
use crate::strategy::{Algorithm, Config, ConfigError, Fit, Micros, Moment, Standing};

/// It keeps the rule as it was stored, to list it and to pass it on. By itself it allows nothing.
pub(crate) struct UnknownRule {
    pub(crate) strategy: SmolStr,
    pub(crate) values: Values,
    /// The rule that this daemon knew before it, for `on_store_error = "local"` to decide by.
    pub(crate) stand_in: Option<Rule>,
}

impl Rule {
    pub(crate) fn as_unknown(&self) -> Option<&UnknownRule> {
        self.downcast()
    }

    /// This rule if it is known, and else the one that stands in for it.
    pub(crate) fn or_stand_in(&self) -> Option<&Rule> {
        self.as_unknown().map_or(Some(self), |unknown| unknown.stand_in.as_ref())
    }

    /// The strategy's name and the config, even of a rule that is unknown.
    pub(crate) fn as_given(&self) -> (&str, Values) {
        match self.as_unknown() {
            None => (self.name(), self.values()),
            Some(UnknownRule { strategy, values, .. }) => (strategy, values.clone()),
        }
    }

    /// The same for people to read, with every number that is in force.
    pub(crate) fn as_listed(&self) -> (&str, Values) {
        self.as_unknown().map_or_else(|| (self.name(), self.all_values()), |_| self.as_given())
    }
}

impl Algorithm for UnknownRule {
    const NAME: &str = "unknown";
    const DESCRIPTION: &str = "";
    const PARAMETERS: &[&str] = &[];

    type State = ();

    fn from_config(_: &Config) -> Result<Self, ConfigError> {
        Ok(Self { strategy: Self::NAME.into(), values: Values::default(), stand_in: None })
    }

    fn config(&self) -> Vec<f64> {
        Vec::new()
    }

    fn limit(&self) -> u64 {
        0
    }

    fn window(&self) -> Micros {
        Micros::ZERO
    }

    fn decide(&self, (): &(), _: Moment, _: u64) -> Fit {
        Fit::Now
    }

    fn standing(&self, (): &(), _: Moment, _: u64) -> Standing {
        Standing::new(0, Micros::ZERO)
    }

    fn commit(&self, (): &mut (), _: Moment, _: u64) {}

    fn refund(&self, (): &mut (), _: Moment, _: u64, _: Option<Micros>) {}
}
