//! How a strategy keeps to its limit when permits are counted now and spent later.

use super::Micros;

/// The terms on which a strategy lends. `R` is the strategy, or a rule of it.
#[doc(hidden)]
pub enum Lending<R> {
    /// A loan ends with its window, which is this long before its key resets. What is left of it is refunded.
    WithinWindow { before_reset: Micros },
    /// A loan lasts `length`, and is counted by this `rule`, which withholds the refill until then. What is left is
    /// not refunded: it may be standing in for what a later loan should have withheld.
    BeforeRefill { rule: R, length: Micros },
}

impl<R> Lending<R> {
    pub(crate) fn map<T>(self, convert: impl FnOnce(R) -> T) -> Lending<T> {
        match self {
            Self::WithinWindow { before_reset } => Lending::WithinWindow { before_reset },
            Self::BeforeRefill { rule, length } => {
                Lending::BeforeRefill { rule: convert(rule), length }
            }
        }
    }
}
