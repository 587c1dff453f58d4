//! The part of a catalog that a backup holds, and putting it in place of another's.

use std::fmt;

use super::{Catalog, EVERY_POLICY, Edit, Generation};

/// A backup's policies, on their way in.
pub(crate) struct Restored {
    pub(crate) catalog: Catalog,
    /// It makes every label new, or usage that a store still has under the old ones would come back.
    mask: Generation,
}

impl Restored {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self { catalog, mask: Generation::fresh() }
    }

    /// What an epoch or a usage label of the backup becomes.
    pub(crate) fn relabel(&self, old: Generation) -> Generation {
        Generation(old.0 ^ self.mask.0)
    }
}

impl fmt::Debug for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restored").finish_non_exhaustive()
    }
}

impl Catalog {
    /// The edits that a backup holds. What the config file last said is left out: it is the target's own
    /// that tells what the target's next file changes.
    pub(crate) fn to_backup(&self) -> impl Iterator<Item = Edit> {
        self.to_edits()
            .filter(|edit| !matches!(edit, Edit::FileEntry { .. } | Edit::FileHistory(_)))
    }

    pub(super) fn plan_restore(&self, restored: &Restored, edit: &mut dyn FnMut(Edit)) {
        for (name, _) in self.policies.iter() {
            edit(Edit::Policy { name: name.clone(), to: None });
        }
        for (key, _) in self.for_every_policy.entries.iter() {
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
