//! Request ids, which make a call that is sent again count once.
//!
//! A call that counts leaves a [`Receipt`] under its id, in the same atomic step. A later call that
//! finds one is a repeat: it is answered from the receipt, and changes nothing.
//!
//! Each kind of call has its own receipts. A refund also looks at those of the calls that it could give back. If it
//! is for the whole cost of one, it removes that receipt, so that a retry is decided afresh.

use siphasher::sip128::SipHasher13;

use super::{Action, Answer, HeldKeys, Op};
use crate::error::Error;
use crate::policy::Thresholds;
use crate::strategy::{LeaseId, Micros};

/// What an ask does with its call's request id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IdUse {
    None,
    /// The call counts unless this id is remembered, and from then on the id is.
    Once(IdDigest),
    /// The call takes back an `Allow` that had this id, so the id is forgotten.
    Undo(IdDigest),
}

/// Which of the receipts under an item's id is meant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdSlot {
    Own,
    /// Only a refund has these: the `Allow` with its id at 0, and the `Charge` at 1.
    Refunded(usize),
}

/// Stands for an id with its policy's namespace, its key and kind of call. It is stored, so it must not change.
///
/// Among 128 bits, a billion ids at once have a chance of 1 in 10²⁰ that any two meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdDigest(pub [u8; 16]);

/// What is remembered of a call that had a request id. It is stored as it is, and `steps.lua` writes it too.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Receipt {
    #[prost(uint64, required, tag = 1)]
    pub cost: u64,
    #[prost(uint64, required, tag = 2)]
    pub decided_at_micros: u64,
    /// From `decided_at_micros` until its slot, under a pacing strategy.
    #[prost(uint64, required, tag = 3)]
    pub delay_micros: u64,
    /// The id of the lease that it acquired, or else 0.
    #[prost(fixed64, tag = 4)]
    pub lease_id: u64,
    /// The lowest threshold that it crossed, and 16 bits above that the highest; or else 0.
    #[prost(uint32, tag = 5)]
    pub crossed: u32,
    #[prost(enumeration = "ReceiptKind", tag = 6)]
    pub kind: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
pub enum ReceiptKind {
    Plain = 0,
    /// A refund that undid the call with its id.
    UndidAllow = 1,
    UndidCharge = 2,
    CreditAdded = 3,
    CreditTaken = 4,
}

/// What is found under a call's id.
pub(super) enum Earlier {
    Nothing,
    /// The call that this one repeats.
    Call(Receipt),
    /// A call whose lease has ended since, so that this one is decided afresh.
    EndedLease,
    /// This is a new refund. It `replaces` the receipt of one that undid a call which has since been made again.
    Refund {
        replaces: bool,
        undoes: Option<(usize, Receipt)>,
    },
}

impl IdUse {
    pub fn digest(self) -> Option<IdDigest> {
        match self {
            Self::None => None,
            Self::Once(digest) | Self::Undo(digest) => Some(digest),
        }
    }
}

impl IdDigest {
    pub fn new(namespace: &str, key: &str, id: &str, action: Action) -> Self {
        let kind = match action {
            Action::Charge => b'c',
            Action::Refund { .. } => b'r',
            Action::Credit { .. } => b'g',
            _ => b'a',
        };
        // With their lengths in front, no two sets of parts make the same bytes.
        let head = [kind, namespace.len() as u8, key.len() as u8, (key.len() >> 8) as u8];
        let bytes = [&head[..], namespace.as_bytes(), key.as_bytes(), id.as_bytes()].concat();
        Self(SipHasher13::new().hash(&bytes).as_u128().to_le_bytes())
    }

    /// See [`IdSpace`](crate::policy::IdSpace).
    pub(crate) fn masked(self, mask: u32) -> Self {
        Self((u128::from_le_bytes(self.0) ^ u128::from(mask)).to_le_bytes())
    }
}

impl Earlier {
    /// Looks under the id of `item`. It fails if the id was first sent with another cost.
    pub(super) fn find(keys: &mut impl HeldKeys, item: usize) -> Result<Self, Error> {
        let ask = *keys.ask(item);
        if !matches!(ask.id, IdUse::Once(_)) {
            return Ok(Self::Nothing);
        }
        let own = keys.receipt(item, IdSlot::Own);
        if let Action::Refund { charged_at } = ask.op.action {
            let calls = [0, 1].map(|it| keys.receipt(item, IdSlot::Refunded(it)));
            if own.is_none_or(|it| it.is_outdated_by(calls, charged_at)) {
                let undoes = Receipt::undone_by(ask.op.cost, calls);
                return Ok(Self::Refund { replaces: own.is_some(), undoes });
            }
        }
        let Some(first) = own else { return Ok(Self::Nothing) };
        // A lease is held if it could be renewed, and a step by itself changes nothing.
        let lease = LeaseId::from_bits(first.lease_id);
        let renewal = Op { action: Action::Renew, lease, ..ask.op };
        if lease.is_some() && keys.step(item, renewal).0.lease.is_none() {
            return Ok(Self::EndedLease);
        }
        match (ask.op.action, first.credit()) {
            (Action::Credit { amount }, Some(earlier)) if amount != earlier => {
                let problem =
                    format!("was first sent with an amount of {earlier}, and now has {amount}");
                Err(Error::invalid("request_id", problem))
            }
            _ => Error::same_cost(first.cost, ask.op.cost).map(|()| Self::Call(first)),
        }
    }

