//! Where usage and policies live: this daemon's memory, backed by a state folder or not, or Redis.

mod folder;
mod health;
mod record;
mod redis;

use std::sync::Arc;

pub(crate) use self::redis::{
    CredentialFiles, Credentials, Fleet, FleetOptions, LinkOptions, StoreClock, StoreUrl,
};
pub(crate) use folder::Folder;
pub(crate) use health::{Faults, Health};

#[cfg(test)]
pub(crate) use self::redis::testing::Server as TestServer;
use crate::error::Error;
use crate::limiter::{Batch, Limiter, Request};
use crate::policy::Change;
use crate::step::Answer;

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
    pub(crate) async fn change(&self, change: Change, by: String) -> Result<(), Error> {
        let store = self.clone();
        let task = tokio::spawn(async move {
            let described = change.to_string();
            let edited = match store.backing {
                Backing::Memory => blocking(move || store.limiter.change(&change)).await?,
                Backing::Folder(folder) => blocking(move || folder.change(&change)).await?,
                Backing::Redis(fleet) => fleet.change(change).await,
            };
            if edited? {
                tracing::info!(by, "admin change: {described}");
            }
            Ok(())
        });
        task.await.map_err(stopped)?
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
    tokio::task::spawn_blocking(work).await.map_err(stopped)
}

fn stopped(error: tokio::task::JoinError) -> Error {
    Error::Unavailable(format!("the work was cut short: {error}"))
}
