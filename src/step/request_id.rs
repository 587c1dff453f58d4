//! Request ids, which make a call that is sent again count once.
//!
//! A call that counts leaves a [`Receipt`] under its id, in the same atomic step. A later call that
//! finds one is a repeat: it is answered from the receipt, and changes nothing.

use itertools::Itertools;
use siphasher::sip128::SipHasher13;
use smallvec::{SmallVec, smallvec};

use super::atomic::run_all_or_nothing;
use super::{Action, Answer, Ask, Decision, Effect, Op, Receipt, Storage, passes, run_one};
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

/// What is found under a call's id.
#[derive(Clone, Copy)]
enum Earlier {
    Nothing,
    /// The call that this one repeats.
    Call(Receipt),
    /// A call whose lease has ended since, so that this one is decided afresh.
    EndedLease,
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
    match earlier(storage, 0, ask)? {
        Earlier::Call(first) => {
            answer.decision = storage.step(0, ask.op.look()).0;
            answer_again(first, asked_at(storage, ask), &mut answer);
        }
        found => {
            run_one(storage, ask.op, ask.dry_run, &mut answer.decision);
            leave_receipt(storage, 0, ask, &answer.decision, found);
        }
    }
    Ok(answer)
}

/// Counts all of a batch's items or none. Items for one key must differ in their ids. Those that are
/// not repeats are decided as one summed cost.
pub(crate) fn run_batch(storage: &mut impl IdStorage, asks: &[Ask]) -> Vec<Result<Answer, Error>> {
    if asks.iter().all(|ask| ask.id == IdUse::None) {
        return run_all_or_nothing(storage, asks).into_iter().map(Ok).collect();
    }
    let found: Vec<_> = (0..).zip(asks).map(|(item, ask)| earlier(storage, item, ask)).collect();
    let keys = by_key(asks.iter());
    let summed = |items: &Items| {
        let is_new =
            |item: &&usize| matches!(found[**item], Ok(Earlier::Nothing | Earlier::EndedLease));
        let costs = items.iter().filter(is_new).map(|item| asks[*item].op.cost);
        let ask @ Ask { op, .. } = asks[items[0]];
        // Repeats fit even in a block, which would deny a cost of 0.
        Ask {
            op: costs.reduce(u64::saturating_add).map_or(op.look(), |cost| Op { cost, ..op }),
            ..ask
        }
    };
    let sums: Vec<_> = keys.iter().map(summed).collect();
    let mut by_key = ByKey { storage, keys: &keys, vetoed: found.iter().any(Result::is_err) };
    let decided = run_all_or_nothing(&mut by_key, &sums);
    let is_counted = !by_key.vetoes() && passes(decided.iter().map(Ok));

    let items = keys
        .iter()
        .zip(decided)
        .flat_map(|(items, it)| items.iter().map(move |item| (*item, it.clone())));
    let answers =
        items.sorted_by_key(|(item, _)| *item).zip(found).map(|((item, mut answer), found)| {
            let ask = &asks[item];
            match found? {
                Earlier::Call(first) => answer_again(first, asked_at(storage, ask), &mut answer),
                found if is_counted => leave_receipt(storage, item, ask, &answer.decision, found),
                _ => {}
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

fn earlier(storage: &mut impl IdStorage, item: usize, ask: &Ask) -> Result<Earlier, Error> {
    let Some(first) = (ask.id == IdUse::Once).then(|| storage.recall(item)).flatten() else {
        return Ok(Earlier::Nothing);
    };
    // A lease is held if it could be renewed, and a step by itself changes nothing.
    let renewal = Op { action: Action::Renew, lease: first.lease(), ..ask.op };
    if renewal.lease.is_some() && storage.step(item, renewal).0.lease.is_none() {
        return Ok(Earlier::EndedLease);
    }
    Error::same_cost(first.cost, ask.op.cost).map(|()| Earlier::Call(first))
}

fn leave_receipt(
    storage: &mut impl IdStorage,
    item: usize,
    ask: &Ask,
    decision: &Decision,
    found: Earlier,
) {
    match ask.id {
        IdUse::Once if !ask.dry_run && ask.op.cost > 0 && decision.fits() => {
            if let Earlier::EndedLease = found {
                storage.remember(item, None);
            }
            let Decision { decided_at, delay, lease, .. } = *decision;
            let delay = asked_at(storage, ask) + delay - decided_at;
            storage.remember(item, Some(Receipt::new(ask.op.cost, decided_at, delay, lease)));
        }
        IdUse::Undo => storage.remember(item, None),
        IdUse::Once | IdUse::None => {}
    }
}

/// Makes an `answer` that says how the key stands into that of a repeat.
fn answer_again(first: Receipt, asked_at: Micros, answer: &mut Answer) {
    let is_paced = first.delay() > Micros::ZERO;
    answer.duplicate = true;
    answer.decision = Decision {
        allowed: true,
        reason: None,
        retry_after: None,
        decided_at: first.decided_at,
        delay: if is_paced { first.decided_at + first.delay() - asked_at } else { Micros::ZERO },
        lease: first.lease(),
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
