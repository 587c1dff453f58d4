//! The caps on policies, overrides and access entries, and the part of each that one team may have.

use std::iter::Sum;

use super::scope::matching;
use super::{Catalog, CatalogEntry, FilePolicy, MAX_ACCESS_ENTRIES, MAX_OVERRIDES, MAX_POLICIES};
use crate::error::Error;

/// One team may have a quarter of each cap. A share of what is free would suit more cases, but whether a file loads
/// would then depend on which others had loaded before it.
pub(super) const TEAM_DIVISOR: usize = 4;

const CAPS: [(usize, &str); 3] = [
    (MAX_POLICIES, "policies"),
    (MAX_OVERRIDES, "overrides"),
    (MAX_ACCESS_ENTRIES, "access entries"),
];

/// How many policies, overrides and access entries there are.
#[derive(Clone, Copy, Default)]
pub struct Counts([usize; 3]);

impl Counts {
    pub fn of_access(entries: usize) -> Self {
        Self([0, 0, entries])
    }

    pub fn check(self) -> Result<(), Error> {
        let passed = self.0.into_iter().zip(CAPS).find(|(count, (cap, _))| count > cap);
        passed.map_or(Ok(()), |(_, (cap, what))| Err(Error::TooMany(cap, what)))
    }

    /// A team that had too many `before`, which an operator with no scope can bring about, may keep them.
    pub fn check_team(self, before: Self) -> Result<(), Error> {
        for ((count, before), (cap, what)) in self.0.into_iter().zip(before.0).zip(CAPS) {
            if count > before.max(cap / TEAM_DIVISOR) {
                return Err(Error::TooManyInTeam(cap / TEAM_DIVISOR, what));
            }
        }
        Ok(())
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self(std::array::from_fn(|at| sum.0[at] + it.0[at])))
    }
}

impl FilePolicy {
    pub fn counts(&self) -> Counts {
        Counts([1, self.overrides.len(), self.access.len()])
    }
}

impl CatalogEntry {
    fn counts(&self) -> Counts {
        Counts([1, self.overrides.len(), self.access.entries.len()])
    }
}

impl Catalog {
    pub(super) fn counts(&self) -> Counts {
        Counts([self.policies.len(), self.override_count(), self.access_count()])
    }

    /// Those of the policies that match a scope's `pattern`.
    pub(super) fn counts_of(&self, pattern: &str) -> Counts {
        matching(&self.policies, pattern).map(|(_, it)| it.counts()).sum()
    }
}
