//! A rate limiter whose algorithm can be swapped while it runs.
//!
//! This is the library inside the `limiterd` daemon. To call a daemon, use `limiter-client`.
//!
//! - [`Limiter`] decides in this process, synchronously.
//! - [`strategy`] holds the algorithms, and the trait to implement for one of your own.
//! - [`run_cli`] is the whole daemon and command line, with your strategies added.
//! - [`serve`] puts a `Limiter` that you made on a socket.

mod cli;
mod config;
mod envoy;
mod grpc;
mod limiter;
mod observe;
mod server;
mod store;
pub mod strategy;
mod text;

pub use cli::run_cli;
pub use limiter::{Clock, Decision, Error, Limiter, Options, Reason, Registry};
pub use server::serve;
pub use strategy::Micros;
