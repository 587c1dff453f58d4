//! Keeping every daemon's policies the same: one list of edits in the store, which they all follow.
//!
//! The list alternates a batch of records with a mark. A daemon's position in it is a length and the mark
//! there, so it notices a list that was compacted, lost or rolled back. The mark that ends a change holds a
//! version, which tells those cases apart.

mod cursor;
mod draft;
mod follower;
mod list;
mod mark;
mod member;
mod merge;
#[cfg(test)]
mod tests;
mod vocabulary;

pub(crate) use follower::{Follower, SyncError};
pub(crate) use list::{Append, EditList, ListEnd, ListPosition, OtherFiles, Page, RunningFiles};
pub(crate) use member::Member;
pub(crate) use vocabulary::of as vocabulary_of;

/// The first byte of every element.
const FORMAT: u8 = 2;
