//! A configured algorithm of any type, and the registry that makes one from a name.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::Error;
use super::keys::{Single, Table};
use super::object::{Keyed, Strategy};
use crate::strategy::{self, Algorithm, AlgorithmList, Config, ConfigError, Micros};

/// A strategy and its config.
#[derive(Clone)]
pub(crate) struct Rule(Arc<dyn AnyAlgorithm>);

/// The part of an algorithm that is needed without knowing its type.
trait AnyAlgorithm: Any + Send + Sync {
    fn info(&self) -> StrategyInfo;
    fn values(&self) -> Vec<f64>;
    fn quota(&self) -> (u64, Micros);
    fn tag(&self) -> u64;
    fn for_many_keys(self: Arc<Self>) -> Box<dyn Strategy>;
    fn for_one_key(self: Arc<Self>) -> Box<dyn Strategy>;
}

impl<A: Algorithm> AnyAlgorithm for A {
    fn info(&self) -> StrategyInfo {
        StrategyInfo::of::<A>()
    }

    fn values(&self) -> Vec<f64> {
        self.config()
    }

    fn quota(&self) -> (u64, Micros) {
        (self.limit(), self.window())
    }

    fn tag(&self) -> u64 {
        self.usage_tag()
    }

    fn for_many_keys(self: Arc<Self>) -> Box<dyn Strategy> {
        Box::new(Keyed::<A, Table<A::State>>::new(self))
    }

    fn for_one_key(self: Arc<Self>) -> Box<dyn Strategy> {
        Box::new(Keyed::<A, Single<A::State>>::new(self))
    }
}

impl Rule {
    pub(crate) fn new(algorithm: impl Algorithm) -> Self {
        Self(Arc::new(algorithm))
    }

    pub(crate) fn name(&self) -> &'static str {
        self.0.info().name
    }

    pub(crate) fn paces(&self) -> bool {
        self.0.info().paces
    }

    pub(crate) fn config(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        self.0.info().parameters.iter().copied().zip(self.0.values())
    }

    pub(crate) fn limit(&self) -> u64 {
        self.0.quota().0
    }

    pub(crate) fn window(&self) -> Micros {
        self.0.quota().1
    }

    /// Usage carries over between rules of one kind.
    pub(crate) fn usage_kind(&self) -> (&'static str, u64) {
        (self.name(), self.0.tag())
    }

    pub(crate) fn carries_over_to(&self, next: &Rule) -> bool {
        self.usage_kind() == next.usage_kind()
    }

    pub(crate) fn for_many_keys(&self) -> Box<dyn Strategy> {
        self.0.clone().for_many_keys()
    }

    pub(crate) fn for_one_key(&self) -> Box<dyn Strategy> {
        self.0.clone().for_one_key()
    }

    pub(super) fn as_algorithm<A: Algorithm>(&self) -> Option<&A> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    pub(super) fn to_algorithm<A: Algorithm>(&self) -> Option<Arc<A>> {
        (self.0.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}

/// As on the command line: `token-bucket capacity=10 refillPerSec=1`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.config().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct StrategyInfo {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) parameters: &'static [&'static str],
    paces: bool,
    build: fn(&Config) -> Result<Rule, ConfigError>,
}

impl StrategyInfo {
    fn of<A: Algorithm>() -> Self {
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

    pub(crate) fn rule<'a>(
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
