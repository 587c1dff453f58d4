//! Putting a backup's policies in place of those in force.

use std::fmt;

use super::{Catalog, EVERY_POLICY, Edit, Generation};

/// A backup's policies, on their way in.
pub struct Restored {
    pub catalog: Catalog,
    /// Random bits that make every label new, or usage that a store still has under the old ones would come
    /// back.
    mask: Generation,
}

impl Restored {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, mask: Generation::fresh() }
    }

    /// What an epoch or a usage label of the backup becomes.
    pub fn relabel(&self, old: Generation) -> Generation {
        Generation(old.0 ^ self.mask.0)
    }
}

impl fmt::Debug for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restored").finish_non_exhaustive()
    }
}

impl Catalog {
    pub(super) fn plan_restore(&self, restored: &Restored, edit: &mut dyn FnMut(Edit)) {
        for name in self.policies.keys() {
            edit(Edit::Policy { name: name.clone(), to: None });
        }
        for key in self.for_every_policy.entries.keys() {
            edit(Edit::Access { policy: EVERY_POLICY.into(), key: key.clone(), to: None });
        }
        for mut restoring in restored.catalog.to_backup() {
            if let Edit::Policy { to: Some(record), .. } = &mut restoring {
                record.epoch = restored.relabel(record.epoch);
            }
            edit(restoring);
        }
    }
}
