//! The report for a program.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{notes, tables};
use crate::simulate::{Outcome, Trial};

pub(super) fn report(outcome: &Outcome, top: usize) -> Value {
    let (mut report, remarks) = (about(&outcome.trial, top), &outcome.remarks);
    report["skipped"] = remarks.skipped().into();
    report["late"] = remarks.late.into();
    report["notes"] = notes::notes(outcome).into();
    if let Some(suggestion) = &outcome.suggestion {
        report["suggested"] = suggestion.rule.limit().into();
    }
    if let Some(compared) = &outcome.compared {
        let all = outcome.trial.tally.contrasts(&compared.tally);
        let listed = all.iter().take(top).map(
            |it| json!({ "key": it.key, "denied": it.denied[0], "denied_compared": it.denied[1] }),
        );
        report["compared"] = about(compared, top);
        report["keys_different"] = all.len().into();
        report["most_different"] = listed.collect();
    }
    report
}

fn about(Trial { scenario, tally, .. }: &Trial, top: usize) -> Value {
    let limits = tally.limits.iter().enumerate().map(|(place, it)| {
        json!({ "limit": tables::limit(scenario, place), "requests": it.requests, "denied": it.denied })
    });
    let keys = tally
        .most_denied(top)
        .map(|(key, it)| json!({ "key": key, "requests": it.requests, "denied": it.denied }));
    let periods = tally.timeline.periods().map(|(start, it)| {
        json!({ "start_sec": start.whole_secs(), "allowed": it.allowed(), "denied": it.denied })
    });
    json!({
        "requests": tally.total.requests,
        "allowed": tally.total.allowed(),
        "denied": tally.total.denied,
        "keys": tally.keys(),
        "keys_denied": tally.keys_denied(),
        "limits": limits.collect_vec(),
        "most_denied": keys.collect_vec(),
        "timeline": periods.collect_vec(),
    })
}
