//! Redis or Valkey as the store that several daemons share.
//!
//! This folder is only what is particular to Redis: reaching the servers (`link`), the names of the keys, and the
//! scripts. Deciding calls is in `remote`, and keeping every daemon's policies the same is in `fleet`.

mod clock;
mod exchange;
mod joined;
mod link;
mod list;
mod names;
mod presence;
mod reports;
mod scan;
mod steps;
#[cfg(test)]
mod testing;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use clock::StoreClock;
pub use joined::FleetOptions;
pub(crate) use joined::RedisFleet;
use limiter_core::Limiter;
use link::Link;
pub(crate) use link::Script;
pub use link::{CredentialFiles, Credentials, LinkOptions, StoreUrl};
use names::Names;
use presence::Presence;

use crate::health::Health;

/// One daemon's way to the store.
pub(crate) struct Redis {
    pub(crate) link: Link,
    pub(crate) names: Names,
    clock: Arc<StoreClock>,
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    /// Whether the policies in memory have ever been the store's. Until then, its usage has other labels.
    has_joined: AtomicBool,
    /// Tells this daemon's announcements and reports from the others'.
    id: u64,
    presence: Presence,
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
            presence: Presence::default(),
        })
    }
}
