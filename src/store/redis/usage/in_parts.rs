//! An all-or-nothing batch that no one script can decide: its keys lie in several slots of a cluster,
//! or one of its policies is left to `on_store_error`.
//!
//! It is built from ordinary calls: a dry run of the whole batch, then each part as a batch of its
//! own, and refunds or releases if another caller got in between.

use foldhash::HashMap;
use futures_util::future::join_all;
use itertools::Itertools;
use smol_str::SmolStr;

use super::calls::Admitted;
use crate::error::Error;
use crate::policy::Call;
use crate::rule::{OwnOptions, Rule};
use crate::step::{self, Action, Answer, Ask, BatchRole, Decision, IdUse, Op};

/// The places in the batch of each part's calls.
pub(super) type Parts = Vec<Vec<usize>>;

/// The batch's parts, if it has several.
pub(super) fn split(store: &Admitted, calls: &[Call]) -> Option<Parts> {
    let (in_force, is_cluster) = (&store.in_force, store.shared.link.is_cluster());
    let part_of = |&place: &usize| {
        let Call { policy, key, .. } = calls[place];
        let entry = in_force.catalog.policies.get(policy);
        let is_sent =
            entry.is_none_or(|it| in_force.catalog.understands(policy, it.rule_for(key).0));
        is_sent.then_some(if is_cluster { key } else { "" })
    };
    let is_whole = (0..calls.len()).map(|place| part_of(&place)).all_equal();
    (!is_whole).then(|| (0..calls.len()).into_group_map_by(part_of).into_values().collect())
}

/// Runs the batch in a task of its own, so that a caller who hangs up cannot leave it half counted.
pub(super) async fn run(
    Admitted { shared, room, in_force }: Admitted<'_>,
    calls: &[Call<'_>],
    parts: Parts,
    vetoed: bool,
) -> Vec<Result<Answer, Error>> {
    let (owned, in_task) = (calls.iter().map(OwnedCall::of).collect_vec(), shared.clone());
    let task = shared.batches_in_parts.spawn(async move {
        let options = owned.iter().map(OwnedCall::options).collect_vec();
        let calls = owned.iter().zip(&options).map(|(it, options)| it.call(options)).collect_vec();
        try_count_and_undo(&Admitted { shared: &in_task, room, in_force }, &calls, parts, vetoed)
            .await
    });
    task.await.unwrap_or_else(|cause| vec![Err(Error::cut_short(cause)); calls.len()])
}

/// A call that can outlive its caller.
struct OwnedCall {
    /// Its policy, key, tier and request id.
    names: [SmolStr; 4],
    options: Vec<(SmolStr, SmolStr)>,
    own_rule: Option<Rule>,
    ask: Ask,
}

impl OwnedCall {
    fn of(&Call { policy, key, tier, options, id, own_rule, ask }: &Call) -> Self {
        let options = options.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self {
            names: [policy, key, tier, id].map(Into::into),
            options,
            own_rule: own_rule.cloned(),
            ask,
        }
    }

    fn options(&self) -> Vec<(&str, &str)> {
        self.options.iter().map(|(name, value)| (&**name, &**value)).collect()
    }

    fn call<'a>(&'a self, options: &'a [(&'a str, &'a str)]) -> Call<'a> {
        let ([policy, key, tier, id], own_rule) = (&self.names, self.own_rule.as_ref());
        Call { policy, key, tier, options: OwnOptions::Pairs(options), id, own_rule, ask: self.ask }
    }
}

async fn try_count_and_undo(
    store: &Admitted<'_>,
    calls: &[Call<'_>],
    mut parts: Parts,
    vetoed: bool,
) -> Vec<Result<Answer, Error>> {
    let passes = |answers: &[Result<Answer, Error>]| {
        !vetoed && step::passes(answers.iter().map(Result::as_ref))
    };
    // What counts even in a denied batch is counted at once, and so is in no part.
    let dry_run =
        |ask: Ask| Ask { dry_run: ask.dry_run || vetoed || !ask.counts_if_denied(), ..ask };
    let keys = step::by_key(calls.iter().map(|call| &call.ask));
    let trials = keys.iter().map(async |places| {
        let trial =
            places.iter().map(|&place| Call { ask: dry_run(calls[place].ask), ..calls[place] });
        places.iter().zip(store.run_in_one_script(&trial.collect_vec(), false).await)
    });
    let tried = join_all(trials).await.into_iter().flatten().sorted_by_key(|(place, _)| **place);
    let mut answers = tried.map(|(_, answer)| answer).collect_vec();

    let is_settled = |ask: Ask| ask.dry_run || ask.counts_if_denied();
    parts.iter_mut().for_each(|part| part.retain(|&place| !is_settled(calls[place].ask)));
    // A paced slot cannot be given back, so those are taken last.
    let (paced, plain): (Vec<_>, Vec<_>) =
        parts.iter().partition(|part| part.iter().any(|&place| paces(store, &calls[place])));
    let mut counted = vec![false; calls.len()];
    for round in [plain, paced] {
        if !passes(&answers) {
            break;
        }
        let counting = round.iter().map(async |part| {
            let part: Vec<_> = part.iter().map(|&place| within_part(calls[place])).collect();
            store.run_in_one_script(&part, false).await
        });
        for (part, counts) in round.iter().zip(join_all(counting).await) {
            let part_passed = step::passes(counts.iter().map(Result::as_ref));
            for (&place, mut answer) in part.iter().zip(counts) {
                counted[place] =
                    part_passed && answer.as_ref().is_ok_and(|it| it.fits() && !it.duplicate);
                if let (Ok(answer), Ok(tried)) = (&mut answer, &answers[place]) {
                    answer.role = tried.role;
                }
                answers[place] = answer;
            }
        }
    }
    if !passes(&answers) {
        undo(store, calls, &counted, &mut answers).await;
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

/// Gives back what was `counted` and forgets its ids. A refund also lifts any block that its try started.
/// Each item that fitted reports its key as it then stands.
async fn undo(
    store: &Admitted<'_>,
    calls: &[Call<'_>],
    counted: &[bool],
    answers: &mut [Result<Answer, Error>],
) {
    let undoing =
        calls.iter().zip(&*answers).zip(counted).filter_map(|((call, answer), counted)| {
            let Decision { decided_at, lease, .. } = answer.as_ref().ok()?.decision;
            let op = match lease {
                _ if !counted || call.ask.op.cost == 0 || paces(store, call) => call.ask.op.look(),
                Some(_) => Op { action: Action::Release, lease, ..call.ask.op },
                None => {
                    Op { action: Action::Refund { charged_at: Some(decided_at) }, ..call.ask.op }
                }
            };
            let id = if *counted && call.ask.id == IdUse::Once { IdUse::Undo } else { IdUse::None };
            Some(Call { ask: Ask { op, id, ..call.ask }, ..*call })
        });
    let undoing = undoing.collect_vec();
    let standings = store.run_each(&undoing).await;
    // A key stands as its last refund left it.
    let by_key = undoing
        .iter()
        .zip(standings)
        .filter_map(|(call, it)| Some((call.ask.key_number, it.ok()?)));
    let by_key: HashMap<_, _> = by_key.collect();
    for (call, answer) in calls.iter().zip(answers) {
        if let (Ok(answer), Some(standing)) = (answer, by_key.get(&call.ask.key_number))
            && answer.decision.fits()
        {
            answer.decision.stand_as(&standing.decision);
        }
    }
}

fn paces(store: &Admitted<'_>, call: &Call) -> bool {
    store.in_force.rule_for(call).is_ok_and(|rule| rule.paces())
}
