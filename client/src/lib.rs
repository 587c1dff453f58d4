//! A thin client for limiterd, the gRPC rate-limiter daemon.
//!
//! ```no_run
//! use limiter_client::{Client, Request};
//!
//! # async fn example() -> Result<(), limiter_client::Error> {
//! let client = Client::connect("127.0.0.1:50051").await?;
//! client.use_strategy("api", "token-bucket", [("capacity", 100.0), ("refillPerSec", 10.0)]).await?;
//!
//! let decision = client.allow(Request::new("alice").policy("api").cost(5)).await?;
//! if !decision.allowed {
//!     println!("try again in {:?}", decision.retry_after);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Every call has a deadline. One that got no answer may have counted, so it is resent only if the
//! daemon cannot have begun it, as when its connection was being replaced. A client that is told to
//! [retry](Builder::retry) gives each request an id, and can then resend it safely.
//! A busy service should share one [`Pipeline`] among its tasks. Under `concurrency`, hold a [`Lease`].
//!
//! | feature | adds |
//! |---|---|
//! | `tls` | TLS and mutual TLS, on `Builder` |
//! | `tower` | `RateLimitLayer` and `LeaseLayer`, for axum and tonic servers, and `OutgoingLayer` for HTTP clients |
//! | `testing` | a fake daemon, and a way to start a real one |

mod access;
mod admin;
mod attempts;
mod backup;
mod billing;
mod client;
mod config;
mod connect;
mod daemons;
mod decision;
mod error;
mod failing;
mod inspect;
mod keys;
#[cfg(feature = "tower")]
mod layer;
mod lease;
mod names;
mod overrides;
mod pieces;
mod pipeline;
mod policies;
mod request;
mod status;
mod stream;
#[cfg(feature = "testing")]
pub mod testing;
mod waiting;

pub use access::{Access, AccessEntry, Listed};
pub use backup::{BackupPiece, RestoreOptions, Restored};
pub use billing::{Credited, Period, Settled};
pub use client::Client;
pub use config::{ConfigChange, ConfigDiff, ConfigText, Fate, UsageLoss};
pub use connect::Builder;
pub use decision::{Balance, Batch, Decision, Reason};
pub use error::{Error, ErrorKind};
pub use failing::OnError;
pub use inspect::{HeldLease, KeyView};
pub use keys::{DenialQuery, DeniedKey, KeyPage, KeyUsage, MostDenied};
#[cfg(feature = "tower")]
pub use layer::{
    Denied, LeaseLayer, Leased, LeasedBody, Outgoing, OutgoingLayer, RateLimit, RateLimitLayer,
    client_address,
};
pub use lease::Lease;
pub use overrides::{NewOverride, Override};
pub use pipeline::Pipeline;
pub use policies::{
    KeyType, OnStoreError, OnSwitch, Policy, PolicyUpdate, Strategy, StrategyOption, Switched, Tier,
};
pub use request::Request;
pub use status::{Status, TimedEntry, Traffic};

/// The messages and stubs that are generated from the proto. They may change with it.
#[doc(hidden)]
pub mod proto {
    tonic::include_proto!("limiter.v1");
}
