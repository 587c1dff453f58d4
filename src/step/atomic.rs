//! When effects are applied: for one request, and for a batch that counts all of its items or none.
//!
//! Memory and Redis both run these, each over its own [`Storage`].

use smallvec::SmallVec;

use super::{Action, Answer, Decision, Effect, IdUse, Op, Source};
use crate::error::Error;

/// An operation, and the terms on which its effect is applied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) op: Op,
    /// The effect is never applied.
    pub(crate) dry_run: bool,
    pub(crate) role: BatchRole,
    /// The caller will be told "allowed", whatever is decided.
    pub(crate) shadow: bool,
    /// Nobody would release a lease, so a rule that gives them must refuse it.
    pub(crate) refuses_lease: bool,
    pub(crate) id: IdUse,
    /// In an all-or-nothing batch, the asks for one policy and key have the same number.
    pub(crate) key_number: u16,
    /// These two are only passed on to the answer.
    pub(crate) source: Source,
    pub(crate) has_unknown_tier: bool,
}

/// How one item's verdict bears on its all-or-nothing batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BatchRole {
    /// The batch passes whatever is decided for this item, as for a shadow.
    Ignored,
    /// At least one of the alternatives must be allowed, as in Envoy's quota mode.
    Alternative,
    /// This item must be allowed.
    Required,
}

impl Ask {
    /// The plain request: for `cost`, by the clock, enforced, and counted if allowed.
    #[inline(always)]
    pub(crate) fn allow(cost: u64) -> Self {
        Self {
            op: Op { action: Action::Allow, cost, caller_time: None, lease: None },
            dry_run: false,
            role: BatchRole::Required,
            shadow: false,
            refuses_lease: false,
            id: IdUse::None,
            key_number: 0,
            source: Source::Policy,
            has_unknown_tier: false,
        }
    }

    /// Its answer as a storage gives it, which is before shadow.
    #[inline(always)]
    pub(crate) fn answer(&self, decision: Decision) -> Answer {
        let mut answer = Answer { decision, ..Answer::BLANK };
        self.label(&mut answer);
        answer
    }

    /// Makes an `answer` that was written in place into this one's.
    #[inline(always)]
    pub(crate) fn label(&self, answer: &mut Answer) {
        (answer.shadow, answer.role) = (self.shadow, self.role);
        (answer.source, answer.has_unknown_tier) = (self.source, self.has_unknown_tier);
    }

    /// Whether it is counted even if it, or its batch, is denied.
    pub(crate) fn counts_if_denied(&self) -> bool {
        self.op.action == Action::Hit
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
///
/// The decision is written in place, and ahead of the counting. Handing it back through each layer
/// instead takes a tenth longer.
#[inline(always)]
pub(crate) fn run_one(storage: &mut impl Storage, op: Op, dry_run: bool, decision: &mut Decision) {
    let effect;
    (*decision, effect) = storage.step(0, op);
    if dry_run {
        return;
    }
    storage.apply(0, effect);
    if !matches!(effect, Effect::None | Effect::Count { .. }) {
        *decision = Decision { lease: decision.lease, ..storage.step(0, op.look()).0 };
    }
}

/// Steps every item, and then applies every effect or none. No two items may be for one key.
///
/// Envoy's hits are the exception: their verdicts bear on the batch, but only a veto keeps them uncounted.
pub(super) fn run_all_or_nothing(storage: &mut impl Storage, asks: &[Ask]) -> Vec<Answer> {
    let (mut answers, mut effects) = (Vec::with_capacity(asks.len()), SmallVec::<[_; 4]>::new());
    for (item, ask) in asks.iter().enumerate() {
        let (decision, effect) = storage.step(item, ask.op);
        answers.push(ask.answer(decision));
        effects.push(effect);
    }
    let (is_vetoed, passes) = (storage.vetoes(), passes(answers.iter().map(Ok)));
    for (item, (ask, answer)) in asks.iter().zip(&mut answers).enumerate() {
        let counts = !is_vetoed && (passes || ask.counts_if_denied());
        if counts && !ask.dry_run {
            storage.apply(item, effects[item]);
        } else if !counts && answer.decision.fits() {
            answer.decision.stand_as(&storage.step(item, ask.op.look()).0);
        }
    }
    answers
}

/// Whether these verdicts let their batch through. An item that got none never does.
pub(crate) fn passes<'a>(answers: impl IntoIterator<Item = Result<&'a Answer, &'a Error>>) -> bool {
    let mut any_one = None;
    for answer in answers {
        let Ok(Answer { decision, role, .. }) = answer else { return false };
        match role {
            BatchRole::Required if !decision.allowed => return false,
            BatchRole::Alternative => any_one = any_one.max(Some(decision.allowed)),
            BatchRole::Required | BatchRole::Ignored => {}
        }
    }
    any_one.unwrap_or(true)
}
