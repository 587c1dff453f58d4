//! A rule: a strategy with its config, whatever the strategy's type.
//!
//! This is where the Strategy pattern hides the type. Code above here holds a [`Rule`], and asks it
//! for the typed table or value that its usage needs.

mod cache;
mod decoded;
pub mod notation;
mod own_options;
mod registry;
mod values;

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

pub use decoded::DecodedUsage;
pub use own_options::MAX_OWN_OPTIONS;
pub(crate) use own_options::{KnownOptions, OwnOptions};
pub use registry::Registry;
pub(crate) use registry::StrategyInfo;
pub use values::{ConfigValue, Values};

use crate::step::{StoredUsage, Unreadable};
use crate::strategy::{Algorithm, ConfigError, ConfigNames, Lending, Micros};

const HOUR: Micros = Micros::from_secs(3600);

/// A strategy's name and [`usage_tag`](Algorithm::usage_tag). Usage carries over between rules of one kind.
pub type UsageKind = (&'static str, u64);

/// A strategy and its config. Clones share one copy.
///
/// Make one from a strategy value with [`Rule::new`], or from a name with [`Registry::rule`].
#[derive(Clone)]
pub struct Rule {
    algorithm: Arc<dyn AnyAlgorithm>,
    counts_for_hours: bool,
}

/// The part of an algorithm that is needed without knowing its type.
trait AnyAlgorithm: Any + Send + Sync {
    fn info(&self) -> StrategyInfo;
    fn numbers(&self) -> Vec<f64>;
    fn derived_numbers(&self) -> &'static [&'static str];
    fn texts(&self) -> Vec<String>;
    fn blocks(&self) -> bool;
    fn leases(&self) -> bool;
    fn periods_kept(&self) -> Option<usize>;
    fn retention(&self) -> Micros;
    fn limit_and_window(&self) -> (u64, Micros);
    fn usage_kind(&self) -> UsageKind;
    fn lowered(&self, ceiling: u64) -> Option<Rule>;
    fn loan_terms(&self, longest: Micros) -> Option<Lending<Rule>>;
    fn script_numbers(&self, time: Micros) -> Option<Vec<f64>>;
    fn decode(
        self: Arc<Self>,
        stored: Option<&StoredUsage>,
    ) -> Result<Box<dyn DecodedUsage>, Unreadable>;
}

impl<A: Algorithm> AnyAlgorithm for A {
    fn info(&self) -> StrategyInfo {
        StrategyInfo::of::<A>()
    }

    fn numbers(&self) -> Vec<f64> {
        self.config()
    }

    fn derived_numbers(&self) -> &'static [&'static str] {
        self.derived_parameters()
    }

    fn texts(&self) -> Vec<String> {
        self.options()
    }

    fn blocks(&self) -> bool {
        self.blocking().is_some()
    }

    fn leases(&self) -> bool {
        self.leasing().is_some()
    }

    fn periods_kept(&self) -> Option<usize> {
        self.billing().map(|it| it.periods_kept())
    }

    fn retention(&self) -> Micros {
        self.billing().map_or(Micros::ZERO, |it| it.retention())
    }

    fn limit_and_window(&self) -> (u64, Micros) {
        (self.limit(), self.window())
    }

    fn usage_kind(&self) -> UsageKind {
        (A::NAME, self.usage_tag())
    }

    fn lowered(&self, ceiling: u64) -> Option<Rule> {
        self.with_ceiling(ceiling).map(Rule::new)
    }

    fn loan_terms(&self, longest: Micros) -> Option<Lending<Rule>> {
        Some(self.lending(longest)?.map(Rule::new))
    }

    fn script_numbers(&self, time: Micros) -> Option<Vec<f64>> {
        // A script starts a block for any try that lacks room.
        let is_scripted = self.blocking().is_none_or(|it| it.blocks_when_full());
        A::SCRIPT.filter(|_| is_scripted).map(|script| (script.numbers)(self, time))
    }

    fn decode(
        self: Arc<Self>,
        stored: Option<&StoredUsage>,
    ) -> Result<Box<dyn DecodedUsage>, Unreadable> {
        decoded::decode(self, stored)
    }
}

impl Rule {
    /// A rule from a strategy value, built in or your own.
    pub fn new<A: Algorithm>(strategy: A) -> Self {
        let is_time = |name: &str| name.ends_with("Sec") && !name.ends_with("PerSec");
        let mut numbers = ConfigNames::of::<A>().numbers().zip(strategy.config());
        let counts_for_hours = strategy.window() >= HOUR
            || numbers.any(|(name, secs)| {
                is_time(name)
                    && secs >= HOUR.as_secs_f64()
                    && !strategy.derived_parameters().contains(&name)
            });
        Self { algorithm: Arc::new(strategy), counts_for_hours }
    }

    /// The name of its strategy.
    pub fn name(&self) -> &'static str {
        self.algorithm.info().name
    }

    /// Its numbers, by name.
    pub fn config(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        self.algorithm.info().names.numbers().zip(self.algorithm.numbers())
    }

    /// Its options, by name.
    pub fn options(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        self.algorithm.info().names.options.iter().map(|it| it.name).zip(self.algorithm.texts())
    }
}

#[doc(hidden)]
impl Rule {
    /// The values that make this rule again. A number whose default follows the others is left out unless it was given.
    pub fn values(&self) -> Values {
        let (mut values, derived) = (self.all_values(), self.algorithm.derived_numbers());
        values.numbers.retain(|(name, _)| !derived.contains(&&**name));
        values
    }

