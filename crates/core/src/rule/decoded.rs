//! One key's usage outside memory's tables, as when it has been read from a store.

use std::sync::Arc;

use super::Rule;
use crate::step::{Answer, Effect, Now, Op, StoredUsage, Timing, Unreadable, Usage, step};
use crate::strategy::{Algorithm, Books, Lease, Micros, Moment};

/// One key's usage, or none for a new key. Each call brings its own rule, since the numbers may
/// have changed between two calls on the key.
pub trait DecodedUsage: Send {
    /// The usage in its stored form, or nothing for a key that has none.
    fn to_stored(&self) -> Option<StoredUsage>;

    /// `counts` says whether the call that `op` belongs to may change its key.
    fn step(&mut self, rule: &Rule, op: Op, counts: bool, now: Now) -> (Answer, Effect);

    fn apply(&mut self, rule: &Rule, effect: Effect);

    /// The time of its last counted request; zero for a key that has no usage.
    fn last(&self) -> Micros;

    /// When it counts as new; zero for a key that has no usage.
    fn forget_at(&self) -> Micros;

    /// How much of it is left at `time`, with no more traffic.
    fn used_at(&self, rule: &Rule, time: Micros) -> u64;

    /// All the leases that it holds at `time`.
    fn leases_at(&self, rule: &Rule, time: Micros) -> Vec<Lease>;

    /// Its books, if its strategy keeps any.
    fn books(&self, rule: &Rule) -> Option<Books>;

    /// See [`Algorithm::copy`].
    fn copy(&self) -> Option<Box<dyn DecodedUsage>>;
}

struct Typed<A: Algorithm> {
    /// Stands in for a call's rule that is of another strategy, which only a damaged store can cause.
    first_rule: Arc<A>,
    usage: Option<Usage<A::State>>,
}

pub(super) fn decode<A: Algorithm>(
    first_rule: Arc<A>,
    stored: Option<&StoredUsage>,
) -> Result<Box<dyn DecodedUsage>, Unreadable> {
    Ok(Box::new(Typed { first_rule, usage: stored.map(Usage::from_stored).transpose()? }))
}

impl<A: Algorithm> DecodedUsage for Typed<A> {
    fn to_stored(&self) -> Option<StoredUsage> {
        self.usage.as_ref()?.to_stored()
    }

    fn step(&mut self, rule: &Rule, op: Op, counts: bool, now: Now) -> (Answer, Effect) {
        let rule = rule.downcast().unwrap_or(&*self.first_rule);
        if let Some(usage) = &mut self.usage {
            match usage.timing(op, counts, now) {
                Timing::AsAsked => {}
                Timing::KeyIsAhead => usage.bring_back(rule, None, now),
                Timing::Disagrees => return usage.step_in_disagreement(rule, op, now),
            }
        }
        step(rule, self.usage.as_ref(), op, now)
    }

    fn apply(&mut self, rule: &Rule, effect: Effect) {
        let rule = rule.downcast().unwrap_or(&*self.first_rule);
        match effect {
            Effect::None => {}
            Effect::Forget => self.usage = None,
            _ => self.usage.get_or_insert_default().apply(rule, effect),
        }
    }

    fn last(&self) -> Micros {
        self.usage.as_ref().map_or(Micros::ZERO, |it| it.stamp.last())
    }

    fn forget_at(&self) -> Micros {
        self.usage.as_ref().map_or(Micros::ZERO, |it| it.stamp.forget_at())
    }

    fn used_at(&self, rule: &Rule, time: Micros) -> u64 {
        let rule = rule.downcast().unwrap_or(&*self.first_rule);
        self.usage.as_ref().map_or(0, |it| it.used_at(rule, time))
    }

    fn leases_at(&self, rule: &Rule, time: Micros) -> Vec<Lease> {
        let rule: &A = rule.downcast().unwrap_or(&*self.first_rule);
        let held = rule.leasing().zip(self.usage.as_ref());
        let at = Moment::new(self.last(), time);
        held.map_or(Vec::new(), |(leasing, it)| leasing.list(&it.state, at, usize::MAX))
    }

    fn books(&self, rule: &Rule) -> Option<Books> {
        let billing = rule.downcast::<A>().unwrap_or(&*self.first_rule).billing()?;
        Some(self.usage.as_ref().map(|it| billing.books(&it.state)).unwrap_or_default())
    }

    fn copy(&self) -> Option<Box<dyn DecodedUsage>> {
        let Usage { stamp, ref state } = *self.usage.as_ref()?;
        let usage = Some(Usage { stamp, state: A::copy(state)? });
        Some(Box::new(Self { first_rule: self.first_rule.clone(), usage }))
    }
}
