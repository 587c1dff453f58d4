//! Reading access logs as one run of requests in time order.
//!
//! A file's bytes become lines, a format finds the wanted fields in each, and those make an [`Entry`].
//! A line that cannot be read is counted, and never stops the rest.

mod combined;
mod csv;
mod entry;
mod fields;
mod json;
mod lines;
mod order;
mod remarks;
mod time;

use std::cell::RefCell;
use std::io::Read;

use anyhow::Context;
pub(super) use entry::{Entry, Logged, Tape};
use fields::Found;
pub(crate) use fields::{Field, Places};
use itertools::Itertools;
use limiter_core::strategy::Micros;
use lines::{Line, Lines};
use order::InOrder;
pub(crate) use remarks::Remarks;
use remarks::Unreadable;

use crate::check::Part;

/// A file, or standard input.
pub(crate) struct Input {
    pub(crate) name: String,
    pub(crate) bytes: Box<dyn Read>,
}

pub(crate) enum Format {
    Combined,
    Jsonl(Places),
    Csv { places: Places, delimiter: u8 },
}

pub(crate) struct Logs {
    pub(crate) inputs: Vec<Input>,
    pub(crate) format: Format,
    /// How late a line may be, and still be put in order.
    pub(crate) reorder: Micros,
}

trait Parser {
    /// Puts the values of `line` in `found`. Returns how many bytes of `line.onward` that took, which is more than
    /// its text only if a value has a line break.
    fn parse(&mut self, line: Line, found: &mut Found) -> Result<usize, Unreadable>;
}

/// The entries of one input, in the order of its lines.
struct Entries<'a> {
    name: String,
    lines: Lines,
    parser: Box<dyn Parser>,
    found: Found,
    remarks: &'a RefCell<Remarks>,
}

impl Logs {
    /// Gives `take` each request, with these `parts`. Those of one time come in the order of their inputs.
    pub(super) fn read(
        self,
        parts: &[Part],
        mut take: impl FnMut(&Entry),
    ) -> anyhow::Result<Remarks> {
        let (remarks, mut ordered) = (RefCell::new(Remarks::new(parts)), Vec::new());
        for (place, input) in self.inputs.into_iter().enumerate() {
            let context = format!("cannot read {}", input.name);
            let entries = Entries::open(input, &self.format, parts, &remarks).context(context)?;
            let note_late = || remarks.borrow_mut().late += 1;
            ordered.push(InOrder::new(entries, self.reorder, note_late).map(move |it| (it, place)));
        }
        for (entry, _) in ordered.into_iter().kmerge_by(|a, b| (a.0.time, a.1) < (b.0.time, b.1)) {
            remarks.borrow_mut().read(Logged { entry: &entry, parts });
            take(&entry);
        }
        Ok(remarks.into_inner())
    }
}

impl<'a> Entries<'a> {
    fn open(
        input: Input,
        format: &Format,
        parts: &[Part],
        remarks: &'a RefCell<Remarks>,
    ) -> anyhow::Result<Self> {
        let (mut lines, found) = (Lines::new(input.bytes)?, Found::new(parts));
        let parser: Box<dyn Parser> = match format {
            Format::Combined => Box::new(combined::Combined::new(found.fields())),
            Format::Jsonl(places) => Box::new(json::Json::new(found.fields(), places)),
            Format::Csv { places, delimiter } => {
                Box::new(csv::Csv::new(&mut lines, &found, places, *delimiter)?)
            }
        };
        Ok(Self { name: input.name, lines, parser, found, remarks })
    }
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            self.found.clear();
            let taken =
                self.lines.next()?.and_then(|line| self.parser.parse(line, &mut self.found));
            let number = self.lines.number();
            match taken.map(|bytes| self.lines.pass_over(bytes)).and_then(|()| self.found.entry()) {
                Ok(entry) => return Some(entry),
                Err(reason) => self.remarks.borrow_mut().skip(&self.name, number, reason),
            }
        }
    }
}
