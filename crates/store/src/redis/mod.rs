//! Redis or Valkey as the store that several daemons share.
//!
//! This folder is only what is particular to Redis: reaching the servers (`link`), the names of the keys, and the
//! scripts. Deciding calls is in `remote`, and keeping every daemon's policies the same is in `fleet`.

mod clock;
mod exchange;
mod heartbeat;
mod joined;
mod link;
mod list;
mod names;
mod reply;
mod reports;
mod scan;
mod steps;
#[cfg(test)]
mod testing;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use clock::StoreClock;
use heartbeat::Heartbeat;
pub use joined::FleetOptions;
pub(crate) use joined::RedisFleet;
use limiter_core::Limiter;
use link::Link;
pub(crate) use link::Script;
pub use link::{CredentialFiles, Credentials, LinkOptions, StoreUrl};
use names::Names;

use crate::health::Health;

/// One daemon's way to the store.
pub(crate) struct Redis {
    pub(crate) link: Link,
    pub(crate) names: Names,
    clock: Arc<StoreClock>,
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    /// Whether it has the fleet's policies, and the others count it in their shares. Until then it decides nothing.
    has_joined: AtomicBool,
    /// Tells this daemon's heartbeats, lanes and reports from the others'.
    id: u64,
    heartbeat: Heartbeat,
}

impl Redis {
    fn new(
        link: LinkOptions,
        prefix: &str,
        clock: Arc<StoreClock>,
        limiter: Arc<Limiter>,
    ) -> anyhow::Result<Self> {
        let (health, has_joined, id) =
            (Arc::<Health>::default(), AtomicBool::new(false), fastrand::u64(..));
        Ok(Self {
            link: Link::new(link, health.clone()),
            names: Names::new(prefix)?,
            clock,
            limiter,
            health,
            has_joined,
            id,
            heartbeat: Heartbeat::default(),
        })
    }
}
