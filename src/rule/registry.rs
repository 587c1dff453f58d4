//! Picking a strategy by name. This map is why nothing anywhere matches on names.

use std::collections::BTreeMap;

use super::Rule;
use crate::error::Error;
use crate::strategy::{self, Algorithm, AlgorithmList, Config, ConfigError};

/// What is known of a strategy before it has any numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StrategyInfo {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) parameters: &'static [&'static str],
    pub(super) paces: bool,
    build: fn(&Config) -> Result<Rule, ConfigError>,
}

impl StrategyInfo {
    pub(super) fn of<A: Algorithm>() -> Self {
        Self {
            name: A::NAME,
            description: A::DESCRIPTION,
            parameters: A::PARAMETERS,
            paces: A::PACES,
            build: |config| A::from_config(config).map(Rule::new),
        }
    }
}

/// The strategies that can be picked by name. The default holds the built-in ones.
#[derive(Clone, Debug)]
pub struct Registry(BTreeMap<&'static str, StrategyInfo>);

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self(BTreeMap::new());
        strategy::add_built_in(&mut registry);
        registry
    }
}

impl AlgorithmList for Registry {
    fn add<A: Algorithm>(&mut self) {
        self.0.insert(A::NAME, StrategyInfo::of::<A>());
    }
}

impl Registry {
    /// Adds `A` under its name, in place of any strategy that has that name.
    #[must_use]
    pub fn with<A: Algorithm>(mut self) -> Self {
        self.add::<A>();
        self
    }

    pub(crate) fn list(&self) -> impl Iterator<Item = &StrategyInfo> {
        self.0.values()
    }

    /// The strategy `name` with the numbers in `config`.
    pub fn rule<'a>(
        &self,
        name: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<Rule, Error> {
        let info = self.0.get(name).ok_or_else(|| Error::UnknownStrategy {
            name: name.into(),
            known: self.0.keys().copied().collect(),
            hint: crate::text::did_you_mean(name, self.0.keys().copied()),
        })?;
        Ok((info.build)(&Config::parse(info.name, info.parameters, config)?)?)
    }
}
