//! An all-or-nothing batch whose keys may lie on different nodes of a cluster.
//!
//! No script can span them. So the batch is tried without counting, then counted key by key, and
//! refunded if another caller got in between.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::Fleet;
use super::job::Kind;
use crate::limiter::{Action, Call, Need, Outcome, batch};

pub(super) async fn run(fleet: &Fleet, calls: &[Call<'_>], spoilt: bool) -> Vec<Outcome> {
    let trial =
        calls.iter().map(|call| Ok(Call { action: batch::probe(call, Action::DryRun), ..*call }));
    let mut outcomes = fleet.run_each(trial).await;
    let mut counted = vec![false; calls.len()];

    let mut parts = BTreeMap::<&str, Vec<usize>>::new();
    for (place, call) in calls.iter().enumerate().filter(|(_, it)| it.action != Action::DryRun) {
        parts.entry(call.key).or_default().push(place);
    }
    // A paced slot cannot be given back, so those are taken last.
    let (paced, plain): (Vec<_>, Vec<_>) =
        parts.values().partition(|part| part.iter().any(|&place| fleet.paces(&calls[place])));
    for round in [plain, paced] {
        if spoilt || !batch::passes(calls, &outcomes) {
            break;
        }
        let answers = join_all(round.iter().map(|part| {
            // Whether any one of several fits is for the whole batch to say.
            let alone =
                |call: Call<'_>| if call.need == Need::Fit { Need::Fit } else { Need::Nothing };
            let part =
                part.iter().map(|&place| Ok(Call { need: alone(calls[place]), ..calls[place] }));
            fleet.submit(part, Kind::AllOrNothing { spoilt: false })
        }));
        for (part, answers) in round.iter().zip(answers.await) {
            let allowed = |outcome: &Outcome| outcome.as_ref().is_ok_and(|it| it.allowed);
            let committed = part
                .iter()
                .zip(&answers)
                .all(|(&at, it)| calls[at].need != Need::Fit || allowed(it));
            for (&place, outcome) in part.iter().zip(answers) {
                counted[place] = committed && outcome.as_ref().is_ok_and(|it| it.fits());
                outcomes[place] = outcome;
            }
        }
    }
    if !spoilt && batch::passes(calls, &outcomes) {
        return outcomes;
    }

    let undo = calls.iter().zip(&outcomes).zip(counted).map(|((call, outcome), counted)| {
        let charged_at = Some(outcome.clone()?.decided_at);
        Ok(match counted && !fleet.paces(call) {
            true => Call { action: Action::Refund { charged_at }, ..*call },
            false => Call { action: Action::DryRun, cost: 0, ..*call },
        })
    });
    let standings = fleet.run_each(undo).await;
    for (outcome, standing) in outcomes.iter_mut().zip(standings) {
        if let Some(decision) = outcome.as_mut().ok().filter(|decision| decision.allowed) {
            batch::withdraw(decision, standing.ok());
        }
    }
    outcomes
}
