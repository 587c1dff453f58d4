//! The policy file, and noticing when any file changes.

mod outline;
mod policies;
pub(crate) mod text;
mod watch;

pub(crate) use policies::read_policies;
pub(crate) use watch::Watch;
