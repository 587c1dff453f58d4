//! A rate limiter whose algorithm can be swapped while it runs.
//!
//! This is the library inside the `limiterd` daemon. To call a daemon, use `limiter-client`.
//!
//! - [`Limiter`] decides in this process, synchronously: policies, tiers, overrides, access lists and batches.
//! - [`strategy`] holds the algorithms, and the trait to implement for one of your own.
//!
//! The `daemon` feature, which is on by default, adds two more. Leave it out to build without tokio,
//! tonic and redis.
//!
//! - `run_cli` is the whole daemon and command line, with your strategies added.
//! - `serve` puts a `Limiter` that you made on a socket.

// The core has some parts that only the daemon calls, such as saving keys.
#![cfg_attr(not(feature = "daemon"), allow(dead_code, unused_imports))]

mod clock;
mod error;
mod limiter;
mod memory;
mod policy;
mod rule;
mod step;
pub mod strategy;
mod table;
mod text;

#[cfg(feature = "daemon")]
mod check;
#[cfg(feature = "daemon")]
mod cli;
#[cfg(feature = "daemon")]
mod config;
#[cfg(feature = "daemon")]
mod envoy;
#[cfg(feature = "daemon")]
mod files;
#[cfg(feature = "daemon")]
mod grpc;
#[cfg(feature = "daemon")]
mod intern;
#[cfg(feature = "daemon")]
mod observe;
#[cfg(feature = "daemon")]
mod outlet;
#[cfg(feature = "daemon")]
mod pem;
#[cfg(feature = "daemon")]
mod seldom;
#[cfg(feature = "daemon")]
mod server;
#[cfg(feature = "daemon")]
mod service;
#[cfg(feature = "daemon")]
mod simulate;
#[cfg(feature = "daemon")]
mod store;

#[cfg(feature = "daemon")]
pub use cli::run_cli;
pub use clock::Clock;
pub use error::Error;
pub use limiter::{Batch, KeyView, Limiter, Options, Request};
pub use policy::{Access, AccessEntry, KeyType, Policy};
pub use rule::{Registry, Rule};
#[cfg(feature = "daemon")]
pub use server::serve;
pub use step::{Answer, Decision, Reason, Source};
pub use strategy::{Lease, LeaseId, Micros};
