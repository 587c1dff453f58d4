//! Comparing what is in force, or what one file says, with another file.

use std::sync::Arc;

use itertools::Itertools;
use limiter_core::Error;
use limiter_core::policy::{Catalog, Change, Difference};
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

    /// What applying `file` would lead to. It is planned as the real thing is, so that the two cannot differ.
    pub(crate) fn with(&self, file: ConfigFile, now: Now) -> Result<Self, Error> {
        let catalog = self.catalog.apply(&Change::ApplyFile(file.policies.into()), now, |_| {})?;
        let catalog = catalog.unwrap_or_else(|| self.catalog.clone());
        Ok(Self { catalog, checks: file.checks.into() })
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
