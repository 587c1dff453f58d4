//! The real binary over real sockets. Tests that need Redis or a proxy are ignored;
//! `tests/interop/run` installs those and runs them.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]

mod access;
mod address_lists;
mod audit;
mod backups;
mod behaviour;
mod billing;
mod calendar;
mod changes;
mod client;
mod clock;
mod clock_jumps;
mod commands;
mod config_file;
mod embedded;
mod envoy;
mod fleet;
mod leases;
mod library;
mod memory;
mod observing;
mod own_strategy;
mod request_ids;
mod retries;
mod robustness;
mod run;
mod security;
mod simulate;
mod state_folder;
mod support;
mod teams;
mod waiting;
mod web;
mod wire;
