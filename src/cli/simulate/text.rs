//! The report for a terminal.

use itertools::Itertools;

use super::notes;
use super::tables::{self, Table};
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
    let lines = || [headings].into_iter().chain(rows).filter(|cells| !cells.is_empty());
    let width =
        |column: usize| lines().filter_map(|it| it.get(column)).map(|it| it.chars().count()).max();
    let widths = (0..).map_while(width).collect_vec();
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            if numbers.contains(&column) {
                format!("  {cell:>width$}")
            } else {
                format!("  {cell:width$}")
            }
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    format!("{title}\n{}\n", lines().map(line).format("\n"))
}
