//! A rate limiter whose algorithm can be swapped while it runs.
//!
//! This is the limiter inside the `limiterd` daemon, as a synchronous library that keeps usage in memory.
//! To call a daemon, use `limiter-client`.
//!
//! - [`Limiter`] decides requests, with policies, tiers, overrides, access lists and batches.
//! - [`strategy`] holds the algorithms, and the trait to implement for one of your own.

pub mod strategy;

// These are for `limiter-store` and `limiterd`, and may change in any release.
#[doc(hidden)]
pub mod borrowing;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod intern;
#[doc(hidden)]
pub mod limiter;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod pipeline;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod rule;
#[doc(hidden)]
pub mod step;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod tier_name;
#[doc(hidden)]
pub mod waiting;

mod error;
mod table;

pub use clock::Clock;
pub use error::Error;
pub use limiter::{Limiter, Options};
pub use pipeline::{Batch, KeyView, Request, Settled};
pub use policy::{Access, AccessEntry, KeyType, Policy, Priorities, Thresholds};
pub use rule::{ConfigValue, Registry, Rule};
pub use step::{Answer, Reason, Source};
pub use strategy::{Lease, LeaseId, Micros, Period};
#[doc(hidden)]
pub use table::{Hashed, Index};
