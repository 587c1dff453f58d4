//! Making a change on any kind of storage, and freeing the usage that can never come back.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use limiter_core::Error;
use limiter_core::policy::{Catalog, CatalogSnapshot, Change};
use smol_str::SmolStr;

use crate::storage::ScanPosition;
use crate::{Author, Store};

/// By then every daemon of a fleet has followed a change, and has stopped counting under what that erased.
const FLEET_HAS_FOLLOWED: Duration = Duration::from_secs(2);

/// The policies just before a change, and just after it.
pub struct Changed {
    pub before: Arc<CatalogSnapshot>,
    pub after: Catalog,
}

impl Store {
    /// Makes a change, and logs it. Once begun it runs to its end, even if its caller goes away.
    pub async fn change(&self, change: Change, by: Author) -> Result<Changed, Error> {
        self.check_credits(change.policy_with_credits())?;
        let store = self.clone();
        let made = tokio::spawn(async move {
            let erases = change.erases();
            let changed = store.catalog.clone().change(change, by).await?;
            if erases {
                store.erase(&changed).await?;
            }
            Ok(changed)
        });
        made.await.map_err(Error::cut_short)?
    }

    /// Removes the usage that a change has put out of reach.
    pub(crate) async fn erase(&self, Changed { before, after }: &Changed) -> Result<(), Error> {
        let kept: HashSet<_> = after.namespaces().collect();
        let lost: HashSet<_> =
            before.catalog.namespaces().filter(|it| !kept.contains(it)).collect();
        let (lost, keys) = (lost.into_iter().cloned().collect::<Vec<_>>(), self.keys.clone());
        let erased = keys.erase(&lost).await.and(self.upkeep.clone().save().await);
        erased.map_err(|cause| {
            Error::Unavailable(format!(
                "the change was made, and the old usage can never come back, but it is still stored: {cause}"
            ))
        })?;
        if self.upkeep.peers().is_some() {
            tokio::spawn(async move {
                tokio::time::sleep(FLEET_HAS_FOLLOWED).await;
                keys.erase(&lost).await
            });
        }
        Ok(())
    }

    /// Gives up each policy that was retired long ago, unless some of its usage still lasts.
    pub async fn forget_long_retired(&self) -> Result<(), Error> {
        let (snapshot, now) = (self.limiter.snapshot(), self.limiter.step_time().trusted_time());
        let catalog = &snapshot.catalog;
        let names: Vec<_> =
            catalog.long_retired(now).map(|it| (it.name.clone(), it.namespace())).collect();
        if names.is_empty() {
            return Ok(());
        }
        let in_force: HashSet<_> = catalog.policies.values().map(|it| it.namespace()).collect();
        let with_usage = self.namespaces_with_usage(|_| false).await?;
        for (policy, namespace) in names {
            // The usage of a policy that was renamed is kept by its new name.
            if in_force.contains(namespace) || !with_usage.contains(namespace) {
                self.change(Change::ForgetRetired { policy }, Author::new("expiry")).await?;
            }
        }
        Ok(())
    }

    /// The namespaces in which some key has usage. It stops looking at one that `is_enough`.
    pub(crate) async fn namespaces_with_usage(
        &self,
        is_enough: impl Fn(&str) -> bool,
    ) -> Result<HashSet<SmolStr>, Error> {
        let (mut found, mut position) =
            (HashSet::<SmolStr>::default(), Some(ScanPosition::default()));
        while let Some(at) = position {
            let namespaces;
            (namespaces, position) = self.keys.scan_namespaces(at).await?;
            position.take_if(|_| namespaces.iter().any(|it| is_enough(it)));
            found.extend(namespaces);
        }
        Ok(found)
    }
}
