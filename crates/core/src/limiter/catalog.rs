//! Putting changed policies in force: whole, and at one moment for all threads.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::RwLockReadGuard;

use super::Limiter;
use crate::error::Error;
use crate::policy::{Catalog, CatalogSnapshot, Change};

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
        self.update_catalog(|catalog| catalog.apply(change, |_| {}))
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
        self.publish(&old, CatalogSnapshot { catalog, internal: old.internal.clone() });
        Ok(true)
    }

    /// Puts in force a catalog that comes from a state folder or a store.
    pub fn install_catalog(&self, catalog: Catalog) {
        _ = self.update_catalog::<Infallible>(|_| Ok(Some(catalog)));
    }

    /// Changes the [internal](CatalogSnapshot::internal) policies.
    pub fn update_internal(&self, update: impl FnOnce(&mut Catalog)) {
        let _one_at_a_time = self.changing.lock();
        let old = self.snapshot();
        let mut new = CatalogSnapshot::clone(&old);
        update(&mut new.internal);
        self.publish(&old, new);
    }

    fn publish(&self, old: &CatalogSnapshot, new: CatalogSnapshot) {
        let transition = self.memory.plan_transition(old, &new);
        let mut in_force = self.catalog.write();
        let replaced = self.memory.begin_transition(transition);
        *in_force = Arc::new(new);
        drop(in_force);
        self.memory.end_transition(replaced);
    }
}
