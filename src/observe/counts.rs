//! One policy's decisions, counted by the labels that the metrics show.

use itertools::iproduct;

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

/// A new [`Reason`] does not compile until it has an arm here, and that arm until it has a label.
fn place_of(reason: Option<Reason>) -> usize {
    const fn labelled(place: usize) -> usize {
        assert!(place < REASON_LABELS.len());
        place
    }
    match reason {
        None => const { labelled(0) },
        Some(Reason::OverLimit) => const { labelled(1) },
        Some(Reason::CostExceedsLimit) => const { labelled(2) },
        Some(Reason::BatchDenied) => const { labelled(3) },
        Some(Reason::MemoryFull) => const { labelled(4) },
        Some(Reason::StoreDown) => const { labelled(5) },
        Some(Reason::Overloaded) => const { labelled(6) },
        Some(Reason::Blocked) => const { labelled(7) },
    }
}

pub(super) fn reason_label(reason: Option<Reason>) -> &'static str {
    REASON_LABELS[place_of(reason)]
}

#[derive(Clone, Default)]
pub(super) struct Counts {
    /// By whether it was a shadow, and then by whether it was allowed.
    decisions: [[ByReason; 2]; 2],
    /// Whether the policy is a shadow, if it is in force.
    pub(super) is_shadow: Option<bool>,
    pub(super) degraded: u64,
    pub(super) exempt: u64,
    pub(super) duplicates: u64,
    pub(super) unknown_tiers: u64,
}

impl Counts {
    pub(super) fn add(&mut self, answer: &Answer) {
        let by_reason =
            &mut self.decisions[usize::from(answer.shadow)][usize::from(answer.allowed)];
        by_reason[place_of(answer.reason)] += 1;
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

    /// The `allowed` label, the `reason` label and the count, of the shadow decisions or the others. Only
    /// the two usual outcomes are given at zero, since all would be 32 series for each policy.
    pub(super) fn series(
        &self,
        shadow: bool,
    ) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        let usual = [(true, place_of(None)), (shadow, place_of(Some(Reason::OverLimit)))];
        let is_usual = move |outcome| self.is_shadow == Some(shadow) && usual.contains(&outcome);
        iproduct!([false, true], 0..REASON_LABELS.len()).filter_map(move |(allowed, place)| {
            let count = self.decisions[usize::from(shadow)][usize::from(allowed)][place];
            let labels = (if allowed { "true" } else { "false" }, REASON_LABELS[place]);
            (count > 0 || is_usual((allowed, place))).then_some((labels.0, labels.1, count))
        })
    }
}
