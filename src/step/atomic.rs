//! When effects are applied: for one request, and for a batch that counts all of its items or none.
//!
//! Memory and Redis both run these, each over its own [`Storage`].

use smallvec::SmallVec;

use super::{Action, Decision, Effect, Op};
use crate::error::Error;

/// An operation, and the terms on which its effect is applied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) op: Op,
    /// The effect is never applied.
    pub(crate) dry_run: bool,
    pub(crate) need: Need,
    /// The caller will be told "allowed", whatever is decided.
    pub(crate) shadow: bool,
}

/// What an all-or-nothing batch needs of one item in order to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// The batch passes whatever is decided for this item.
    Nothing,
    /// At least one of the items with this need must be allowed, as in Envoy's quota mode.
    AnyOne,
    /// This item must be allowed.
    Allowed,
}

/// A decision as the storage made it, with what the later stages need to know.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Verdict {
    pub(crate) decision: Decision,
    pub(crate) need: Need,
    pub(crate) shadow: bool,
}

impl Ask {
    /// The plain request: for `cost`, by the clock, enforced, and counted if allowed.
    #[inline(always)]
    pub(crate) fn allow(cost: u64) -> Self {
        let op = Op { action: Action::Allow, cost, caller_time: None };
        Self { op, dry_run: false, need: Need::Allowed, shadow: false }
    }

    #[inline(always)]
    pub(crate) fn verdict(&self, decision: Decision) -> Verdict {
        Verdict { decision, need: self.need, shadow: self.shadow }
    }

    /// This as an item of an all-or-nothing batch, where nothing is counted past its limit.
    pub(crate) fn within_limit(mut self) -> Self {
        if self.op.action == Action::Hit && self.op.cost > 0 {
            self.op.action = Action::Allow;
        }
        self
    }
}

/// The usage of some keys, numbered from 0, held so that no other caller can come between a step and
/// the applying of its effect.
pub(crate) trait Storage {
    /// Runs [`step`](super::step) on the key of `item`. Applying the effect must not be able to fail,
    /// so a storage that has no room for it says so in the decision, and returns no effect.
    fn step(&mut self, item: usize, op: Op) -> (Decision, Effect);

    fn apply(&mut self, item: usize, effect: Effect);

    /// Whether a batch must count nothing, whatever was decided. It is asked after the steps.
    fn vetoes(&self) -> bool {
        false
    }
}

/// Decides and counts the storage's only item.
#[inline(always)]
pub(crate) fn run_one(storage: &mut impl Storage, ask: &Ask) -> Decision {
    let (decision, effect) = storage.step(0, ask.op);
    if ask.dry_run {
        return decision;
    }
    storage.apply(0, effect);
    match effect {
        Effect::Refund { .. } | Effect::Forget => storage.step(0, ask.op.look()).0,
        Effect::None | Effect::Count { .. } => decision,
    }
}

/// Steps every item, and then applies every effect or none. No two items may be for one key.
pub(crate) fn run_all_or_nothing(storage: &mut impl Storage, asks: &[Ask]) -> Vec<Verdict> {
    let (mut verdicts, mut effects) = (Vec::with_capacity(asks.len()), SmallVec::<[_; 4]>::new());
    for (item, ask) in asks.iter().enumerate() {
        let (decision, effect) = storage.step(item, ask.within_limit().op);
        verdicts.push(ask.verdict(decision));
        effects.push(effect);
    }
    let counts = !storage.vetoes() && passes(verdicts.iter().map(Ok));
    for (item, (ask, verdict)) in asks.iter().zip(&mut verdicts).enumerate() {
        if counts && !ask.dry_run {
            storage.apply(item, effects[item]);
        } else if !counts && verdict.decision.fits() {
            verdict.decision.stand_as(&storage.step(item, ask.op.look()).0);
        }
    }
    verdicts
}

/// Whether these verdicts let their batch through. An item that got none never does.
pub(crate) fn passes<'a>(
    verdicts: impl IntoIterator<Item = Result<&'a Verdict, &'a Error>>,
) -> bool {
    let mut any_one = None;
    for verdict in verdicts {
        let Ok(Verdict { decision, need, .. }) = verdict else { return false };
        match need {
            Need::Allowed if !decision.allowed => return false,
            Need::AnyOne => any_one = any_one.max(Some(decision.allowed)),
            Need::Allowed | Need::Nothing => {}
        }
    }
    any_one.unwrap_or(true)
}
