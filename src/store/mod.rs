//! Where usage and policies live: this daemon's memory, backed by a state folder or not, or Redis.

mod audit;
mod backup;
mod folder;
mod hand_over;
mod health;
mod listing;
mod losses;
mod record;
mod redis;
mod scan;

use std::sync::Arc;

pub(crate) use self::redis::{
    CredentialFiles, Credentials, Fleet, FleetOptions, LinkOptions, StoreClock, StoreUrl,
};
pub(crate) use audit::{Author, Fingerprint};
pub(crate) use backup::{BackupPiece, RestoreError, RestoreTerms};
pub(crate) use folder::Folder;
pub(crate) use health::{Faults, Health};
pub(crate) use listing::KeyRow;

#[cfg(test)]
pub(crate) use self::redis::testing::Server as TestServer;
use crate::error::Error;
use crate::limiter::{Batch, Limiter, Request};
use crate::policy::{Catalog, Change};
use crate::step::Answer;
use audit::Applied;

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) limiter: Arc<Limiter>,
    pub(crate) health: Arc<Health>,
    pub(crate) backing: Backing,
}

/// What there is besides memory.
#[derive(Clone)]
pub(crate) enum Backing {
    Memory,
    Folder(Arc<Folder>),
    Redis(Arc<Fleet>),
}

impl Store {
    pub(crate) fn in_memory(limiter: Arc<Limiter>) -> Self {
        Self { limiter, health: Arc::default(), backing: Backing::Memory }
    }

    // The fleet's futures are boxed, or their size would slow every call that is decided in memory.

    pub(crate) async fn run(&self, request: &Request<'_>) -> Result<Answer, Error> {
        match &self.backing {
            Backing::Redis(fleet) => Box::pin(fleet.run(request)).await,
            _ => self.limiter.run(request, |answer| answer),
        }
    }

    pub(crate) async fn run_each(&self, requests: &[Request<'_>]) -> Result<Batch, Error> {
        match &self.backing {
            Backing::Redis(fleet) => Box::pin(fleet.run_each(requests)).await,
            _ => self.limiter.decide_each(requests),
        }
    }

    pub(crate) async fn run_all_or_nothing(
        &self,
        requests: &[Request<'_>],
    ) -> Result<Batch, Error> {
        match &self.backing {
            Backing::Redis(fleet) => Box::pin(fleet.run_all_or_nothing(requests)).await,
            _ => self.limiter.decide_all_or_nothing(requests),
        }
    }

    /// Makes a change, durably if there is anywhere to keep it, and logs it. Once begun it runs to
    /// its end, even if its caller goes away.
    pub(crate) async fn change(&self, change: Change, by: Author) -> Result<(), Error> {
        let store = self.clone();
        let task = tokio::spawn(async move {
            match &store.backing {
                Backing::Redis(fleet) => fleet.change(change, by).await,
                _ => blocking(move || store.change_here(change, &by)).await?,
            }
        });
        task.await.map_err(Error::cut_short)?
    }

    fn change_here(&self, change: Change, by: &Author) -> Result<(), Error> {
        let (memory, mut made) = (&self.limiter.memory, None);
        // Once the change is in force, the keys that it loses can no longer be counted.
        let mut note = |after: &Catalog| {
            let applied =
                Applied { change: change.clone(), before: memory.in_force(), after: after.clone() };
            let mut losses = applied.losses_to_warn_of();
            losses::count_in_memory(memory, &applied.before, after, &mut losses);
            made = Some((applied, losses));
        };
        match &self.backing {
            Backing::Folder(folder) => folder.change(&change, note),
            _ => memory.update_catalog(|it| Ok(it.after(&change, |_| {})?.inspect(&mut note))),
        }?;
        if let Some((applied, losses)) = made {
            by.log(&applied);
            by.warn_of(&losses);
        }
        Ok(())
    }

    /// Completes when the state folder, if there is one, has all usage so far.
    pub(crate) async fn save(&self) -> Result<(), Error> {
        match self.backing.clone() {
            Backing::Folder(folder) => blocking(move || folder.save()).await?,
            _ => Ok(()),
        }
    }

    /// Completes if the store can no longer work, with the reason. The daemon must then stop.
    pub(crate) async fn broken(&self) -> anyhow::Error {
        match &self.backing {
            Backing::Redis(fleet) => fleet.broken().await,
            _ => std::future::pending().await,
        }
    }

    /// Completes when the work that outlives its caller is done.
    pub(crate) async fn drained(&self) {
        if let Backing::Redis(fleet) = &self.backing {
            fleet.drained().await;
        }
    }

    /// Fetches what other daemons have changed, ahead of a change that depends on it.
    pub(crate) async fn catch_up(&self) -> Result<(), Error> {
        match &self.backing {
            Backing::Redis(fleet) => fleet.catch_up().await,
            _ => Ok(()),
        }
    }
}

/// Keeps slow work off the threads that decide.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::cut_short)
}
