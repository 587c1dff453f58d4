//! The tables of a report, for the terminal and the page alike.

use std::ops::Range;

use indicatif::HumanCount;
use itertools::Itertools;
use jiff::Timestamp;
use limiter_core::strategy::Micros;

use crate::cli::wait::Wait;
use crate::simulate::{Curve, Outcome, Scenario, Tally, Trial};

const TIMELINE_ROWS: u64 = 24;
const BAR_WIDTH: u64 = 40;

pub(super) struct Table {
    pub(super) title: String,
    pub(super) headings: Vec<String>,
    /// Keys are in quotes, with anything escaped that a terminal or a browser would act on.
    pub(super) rows: Vec<Vec<String>>,
    /// The columns that are set to the right.
    pub(super) numbers: Range<usize>,
}

pub(super) fn totals(outcome: &Outcome) -> Table {
    let row = |name: &str, figures: fn(&Tally) -> (u64, Option<u64>)| {
        let cells = outcome.trials().map(|it| figures(&it.tally)).flat_map(|(part, whole)| {
            [number(part), whole.map(|whole| share(part, whole)).unwrap_or_default()]
        });
        [name.into()].into_iter().chain(cells).collect()
    };
    let names = outcome
        .compared
        .iter()
        .flat_map(|_| outcome.trials())
        .flat_map(|it| [it.scenario.name.clone(), String::new()]);
    Table {
        title: "Totals".into(),
        headings: outcome.compared.iter().map(|_| String::new()).chain(names).collect(),
        rows: vec![
            row("allowed", |it| (it.total.allowed(), Some(it.total.requests))),
            row("denied", |it| (it.total.denied, Some(it.total.requests))),
            row("keys", |it| (it.keys(), None)),
            row("keys denied", |it| (it.keys_denied(), Some(it.keys()))),
        ],
        numbers: 1..usize::MAX,
    }
}

pub(super) fn limits(outcome: &Outcome, trial: &Trial) -> Table {
    let rows = trial.tally.limits.iter().enumerate();
    let rows = rows.map(|(place, it)| {
        vec![number(it.denied), number(it.requests), limit(&trial.scenario, place)]
    });
    counts(title("Limits", outcome, trial), ["denied", "requests", "limit"], rows)
}

pub(super) fn most_denied(outcome: &Outcome, trial: &Trial, top: usize) -> Table {
    let rows = trial.tally.most_denied(top);
    let rows =
        rows.map(|(key, it)| vec![number(it.denied), number(it.requests), format!("{key:?}")]);
    counts(title("Most denied keys", outcome, trial), ["denied", "requests", "key"], rows)
}

pub(super) fn contrasts(Outcome { trial, compared, .. }: &Outcome, top: usize) -> Option<Table> {
    let (other, all) = compared.as_ref().map(|it| (it, trial.tally.contrasts(&it.tally)))?;
    let rows = all
        .iter()
        .take(top)
        .map(|it| vec![number(it.denied[0]), number(it.denied[1]), format!("{:?}", it.key)]);
    let only_under =
        |side: usize| number(all.iter().filter(|it| it.denied[1 - side] == 0).count() as u64);
    let title = format!(
        "Denials of the {} that fared differently: {} denied only under the first, {} only under the second",
        counted(all.len() as u64, "key"),
        only_under(0),
        only_under(1)
    );
    Some(counts(title, [&trial.scenario.name, &other.scenario.name, "key"], rows))
}

/// Requests over time. The bars are for the first scenario, with `#` for what that denied.
pub(super) fn timeline(outcome: &Outcome) -> Table {
    let (main, compared) =
        (outcome.trial.tally.timeline.within(TIMELINE_ROWS), outcome.compared.as_ref());
    let other = compared.map(|it| it.tally.timeline.within(TIMELINE_ROWS));
    let mut others = other.iter().flat_map(|it| it.periods());
    let busiest = main.periods().map(|(_, it)| it.requests).max().unwrap_or(0).max(1);
    let length = |count: u64| (count * BAR_WIDTH).div_ceil(busiest) as usize;
    let rows = main.periods().map(|(start, it)| {
        let bar =
            "-".repeat(length(it.requests) - length(it.denied)) + &"#".repeat(length(it.denied));
        let counts =
            [it.requests, it.denied].into_iter().chain(others.next().map(|(_, it)| it.denied));
        [time(start)].into_iter().chain(counts.map(number)).chain([bar]).collect()
    });
    let denied =
        outcome.trials().map(|it| if compared.is_some() { &*it.scenario.name } else { "denied" });
    let headings = ["from", "requests"].into_iter().chain(denied).map(String::from).collect_vec();
    let title = format!("Each {}, with # for denied", Wait(main.width().into()));
    Table { title, numbers: 1..headings.len(), headings, rows: rows.collect() }
}

pub(super) fn least(curve: &Curve) -> Table {
    let rows = curve
        .least
        .iter()
        .map(|(spared, it)| vec![spared.to_string(), it.map_or("none".into(), number)]);
    let headings = vec!["keys never denied".into(), format!("least {}", curve.name)];
    Table { title: String::new(), headings, rows: rows.collect(), numbers: 0..2 }
}

/// Two columns of numbers, and what they are about.
fn counts(title: String, headings: [&str; 3], rows: impl Iterator<Item = Vec<String>>) -> Table {
    Table {
        title,
        headings: headings.map(String::from).into(),
        rows: rows.collect(),
        numbers: 0..2,
    }
}

pub(super) fn title(subject: &str, outcome: &Outcome, trial: &Trial) -> String {
    match outcome.compared {
        Some(_) => format!("{subject} under {}", trial.scenario.name),
        None => subject.into(),
    }
}

/// The limit at this `place` in the scenario's check, and its policy.
pub(super) fn limit(scenario: &Scenario, place: usize) -> String {
    scenario
        .limits()
        .nth(place)
        .map(|(limit, file)| format!("{limit}, {}", file.policy))
        .unwrap_or_default()
}

pub(super) fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

pub(super) fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A percentage that never rounds to none or to all.
pub(super) fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 => "0%".into(),
        _ if part == whole => "100%".into(),
        ..0.01 => "<0.01%".into(),
        99.99.. => ">99.99%".into(),
        percent => format!("{percent:.2}%"),
    }
}

pub(super) fn time(time: Micros) -> String {
    time_as("%Y-%m-%d %H:%M:%S", time)
}

/// The `time` in UTC, in this `format`.
pub(super) fn time_as(format: &str, time: Micros) -> String {
    Timestamp::from_microsecond(time.get() as i64)
        .map(|it| it.strftime(format).to_string())
        .unwrap_or_default()
}
