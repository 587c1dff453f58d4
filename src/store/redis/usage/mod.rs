//! Deciding calls on usage that is kept in the store.
//!
//! A call is queued as a job (`calls`, `queue`), decided on the value that its key was last seen with
//! (`attempt`), and sent to the store with many others (`scheduler`, `exchange`). If the store holds
//! another value, its script counts the call by itself (`steps`), and the call is decided again on
//! that value for its answer. If the store fails, the policy says what happens (`fallback`, `local`).

mod attempt;
mod calls;
mod exchange;
mod fallback;
mod in_parts;
mod job;
mod last_seen;
mod local;
mod open_keys;
mod queue;
pub(super) mod scheduler;
mod steps;
mod throttle;
mod value;

pub(super) use job::Job;
pub(super) use last_seen::LastSeen;
pub(super) use value::{Contents, Stored};
