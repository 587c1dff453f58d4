//! When effects are applied: all of a batch's or none, and once for each request id.
//!
//! A call that stands alone is a batch of one. Memory and the remote engine both decide by [`run`].

use itertools::Itertools;
use smallvec::SmallVec;

use super::request_id::Earlier;
use super::{Action, Answer, Effect, IdSlot, IdUse, Op, Receipt};
use crate::error::Error;
use crate::pipeline::Prepared;
use crate::strategy::Micros;
use crate::tier_name::TierName;

/// An operation, and the terms on which its effect is applied.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub op: Op,
    /// The effect is never applied.
    pub dry_run: bool,
    pub role: BatchRole,
    pub id: IdUse,
    /// In an all-or-nothing batch, the asks for one policy and key have the same number. But each refund has its own.
    pub key_number: u16,
}

/// How one item's verdict bears on its all-or-nothing batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BatchRole {
    /// The batch passes whatever is decided for this item, as for a shadow.
    Ignored,
    /// At least one of the alternatives must be allowed, as in Envoy's quota mode.
    Alternative,
    /// This item must be allowed.
    Required,
}

impl Ask {
    /// The plain request: for `cost`, by the clock, enforced, and counted if allowed.
    pub fn allow(cost: u64) -> Self {
        let op = Op {
            action: Action::Allow,
            cost,
            caller_time: None,
            lease: None,
            tier: TierName::NONE,
        };
        Self { op, dry_run: false, role: BatchRole::Required, id: IdUse::None, key_number: 0 }
    }

    /// Whether it is counted even if it, or its batch, is denied.
    pub fn counts_if_denied(&self) -> bool {
        self.op.action == Action::Hit
    }
}

/// The items of one batch, numbered from 0, with their keys and request ids held so that no other caller
/// can come between a step and the applying of its effect.
pub trait HeldKeys {
    fn item_count(&self) -> usize;

    fn call(&self, item: usize) -> &Prepared<'_>;

    fn ask(&self, item: usize) -> &Ask {
        &self.call(item).ask
    }

    /// The time by the storage's clock.
    fn now(&self) -> Micros;

    /// Runs [`step`](super::step) on the key of `item`. Applying the effect must not be able to fail,
    /// so a storage that has no room for it says so in the answer, and returns no effect.
    fn step(&mut self, item: usize, op: Op) -> (Answer, Effect);

    /// The same for an item that has been stepped, and so has its room.
    fn step_again(&mut self, item: usize, op: Op) -> (Answer, Effect) {
        self.step(item, op)
    }

    fn apply(&mut self, item: usize, effect: Effect);

    /// `item` has been counted on a key that had `used` this much. Gives the usage above which it must tell of
    /// thresholds, or nothing if it must tell of none.
    fn untold_from(&mut self, _item: usize, used: u64) -> Option<u64> {
        Some(used)
    }

    /// Whether the batch must count nothing, whatever was decided. It is asked after the steps.
    fn is_vetoed(&self) -> bool;

    /// The receipt under the request id of `item`, unless that has expired.
    fn receipt(&mut self, item: usize, slot: IdSlot) -> Option<Receipt>;

    /// Keeps a receipt under the request id of `item`, which has none, or else removes the one that it has.
    fn set_receipt(&mut self, item: usize, slot: IdSlot, receipt: Option<Receipt>);

    /// `item` has been answered from its receipt. That matters only to a storage that can take a call back.
    fn note_repeat(&mut self, _item: usize) {}
}

/// Counts all of a batch's items or none, and adds an answer for each to `answers`.
///
/// Items for one key must differ in their request ids. Those that are not repeats are decided as one
/// summed cost. A batch's refunds must come before its other items.
pub fn run(keys: &mut impl HeldKeys, answers: &mut Vec<Result<Answer, Error>>) {
    let items = 0..keys.item_count();
    if items.clone().all(|item| keys.ask(item).id == IdUse::None) {
        run_keys(keys, items.len(), |keys, item| (item, *keys.ask(item)), false, answers);
        return;
    }
    let earlier = items.clone().map(|item| Earlier::find(keys, item)).collect_vec();
    let by_key = items_by_key(items.map(|item| *keys.ask(item)));
    let summed = |keys: &_, key: usize| {
        let (items, ask_of) = (&by_key[key], |item| *HeldKeys::ask(keys, item));
        let new = items.iter().filter(|item| earlier[**item].as_ref().is_ok_and(Earlier::is_new));
        let cost = new.map(|item| ask_of(*item).op.cost).reduce(u64::saturating_add);
        let ask = ask_of(items[0]);
        let op = earlier[items[0]].as_ref().map_or(ask.op, |it| it.adjusted(ask.op));
        // A repeat is allowed even while its key is locked out, so repeats alone only look at the key.
        (items[0], Ask { op: cost.map_or(op.look(), |cost| Op { cost, ..op }), ..ask })
    };
    let (is_invalid, mut decided) = (earlier.iter().any(Result::is_err), Vec::new());
    let is_counted = run_keys(keys, by_key.len(), summed, is_invalid, &mut decided);

    let mut shared = Vec::with_capacity(earlier.len());
    for (items, mut answer) in by_key.iter().zip(decided) {
        for &item in items {
            shared.push((item, answer.clone()));
            // Only one of a key's items tells of a threshold.
            if earlier[item].as_ref().is_ok_and(Earlier::is_new) {
                answer.iter_mut().for_each(|it| it.crossed.clear());
            }
        }
    }
    shared.sort_by_key(|(item, _)| *item);
    for ((item, answer), earlier) in shared.into_iter().zip(earlier) {
        answers.push(earlier.and_then(|it| Ok(it.complete(keys, item, answer?, is_counted))));
    }
}

