//! Request ids, which make a call that is sent again count once.
//!
//! A call that counts leaves a [`Receipt`] under its id, in the same atomic step. A later call that
//! finds one is a repeat: it is answered from the receipt, and changes nothing.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;
use smallvec::{SmallVec, smallvec};

use super::atomic::run_all_or_nothing;
use super::{Action, Answer, Ask, Decision, Effect, Op, Storage, passes, run_one};
use crate::error::Error;
use crate::strategy::Micros;

/// What an ask does with its call's request id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdUse {
    None,
    /// It counts unless the id is remembered, and then the id is.
    Once,
    /// It takes back an `Allow` that had the id, so the id is forgotten.
    Undo,
}

/// Stands for an id with its policy, key and kind of call. It is stored, so it must not change.
///
/// Among 128 bits, a billion ids at once have a chance of 1 in 10²⁰ that any two meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IdDigest(pub(crate) [u8; 16]);

/// An id as a storage needs it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestId {
    pub(crate) digest: IdDigest,
    /// How long it is remembered.
    pub(crate) ttl: Micros,
}

/// What is remembered of a call. Its serialized form is part of both stored formats.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
    cost: u64,
    decided_at: Micros,
    /// Counted from `decided_at`.
    delay: Micros,
}

/// A storage that also holds the id of each item that has one.
pub(crate) trait IdStorage: Storage {
    /// The time by its clock.
    fn now(&self) -> Micros;

    /// The receipt under the id of `item`, unless that has expired.
    fn recall(&mut self, item: usize) -> Option<Receipt>;

    /// Keeps a receipt under the id of `item`, which has none, or else removes the one that it has.
    fn remember(&mut self, item: usize, receipt: Option<Receipt>);
}

impl IdDigest {
    pub(crate) fn new(policy: &str, key: &str, id: &str, ask: Ask) -> Self {
        let kind = match ask.op.action {
            Action::Charge => b'c',
            Action::Refund { .. } if ask.id != IdUse::Undo => b'r',
            _ => b'a',
        };
        // With their lengths in front, no two sets of parts make the same bytes.
        let head = [kind, policy.len() as u8, key.len() as u8, (key.len() >> 8) as u8];
        let mut bytes = SmallVec::<[u8; 256]>::from_slice(&head);
        [policy, key, id].iter().for_each(|part| bytes.extend_from_slice(part.as_bytes()));
        Self(SipHasher13::new().hash(&bytes).as_u128().to_le_bytes())
    }
}

/// Decides the storage's only item, and counts it unless it is a repeat.
pub(crate) fn run_once(storage: &mut impl IdStorage, ask: &Ask) -> Result<Answer, Error> {
    let mut answer = ask.answer(Decision::default());
    if let Some(first) = first_call(storage, 0, ask)? {
        answer.decision = storage.step(0, ask.op.look()).0;
        answer_again(first, asked_at(storage, ask), &mut answer);
    } else {
        run_one(storage, ask.op, ask.dry_run, &mut answer.decision);
        leave_receipt(storage, 0, ask, &answer.decision);
    }
    Ok(answer)
}

/// Counts all of a batch's items or none. Items for one key must differ in their ids. Those that are
/// not repeats are decided as one summed cost.
pub(crate) fn run_batch(storage: &mut impl IdStorage, asks: &[Ask]) -> Vec<Result<Answer, Error>> {
    if asks.iter().all(|ask| ask.id == IdUse::None) {
        return run_all_or_nothing(storage, asks).into_iter().map(Ok).collect();
    }
    let firsts: Vec<_> =
        (0..).zip(asks).map(|(item, ask)| first_call(storage, item, ask)).collect();
    let keys = by_key(asks.iter());
    let summed = |items: &Items| {
        let new = items.iter().filter(|item| matches!(firsts[**item], Ok(None)));
        let cost = new.map(|item| asks[*item].op.cost).fold(0, u64::saturating_add);
        Ask { op: Op { cost, ..asks[items[0]].op }, ..asks[items[0]] }
    };
    let sums: Vec<_> = keys.iter().map(summed).collect();
    let mut by_key = ByKey { storage, keys: &keys, vetoed: firsts.iter().any(Result::is_err) };
    let decided = run_all_or_nothing(&mut by_key, &sums);
    let is_counted = !by_key.vetoes() && passes(decided.iter().map(Ok));

    let items = keys
        .iter()
        .zip(decided)
        .flat_map(|(items, it)| items.iter().map(move |item| (*item, it.clone())));
    let answers =
        items.sorted_by_key(|(item, _)| *item).zip(firsts).map(|((item, mut answer), first)| {
            match first? {
                Some(first) => answer_again(first, asked_at(storage, &asks[item]), &mut answer),
                None if is_counted => leave_receipt(storage, item, &asks[item], &answer.decision),
                None => {}
            }
            Ok(answer)
        });
    answers.collect()
}

