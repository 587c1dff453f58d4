//! Changes on their way into the list, cut into pieces that do not hold up the store.

use limiter_core::policy::Catalog;

use super::FORMAT;
use super::mark::{Mark, Version};
use super::{Append, ListEnd};
use crate::record::{self, Record};

/// About the most that one batch holds, and that one script is sent.
const PIECE_BYTES: usize = 256 << 10;
/// What a batch weighs besides its bytes, which keeps a script's arguments within Lua's stack.
const BATCH_WEIGHT: usize = 256;

#[derive(Default)]
pub(super) struct Draft {
    /// Each with the mark that follows it.
    batches: Vec<(Vec<u8>, Mark)>,
    pub(super) edits: usize,
    /// Whether it starts with the whole catalog, so that all before it can go.
    pub(super) replaces_list: bool,
}

impl Draft {
    /// A draft that starts with the whole of `catalog`, which is at `version`.
    pub(super) fn of_all(catalog: &Catalog, version: Version) -> Self {
        let mut draft = Self { replaces_list: true, ..Self::default() };
        catalog.to_edits().for_each(|edit| draft.add(&(&edit).into()));
        draft.end_change(version);
        draft
    }

    pub(super) fn add(&mut self, record: &Record) {
        self.edits += 1;
        record::append(record, self.open_batch());
    }

    pub(super) fn end_change(&mut self, version: Version) {
        self.open_batch();
        self.batches.last_mut().into_iter().for_each(|(_, mark)| mark.version = Some(version));
    }

    pub(super) fn version(&self) -> Option<Version> {
        self.batches.last()?.1.version
    }

    fn open_batch(&mut self) -> &mut Vec<u8> {
        let has_room = |(batch, mark): &mut (Vec<u8>, Mark)| {
            mark.version.is_none() && batch.len() < PIECE_BYTES
        };
        let open = self.batches.pop_if(has_room).unwrap_or_else(|| (vec![FORMAT], Mark::default()));
        &mut self.batches.push_mut(open).0
    }

    /// The appends that write it at the length `start` of a list with this `end`. Until the last of
    /// them the list ends in a mark that hides the rest, so readers see all of it or none.
    pub(super) fn into_appends(
        self,
        start: usize,
        end: &ListEnd,
    ) -> impl Iterator<Item = Append> + use<> {
        let (mut batches, mut end) = (self.batches.into_iter().peekable(), end.clone());
        let mut cut_at = Mark::of(&end.last_mark).unfinished_from.map(|_| start);
        std::iter::from_fn(move || {
            let (mut elements, mut weight) = (Vec::new(), 0);
            while let Some((batch, mark)) = batches.next_if(|_| weight < PIECE_BYTES) {
                weight += batch.len() + BATCH_WEIGHT;
                elements.extend([batch, mark.to_element()]);
            }
            let is_finished = batches.peek().is_none();
            if !is_finished {
                let (unfinished_from, written_at_micros) = (Some(start as f64), end.now().get());
                elements.extend([
                    vec![FORMAT],
                    Mark { unfinished_from, written_at_micros, version: None }.to_element(),
                ]);
            }
            Some(Append {
                last_mark: std::mem::replace(&mut end.last_mark, elements.last()?.clone()),
                cut_at: cut_at.take(),
                drop_before: if is_finished && self.replaces_list { start } else { 0 },
                elements,
            })
        })
    }
}
