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
mod proxies;
mod remarks;
mod time;
mod w3c;

use std::cell::RefCell;
use std::io::Read;

use anyhow::{Context, bail};
pub(super) use entry::{Entry, Logged, Tape};
use fields::Found;
pub(crate) use fields::{Field, Places};
use itertools::Itertools;
use jiff::tz::TimeZone;
use limiter_core::strategy::Micros;
use lines::{Line, Lines};
use order::InOrder;
pub(crate) use proxies::ProxyFormat;
pub(crate) use remarks::Remarks;
use remarks::Unreadable;
use time::Times;

use crate::check::Part;

/// A file, or standard input.
pub(crate) struct Input {
    pub(crate) name: String,
    pub(crate) bytes: Box<dyn Read>,
}

pub(crate) enum Format {
    Combined,
    Jsonl,
    Csv { delimiter: u8 },
    W3c,
    Proxy(ProxyFormat),
}

pub(crate) struct Logs {
    pub(crate) inputs: Vec<Input>,
    pub(crate) format: Format,
    pub(crate) places: Places,
    pub(crate) zone: Zone,
    /// How late a line may be, and still be put in order.
    pub(crate) reorder: Micros,
}

/// The zone of the times that have no offset.
pub(crate) enum Zone {
    Known(TimeZone),
    /// The format never has an offset, so a first look at such a log should not need a flag.
    AssumedUtc,
    Unknown,
}

/// A line as Docker's `json-file` driver keeps it.
#[derive(serde::Deserialize)]
struct DockerLine {
    log: String,
}

trait Parser {
    /// Whether `line` is about the log itself, and no request.
    fn takes_directive(&mut self, _line: &[u8]) -> bool {
        false
    }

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
        mut self,
        parts: &[Part],
        mut take: impl FnMut(&Entry),
    ) -> anyhow::Result<Remarks> {
        let (remarks, mut ordered) = (RefCell::new(Remarks::new(parts)), Vec::new());
        remarks.borrow_mut().assumes_utc = matches!(self.zone, Zone::AssumedUtc);
        for (place, input) in std::mem::take(&mut self.inputs).into_iter().enumerate() {
            let context = format!("cannot read {}", input.name);
            let entries = Entries::open(input, &self, parts, &remarks).context(context)?;
            let note_late = || remarks.borrow_mut().late += 1;
            ordered.push(InOrder::new(entries, self.reorder, note_late).map(move |it| (it, place)));
        }
        for (entry, _) in ordered.into_iter().kmerge_by(|a, b| (a.0.time, a.1) < (b.0.time, b.1)) {
            remarks.borrow_mut().read(Logged { entry: &entry, parts });
            take(&entry);
        }
        let remarks = remarks.into_inner();
        match &remarks.fatal {
            Some(cause) => bail!("{cause}"),
            None => Ok(remarks),
        }
    }
}

impl<'a> Entries<'a> {
    fn open(
        input: Input,
        Logs { format, places, zone, .. }: &Logs,
        parts: &[Part],
        remarks: &'a RefCell<Remarks>,
    ) -> anyhow::Result<Self> {
        let times = Times::new(match zone {
            Zone::Known(zone) => Some(zone.clone()),
            Zone::AssumedUtc => Some(TimeZone::UTC),
            Zone::Unknown => None,
        });
        let (mut lines, found) = (
            Lines::new(input.bytes)?,
            Found::new(parts, places.given(&Field::Cost).is_some(), times),
        );
        let parser: Box<dyn Parser> = match format {
            Format::Combined => Box::new(combined::Combined::new(&found)),
            Format::Jsonl => Box::new(json::Json::new(found.fields(), places)),
            Format::Csv { delimiter } => {
                Box::new(csv::Csv::new(&mut lines, &found, places, *delimiter)?)
            }
            Format::W3c => Box::new(w3c::W3c::new(&found, places)),
            Format::Proxy(format) => Box::new(proxies::ProxyLog::new(*format, &found)),
        };
        Ok(Self { name: input.name, lines, parser, found, remarks })
    }
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            self.found.clear();
            let taken = match self.lines.next()? {
                Ok(line) if self.parser.takes_directive(line.text) => continue,
                Ok(line) if let Some(DockerLine { log }) = DockerLine::of(line.text) => {
                    let text = log.trim_end().as_bytes();
                    self.parser
                        .parse(Line { text, onward: text }, &mut self.found)
                        .map(|_| line.text.len())
                }
                line => line.and_then(|line| self.parser.parse(line, &mut self.found)),
            };
            let (number, mut remarks) = (self.lines.number(), self.remarks.borrow_mut());
            match taken.map(|bytes| self.lines.pass_over(bytes)).and_then(|()| self.found.entry()) {
                Ok(entry) => {
                    remarks.address_lists += u64::from(self.found.has_address_list);
                    return Some(entry);
                }
                Err(cause @ Unreadable::Redacted(_)) => {
                    remarks.fatal.get_or_insert(format!("{}:{number}: {cause}", self.name));
                    return None;
                }
                Err(reason) => remarks.skip(&self.name, number, reason),
            }
        }
    }
}

impl DockerLine {
    fn of(line: &[u8]) -> Option<Self> {
        let is_one = line.starts_with(br#"{"log":""#)
            && memchr::memmem::find(line, br#"","stream":"std"#).is_some();
        is_one.then(|| serde_json::from_slice(line).ok())?
    }
}
