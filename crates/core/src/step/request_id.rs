//! Request ids, which make a call that is sent again count once.
//!
//! A call that counts leaves a [`Receipt`] under its id, in the same atomic step. A later call that
//! finds one is a repeat: it is answered from the receipt, and changes nothing.

use siphasher::sip128::SipHasher13;

use super::{Action, Answer, HeldKeys, Op};
use crate::error::Error;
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
}

/// What is found under a call's id.
pub(super) enum Earlier {
    Nothing,
    /// The call that this one repeats.
    Call(Receipt),
    /// A call whose lease has ended since, so that this one is decided afresh.
    EndedLease,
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
            _ => b'a',
        };
        // With their lengths in front, no two sets of parts make the same bytes.
        let head = [kind, namespace.len() as u8, key.len() as u8, (key.len() >> 8) as u8];
        let bytes = [&head[..], namespace.as_bytes(), key.as_bytes(), id.as_bytes()].concat();
        Self(SipHasher13::new().hash(&bytes).as_u128().to_le_bytes())
    }
}

impl Earlier {
    /// Looks under the id of `item`. It fails if the id was first sent with another cost.
    pub(super) fn find(keys: &mut impl HeldKeys, item: usize) -> Result<Self, Error> {
        let ask = *keys.ask(item);
        let Some(first) = matches!(ask.id, IdUse::Once(_)).then(|| keys.receipt(item)).flatten()
        else {
            return Ok(Self::Nothing);
        };
        // A lease is held if it could be renewed, and a step by itself changes nothing.
        let lease = LeaseId::from_bits(first.lease_id);
        let renewal = Op { action: Action::Renew, lease, ..ask.op };
        if lease.is_some() && keys.step(item, renewal).0.lease.is_none() {
            return Ok(Self::EndedLease);
        }
        Error::same_cost(first.cost, ask.op.cost).map(|()| Self::Call(first))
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
                return first.repeat(asked_at, answer);
            }
            _ if !is_counted || ask.dry_run => {}
            (earlier, IdUse::Once(_)) if ask.op.cost > 0 && answer.fits() => {
                if let Self::EndedLease = earlier {
                    keys.set_receipt(item, None);
                }
                let receipt = Receipt {
                    cost: ask.op.cost,
                    decided_at_micros: answer.decided_at.get(),
                    delay_micros: (asked_at + answer.delay - answer.decided_at).get(),
                    lease_id: answer.lease.map_or(0, LeaseId::bits),
                };
                keys.set_receipt(item, Some(receipt));
            }
            (_, IdUse::Undo(_)) => keys.set_receipt(item, None),
            (_, IdUse::Once(_) | IdUse::None) => {}
        }
        answer
    }
}

impl Receipt {
    /// The answer to a repeat, given one that says how its key stands.
    fn repeat(self, asked_at: Micros, standing: Answer) -> Answer {
        let (decided_at, delay) =
            (Micros::new(self.decided_at_micros), Micros::new(self.delay_micros));
        Answer {
            allowed: true,
            reason: None,
            retry_after: None,
            decided_at,
            delay: if delay > Micros::ZERO { decided_at + delay - asked_at } else { Micros::ZERO },
            lease: LeaseId::from_bits(self.lease_id),
            duplicate: true,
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
