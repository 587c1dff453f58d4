//! Deciding calls without the store, and getting all that was counted into it exactly once.
//!
//! Each change that this daemon makes to a key is described by a `delta`. Those that the store has taken go into the
//! `history`, in case it loses them. Those that it does not have wait in the `journal`: what was decided here within
//! the `shares`, what takes back a write that landed too late, and what the store has lost. A `write_back` applies them.

mod delta;
mod failure;
mod history;
mod ids;
mod journal;
mod shares;
mod write_back;

pub(super) use delta::{Change, Delta, Recorder, Restore, Source};
pub(super) use failure::Failure;
pub(super) use history::{History, Landed};
pub(super) use ids::{HeldId, IdChange, IdWrite, apply_ids};
pub(crate) use journal::Unsent;
pub(super) use journal::{Journal, Place};
pub(super) use shares::Shares;
pub(super) use write_back::{NOTES_LAST, Notes, holds, notes_name, write_back};
