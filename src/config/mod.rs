//! The policy file, and noticing when any file changes.

mod address_list;
mod compare;
mod export;
mod outline;
mod policies;
mod watch;

pub(crate) use address_list::{AddressList, list_path, parse_list, read_list_text};
pub(crate) use compare::Setup;
pub(crate) use export::export;
pub(crate) use policies::{ConfigFile, MAX_FILE_BYTES, list_names, parse_config, read_config};
pub(crate) use watch::{NamedFiles, Watch};
