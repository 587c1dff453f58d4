//! An all-or-nothing batch whose keys may lie on different nodes of a cluster.
//!
//! No script can span them, so this is built from ordinary calls: a dry run of the whole batch, then
//! one all-or-nothing part for each key, and refunds if another caller got in between.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::Fleet;
use crate::error::Error;
use crate::policy::Call;
use crate::step::{self, Action, Answer, Ask, BatchRole, Op};
use crate::table::Hashed;

pub(super) async fn run(
    fleet: &Fleet,
    calls: &[Call<'_>],
    vetoed: bool,
) -> Vec<Result<Answer, Error>> {
    let passes = |answers: &[Result<Answer, Error>]| {
        !vetoed && step::passes(answers.iter().map(Result::as_ref))
    };
    let dry_run = |call: &Call<'_>| Ask { dry_run: true, ..call.ask.within_limit() };
    let trial: Vec<_> = calls.iter().map(|call| Call { ask: dry_run(call), ..*call }).collect();
    let mut answers = fleet.run_each(&trial.iter().map(Ok).collect::<Vec<_>>()).await;

    let mut parts = BTreeMap::<&str, Vec<usize>>::new();
    for (place, call) in calls.iter().enumerate().filter(|(_, call)| !call.ask.dry_run) {
        parts.entry(call.key).or_default().push(place);
    }
    // A paced slot cannot be given back, so those are taken last.
    let (paced, plain): (Vec<_>, Vec<_>) =
        parts.values().partition(|part| part.iter().any(|&place| paces(fleet, &calls[place])));
    let mut counted = vec![false; calls.len()];
    for round in [plain, paced] {
        if !passes(&answers) {
            break;
        }
        let counting = round.iter().map(async |part| {
            let part: Vec<_> = part.iter().map(|&place| within_part(calls[place])).collect();
            fleet.run_in_one_script(&part, false).await
        });
        for (part, counts) in round.iter().zip(join_all(counting).await) {
            let part_passed = step::passes(counts.iter().map(Result::as_ref));
            for (&place, mut answer) in part.iter().zip(counts) {
                counted[place] = part_passed && answer.as_ref().is_ok_and(|it| it.decision.fits());
                if let (Ok(answer), Ok(tried)) = (&mut answer, &answers[place]) {
                    answer.role = tried.role;
                }
                answers[place] = answer;
            }
        }
    }
    if !passes(&answers) {
        undo(fleet, calls, &counted, &mut answers).await;
    }
    answers
}

/// Whether any one of several items is allowed is for the whole batch to say, not for one part.
fn within_part(mut call: Call) -> Call {
    if call.ask.role == BatchRole::Alternative {
        call.ask.role = BatchRole::Ignored;
    }
    call
}

/// Refunds what was `counted`, and has each item that fitted report its key as it then stands.
async fn undo(
    fleet: &Fleet,
    calls: &[Call<'_>],
    counted: &[bool],
    answers: &mut [Result<Answer, Error>],
) {
    let undoing = calls.iter().zip(&*answers).zip(counted).map(|((call, answer), counted)| {
        let refund = Action::Refund { charged_at: Some(answer.clone()?.decision.decided_at) };
        let op = match *counted && !paces(fleet, call) {
            true => Op { action: refund, ..call.ask.op },
            false => call.ask.op.look(),
        };
        Ok(Call { ask: Ask { op, ..call.ask }, ..*call })
    });
    let undoing: Vec<Result<Call, Error>> = undoing.collect();
    let undoing: Vec<_> = undoing.iter().map(|it| it.as_ref().map_err(Error::clone)).collect();
    let standings = fleet.run_each(&undoing).await;
    for (answer, standing) in answers.iter_mut().zip(standings) {
        if let (Ok(answer), Ok(standing)) = (answer, standing)
            && answer.decision.fits()
        {
            answer.decision.stand_as(&standing.decision);
        }
    }
}

fn paces(fleet: &Fleet, call: &Call) -> bool {
    let in_force = fleet.shared.limiter.memory.in_force();
    let picked =
        in_force.get(call.policy).and_then(|it| it.entry.pick(call, Hashed::new(call.key)));
    picked.is_ok_and(|picked| picked.rule.paces())
}
