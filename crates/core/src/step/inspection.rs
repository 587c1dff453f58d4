//! What an inspection reports beyond an ordinary answer.

use super::{Answer, Inspected, Refusal};
use crate::strategy::{Algorithm, Micros, Moment, Statement};
use crate::tier_name::TierName;

const MAX_LEASES_SHOWN: usize = 100;

/// Completes the `answer` on a key that is `at` this moment. If `time` lies in one of its past periods, the answer
/// becomes that period's.
#[cold]
pub(super) fn complete<A: Algorithm>(
    rule: &A,
    (state, tier): (&A::State, TierName),
    at: Moment,
    time: Micros,
    answer: &mut Answer,
) {
    let leases = rule.leasing().map(|it| it.list(state, at, MAX_LEASES_SHOWN)).unwrap_or_default();
    let mut inspected = Inspected { leases, tier: tier.text(), ..Inspected::default() };
    match rule.billing().map(|it| it.statement(state, at.now, time)) {
        None => {}
        Some(None) => answer.refusal = Some(Refusal::PeriodNotKept),
        Some(Some(Statement { total, is_running, earlier, is_oldest_kept })) => {
            inspected.periods = earlier.into_iter().map(Into::into).collect();
            if !is_running {
                (inspected.tier, inspected.lacks_previous) = (total.tier.text(), is_oldest_kept);
                *answer = Answer {
                    window: total.length,
                    used: total.used,
                    remaining: answer.limit.saturating_sub(total.unpaid()),
                    reset_after: if total.used > 0 { total.end - time } else { Micros::ZERO },
                    available_after: Micros::ZERO,
                    decided_at: time,
                    ..answer.clone()
                };
            }
        }
    }
    answer.inspected = Some(inspected.into());
}
