//! CSV with a header. Each record starts afresh, so that a stray quote costs its own line and no other.

use anyhow::ensure;
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use itertools::Itertools;
use limiter_core::text::Quoted;
use memchr::memchr_iter;

use super::fields::column_of;
use super::lines::MAX_LINE;
use super::{Field, Found, Line, Lines, Parser, Places, Unreadable};

const SHOWN_COLUMNS: usize = 30;

pub(super) struct Csv {
    record: Record,
    /// The header's count of columns.
    width: usize,
    /// For each slot, its column.
    columns: Vec<Option<usize>>,
}

/// The latest record's values, end to end. There is room for any line's.
struct Record {
    reader: Reader,
    values: Vec<u8>,
    ends: Vec<usize>,
}

impl Csv {
    /// Reads the header, which must have each column that every line needs.
    pub(super) fn new(
        lines: &mut Lines,
        found: &Found,
        places: &Places,
        delimiter: u8,
    ) -> anyhow::Result<Self> {
        let mut record = Record {
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            values: vec![0; MAX_LINE + 2],
            ends: vec![0; MAX_LINE + 2],
        };
        // An empty file is no fault, as a log that has just been rotated is one.
        let Some(first) = lines.next() else {
            return Ok(Self { record, width: 0, columns: Vec::new() });
        };
        let (width, _) = first.and_then(|line| record.split(line.text))?;
        let header = (0..width)
            .map(|it| String::from_utf8_lossy(record.value(it).trim_ascii()))
            .collect_vec();
        let column = |field: &Field| column_of(&places.names(field), &header);
        for (slot, field) in
            found.fields().iter().enumerate().filter(|(_, it)| column(it).is_none())
        {
            let can_do_without = !found.is_required(slot)
                || field.is_in_request() && column(&Field::Request).is_some();
            ensure!(
                can_do_without && places.given(field).is_none(),
                "its first line must name a column for {field}, and names {}; {}",
                header.iter().take(SHOWN_COLUMNS).map(|it| Quoted(it)).format(", "),
                match width {
                    1 => "is --delimiter right?".into(),
                    _ => format!("say which with --field {field}=COLUMN"),
                }
            );
        }
        let columns = found.fields().iter().map(column).collect();
        Ok(Self { record, width, columns })
    }
}

impl Parser for Csv {
    fn parse(&mut self, line: Line, found: &mut Found) -> Result<usize, Unreadable> {
        let (width, taken) = self.record.split(line.onward)?;
        // A value may hold a line break. But unless the columns and the quotes then come out right, it was a stray quote.
        let is_sound = || {
            width == self.width
                && memchr_iter(b'"', &line.onward[..taken]).count().is_multiple_of(2)
        };
        if taken > line.text.len() + 1 && !is_sound() {
            return Err(Unreadable::OpenQuote);
        }
        if width < self.width {
            return Err(Unreadable::FewColumns);
        }
        for (slot, column) in self.columns.iter().enumerate() {
            found.slot(slot).extend_from_slice(column.map_or(&[], |it| self.record.value(it)));
        }
        Ok(taken)
    }
}

impl Record {
    /// Reads the record that `text` starts with. Returns its count of values, and of bytes.
    fn split(&mut self, text: &[u8]) -> Result<(usize, usize), Unreadable> {
        self.reader.reset();
        let (mut written, mut width, mut taken) = (0, 0, None);
        // The last line may have no line break of its own.
        for piece in [text, b"\n"] {
            let (result, read, bytes, ends) = self.reader.read_record(
                piece,
                &mut self.values[written..],
                &mut self.ends[width..],
            );
            (written, width) = (written + bytes, width + ends);
            let taken = *taken.get_or_insert(read);
            if result == ReadRecordResult::Record {
                return Ok((width, taken));
            }
        }
        Err(Unreadable::OpenQuote)
    }

    fn value(&self, column: usize) -> &[u8] {
        let start = column.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.values[start..self.ends[column]]
    }
}
