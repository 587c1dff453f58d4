//! One policy's decisions, counted by the labels that the metrics show.

use crate::step::{Answer, Reason};

const REASON_LABELS: &[&str] = &[
    "none",
    "over_limit",
    "cost_exceeds_limit",
    "batch_denied",
    "memory_full",
    "store_down",
    "overloaded",
    "blocked",
];

type ByReason = [u64; REASON_LABELS.len()];

/// A new [`Reason`] does not compile until it has an arm here. Its arm does not compile until it has a
/// label, since the compiler checks a constant index against the array's length.
#[forbid(unconditional_panic)]
fn count_of(counts: &mut ByReason, reason: Option<Reason>) -> &mut u64 {
    match reason {
        None => &mut counts[0],
        Some(Reason::OverLimit) => &mut counts[1],
        Some(Reason::CostExceedsLimit) => &mut counts[2],
        Some(Reason::BatchDenied) => &mut counts[3],
        Some(Reason::MemoryFull) => &mut counts[4],
        Some(Reason::StoreDown) => &mut counts[5],
        Some(Reason::Overloaded) => &mut counts[6],
        Some(Reason::Blocked) => &mut counts[7],
    }
}

#[derive(Clone, Default)]
pub(super) struct Counts {
    /// By whether it was a shadow, and then by whether it was allowed.
    decisions: [[ByReason; 2]; 2],
    pub(super) degraded: u64,
    pub(super) exempt: u64,
    pub(super) duplicates: u64,
    pub(super) unknown_tiers: u64,
}

impl Counts {
    pub(super) fn add(&mut self, answer: &Answer) {
        let by_reason =
            &mut self.decisions[usize::from(answer.shadow)][usize::from(answer.allowed)];
        *count_of(by_reason, answer.reason) += 1;
        self.degraded += u64::from(answer.degraded);
        self.exempt += u64::from(answer.exempt);
        self.add_call(answer);
    }

    /// Adds what a charge or a refund has in common with a decision.
    pub(super) fn add_call(&mut self, answer: &Answer) {
        self.duplicates += u64::from(answer.duplicate);
        self.unknown_tiers += u64::from(answer.has_unknown_tier);
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        let sums = self.decisions.iter_mut().flatten().flatten();
        sums.zip(other.decisions.iter().flatten().flatten()).for_each(|(sum, count)| *sum += count);
        self.degraded += other.degraded;
        self.exempt += other.exempt;
        self.duplicates += other.duplicates;
        self.unknown_tiers += other.unknown_tiers;
    }

    /// The `allowed` label, the `reason` label and the count, of the shadow decisions or the others.
    pub(super) fn series(
        &self,
        shadow: bool,
    ) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        let by_verdict = ["false", "true"].into_iter().zip(self.decisions[usize::from(shadow)]);
        by_verdict.flat_map(|(allowed, counts)| {
            REASON_LABELS.iter().zip(counts).map(move |(reason, count)| (allowed, *reason, count))
        })
    }
}
