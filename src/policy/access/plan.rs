//! From a change to an access list to the edits that carry it out.

use smol_str::SmolStr;

use super::{EVERY_POLICY, Listing, MAX_ACCESS_ENTRIES};
use crate::error::Error;
use crate::policy::{Catalog, Edit};
use crate::strategy::Micros;

impl Catalog {
    /// Entries that have ended go when others are set, so that no timer has to write to a store. Each
    /// change clears those that it would copy anyway, and one that meets the limit clears them all.
    pub(in crate::policy) fn plan_set_access(
        &self,
        (policy, key): (&SmolStr, &str),
        listing: &Listing,
        now: Micros,
        edit: &mut dyn FnMut(Edit),
    ) -> Result<(), Error> {
        let (key, entries) = (self.access_key(policy, key)?, &self.access_list(policy)?.entries);
        let mut remove_if_ended = |policy: &str, (key, listing): (&SmolStr, &Listing)| {
            if !listing.is_live(now) {
                edit(Edit::Access { policy: policy.into(), key: key.clone(), to: None });
            }
        };
        match self.access_count() < MAX_ACCESS_ENTRIES || entries.get(&key).is_some() {
            true => entries.beside(&key).for_each(|entry| remove_if_ended(policy, entry)),
            false => {
                self.access_entries().for_each(|(policy, entry)| remove_if_ended(policy, entry))
            }
        }
        edit(Edit::Access { policy: policy.clone(), key, to: Some(listing.clone()) });
        Ok(())
    }

    /// A key is also taken exactly as it is listed, since its policy's key type may have changed.
    pub(in crate::policy) fn plan_delete_access(
        &self,
        (policy, key): (&SmolStr, &SmolStr),
        now: Micros,
    ) -> Result<Edit, Error> {
        let is_listed =
            |key: &str| self.access_list(policy).map(|list| list.get(key, now).is_some());
        let key = if is_listed(key)? { key.clone() } else { self.access_key(policy, key)? };
        match is_listed(&key)? {
            true => Ok(Edit::Access { policy: policy.clone(), key, to: None }),
            false => Err(Error::UnknownAccess(key.into())),
        }
    }

    /// Every entry of every list, with the name of its policy.
    pub(in crate::policy) fn access_entries(
        &self,
    ) -> impl Iterator<Item = (&str, (&SmolStr, &Listing))> {
        let lists = self.policies.iter().map(|(name, entry)| (name.as_str(), &entry.access));
        let lists = lists.chain([(EVERY_POLICY, &self.for_every_policy)]);
        lists.flat_map(|(policy, list)| list.entries.iter().map(move |entry| (policy, entry)))
    }
}