/// Steps `count` different keys, and then applies every effect or none. `key_at` gives each key's item and
/// ask. Returns whether the batch was counted.
///
/// Envoy's hits and the start of a lockout's block are applied even if the batch is denied, unless it is
/// vetoed.
fn run_keys<K: HeldKeys>(
    keys: &mut K,
    count: usize,
    key_at: impl Fn(&K, usize) -> (usize, Ask),
    is_invalid: bool,
    answers: &mut Vec<Result<Answer, Error>>,
) -> bool {
    let (start, mut effects) = (answers.len(), SmallVec::<[Effect; 1]>::new());
    for key in 0..count {
        let (item, ask) = key_at(keys, key);
        let (answer, effect) = keys.step(item, ask.op);
        answers.push(answer.checked());
        effects.push(effect);
    }
    let is_vetoed = is_invalid || keys.is_vetoed();
    let passes = passes((0..count).map(|key| key_at(keys, key).1.role).zip(&answers[start..]));
    // Several steps may then be on one key, and each must see those before it.
    let has_refunds = count > 1 && keys.ask(0).op.action.is_refund();

    for (key, (answer, effect)) in answers[start..].iter_mut().zip(&mut effects).enumerate() {
        let Ok(answer) = answer else { continue };
        let (item, ask) = key_at(keys, key);
        let survives_denial = ask.counts_if_denied() || matches!(effect, Effect::Block { .. });
        if is_vetoed || !(passes || survives_denial) {
            if answer.fits() {
                answer.report_as(&keys.step(item, ask.op.look()).0);
            }
        } else if !ask.dry_run {
            let used_before = answer.used.saturating_sub(effect.counted());
            if has_refunds {
                (*answer, *effect) = keys.step_again(item, ask.op);
            }
            keys.apply(item, *effect);
            if !effect.is_described_by_its_answer() {
                *answer = Answer { lease: answer.lease, ..keys.step(item, ask.op.look()).0 };
            } else if let Some(limit) =
                keys.call(item).threshold_base.filter(|_| effect.counted() > 0)
                && let Some(from) = keys.untold_from(item, used_before)
            {
                answer.crossed =
                    keys.call(item).policy.settings().thresholds.crossed(limit, from, answer.used);
            }
        }
    }
    for (key, answer) in answers[start..].iter_mut().enumerate().filter(|_| has_refunds) {
        let (item, ask) = key_at(keys, key);
        if let Ok(answer) = answer
            && keys.ask(item).op.action.is_refund()
        {
            answer.report_as(&keys.step(item, ask.op.look()).0);
        }
    }
    passes && !is_vetoed
}

/// The numbers of a batch's items, grouped by key. A key has several only if they have request ids.
pub fn items_by_key(asks: impl Iterator<Item = Ask>) -> Vec<Vec<usize>> {
    let sorted = asks.map(|ask| ask.key_number).enumerate().sorted_by_key(|(_, key)| *key);
    let keys = sorted.chunk_by(|(_, key)| *key);
    keys.into_iter().map(|(_, items)| items.map(|(item, _)| item).collect()).collect()
}

/// Whether these verdicts let their batch through. An item that got none never does.
pub fn passes<'a>(items: impl Iterator<Item = (BatchRole, &'a Result<Answer, Error>)>) -> bool {
    let mut any_alternative = None;
    for (role, answer) in items {
        let Ok(Answer { allowed, .. }) = *answer else { return false };
        match role {
            BatchRole::Required if !allowed => return false,
            BatchRole::Alternative => any_alternative = any_alternative.max(Some(allowed)),
            BatchRole::Required | BatchRole::Ignored => {}
        }
    }
    any_alternative.unwrap_or(true)
}
