//! The report as one page that loads nothing and runs nothing. `maud` escapes all text, and the charts, which are
//! put in as they are, hold none from a log.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::tables::{self, Table};
use super::{charts, notes};
use crate::simulate::Outcome;

const STYLE: &str = include_str!("page.css");
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const NAMED_LOGS: usize = 8;

pub(super) fn page(outcome: &Outcome, logs: &[String], top: usize) -> anyhow::Result<String> {
    let notes = notes::notes(outcome);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Who would have been denied" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Who would have been denied" }
                p.source {
                    (notes::headline(outcome)) ", in " (logs[..logs.len().min(NAMED_LOGS)].join(", "))
                    @if logs.len() > NAMED_LOGS { " and " (logs.len() - NAMED_LOGS) " more" }
                }
                @if let Some(it) = &outcome.suggestion { p.suggestion { (notes::suggestion(it)) } }
                @if !notes.is_empty() { ul.notes { @for note in &notes { li { (note) } } } }
                @for trial in outcome.trials() { (table(&tables::limits(outcome, trial))) }
                div.beside {
                    (table(&tables::totals(outcome)))
                    @for trial in outcome.trials() { (table(&tables::most_denied(outcome, trial, top))) }
                }
                @if let Some(it) = tables::contrasts(outcome, top) { (table(&it)) }
                @for trial in outcome.trials() {
                    h2 { (tables::title("Allowed and denied over time", outcome, trial)) }
                    figure { (PreEscaped(charts::timeline(&trial.tally.timeline)?)) }
                }
                @for curve in &outcome.curves {
                    h2 { "Keys that each " (curve.name) " would deny" }
                    p.source {
                        "Of " (tables::counted(curve.keys, "key")) ", with this as their only limit." br;
                        (tables::limit(&outcome.trial.scenario, curve.place))
                    }
                    div.beside {
                        figure { (PreEscaped(charts::curve(curve, outcome.suggestion.as_ref())?)) }
                        (table(&tables::least(curve)))
                    }
                }
                footer { "Made by limiterd " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    Ok(page.into_string())
}

fn table(Table { title, headings, rows, numbers }: &Table) -> Markup {
    html! {
        section {
            @if !title.is_empty() { h2 { (title) } }
            @if rows.is_empty() { p { "None." } } @else {
                table {
                    @if !headings.is_empty() {
                        tr { @for (column, it) in headings.iter().enumerate() { th.number[numbers.contains(&column)] { (it) } } }
                    }
                    @for row in rows {
                        tr { @for (column, it) in row.iter().enumerate() { td.number[numbers.contains(&column)] { (it) } } }
                    }
                }
            }
        }
    }
}
