//! The policy file, and noticing when any file changes.

mod outline;
mod policies;
pub(crate) mod text;
mod watch;

pub(crate) use policies::{ConfigFile, read_config};
pub(crate) use watch::Watch;
