//! A rate limiter whose algorithm can be swapped while it runs.
//!
//! This is the library inside the `limiterd` daemon. To call a daemon, use `limiter-client`.
//!
//! - [`run_cli`] is the whole daemon and command line, with your strategies added.
//! - [`serve`] puts a [`Limiter`] that you made on a socket.
//! - All else here is `limiter-core`'s. Depend on that alone for a limiter with no daemon, and no tokio.

mod auth;
mod check;
mod cli;
mod config;
mod envoy;
mod grpc;
mod observe;
mod server;
mod service;
mod simulate;
mod waiting;

pub use cli::run_cli;
pub use limiter_core::{
    Access, AccessEntry, Answer, Batch, Clock, ConfigValue, Error, KeyType, KeyView, Lease,
    LeaseId, Limiter, Micros, Options, Period, Policy, Priorities, Reason, Registry, Request, Rule,
    Settled, Source, Thresholds, strategy,
};
pub use server::serve;
