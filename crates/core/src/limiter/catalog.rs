//! Putting changed policies in force: whole, and at one moment for all threads.

use std::convert::Infallible;
use std::sync::{Arc, Weak};

use parking_lot::RwLockReadGuard;
use smol_str::SmolStr;

use super::Limiter;
use crate::error::Error;
use crate::policy::{Catalog, CatalogSnapshot, Change, Restored};
use crate::strategy::Micros;

/// Something that hears of each change to the policies, just after it is in force.
pub trait CatalogWatcher: Send + Sync {
    fn changed(&self, before: &Catalog, after: &Catalog, now: Micros);
}

/// The namespaces that a restore is filling. Unless they are in force when this is dropped, they are freed.
pub struct Staged {
    limiter: Arc<Limiter>,
    pub namespaces: Vec<SmolStr>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.limiter.memory.set_staged(&self.namespaces, false, &self.limiter.hold_catalog());
    }
}

#[doc(hidden)]
impl Limiter {
    /// The policies as they are now. Later changes leave the result as it is.
    pub fn snapshot(&self) -> Arc<CatalogSnapshot> {
        self.catalog.read().clone()
    }

    /// Keeps any change from appearing until this is dropped. Its holder must not call `snapshot`, which would
    /// queue behind a waiting change.
    pub(crate) fn hold_catalog(&self) -> RwLockReadGuard<'_, Arc<CatalogSnapshot>> {
        self.catalog.read()
    }

    /// Makes a change that is kept nowhere but in memory. Returns whether it changed anything.
    pub fn change(&self, change: &Change) -> Result<bool, Error> {
        self.update_catalog(|catalog| catalog.apply(change, self.step_time(), |_| {}))
    }

    /// Puts in force the catalog that `update` makes from the present one, if it makes one. No other
    /// change can come between. Returns whether there was one.
    pub fn update_catalog<E>(
        &self,
        update: impl FnOnce(&Catalog) -> Result<Option<Catalog>, E>,
    ) -> Result<bool, E> {
        let _one_at_a_time = self.changing.lock();
        let old = self.snapshot();
        let Some(catalog) = update(&old.catalog)? else { return Ok(false) };
        self.publish(&old, old.with_catalog(catalog));
        Ok(true)
    }

    /// Puts in force a catalog that comes from a state folder or a store.
    pub fn install_catalog(&self, catalog: Catalog) {
        _ = self.update_catalog::<Infallible>(|_| Ok(Some(catalog)));
    }

    /// Changes the [internal](CatalogSnapshot::internal) policies.
    pub fn update_internal(&self, update: impl FnOnce(&mut CatalogSnapshot)) {
        let _one_at_a_time = self.changing.lock();
        let old = self.snapshot();
        let mut new = CatalogSnapshot::clone(&old);
        update(&mut new);
        self.publish(&old, new);
    }

    /// Lets memory take in the usage of `restored`, and that of the internal policies which goes with it.
    pub fn stage(self: &Arc<Self>, restored: &Restored) -> Staged {
        let policies = self.snapshot().with_catalog(restored.catalog.clone());
        let namespaces: Vec<_> = policies.all_policies().map(|it| it.namespace().clone()).collect();
        self.memory.set_staged(&namespaces, true, &self.hold_catalog());
        Staged { limiter: self.clone(), namespaces }
    }

    pub fn watch_catalog(&self, watcher: Weak<dyn CatalogWatcher>) {
        let mut watchers = self.watchers.lock();
        watchers.retain(|it| it.strong_count() > 0);
        watchers.push(watcher);
    }

    fn publish(&self, old: &CatalogSnapshot, mut new: CatalogSnapshot) {
        let (after, mut in_force) = (new.catalog.clone(), self.catalog.write());
        self.memory.follow_catalog(old, &new);
        new.unsaved_back_offs = in_force.unsaved_back_offs.clone();
        *in_force = Arc::new(new);
        drop(in_force);
        for watcher in self.watchers.lock().iter().filter_map(Weak::upgrade) {
            watcher.changed(&old.catalog, &after, self.now());
        }
    }
}
