//! Where one daemon stands in the list, and moving on from there by reading or by writing.

use std::time::Duration;

use anyhow::Context;
use limiter_core::Micros;

use super::draft::Draft;
use super::mark::{Mark, Version};
use super::merge::ListedChange;
use super::{EditList, ListEnd, ListPosition};
use crate::remote::Down;

/// A change that has got no further for this long was left by a daemon that died.
const ABANDONED_AFTER: Micros = Micros::from_secs(5);
const WAIT_FOR_WRITER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Cursor {
    position: ListPosition,
    /// How the list ended at the latest read.
    pub(super) end: ListEnd,
    /// The version of this daemon's catalog, once it has joined.
    pub(super) version: Option<Version>,
    /// How many edits lie before `position`.
    pub(super) edits: usize,
}

/// The list from a cursor's position on, or the whole of it if that position is gone.
pub(super) struct Unread {
    from: usize,
    pub(super) elements: Vec<Vec<u8>>,
}

impl Unread {
    pub(super) fn is_whole_list(&self) -> bool {
        self.from == 0
    }

    pub(super) fn changes(&self) -> Vec<ListedChange<'_>> {
        ListedChange::all_in(&self.elements)
    }

    /// The version after the last of these changes.
    pub(super) fn version(&self) -> anyhow::Result<Version> {
        Mark::of(&self.position().mark).version.context("their list does not end in a version")
    }

    /// The length of the list.
    pub(super) fn end(&self) -> usize {
        self.from + self.elements.len()
    }

    /// The position after the elements.
    fn position(&self) -> ListPosition {
        ListPosition { length: self.end(), mark: self.elements.last().cloned().unwrap_or_default() }
    }
}

impl Cursor {
    /// Whether it has read all of a list that ends with `last_mark`.
    pub(super) fn is_at(&self, last_mark: &[u8]) -> bool {
        !last_mark.is_empty() && self.position.mark == last_mark
    }

    /// Reads page after page to the end of the list. Gives nothing if the cursor is there already.
    pub(super) async fn read(
        &mut self,
        list: &impl EditList,
        vocabulary: &str,
    ) -> Result<Option<Unread>, Down> {
        let mut unread = Unread { from: self.position.length, elements: Vec::new() };
        let mut position = self.position.clone();
        loop {
            let page = list.read(&position, vocabulary).await?;
            if page.from == 0 {
                unread = Unread { from: 0, elements: Vec::new() };
            }
            unread.elements.extend(page.elements);
            if page.is_last {
                self.end = page.end;
                return Ok(Some(unread).filter(|it| it.is_whole_list() || !it.elements.is_empty()));
            }
            position = unread.position();
        }
    }

    /// Moves past `unread`, which holds this many `edits` and ends at `version`.
    pub(super) fn pass(&mut self, unread: &Unread, version: Version, edits: usize) {
        self.edits = if unread.is_whole_list() { edits } else { self.edits + edits };
        (self.position, self.version) = (unread.position(), Some(version));
    }

    /// Makes the next read start from the beginning, for a daemon that is at `version`.
    pub(super) fn rewind(&mut self, version: Option<Version>) {
        (self.position, self.version) = (ListPosition::default(), version);
    }

    /// Adds `draft` at the cursor's position, unless another daemon wrote first. Returns whether it did.
    pub(super) async fn write(&mut self, list: &impl EditList, draft: Draft) -> Result<bool, Down> {
        self.write_at(list, self.position.length, draft).await
    }

    /// The same at the length `start`, where the last read ended.
    pub(super) async fn write_at(
        &mut self,
        list: &impl EditList,
        start: usize,
        draft: Draft,
    ) -> Result<bool, Down> {
        if self.another_is_writing() {
            tokio::time::sleep(WAIT_FOR_WRITER).await;
            return Ok(false);
        }
        let (version, edits, replaces_list) = (draft.version(), draft.edits, draft.replaces_list);
        let mut position = ListPosition { length: start, mark: Vec::new() };
        for mut append in draft.into_appends(start, &self.end) {
            if !list.append(&append).await? {
                return Ok(false);
            }
            position.length = position.length + append.elements.len() - append.drop_before;
            position.mark = append.elements.pop().unwrap_or_default();
        }
        self.edits = if replaces_list { edits } else { self.edits + edits };
        self.end.last_mark.clone_from(&position.mark);
        (self.position, self.version) = (position, version);
        Ok(true)
    }

    fn another_is_writing(&self) -> bool {
        let mark = Mark::of(&self.end.last_mark);
        let is_recent = |(now, _): (Micros, _)| {
            now.get().abs_diff(mark.written_at_micros) < ABANDONED_AFTER.get()
        };
        mark.unfinished_from.is_some() && self.end.read_at.is_some_and(is_recent)
    }
}
