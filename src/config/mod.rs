//! The policy file, and noticing when any file changes.

mod compare;
mod export;
mod outline;
mod policies;
mod watch;

pub(crate) use compare::Setup;
pub(crate) use export::export;
pub(crate) use policies::{ConfigFile, MAX_FILE_BYTES, parse_config, read_config};
pub(crate) use watch::Watch;
