//! Comparing what is in force, or what one file says, with another file.

use std::sync::Arc;

use itertools::Itertools;
use limiter_core::Error;
use limiter_core::policy::{Catalog, Change, Difference, Scope};
use limiter_core::step::Now;

use super::ConfigFile;
use crate::check::{self, ChecksByName};

/// All that a config file speaks of.
pub(crate) struct Setup {
    pub(crate) catalog: Catalog,
    pub(crate) checks: Arc<ChecksByName>,
}

impl Setup {
    /// What a new daemon has once it has loaded `file`.
    pub(crate) fn of(file: ConfigFile) -> Result<Self, Error> {
        let loaded = Change::load_alone(file.policies.into());
        let catalog = Catalog::default().apply(&loaded, Now::default(), |_| {})?;
        Ok(Self { catalog: catalog.unwrap_or_default(), checks: file.checks.into() })
    }

    /// What applying `file` within `scope` would lead to. It is planned as the real thing is, so that the two cannot
    /// differ.
    pub(crate) fn with(&self, file: ConfigFile, scope: &Scope, now: Now) -> Result<Self, Error> {
        let change = Change::ApplyFile(file.policies.into()).within(scope);
        let catalog =
            self.catalog.apply(&change, now, |_| {})?.unwrap_or_else(|| self.catalog.clone());
        Ok(Self {
            catalog,
            checks: check::replaced_within(&self.checks, scope, file.checks).into(),
        })
    }

    /// What someone who has only `scope` may see of it.
    pub(crate) fn within(&self, scope: &Scope) -> Self {
        Self {
            catalog: self.catalog.within(scope),
            checks: check::within(&self.checks, scope).into(),
        }
    }

    /// By policy, and then the checks.
    pub(crate) fn differences<'a>(
        &'a self,
        next: &'a Self,
    ) -> impl Iterator<Item = Difference<'a>> {
        let policies = self.catalog.differences(&next.catalog);
        let all = policies.chain(check::differences(&self.checks, &next.checks));
        all.sorted_unstable_by_key(Difference::order)
    }
}
