//! Lining up a table's cells for a terminal.

use std::ops::Range;

use itertools::Itertools;

/// Each row as a line that starts with `indent`. The columns in `numbers` are set to the right.
pub(super) fn lined_up(rows: &[&Vec<String>], numbers: &Range<usize>, indent: &str) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|it| it.get(column)).map(|it| it.chars().count()).max()
    };
    let widths = (0..).map_while(width).collect_vec();
    let line = |cells: &&Vec<String>| {
        let cells = cells.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            if numbers.contains(&column) {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        format!("{indent}{}", cells.format("  ")).trim_end().to_owned()
    };
    rows.iter().map(line).join("\n")
}
