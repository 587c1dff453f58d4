//! The report for a terminal.

use itertools::Itertools;

use super::notes;
use super::tables::{self, Table};
use crate::cli::columns::lined_up;
use crate::simulate::Outcome;

pub(super) fn report(outcome: &Outcome, top: usize) -> String {
    let tables = (outcome.trials().map(|it| tables::limits(outcome, it)))
        .chain([tables::totals(outcome)])
        .chain(outcome.trials().map(|it| tables::most_denied(outcome, it, top)))
        .chain(tables::contrasts(outcome, top))
        .chain([tables::timeline(outcome)]);
    let notes = notes::notes(outcome).iter().map(|note| format!("Note: {note}\n")).join("");
    let paragraphs = [notes::headline(outcome) + "\n"]
        .into_iter()
        .chain(tables.map(|table| laid_out(&table)))
        .chain([notes])
        .chain(
            outcome.suggestion.iter().map(|it| format!("Suggested: {}\n", notes::suggestion(it))),
        );
    paragraphs.filter(|it| !it.is_empty()).join("\n")
}

fn laid_out(Table { title, headings, rows, numbers }: &Table) -> String {
    if rows.is_empty() {
        return format!("{title}\n  none\n");
    }
    let lines = [headings].into_iter().chain(rows).filter(|cells| !cells.is_empty()).collect_vec();
    format!("{title}\n{}\n", lined_up(&lines, numbers, "  "))
}
