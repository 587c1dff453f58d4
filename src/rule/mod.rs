//! A rule: a strategy with its numbers, whatever the strategy's type.
//!
//! This is where the Strategy pattern hides the type. Code above here holds a [`Rule`], and asks it
//! for the typed table or value that its usage needs.

#[cfg(feature = "daemon")]
mod decoded;
mod registry;
mod unknown;

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

#[cfg(feature = "daemon")]
pub(crate) use decoded::Decoded;
pub use registry::Registry;
pub(crate) use unknown::UnknownRule;

use crate::strategy::{Algorithm, Micros};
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
    fn values(&self) -> Vec<f64>;
    fn limit_and_window(&self) -> (u64, Micros);
    fn usage_kind(&self) -> (&'static str, u64);
    fn script_numbers(&self) -> Option<Vec<f64>>;
    fn new_table(&self) -> Box<dyn Table>;
    #[cfg(feature = "daemon")]
    fn new_value(self: Arc<Self>) -> Box<dyn Decoded>;
}

impl<A: Algorithm> AnyAlgorithm for A {
    fn info(&self) -> StrategyInfo {
        StrategyInfo::of::<A>()
    }

    fn values(&self) -> Vec<f64> {
        self.config()
    }

    fn limit_and_window(&self) -> (u64, Micros) {
        (self.limit(), self.window())
    }

    fn usage_kind(&self) -> (&'static str, u64) {
        (A::NAME, self.usage_tag())
    }

    fn script_numbers(&self) -> Option<Vec<f64>> {
        A::SCRIPT.map(|script| (script.numbers)(self))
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
        self.algorithm.info().parameters.iter().copied().zip(self.algorithm.values())
    }

    pub(crate) fn paces(&self) -> bool {
        self.algorithm.info().paces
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

    /// Its numbers as its strategy's script takes them, if there is one.
    pub(crate) fn script_numbers(&self) -> Option<Vec<f64>> {
        self.algorithm.script_numbers()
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
        f.write_str(self.name())?;
        self.config().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
