//! Applying effects outside memory's tables: one key's usage, decoded from a store's value.

use std::sync::Arc;

use super::Rule;
use crate::step::{Decision, Effect, Now, Op, Unreadable, Usage, leases, step};
use crate::strategy::{Algorithm, Lease, Micros};

/// One key's usage, or none for a new key. Each call brings its own rule, since the numbers may
/// have changed between two calls on the key.
pub(crate) trait Decoded {
    fn decode(&mut self, stored: &[u8]) -> Result<(), Unreadable>;

    /// Appends the stored form to `out`, and returns when it may be forgotten. A new key has neither.
    fn encode(&self, out: &mut Vec<u8>) -> Option<Micros>;

    fn step(&mut self, rule: &Rule, op: Op, now: Now) -> (Decision, Effect);

    fn apply(&mut self, rule: &Rule, effect: Effect);

    /// The leases that an inspection shows, which was decided at the time `at`.
    fn leases(&mut self, rule: &Rule, at: Micros, now: Now) -> Vec<Lease>;
}

pub(super) struct Value<A: Algorithm> {
    /// Stands in for a call's rule that is of another strategy, which only a damaged store can cause.
    first_rule: Arc<A>,
    usage: Option<Usage<A::State>>,
}

impl<A: Algorithm> Value<A> {
    pub(super) fn new(first_rule: Arc<A>) -> Self {
        Self { first_rule, usage: None }
    }

    fn parts<'a>(&'a mut self, rule: &'a Rule) -> (&'a A, &'a mut Option<Usage<A::State>>) {
        (rule.algorithm().downcast_ref().unwrap_or(&self.first_rule), &mut self.usage)
    }
}

impl<A: Algorithm> Decoded for Value<A> {
    fn decode(&mut self, stored: &[u8]) -> Result<(), Unreadable> {
        self.usage = Some(Usage::decode(stored)?);
        Ok(())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Option<Micros> {
        let usage = self.usage.as_ref()?;
        usage.encode(out).map(|()| usage.forget_at)
    }

    fn step(&mut self, rule: &Rule, op: Op, now: Now) -> (Decision, Effect) {
        let (rule, usage) = self.parts(rule);
        if let Some(usage) = usage.as_mut().filter(|it| it.needs_mending_for(op, now)) {
            usage.follow_clock(rule, now);
        }
        step(rule, usage.as_ref(), op, now)
    }

    fn apply(&mut self, rule: &Rule, effect: Effect) {
        let (rule, usage) = self.parts(rule);
        match effect {
            Effect::None => {}
            Effect::Forget => *usage = None,
            _ => usage.get_or_insert_default().apply(rule, effect),
        }
    }

    fn leases(&mut self, rule: &Rule, at: Micros, now: Now) -> Vec<Lease> {
        let (rule, usage) = self.parts(rule);
        leases(rule, usage.as_ref(), at, now)
    }
}
