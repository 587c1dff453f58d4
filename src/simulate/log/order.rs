//! Putting one file's entries in time order. A server logs a request when it ends, so most logs are a little out.

use std::collections::BTreeMap;
use std::iter::Fuse;

use limiter_core::strategy::Micros;

use super::Entry;

const SECOND: u64 = Micros::from_secs(1).get();

/// Holds each second's entries back until the file has gone `slack` past it. One that comes later than that is
/// passed on as soon as it can be.
pub(super) struct InOrder<I, F> {
    entries: Fuse<I>,
    slack: Micros,
    note_late: F,
    /// An entry from before this is late.
    settled: Micros,
    held: BTreeMap<u64, Vec<Entry>>,
    ready: std::vec::IntoIter<Entry>,
}

impl<I: Iterator<Item = Entry>, F: FnMut()> InOrder<I, F> {
    pub(super) fn new(entries: I, slack: Micros, note_late: F) -> Self {
        let (held, ready) = Default::default();
        Self { entries: entries.fuse(), slack, note_late, settled: Micros::ZERO, held, ready }
    }

    fn next_second(&mut self) -> Option<Vec<Entry>> {
        while self.held.keys().next().is_none_or(|first| *first >= self.settled.get() / SECOND)
            && let Some(entry) = self.entries.next()
        {
            if entry.time < self.settled {
                (self.note_late)();
            }
            self.settled = self.settled.max(entry.time - self.slack);
            self.held.entry(entry.time.get() / SECOND).or_default().push(entry);
        }
        let (_, mut entries) = self.held.pop_first()?;
        entries.sort_by_key(|entry| entry.time);
        Some(entries)
    }
}

impl<I: Iterator<Item = Entry>, F: FnMut()> Iterator for InOrder<I, F> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        if self.ready.len() == 0 {
            self.ready = self.next_second()?.into_iter();
        }
        self.ready.next()
    }
}
