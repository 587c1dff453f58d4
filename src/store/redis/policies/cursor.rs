//! Where one daemon stands in the list, and moving on from there by reading or by writing.

use std::time::Duration;

use super::draft::{Draft, PIECE_BYTES};
use super::list::{EditList, End, Place};
use super::mark::{Mark, Version};
use super::merge::Listed;
use crate::store::redis::link::Down;
use crate::strategy::Micros;

/// A change that has got no further for this long was left by a daemon that died.
const ABANDONED_AFTER: Micros = Micros::from_secs(5);
const WAIT_FOR_WRITER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Cursor {
    place: Place,
    end: End,
    /// The latest that a mark before `place` has held.
    version: Option<Version>,
    /// How many edits lie before `place`.
    pub(super) edits: usize,
    /// Whether a released daemon has written a batch there that holds up the store when it is read.
    pub(super) has_oversized_batch: bool,
}

/// The list from a cursor's place on, or the whole of it if that place is gone.
pub(super) struct Unread {
    from: usize,
    elements: Vec<Vec<u8>>,
    /// The version that comes before the elements.
    before: Option<Version>,
}

impl Unread {
    pub(super) fn is_whole_list(&self) -> bool {
        self.from == 0
    }

    pub(super) fn changes(&self) -> Vec<Listed<'_>> {
        Listed::all_in(&self.elements, self.before)
    }

    /// The length of the list.
    pub(super) fn end(&self) -> usize {
        self.from + self.elements.len()
    }

    /// The place after the elements.
    fn place(&self) -> Place {
        Place { length: self.end(), mark: self.elements.last().cloned().unwrap_or_default() }
    }
}

impl Cursor {
    /// Reads page after page to the end of the list. Gives nothing if the cursor is there already.
    pub(super) async fn read(&mut self, list: &impl EditList) -> Result<Option<Unread>, Down> {
        let mut unread =
            Unread { from: self.place.length, elements: Vec::new(), before: self.version };
        let mut place = self.place.clone();
        loop {
            let page = list.read(&place).await?;
            if page.from == 0 {
                let before = Mark::decode(&page.end.version_mark).version();
                unread = Unread { from: 0, elements: Vec::new(), before };
            }
            unread.elements.extend(page.elements);
            if page.is_last {
                self.end = page.end;
                return Ok(Some(unread).filter(|it| it.is_whole_list() || !it.elements.is_empty()));
            }
            place = unread.place();
        }
    }

    /// The cursor that is past `unread`, which holds this many `edits`.
    pub(super) fn after(&self, unread: &Unread, edits: usize) -> Self {
        let mut marks = unread.elements.iter().skip(1).step_by(2).rev();
        let is_oversized = unread.elements.iter().any(|batch| batch.len() > 4 * PIECE_BYTES);
        let goes_on = !unread.is_whole_list();
        Self {
            place: unread.place(),
            end: self.end.clone(),
            version: marks.find_map(|mark| Mark::decode(mark).version()).or(unread.before),
            edits: if goes_on { self.edits + edits } else { edits },
            has_oversized_batch: is_oversized || (goes_on && self.has_oversized_batch),
        }
    }

    /// Makes the next read start from the beginning, for a daemon that is at `version`.
    pub(super) fn rewind(&mut self, version: Version) {
        (self.place, self.version) = (Place::default(), Some(version));
    }

    /// Adds `draft` at the cursor's place, unless another daemon wrote first. Returns whether it did.
    pub(super) async fn write(&mut self, list: &impl EditList, draft: Draft) -> Result<bool, Down> {
        self.write_at(list, self.place.length, draft).await
    }

    /// The same at the place `start`, where the last read ended.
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
        let mut place = Place { length: start, mark: Vec::new() };
        for mut append in draft.into_appends(start, &self.end) {
            if !list.append(&append).await? {
                return Ok(false);
            }
            place.length = place.length + append.elements.len() - append.drop_before;
            place.mark = append.elements.pop().unwrap_or_default();
        }
        self.edits = if replaces_list { edits } else { self.edits + edits };
        self.has_oversized_batch &= !replaces_list;
        self.end.last_mark.clone_from(&place.mark);
        (self.place, self.version) = (place, version);
        Ok(true)
    }

    fn another_is_writing(&self) -> bool {
        let (Mark::Unfinished { written_at, .. }, Some((read_at, _))) =
            (Mark::decode(&self.end.last_mark), self.end.read_at)
        else {
            return false;
        };
        read_at.get().abs_diff(written_at.get()) < ABANDONED_AFTER.get()
    }

    /// The store's time.
    pub(super) fn now(&self) -> Micros {
        self.end.now()
    }

    /// The version that the mark at the cursor holds. A released daemon's changes come without one.
    pub(super) fn marked_version(&self) -> Option<Version> {
        Mark::decode(&self.place.mark).version()
    }

    /// The version for a mark at the cursor: the one there, or else one for the changes that lack it.
    pub(super) fn version_to_mark(&self) -> Version {
        let next = self.version.map(|before| before.next(self.now()));
        self.marked_version().or(next).unwrap_or_else(|| Version::first(0, self.now()))
    }

    /// How far this daemon has come, counting changes that lack a version as one more.
    pub(super) fn known_version(&self) -> Option<Version> {
        let is_ahead = self.place.length > 0 && self.marked_version().is_none();
        self.version.map(|it| if is_ahead { it.next(Micros::ZERO) } else { it })
    }

    pub(super) fn has_moved(&self) -> bool {
        self.place.length > 0 || self.version.is_some()
    }
}
