//! The files of policies and of tokens, and noticing when any file changes.

mod address_list;
mod compare;
mod export;
mod fields;
mod folder;
mod outline;
mod policies;
mod tokens;
mod watch;

pub(crate) use address_list::{AddressList, list_path, parse_list, read_list_text};
pub(crate) use compare::Setup;
pub(crate) use export::export;
pub(crate) use folder::{read_config, team_files, team_of_file};
pub(crate) use policies::{ConfigFile, MAX_FILE_BYTES, list_names, parse_config, policy_names};
pub(crate) use tokens::{
    check_domain_pattern, check_policy_pattern, check_token_name, read_tokens, token_table,
};
pub(crate) use watch::{NamedFiles, Watch, Writers};
