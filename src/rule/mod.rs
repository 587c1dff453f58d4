//! A rule: a strategy with its config, whatever the strategy's type.
//!
//! This is where the Strategy pattern hides the type. Code above here holds a [`Rule`], and asks it
//! for the typed table or value that its usage needs.

#[cfg(feature = "daemon")]
mod decoded;
mod own_options;
mod registry;
mod unknown;
mod values;

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

#[cfg(feature = "daemon")]
pub(crate) use decoded::Decoded;
pub(crate) use own_options::{KnownOptions, MAX_OWN_OPTIONS, OptionList, OwnOptions};
pub use registry::Registry;
pub(crate) use unknown::UnknownRule;
pub(crate) use values::Values;

use crate::strategy::{Algorithm, ConfigError, Micros};
use crate::table::{Table, TypedTable};
use registry::StrategyInfo;

/// A strategy and its config. Clones share one copy.
///
/// Make one from a strategy value with [`Rule::new`], or from a name with [`Registry::rule`].
#[derive(Clone)]
pub struct Rule {
    algorithm: Arc<dyn AnyAlgorithm>,
    /// The algorithm's type again, so that finding its table takes no virtual call.
    strategy: &'static TypeId,
}

/// The part of an algorithm that is needed without knowing its type.
trait AnyAlgorithm: Any + Send + Sync {
    fn info(&self) -> StrategyInfo;
    fn numbers(&self) -> Vec<f64>;
    fn derived_numbers(&self) -> &'static [&'static str];
    fn texts(&self) -> Vec<String>;
    fn blocks(&self) -> bool;
    fn leases(&self) -> bool;
    fn limit_and_window(&self) -> (u64, Micros);
    fn usage_kind(&self) -> (&'static str, u64);
    fn script_numbers(&self, time: Micros) -> Option<Vec<f64>>;
    fn new_table(&self) -> Box<dyn Table>;
    #[cfg(feature = "daemon")]
    fn new_value(self: Arc<Self>) -> Box<dyn Decoded>;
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

    fn limit_and_window(&self) -> (u64, Micros) {
        (self.limit(), self.window())
    }

    fn usage_kind(&self) -> (&'static str, u64) {
        (A::NAME, self.usage_tag())
    }

    fn script_numbers(&self, time: Micros) -> Option<Vec<f64>> {
        A::SCRIPT.map(|script| (script.numbers)(self, time))
    }

    fn new_table(&self) -> Box<dyn Table> {
        Box::new(TypedTable::<A>::new())
    }

    #[cfg(feature = "daemon")]
    fn new_value(self: Arc<Self>) -> Box<dyn Decoded> {
        Box::new(decoded::Value::new(self))
    }
}

impl Rule {
    /// A rule from a strategy value, built in or your own.
    pub fn new<A: Algorithm>(strategy: A) -> Self {
        Self { algorithm: Arc::new(strategy), strategy: const { &TypeId::of::<A>() } }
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

    /// The values that make this rule again. A number that follows others is left out, and so goes on doing that.
    pub(crate) fn values(&self) -> Values {
        let (mut values, derived) = (self.all_values(), self.algorithm.derived_numbers());
        values.numbers.retain(|(name, _)| !derived.contains(&&**name));
        values
    }

    fn all_values(&self) -> Values {
        let options = self.options().map(|(name, value)| (name.into(), value.into())).collect();
        Values { options, ..Values::new(self.config(), []) }
    }

    /// This rule with some of its values replaced by `changes`. Usage must carry over between the two.
    pub(crate) fn varied(&self, changes: &Values) -> Result<Rule, ConfigError> {
        let with = |changes: &Values| self.algorithm.info().rule(&changes.over(self.values()));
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

    /// `changes` to this rule in one spelling and order, if they make a rule.
    pub(crate) fn tidy(&self, changes: &Values) -> Result<Values, ConfigError> {
        self.varied(changes).map(|_| changes.tidied(self.algorithm.info().names))
    }

    pub(crate) fn paces(&self) -> bool {
        self.algorithm.info().paces
    }

    /// See [`Algorithm::LIMIT_ONLY_CAPS`].
    pub(crate) fn limit_only_caps(&self) -> bool {
        self.algorithm.info().limit_only_caps
    }

    /// Whether it can put a key in a block, where even a cost of 0 is denied.
    pub(crate) fn blocks(&self) -> bool {
        self.algorithm.blocks()
    }

    /// Whether what it allows is held as a lease.
    pub(crate) fn leases(&self) -> bool {
        self.algorithm.leases()
    }

    pub(crate) fn limit(&self) -> u64 {
        self.algorithm.limit_and_window().0
    }

    pub(crate) fn window(&self) -> Micros {
        self.algorithm.limit_and_window().1
    }

    /// The strategy's name and [`usage_tag`](Algorithm::usage_tag). Usage carries over between rules
    /// of one kind.
    pub(crate) fn usage_kind(&self) -> (&'static str, u64) {
        self.algorithm.usage_kind()
    }

    pub(crate) fn carries_over_to(&self, next: &Rule) -> bool {
        self.usage_kind() == next.usage_kind()
    }

    /// A quick test of equality, which says no of two that were made apart.
    pub(crate) fn is_clone_of(&self, other: &Rule) -> bool {
        Arc::ptr_eq(&self.algorithm, &other.algorithm)
    }

    /// Its numbers as its strategy's script takes them for a call at `time`, if there is a script.
    pub(crate) fn script_numbers(&self, time: Micros) -> Option<Vec<f64>> {
        self.algorithm.script_numbers(time)
    }

    /// Starts loading it into the processor's cache. A bucket spans two lines: the `Arc`'s count is in
    /// the first, and the limit in the second.
    pub(crate) fn prefetch(&self) {
        std::hint::black_box((Arc::strong_count(&self.algorithm), self.limit()));
    }

    #[inline(always)]
    pub(crate) fn strategy(&self) -> TypeId {
        *self.strategy
    }

    /// The algorithm itself, for code that knows its type.
    #[inline(always)]
    pub(crate) fn algorithm(&self) -> &dyn Any {
        &*self.algorithm
    }

    /// The algorithm, if it is an `A`. Comparing the types first spares any other a virtual call.
    #[inline]
    pub(crate) fn downcast<A: Algorithm>(&self) -> Option<&A> {
        (self.strategy() == TypeId::of::<A>()).then(|| self.algorithm().downcast_ref())?
    }

    /// An empty table for keys under any rule of this strategy.
    pub(crate) fn new_table(&self) -> Box<dyn Table> {
        self.algorithm.new_table()
    }

    /// The usage of one new key, outside any table.
    #[cfg(feature = "daemon")]
    pub(crate) fn new_value(&self) -> Box<dyn Decoded> {
        self.algorithm.clone().new_value()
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
