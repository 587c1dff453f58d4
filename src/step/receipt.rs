//! What is remembered of a call that had a request id.

use crate::strategy::{LeaseId, Micros};

/// Its stored form is part of both stored formats: the cost, the time and the delay, and then the 8 bytes
/// of a lease's id if the call acquired one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Receipt {
    pub(super) cost: u64,
    pub(super) decided_at: Micros,
    /// No strategy gives both, and memory holds millions of receipts.
    delay_or_lease: u64,
}

impl Receipt {
    /// The `delay` counts from `decided_at`.
    pub(super) fn new(
        cost: u64,
        decided_at: Micros,
        delay: Micros,
        lease: Option<LeaseId>,
    ) -> Self {
        let delay_or_lease = lease.map_or(delay.get().min(u64::MAX >> 1), LeaseId::bits);
        Self { cost, decided_at, delay_or_lease }
    }

    pub(super) fn delay(self) -> Micros {
        if self.lease().is_some() { Micros::ZERO } else { Micros::new(self.delay_or_lease) }
    }

    pub(super) fn lease(self) -> Option<LeaseId> {
        LeaseId::from_bits(self.delay_or_lease)
    }

    /// Appends the stored form to `out`.
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        // Plain data written to a `Vec` cannot fail.
        _ = postcard::to_io(&(self.cost, self.decided_at, self.delay()), &mut *out);
        out.extend(self.lease().into_iter().flat_map(|lease| lease.bits().to_le_bytes()));
    }

    pub(crate) fn decode(stored: &[u8]) -> Option<Self> {
        let ((cost, decided_at, delay), rest) = postcard::take_from_bytes(stored).ok()?;
        let lease = match rest {
            [] => None,
            bytes => Some(LeaseId::from_bits(u64::from_le_bytes(bytes.try_into().ok()?))?),
        };
        Some(Self::new(cost, decided_at, delay, lease))
    }
}
