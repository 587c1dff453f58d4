//! Policies and overrides in the store: one list of edits that every daemon follows.
//!
//! The list alternates a batch of edits with a mark. A daemon's place in it is a length and the mark
//! there, so it notices a list that was compacted, lost or rolled back. Marks also hold a version, which
//! tells those cases apart.

mod cursor;
mod draft;
mod follower;
mod list;
mod mark;
mod member;
mod merge;

pub(super) use follower::{Follower, Trouble};
pub(crate) use member::ReadFile;
pub(super) use member::{Member, POLL_EVERY};

/// The first byte of every element.
const FORMAT: u8 = 1;

#[cfg(test)]
mod tests;
