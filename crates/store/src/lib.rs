//! Where a limiterd daemon keeps its policies and usage: in memory, in a state folder, or in Redis.
//!
//! A [`Store`] is one of those behind the traits of [`storage`]. Backups and listings are written once, on top of
//! the traits. This crate is a part of `limiterd`, and may change in any release.

#![allow(missing_docs, reason = "it has no public interface of its own")]

mod audit;
mod back_offs;
mod backup;
mod changes;
mod fleet;
mod folder;
mod health;
mod in_memory;
mod listing;
mod migration;
pub mod plumbing;
mod record;
mod redis;
mod remote;
pub mod storage;

use std::path::Path;
use std::sync::Arc;

pub use audit::Author;
pub use backup::{BackupPiece, RestoreError, RestoreTerms};
pub use changes::Changed;
use folder::Folder;
pub use health::Faults;
use in_memory::InMemory;
use limiter_core::pipeline::UsageStore;
use limiter_core::policy::{Catalog, CatalogSnapshot, Loss};
use limiter_core::{Error, Limiter};
pub use listing::{KeyQuery, KeyRow};
use smol_str::SmolStr;
use storage::{CatalogStore, KeyStore, Upkeep};

use self::redis::RedisFleet;
pub use self::redis::{
    CredentialFiles, Credentials, FleetOptions, LinkOptions, StoreClock, StoreUrl,
};

/// A limiter, and wherever its policies and usage are kept.
#[derive(Clone)]
pub struct Store {
    pub limiter: Arc<Limiter>,
    pub usage: Arc<dyn UsageStore>,
    pub catalog: Arc<dyn CatalogStore>,
    pub upkeep: Arc<dyn Upkeep>,
    keys: Arc<dyn KeyStore>,
    /// Whether it holds a key for as long as it is told to, through a restart too.
    keeps_credit: bool,
    storing_back_offs: Arc<tokio::sync::Mutex<()>>,
}

impl Store {
    pub fn in_memory(limiter: Arc<Limiter>) -> Self {
        let (usage, memory) = (limiter.memory().clone(), Arc::new(InMemory(limiter.clone())));
        Self {
            limiter,
            usage,
            catalog: memory.clone(),
            upkeep: memory.clone(),
            keys: memory,
            keeps_credit: false,
            storing_back_offs: Arc::default(),
        }
    }

    /// Takes the folder at `path` for this daemon, and loads its policies and usage into `limiter`.
    pub fn in_folder(path: &Path, limiter: Arc<Limiter>) -> anyhow::Result<Self> {
        let folder = Arc::new(Folder::open(path, limiter.clone())?);
        let (usage, catalog) = (Arc::new(folder.write_ahead.clone()), folder.clone());
        Ok(Self { usage, catalog, upkeep: folder, keeps_credit: true, ..Self::in_memory(limiter) })
    }

    /// Joins the fleet that shares a Redis or Valkey.
    pub async fn in_redis(options: FleetOptions, limiter: Arc<Limiter>) -> anyhow::Result<Self> {
        let keeps_credit = !options.link.may_evict;
        check_credits(keeps_credit, options.file.policy_with_credits())?;
        let fleet = Arc::new(RedisFleet::join(options, limiter.clone()).await?);
        let (usage, keys) = (Arc::new(fleet.borrowing.clone()), fleet.redis.clone());
        Ok(Self {
            limiter,
            usage,
            keys,
            keeps_credit,
            catalog: fleet.clone(),
            upkeep: fleet,
            storing_back_offs: Arc::default(),
        })
    }

    /// Refuses a `policy` with credits, if there is one and this storage could lose them.
    pub fn check_credits(&self, policy: Option<&SmolStr>) -> Result<(), Error> {
        check_credits(self.keeps_credit, policy)
    }

    /// The usage that a change from the policies `before`, which are in force, would set aside.
    pub async fn losses(
        &self,
        before: Arc<CatalogSnapshot>,
        after: Catalog,
    ) -> Result<Vec<Loss>, Error> {
        let now = self.limiter.now();
        let listed = blocking(move || (before.catalog.losses(&after, now), before, after));
        let (losses, before, after) = listed.await?;
        self.keys.count_losses(before, after, losses).await
    }
}

fn check_credits(keeps_credit: bool, policy: Option<&SmolStr>) -> Result<(), Error> {
    policy
        .filter(|_| !keeps_credit)
        .map_or(Ok(()), |policy| Err(Error::CannotKeepCredit(policy.to_string())))
}

/// Keeps slow work off the threads that decide.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::cut_short)
}
