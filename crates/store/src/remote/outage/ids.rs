//! Request ids in the store, and what a write-back does to them.
//!
//! A call can land in the store after its caller was denied, and is then taken back. By then a retry may have been
//! allowed on the strength of its id. So an id counts its repeats, and its cost goes only with the last of them.

use std::sync::Arc;

use limiter_core::step::{Receipt, ReceiptKind};
use limiter_core::{LeaseId, Micros};
use prost::Message;

use super::{Change, Delta};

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
    /// The id is that of a call which its delta's refund could undo, with what was removed if it did. There are two of
    /// these, after the refund's own.
    Refunded(Option<HeldId>),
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

/// Applies the ids of `delta` to what is `held` under each. Returns the cost that it must leave out, since other calls
/// account for that.
pub(crate) fn apply_ids(
    delta: &Delta,
    held: &mut [Option<HeldId>],
    is_held: impl Fn(LeaseId) -> bool,
    now: Micros,
) -> u64 {
    let apply = |change: IdChange, held: &mut _| change.apply(held, delta.is_repeat, &is_held, now);
    let mut changes: Vec<_> = delta.ids.iter().map(|it| it.change).collect();
    match (&mut changes[..], &mut *held) {
        // The store may know of calls that the daemon did not, so it is decided again what the refund undoes.
        ([IdChange::Keep(receipt, _), IdChange::Refunded(_), _], [own, calls @ ..]) => {
            let receipts = [0, 1].map(|it| calls[it].map(|it| it.receipt));
            let charged_at = if let Change::Refund { charged_at, .. } = delta.change {
                charged_at
            } else {
                None
            };
            own.take_if(|it| it.receipt.is_outdated_by(receipts, charged_at));
            if let Some((place, _)) =
                Receipt::undone_by(receipt.cost, receipts).filter(|_| own.is_none())
            {
                (calls[place], receipt.kind) = (None, ReceiptKind::UNDOING[place].into());
            }
        }
        (
            [IdChange::TakeBack(_), IdChange::Refunded(allow), IdChange::Refunded(charge)],
            [own, calls @ ..],
        ) if own.is_some_and(|it| it.repeats == 0) => {
            calls
                .iter_mut()
                .zip([allow, charge])
                .for_each(|(held, undone)| *held = held.or(*undone));
        }
        _ => {}
    }
    changes
        .into_iter()
        .zip(held)
        .map(|(change, held)| apply(change, held))
        .fold(0, u64::saturating_add)
}

impl IdChange {
    fn apply(
        self,
        held: &mut Option<HeldId>,
        is_repeat: bool,
        is_held: impl Fn(LeaseId) -> bool,
        now: Micros,
    ) -> u64 {
        let (Self::Keep(receipt, _) | Self::TakeBack(receipt)) = self else {
            held.take_if(|_| matches!(self, Self::Forget));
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
