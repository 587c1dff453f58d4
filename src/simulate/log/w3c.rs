//! The W3C's extended format, as IIS and CloudFront write it. A `#Fields` line names the columns of the lines after it.

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::fields::column_of;
use super::{Field, Found, Line, Parser, Places, Unreadable};
use crate::check::Part;

pub(super) struct W3c {
    /// For each slot, the names that its column may have.
    names: Vec<Vec<String>>,
    layout: Option<Layout>,
}

struct Layout {
    width: usize,
    /// The day has a column apart from the time.
    date: Option<usize>,
    /// For each slot, its column.
    columns: Vec<Option<usize>>,
}

impl W3c {
    pub(super) fn new(found: &Found, places: &Places) -> Self {
        Self { names: found.fields().iter().map(|it| places.names(it)).collect(), layout: None }
    }
}

impl Parser for W3c {
    fn takes_directive(&mut self, line: &[u8]) -> bool {
        let Some(directive) = line.trim_ascii().strip_prefix(b"#") else { return false };
        if let Some(header) =
            String::from_utf8_lossy(directive).to_ascii_lowercase().strip_prefix("fields:")
        {
            let header: Vec<_> = header.split_whitespace().collect();
            let columns: Vec<_> = self.names.iter().map(|it| column_of(it, &header)).collect();
            let date = column_of(&["date"], &header)
                .filter(|_| columns[0] == column_of(&["time"], &header));
            self.layout = Some(Layout { width: header.len(), date, columns });
        }
        true
    }

    fn parse(&mut self, line: Line, found: &mut Found) -> Result<usize, Unreadable> {
        let Layout { width, date, columns } = self.layout.as_ref().ok_or(Unreadable::NoFields)?;
        let (text, has_tabs) = (line.text.trim_ascii(), line.text.trim_ascii().contains(&b'\t'));
        let values: SmallVec<[_; 40]> =
            text.split(|byte| *byte == if has_tabs { b'\t' } else { b' ' }).collect();
        if values.len() != *width {
            return Err(Unreadable::NotIn("its #Fields line's"));
        }
        found.slot(0).extend(date.iter().flat_map(|it| values[*it].iter().chain(b" ")));
        for (slot, column) in columns.iter().enumerate() {
            let value = column.map_or(&[][..], |it| values[it]);
            // CloudFront writes a header's spaces as `%20`, and IIS as `+`.
            match (
                matches!(found.fields()[slot], Field::Part(Part::Header(_) | Part::Ip)),
                has_tabs,
            ) {
                (true, true) => found.slot(slot).extend(percent_decode(value)),
                (true, false) => found
                    .slot(slot)
                    .extend(value.iter().map(|it| if *it == b'+' { b' ' } else { *it })),
                (false, _) => found.slot(slot).extend_from_slice(value),
            }
        }
        Ok(line.text.len())
    }
}
