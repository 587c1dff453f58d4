//! One policy's decisions, counted by the labels that the metrics show.

use std::collections::BTreeMap;

use limiter_core::{Answer, Reason};

use super::Verdicts;

#[derive(Clone, Default)]
pub(super) struct Counts {
    /// By whether it was a shadow, whether it was allowed, and its reason.
    decisions: BTreeMap<(bool, bool, Option<Reason>), u64>,
    pub(super) degraded: u64,
    pub(super) exempt: u64,
    pub(super) duplicates: u64,
    pub(super) unknown_tiers: u64,
    pub(super) back_offs: u64,
    pub(super) this_minute: Verdicts,
}

pub(super) fn reason_label(reason: Option<Reason>) -> &'static str {
    reason.map_or("none", Reason::name)
}

impl Counts {
    /// The two usual outcomes at zero, so that the first of each shows as a rise. All outcomes would be 36
    /// series for each policy.
    pub(super) fn starting(is_shadow: bool) -> Self {
        let usual = [(is_shadow, true, None), (is_shadow, is_shadow, Some(Reason::OverLimit))];
        Self { decisions: usual.map(|outcome| (outcome, 0)).into(), ..Self::default() }
    }

    pub(super) fn add(&mut self, answer: &Answer) {
        *self.decisions.entry((answer.shadow, answer.allowed, answer.reason)).or_default() += 1;
        self.degraded += u64::from(answer.degraded);
        self.exempt += u64::from(answer.exempt);
        self.this_minute.count(answer);
        self.add_call(answer);
    }

    /// Adds what a charge or a refund has in common with a decision.
    pub(super) fn add_call(&mut self, answer: &Answer) {
        self.duplicates += u64::from(answer.duplicate);
        self.unknown_tiers += u64::from(answer.has_unknown_tier);
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other
            .decisions
            .iter()
            .for_each(|(outcome, count)| *self.decisions.entry(*outcome).or_default() += count);
        self.degraded += other.degraded;
        self.exempt += other.exempt;
        self.duplicates += other.duplicates;
        self.unknown_tiers += other.unknown_tiers;
        self.back_offs += other.back_offs;
    }

    /// The `allowed` label, the `reason` label and the count, of the shadow decisions or the others.
    pub(super) fn series(
        &self,
        shadow: bool,
    ) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        let wanted = self.decisions.iter().filter(move |((is_shadow, ..), _)| *is_shadow == shadow);
        wanted.map(|(&(_, allowed, reason), count)| {
            (if allowed { "true" } else { "false" }, reason_label(reason), *count)
        })
    }
}
