//! Picking a strategy by name. This map is why nothing anywhere matches on names.

use std::any::TypeId;
use std::collections::BTreeMap;

use super::{ConfigValue, Rule, Values};
use crate::error::Error;
use crate::strategy::{
    self, Algorithm, AlgorithmList, Config, ConfigError, ConfigNames, Micros, quotient,
};
use crate::table::{Table, TypedTable};

/// What is known of a strategy before it has any numbers.
#[derive(Clone, Copy, Debug)]
pub struct StrategyInfo {
    pub name: &'static str,
    pub description: &'static str,
    pub names: ConfigNames,
    pub(super) paces: bool,
    pub(super) limit_only_caps: bool,
    pub(crate) type_id: TypeId,
    /// Makes an empty table, for keys under any of its rules.
    pub(crate) new_table: fn() -> Box<dyn Table>,
    build: fn(&Config) -> Result<Rule, ConfigError>,
}

impl StrategyInfo {
    pub(super) fn of<A: Algorithm>() -> Self {
        Self {
            name: A::NAME,
            description: A::DESCRIPTION,
            names: ConfigNames::of::<A>(),
            paces: A::PACES,
            limit_only_caps: A::LIMIT_ONLY_CAPS,
            type_id: TypeId::of::<A>(),
            new_table: || Box::new(TypedTable::<A>::new()),
            build: |config| A::from_config(config).map(Rule::new),
        }
    }

    pub(super) fn rule(&self, values: &Values) -> Result<Rule, ConfigError> {
        (self.build)(&self.names.parse(values.numbers(), values.options())?)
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

    /// The strategy `name` with this `config`, whose values are numbers or [text](ConfigValue).
    pub fn rule<'a>(
        &self,
        name: &str,
        config: impl IntoIterator<Item = (&'a str, impl Into<ConfigValue<'a>>)>,
    ) -> Result<Rule, Error> {
        let config = config.into_iter().map(|(name, value)| (name, value.into()));
        self.rule_of(name, &Values::sorted(config, |it| self.has_option(name, it))?)
    }

    /// The strategy `name` with the numbers in `config` and the text in `options`.
    pub fn rule_with_options<'a>(
        &self,
        name: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Rule, Error> {
        let info = self.0.get(name).ok_or_else(|| Error::UnknownStrategy {
            name: name.into(),
            known: self.0.keys().copied().collect(),
            hint: crate::text::did_you_mean(name, self.0.keys().copied()),
        })?;
        Ok((info.build)(&info.names.parse(config, options)?)?)
    }
}

#[doc(hidden)]
impl Registry {
    pub fn list(&self) -> impl Iterator<Item = &StrategyInfo> {
        self.0.values()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&StrategyInfo> {
        self.0.get(name)
    }

    pub fn rule_of(&self, name: &str, values: &Values) -> Result<Rule, Error> {
        self.rule_with_options(name, values.numbers(), values.options())
    }

    /// The strategy `name` as it allows `count` in each `window`. It fails if that leaves a number open.
    pub fn rule_allowing(&self, name: &str, count: u32, window: Micros) -> Result<Rule, Error> {
        let (count, secs) = (f64::from(count), window.as_secs_f64());
        let numbers = self.get(name).into_iter().flat_map(|it| it.names.numbers());
        let numbers = numbers.filter_map(|number| match number {
            "windowSec" => Some((number, secs)),
            // A rate must be above 0, even for a bucket that holds nothing.
            _ if number.ends_with("PerSec") => Some((number, quotient(count.max(1.0), secs))),
            _ => (self.limit_name(name) == Some(number)).then_some((number, count)),
        });
        self.rule_with_options(name, numbers, [])
    }

    /// What the strategy `name` calls its limit, if it has such a number.
    pub fn limit_name(&self, name: &str) -> Option<&'static str> {
        self.0.get(name)?.names.numbers().find(|it| ["limit", "capacity"].contains(it))
    }

    /// Whether the strategy `name` has an option that is spelled so.
    pub fn has_option(&self, name: &str, spelling: &str) -> bool {
        self.0.get(name).is_some_and(|info| info.names.option(spelling).is_some())
    }
}
