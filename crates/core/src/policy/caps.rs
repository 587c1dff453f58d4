//! The caps on policies, overrides and access entries, and the part of each that one team may have.

use std::iter::Sum;
use std::ops::Add;

use super::scope::matching;
use super::{
    Catalog, CatalogEntry, FileAccess, FilePolicy, MAX_ACCESS_ENTRIES, MAX_OVERRIDES, MAX_POLICIES,
};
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
    /// Those of a file's `policies`, and of its list for `*`.
    pub(super) fn of_file<'a>(
        policies: impl Iterator<Item = &'a FilePolicy>,
        for_every_policy: &FileAccess,
    ) -> Self {
        policies.map(FilePolicy::counts).sum::<Self>() + Self([0, 0, for_every_policy.len()])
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

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] + other.0[at]))
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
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