    /// A refund that undoes a call gives back what that call counted, and not the newest usage.
    pub(super) fn adjusted(&self, op: Op) -> Op {
        match (self, op.action) {
            (Self::Refund { undoes: Some((_, call)), .. }, Action::Refund { charged_at: None }) => {
                Op { action: Action::Refund { charged_at: Some(call.decided_at()) }, ..op }
            }
            _ => op,
        }
    }

    /// Whether the call has a cost of its own to count.
    pub(super) fn is_new(&self) -> bool {
        !matches!(self, Self::Call(_))
    }

    /// Makes its key's `answer` that of a repeat, or else leaves a receipt if its batch `is_counted`.
    pub(super) fn complete(
        self,
        keys: &mut impl HeldKeys,
        item: usize,
        answer: Answer,
        is_counted: bool,
    ) -> Answer {
        let ask = *keys.ask(item);
        let asked_at = ask.op.caller_time.unwrap_or(keys.now());
        match (self, ask.id) {
            (Self::Call(first), _) => {
                if is_counted && !ask.dry_run {
                    keys.note_repeat(item);
                }
                return first.repeat(
                    asked_at,
                    answer,
                    &keys.call(item).policy.settings().thresholds,
                );
            }
            _ if !is_counted || ask.dry_run => {}
            (earlier, IdUse::Once(_)) if ask.op.cost > 0 && answer.fits() => {
                if let Self::EndedLease | Self::Refund { replaces: true, .. } = earlier {
                    keys.set_receipt(item, IdSlot::Own, None);
                }
                let undone = if let Self::Refund { undoes: Some((it, _)), .. } = earlier {
                    Some(it)
                } else {
                    None
                };
                let kind = match ask.op.action {
                    Action::Credit { amount: 0.. } => ReceiptKind::CreditAdded,
                    Action::Credit { .. } => ReceiptKind::CreditTaken,
                    _ => undone.map_or(ReceiptKind::Plain, |it| ReceiptKind::UNDOING[it]),
                };
                let crossed = answer.crossed.first().zip(answer.crossed.last());
                let receipt = Receipt {
                    cost: ask.op.cost,
                    decided_at_micros: answer.decided_at.get(),
                    delay_micros: (asked_at + answer.delay - answer.decided_at).get(),
                    lease_id: answer.lease.map_or(0, LeaseId::bits),
                    crossed: crossed.map_or(0, |(lowest, highest)| highest << 16 | lowest),
                    kind: kind.into(),
                };
                keys.set_receipt(item, IdSlot::Own, Some(receipt));
                undone
                    .into_iter()
                    .for_each(|it| keys.set_receipt(item, IdSlot::Refunded(it), None));
            }
            (_, IdUse::Undo(_)) => keys.set_receipt(item, IdSlot::Own, None),
            (_, IdUse::Once(_) | IdUse::None) => {}
        }
        answer
    }
}

impl ReceiptKind {
    /// In the order of [`IdSlot::Refunded`].
    pub const UNDOING: [Self; 2] = [Self::UndidAllow, Self::UndidCharge];
}

impl Receipt {
    pub fn decided_at(self) -> Micros {
        Micros::new(self.decided_at_micros)
    }

    /// The amount, if its call was a credit.
    pub fn credit(self) -> Option<i64> {
        match self.kind() {
            ReceiptKind::CreditAdded => Some(self.cost.cast_signed()),
            ReceiptKind::CreditTaken => Some(self.cost.cast_signed().wrapping_neg()),
            _ => None,
        }
    }

    /// Which of the `calls` with its id a new refund of this `cost` undoes.
    pub fn undone_by(cost: u64, calls: [Option<Self>; 2]) -> Option<(usize, Self)> {
        (0..).zip(calls).find_map(|(place, it)| Some((place, it.filter(|it| it.cost == cost)?)))
    }

    /// Whether the call that this refund undid has been made again, so that another refund is no repeat. One that is
    /// for a time before that call can only be this one, sent again.
    pub fn is_outdated_by(self, calls: [Option<Self>; 2], charged_at: Option<Micros>) -> bool {
        let again =
            ReceiptKind::UNDOING.iter().position(|it| *it == self.kind()).and_then(|it| calls[it]);
        again.is_some_and(|call| charged_at.is_none_or(|it| it >= call.decided_at()))
    }

    /// The answer to a repeat, given one that says how its key stands.
    fn repeat(self, asked_at: Micros, standing: Answer, thresholds: &Thresholds) -> Answer {
        let (decided_at, delay) = (self.decided_at(), Micros::new(self.delay_micros));
        let (all, crossed) = (thresholds.percentages(), self.crossed & 0xffff..=self.crossed >> 16);
        Answer {
            allowed: true,
            reason: None,
            retry_after: None,
            decided_at,
            delay: if delay > Micros::ZERO { decided_at + delay - asked_at } else { Micros::ZERO },
            lease: LeaseId::from_bits(self.lease_id),
            duplicate: true,
            crossed: all.iter().copied().filter(|it| crossed.contains(it)).collect(),
            ..standing
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A release must find the ids that an earlier one stored.
    #[test]
    fn the_digest_never_changes() {
        let digest = IdDigest::new("api", "alice", "order-7", Action::Allow);
        assert_eq!(u128::from_be_bytes(digest.0), 0x43e71dd1_f108d654_3958ff51_6b44140c);
    }
}
