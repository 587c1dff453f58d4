//! What an exchange is about, for the checks and for the trace.

use itertools::Itertools;

use crate::remote::engine::Exchange;
use crate::remote::outage::Change;
use crate::remote::{Exchanged, Job, Outcome, TurnResult};

/// Each user's key that an exchange has work on, with the most by which that can change its usage.
pub(super) type Costs = Vec<(String, u64)>;

fn jobs_of(exchange: &Exchange) -> impl Iterator<Item = (&str, &Job)> {
    let jobs = exchange.attempts.iter().flat_map(|it| &it.assumed.group.jobs);
    jobs.map(|job| (job.items[0].usage.name.split(' ').next().unwrap(), job))
}

pub(super) fn costs_of(exchange: &Exchange) -> Costs {
    let costs = jobs_of(exchange).flat_map(|(key, job)| {
        let deltas = job.deltas().into_iter().flatten().map(move |it| match it.change {
            Change::Refund { cost, .. }
            | Change::CancelCharge { cost }
            | Change::Return { cost } => (key.into(), cost),
            Change::Credit { amount } => (key.into(), amount.unsigned_abs()),
            _ => (key.into(), it.cost()),
        });
        job.calls().iter().map(|it| (it.key.to_string(), it.ask.op.cost)).chain(deltas)
    });
    costs.collect()
}

pub(super) fn describe(exchange: &Exchange) -> String {
    let mut jobs = jobs_of(exchange).map(|(key, job)| match job.deltas() {
        Some(deltas) => {
            format!("{key}: {:?}", deltas.iter().map(|it| (&it.change, it.ids.len())).format(", "))
        }
        None => format!(
            "{key}: {:?}",
            job.calls().iter().map(|it| (it.ask.op.action, it.ask.op.cost)).format(", ")
        ),
    });
    format!("{:?}; {}", exchange.turn, jobs.join("; "))
}

pub(super) fn describe_result(exchanged: &Exchanged) -> String {
    let name = |outcome: &Outcome| match outcome {
        Outcome::Confirmed => "confirmed",
        Outcome::Lost { .. } => "lost",
        Outcome::Stepped { .. } => "stepped",
        Outcome::Refused { .. } => "refused",
    };
    match &exchanged.result {
        TurnResult::Ran(report) => format!(
            "recorded as {}; {}",
            report.number,
            report.outcomes.iter().map(name).join(", ")
        ),
        TurnResult::OutOfTurn(record) => {
            format!("out of turn, at {:?}", record.as_ref().map(|it| it.number))
        }
    }
}
