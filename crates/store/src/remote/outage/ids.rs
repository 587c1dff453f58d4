//! Request ids in the store, and what a write-back does to them.
//!
//! A call can land in the store after its caller was denied, and is then taken back. By then a retry may have been
//! allowed on the strength of its id. So an id counts its repeats, and its cost goes only with the last of them.

use std::sync::Arc;

use limiter_core::step::Receipt;
use limiter_core::{LeaseId, Micros};
use prost::Message;

/// What the store holds under a request id.
#[derive(Clone, Copy)]
pub(crate) struct HeldId {
    pub(crate) receipt: Receipt,
    pub(crate) forget_at: Micros,
    pub(crate) repeats: u64,
}

/// The field that follows those of the [`Receipt`] in an id's record.
#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Repeats {
    #[prost(uint64, tag = 15)]
    count: u64,
}

#[derive(Clone)]
pub(crate) struct IdWrite {
    pub(crate) name: Arc<str>,
    pub(crate) change: IdChange,
}

#[derive(Clone, Copy)]
pub(crate) enum IdChange {
    /// A call has been allowed under the id, which is remembered until this time.
    Keep(Receipt, Micros),
    TakeBack(Receipt),
    Forget,
}

impl HeldId {
    pub(crate) fn new(receipt: Receipt, forget_at: Micros) -> Self {
        Self { receipt, forget_at, repeats: 0 }
    }

    pub(crate) fn decode(record: &[u8], forget_at: Micros) -> Option<Self> {
        Some(Self {
            receipt: Receipt::decode(record).ok()?,
            forget_at,
            repeats: Repeats::decode(record).ok()?.count,
        })
    }

    pub(crate) fn encode(self) -> Vec<u8> {
        [self.receipt.encode_to_vec(), Repeats { count: self.repeats }.encode_to_vec()].concat()
    }
}

impl IdChange {
    /// Applies it to what is `held`. Returns the cost that its delta must leave out, since another call accounts for it.
    pub(crate) fn apply(
        self,
        held: &mut Option<HeldId>,
        is_repeat: bool,
        is_held: impl Fn(LeaseId) -> bool,
        now: Micros,
    ) -> u64 {
        let (Self::Keep(receipt, _) | Self::TakeBack(receipt)) = self else {
            *held = None;
            return 0;
        };
        let Some(same) = held.as_mut().filter(|it| it.receipt.lease_id == receipt.lease_id) else {
            // Daemons that could not see each other's calls have each handed out a lease. Each counts, and the first keeps the id.
            let is_taken =
                held.and_then(|it| LeaseId::from_bits(it.receipt.lease_id)).is_some_and(is_held);
            return match self {
                Self::Keep(_, forget_at) if forget_at > now => {
                    *held = if is_taken { *held } else { Some(HeldId::new(receipt, forget_at)) };
                    0
                }
                _ if is_repeat => receipt.cost,
                _ => 0,
            };
        };
        match (self, same.repeats) {
            (Self::Keep(..), repeats) => same.repeats = repeats.saturating_add(1),
            (_, 1..) => same.repeats -= 1,
            (_, 0) => return Self::Forget.apply(held, is_repeat, is_held, now),
        }
        receipt.cost
    }
}
