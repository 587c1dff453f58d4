//! Keeping changes to a policy from putting its keys' credit out of reach.

use smol_str::SmolStr;

use super::{Catalog, CatalogEntry, Change, EntryId, FileLoad, PolicyFile, changes};
use crate::error::Error;

impl Catalog {
    /// Refuses the catalog `next`, which `change` leads to, if some key would no longer find its credit there.
    pub(super) fn check_credit_is_kept(&self, next: &Self, change: &Change) -> Result<(), Error> {
        let may_discard = change.erases() || matches!(change.unscoped(), Change::Restore(_));
        for (name, old, new) in changes(&self.policies, &next.policies) {
            let is_lost = |it: &CatalogEntry| it.settings().credits && next.fate_of(it).is_some();
            if !may_discard && old.is_some_and(|it| is_lost(it)) {
                return Err(Error::HoldsCredit(name.to_string()));
            }
            if let Some(new) = new.filter(|it| it.settings().credits)
                && new.override_kinds().any(|it| it != new.settings().rule.usage_kind())
            {
                return Err(Error::OverrideHidesCredit(name.to_string()));
            }
        }
        Ok(())
    }

    /// Whether the policy of this `name` must stay in force for its keys' credit. It need not if a rename has given
    /// them to another.
    pub(super) fn is_needed_for_credit(&self, name: &str) -> bool {
        self.get(name).is_ok_and(|own| {
            let mut others = self.policies.values().filter(|it| it.name != name);
            own.settings().credits && others.all(|it| it.namespace() != own.namespace())
        })
    }

    /// The policies that are in force only for their keys' credit, since no config file names them any more.
    pub fn kept_for_credit(&self) -> impl Iterator<Item = &SmolStr> {
        let with_credits = self.policies.iter().filter(|(_, it)| it.settings().credits);
        with_credits.map(|(name, _)| name).filter(|name| {
            self.file_entries.contains_key(&EntryId::of_policy(name))
                && !self.files.iter().any(|it| it.names(name))
        })
    }
}

impl PolicyFile {
    pub fn policy_with_credits(&self) -> Option<&SmolStr> {
        self.policies().iter().find(|(_, it)| it.policy.credits).map(|(name, _)| name)
    }
}

impl Change {
    /// A policy to which it gives `credits`, if there is one.
    pub fn policy_with_credits(&self) -> Option<&SmolStr> {
        match self.unscoped() {
            Self::SetPolicy { policy, to } => to.credits.then_some(policy),
            Self::UpdatePolicy { policy, settings, .. } => settings.credits?.then_some(policy),
            Self::LoadFile(FileLoad { file, .. }) | Self::ApplyFile(file) => {
                file.policy_with_credits()
            }
            Self::Restore(restored) => {
                let mut policies = restored.catalog.policies.iter();
                policies.find(|(_, it)| it.settings().credits).map(|(name, _)| name)
            }
            _ => None,
        }
    }
}
