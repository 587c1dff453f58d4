//! Reading the daemon's config file, or the flags that stand in for one, and loading it again when it changes.

use std::sync::Arc;

use limiter_core::policy::{CatalogSnapshot, Change, Digest, PolicyFile};
use limiter_core::{Error, Limiter};
use limiter_store::{Author, Store};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Flags;
use crate::check::{Checks, ChecksByName};
use crate::cli::settings;
use crate::config::{ConfigFile, read_config};
use crate::server::{NotApplied, Occasion};

pub(super) type ReadConfig = Arc<dyn Fn() -> anyhow::Result<ConfigFile> + Send + Sync>;

pub(super) fn reader(flags: &Flags, limiter: Arc<Limiter>) -> anyhow::Result<ReadConfig> {
    if let Some(path) = flags.config.clone() {
        return Ok(Arc::new(move || read_config(&path, limiter.registry())));
    }
    let rule = settings::rule(flags.strategy.as_deref(), &flags.set, limiter.registry())?;
    Ok(Arc::new(move || Ok(ConfigFile::of_one(rule.clone())?)))
}

/// Puts each new version of the file in force.
pub(super) struct ConfigLoader {
    pub(super) read: ReadConfig,
    pub(super) store: Store,
    pub(super) checks: Arc<Checks>,
    pub(super) runtime: Handle,
    /// The digest of the policies that this daemon last loaded.
    pub(super) loaded: Mutex<Digest>,
    /// A file that was read and could not be put in force.
    pub(super) refused: Mutex<Option<Refused>>,
}

pub(super) struct Refused {
    policies: Arc<PolicyFile>,
    checks: Arc<ChecksByName>,
    cause: Error,
    /// The policies that were in force then.
    under: Arc<CatalogSnapshot>,
}

impl ConfigLoader {
    pub(super) fn load(&self, occasion: Occasion) -> anyhow::Result<()> {
        let (mut refused, under) = (self.refused.lock(), self.store.limiter.snapshot());
        let (policies, checks) = match refused.take().filter(|_| occasion == Occasion::Retry) {
            // A refusal for what is in force, such as a tier that would no longer fit, holds until that changes.
            Some(it) if Arc::ptr_eq(&it.under, &under) && !is_passing(&it.cause) => {
                return Err(NotApplied(refused.insert(it).cause.clone()).into());
            }
            Some(it) => (it.policies, it.checks),
            None => (self.read)().map(|file| (Arc::new(file.policies), Arc::new(file.checks)))?,
        };
        let by = Author::new("reload");
        let loading =
            self.checks.replace(checks.clone(), self.load_policies(policies.clone(), &by), &by);
        self.runtime.block_on(loading).map_err(|cause| {
            *refused = Some(Refused { policies, checks, cause: cause.clone(), under });
            NotApplied(cause).into()
        })
    }

    async fn load_policies(&self, file: Arc<PolicyFile>, by: &Author) -> Result<(), Error> {
        let digest = file.digest();
        match self.store.change(Change::LoadFile(file), by.clone()).await {
            // Checks are this daemon's own, so an edit to them alone needs no store.
            Err(Error::Unavailable(_)) if *self.loaded.lock() == digest => Ok(()),
            changed => changed.map(|()| *self.loaded.lock() = digest),
        }
    }
}

/// Whether it may go away with no change to the file or the policies.
fn is_passing(cause: &Error) -> bool {
    matches!(cause, Error::Unavailable(_) | Error::NotReadByFleet(_))
}
