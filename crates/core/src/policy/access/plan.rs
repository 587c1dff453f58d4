//! From a change to an access list to the edits that carry it out.

use smol_str::SmolStr;

use super::{AccessList, AccessRule, EVERY_POLICY, MAX_ACCESS_ENTRIES};
use crate::error::Error;
use crate::policy::{Catalog, Edit};
use crate::strategy::Micros;

/// How many entries that have ended one change removes. It keeps a change small.
const MOST_CLEARED: usize = 1000;

impl Catalog {
    /// Entries that have ended go when others are set, so that no timer has to write to a store. A change
    /// clears its own list, and one that meets the limit clears the others too.
    pub(in crate::policy) fn plan_set_access(
        &self,
        (policy, key): (&SmolStr, &str),
        rule: &AccessRule,
        now: Micros,
        edit: &mut dyn FnMut(Edit),
    ) -> Result<(), Error> {
        let (key, is_full) =
            (self.access_key(policy, key)?, self.access_count() >= MAX_ACCESS_ENTRIES);
        let lists = self.access_lists().filter(|(name, _)| is_full || name == policy);
        let ended = lists.flat_map(|(name, list)| list.ended_keys(now).map(move |key| (name, key)));
        for (name, key) in ended.take(MOST_CLEARED) {
            edit(Edit::Access { policy: name.into(), key: key.clone(), to: None });
        }
        edit(Edit::Access { policy: policy.clone(), key, to: Some(rule.clone()) });
        Ok(())
    }

    /// A key is also taken exactly as it is listed, since its policy's key type may have changed.
    pub(in crate::policy) fn plan_delete_access(
        &self,
        (policy, key): (&SmolStr, &SmolStr),
        now: Micros,
    ) -> Result<Edit, Error> {
        let list = self.access_list(policy)?;
        let key =
            if list.get(key, now).is_some() { key.clone() } else { self.access_key(policy, key)? };
        match list.get(&key, now) {
            Some(_) => Ok(Edit::Access { policy: policy.clone(), key, to: None }),
            None => Err(Error::UnknownAccess(key.into())),
        }
    }

    /// Every list, with the name of its policy.
    pub(in crate::policy) fn access_lists(&self) -> impl Iterator<Item = (&str, &AccessList)> {
        let lists = self.policies.iter().map(|(name, entry)| (name.as_str(), &entry.access));
        lists.chain([(EVERY_POLICY, &self.for_every_policy)])
    }
}