/// The places in a batch of the items for one key.
type Items = SmallVec<[usize; 2]>;

/// A batch's items, by key. A key has several only if they have ids.
pub(crate) fn by_key<'a>(asks: impl Iterator<Item = &'a Ask> + Clone) -> Vec<Items> {
    if asks.clone().all(|ask| ask.id == IdUse::None) {
        return (0..asks.count()).map(|item| smallvec![item]).collect();
    }
    let sorted = asks.enumerate().sorted_by_key(|(_, ask)| ask.key_number);
    let keys = sorted.chunk_by(|(_, ask)| ask.key_number);
    keys.into_iter().map(|(_, items)| items.map(|(item, _)| item).collect()).collect()
}

/// A storage as a batch of one item for each key sees it.
struct ByKey<'a, S> {
    storage: &'a mut S,
    keys: &'a [Items],
    vetoed: bool,
}

impl<S: Storage> Storage for ByKey<'_, S> {
    fn step(&mut self, key: usize, op: Op) -> (Decision, Effect) {
        self.storage.step(self.keys[key][0], op)
    }

    fn apply(&mut self, key: usize, effect: Effect) {
        self.storage.apply(self.keys[key][0], effect);
    }

    fn vetoes(&self) -> bool {
        self.vetoed || self.storage.vetoes()
    }
}

/// The receipt of the call that `ask` repeats, if it is a repeat.
fn first_call(
    storage: &mut impl IdStorage,
    item: usize,
    ask: &Ask,
) -> Result<Option<Receipt>, Error> {
    let first = (ask.id == IdUse::Once).then(|| storage.recall(item)).flatten();
    first.map(|first| Error::same_cost(first.cost, ask.op.cost).map(|()| first)).transpose()
}

fn leave_receipt(storage: &mut impl IdStorage, item: usize, ask: &Ask, decision: &Decision) {
    match ask.id {
        IdUse::Once if !ask.dry_run && ask.op.cost > 0 && decision.fits() => {
            let Decision { decided_at, delay, .. } = *decision;
            let delay = asked_at(storage, ask) + delay - decided_at;
            storage.remember(item, Some(Receipt { cost: ask.op.cost, decided_at, delay }));
        }
        IdUse::Undo => storage.remember(item, None),
        IdUse::Once | IdUse::None => {}
    }
}

/// Makes an `answer` that says how the key stands into that of a repeat.
fn answer_again(first: Receipt, asked_at: Micros, answer: &mut Answer) {
    let is_paced = first.delay > Micros::ZERO;
    answer.duplicate = true;
    answer.decision = Decision {
        allowed: true,
        reason: None,
        retry_after: None,
        decided_at: first.decided_at,
        delay: if is_paced { first.decided_at + first.delay - asked_at } else { Micros::ZERO },
        ..answer.decision
    };
}

fn asked_at(storage: &impl IdStorage, ask: &Ask) -> Micros {
    ask.op.caller_time.unwrap_or_else(|| storage.now())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Daemons of different releases must find each other's ids.
    #[test]
    fn the_digest_never_changes() {
        let digest = IdDigest::new("api", "alice", "order-7", Ask::allow(1));
        assert_eq!(u128::from_be_bytes(digest.0), 0x43e71dd1_f108d654_3958ff51_6b44140c);
    }
}