    /// Every value that is in force, for people to read.
    pub fn all_values(&self) -> Values {
        let options = self.options().map(|(name, value)| (name.into(), value.into())).collect();
        Values { options, ..Values::new(self.config(), []) }
    }

    /// A rule of the same strategy, made from these `values` alone.
    pub(crate) fn with_only(&self, values: &Values) -> Result<Rule, ConfigError> {
        self.algorithm.info().rule(values)
    }

    /// This rule with some of its values replaced by `changes`.
    pub(crate) fn with_values(&self, changes: &Values) -> Result<Rule, ConfigError> {
        self.with_only(&changes.over(self.values()))
    }

    /// The same, if usage carries over between the two.
    pub fn varied(&self, changes: &Values) -> Result<Rule, ConfigError> {
        let with = |changes: &Values| self.with_values(changes);
        let varied = with(changes)?;
        if self.carries_over_to(&varied) {
            return Ok(varied);
        }
        let numbers = changes.numbers().map(|it| (it.0, Values::new([it], [])));
        let mut each = numbers.chain(changes.options().map(|it| (it.0, Values::new([], [it]))));
        let culprit = each.find(|(_, one)| with(one).is_ok_and(|it| !self.carries_over_to(&it)));
        let problem = "must be the same as the policy's, so that usage carries over between them";
        Err(ConfigError::new(culprit.map_or("the window", |(name, _)| name), problem))
    }

    /// See [`Algorithm::with_ceiling`].
    pub(crate) fn with_ceiling(&self, ceiling: u64) -> Option<Rule> {
        let describe = |key: &mut Vec<u8>| key.extend(ceiling.to_ne_bytes());
        self.cached(&self.algorithm, describe, || self.algorithm.lowered(ceiling).ok_or(()))
            .ok()
            // A bucket's window shrinks with its ceiling, and its usage lasts as long as before.
            .map(|it| Self { counts_for_hours: self.counts_for_hours, ..it })
    }

    /// `changes` to this rule in one spelling and order, if they make a rule.
    pub fn tidy(&self, changes: &Values) -> Result<Values, ConfigError> {
        self.varied(changes).map(|_| changes.tidied(self.algorithm.info().names))
    }

    pub fn paces(&self) -> bool {
        self.algorithm.info().paces
    }

    /// See [`Algorithm::LIMIT_ONLY_CAPS`].
    pub fn limit_only_caps(&self) -> bool {
        self.algorithm.info().limit_only_caps
    }

    /// Whether it can put a key in a block, where even a cost of 0 is denied.
    pub fn blocks(&self) -> bool {
        self.algorithm.blocks()
    }

    /// Whether what it allows is held as a lease.
    pub fn leases(&self) -> bool {
        self.algorithm.leases()
    }

    /// See [`Algorithm::lending`].
    pub fn lending(&self, longest: Micros) -> Option<Lending<Rule>> {
        self.algorithm.loan_terms(longest)
    }

    pub fn lends(&self) -> bool {
        self.lending(Micros::ZERO).is_some()
    }

    /// How many finished periods its keys keep, if it is one that keeps books.
    pub fn periods_kept(&self) -> Option<usize> {
        self.algorithm.periods_kept()
    }

    /// How long its keys are kept after they reset, for their past periods.
    pub fn retention(&self) -> Micros {
        self.algorithm.retention()
    }

    pub fn limit(&self) -> u64 {
        self.algorithm.limit_and_window().0
    }

    pub fn window(&self) -> Micros {
        self.algorithm.limit_and_window().1
    }

    /// Whether its window, or a time in its config such as a block's, is an hour or longer.
    pub fn counts_for_hours(&self) -> bool {
        self.counts_for_hours
    }

    pub fn usage_kind(&self) -> UsageKind {
        self.algorithm.usage_kind()
    }

    pub fn carries_over_to(&self, next: &Rule) -> bool {
        self.usage_kind() == next.usage_kind()
    }

    /// A quick test of equality, which says no of two that were made apart.
    pub fn is_clone_of(&self, other: &Rule) -> bool {
        Arc::ptr_eq(&self.algorithm, &other.algorithm)
    }

    /// Its numbers as its strategy's script takes them for a call at `time`, if there is a script.
    pub fn script_numbers(&self, time: Micros) -> Option<Vec<f64>> {
        self.algorithm.script_numbers(time)
    }

    pub fn strategy(&self) -> TypeId {
        self.algorithm().type_id()
    }

    /// The algorithm itself, for code that knows its type.
    pub fn algorithm(&self) -> &dyn Any {
        &*self.algorithm
    }

    /// The algorithm, if it is an `A`.
    pub fn downcast<A: Algorithm>(&self) -> Option<&A> {
        self.algorithm().downcast_ref()
    }

    pub(crate) fn info(&self) -> StrategyInfo {
        self.algorithm.info()
    }

    /// One key's usage outside any table: the `stored` usage, or else that of a new key.
    pub fn decode_usage(
        &self,
        stored: Option<&StoredUsage>,
    ) -> Result<Box<dyn DecodedUsage>, Unreadable> {
        self.algorithm.clone().decode(stored)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.is_clone_of(other) || (self.name() == other.name() && self.values() == other.values())
    }
}

impl<A: Algorithm> From<A> for Rule {
    fn from(strategy: A) -> Self {
        Self::new(strategy)
    }
}

/// As on the command line: `token-bucket capacity=10 refillPerSec=1`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name(), self.values())
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
