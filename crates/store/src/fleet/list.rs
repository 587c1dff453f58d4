//! What the list of edits asks of a store: reading it in pages, and adding to it.

use limiter_core::Micros;
use limiter_core::policy::Digest;
use tokio::time::Instant;

use crate::migration::OldDaemons;
use crate::remote::Down;

pub(crate) trait EditList: OldDaemons + RunningFiles {
    /// Reads the page `after` a position, and which running daemons have another [`vocabulary`](super::vocabulary).
    async fn read(&self, after: &ListPosition, vocabulary: &str) -> Result<Page, Down>;

    /// Returns whether the list still ended as expected, and so was changed.
    async fn append(&self, append: &Append) -> Result<bool, Down>;
}

/// The config files of the other daemons that are running. Just after one has fallen silent, or the store has come
/// back, it is too soon to say.
pub(crate) type OtherFiles = Option<Vec<Digest>>;

pub(crate) trait RunningFiles {
    /// Tells the others that this daemon is running with these `files`, from now on.
    async fn announce(&self, files: Vec<Digest>) -> Result<OtherFiles, Down>;

    /// What the others had a moment ago.
    fn last_heard(&self) -> OtherFiles;
}

/// How far a daemon has read. The mark shows whether the list before it is still the same.
#[derive(Clone, Default)]
pub(crate) struct ListPosition {
    pub(crate) length: usize,
    pub(crate) mark: Vec<u8>,
}

pub(crate) struct Page {
    /// The length that was asked to start from, or 0 if that position is gone.
    pub(crate) from: usize,
    pub(crate) elements: Vec<Vec<u8>>,
    pub(crate) is_last: bool,
    pub(crate) end: ListEnd,
}

/// How the list ended at the time of a read, and what was known of the other daemons.
#[derive(Clone, Default)]
pub(crate) struct ListEnd {
    /// Empty if the list is.
    pub(crate) last_mark: Vec<u8>,
    /// The store's time at the read, and the moment of it here.
    pub(crate) read_at: Option<(Micros, Instant)>,
    /// The vocabularies of running daemons that differ from the reader's.
    pub(crate) other_vocabularies: Vec<String>,
}

impl ListEnd {
    /// The store's time now. Planning a large change takes seconds, so it is not that of the read.
    pub(super) fn now(&self) -> Micros {
        self.read_at.map_or(Micros::ZERO, |(time, moment)| time + moment.elapsed().into())
    }
}

pub(crate) struct Append {
    pub(crate) last_mark: Vec<u8>,
    /// Where to cut off what another daemon left unfinished, before the new elements are added.
    pub(crate) cut_at: Option<usize>,
    pub(crate) elements: Vec<Vec<u8>>,
    /// How many elements then go from the start.
    pub(crate) drop_before: usize,
}
