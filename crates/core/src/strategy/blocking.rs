//! What a strategy that shuts a key out for a time has, beyond counting.

use super::{Micros, Moment};

/// What a strategy that blocks keys adds to `Algorithm`. No other crate can name it, so it is free to change.
pub trait Blocking<State> {
    /// The rest of the key's block, if it is in one. Every request is then denied, even at a cost of 0,
    /// and nothing is counted, not even a charge.
    fn blocked_for(&self, state: &State, at: Moment) -> Option<Micros>;

    /// Whether a try that lacks room starts a block. One that has only met its priority's ceiling must not.
    fn blocks_when_full(&self) -> bool;

    /// The state of a key that is not in a block, once one has started at this moment.
    fn blocked(&self, state: &State, at: Moment) -> State;
}
