//! x
mod limiter;
pub mod strategy;
mod text;

pub use limiter::{Clock, Decision, Error, Limiter, Options, Reason, Registry};
pub use strategy::Micros;
