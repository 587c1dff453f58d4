//! Setting and deleting overrides and access entries, each of which is timed or lasting.

use smol_str::SmolStr;

use super::Planner;
use crate::error::Error;
use crate::policy::{AccessRule, Edit, EntryKind, Layer, Layered, MAX_ACCESS_ENTRIES};
use crate::policy::{BackOffs, MAX_BACK_OFFS, MAX_OVERRIDES, Override};

/// How many entries that have ended one change removes. It keeps a change small.
pub(crate) const MOST_CLEARED: usize = 1000;

impl Planner<'_> {
    pub(super) fn set_override(
        &mut self,
        policy: &SmolStr,
        key: &str,
        to: &Override,
    ) -> Result<(), Error> {
        let (before, entry) = (self.before, self.before.get(policy)?);
        let (policy, key) = (policy.clone(), entry.settings().key_type.name_of(key)?);
        let all = before.policies.iter().map(|(name, it)| (name.as_str(), &it.overrides));
        let is_full = before.override_count() >= MAX_OVERRIDES;
        self.clear_ended(all, &policy, is_full, EntryKind::TimedOverrides);
        self.edit(match to.tenure().ends_at {
            None => Edit::Override { policy, key, to: Some(to.clone()) },
            Some(_) => {
                let to = entry.overrides.with_timed(&key, to.clone());
                Edit::TimedOverrides { policy, key, to }
            }
        });
        Ok(())
    }

    pub(super) fn set_access(
        &mut self,
        policy: &SmolStr,
        key: &str,
        to: &AccessRule,
    ) -> Result<(), Error> {
        let list = self.before.access_list(policy)?;
        let (policy, key) = (policy.clone(), self.before.access_key(policy, key)?);
        self.clear_ended_access(&policy);
        self.edit(match to.tenure.ends_at {
            None => Edit::Access { policy, key, to: Some(to.clone()) },
            Some(_) => {
                let to = list.entries.with_timed(&key, to.clone());
                Edit::TimedAccess { policy, key, to }
            }
        });
        Ok(())
    }

    pub(super) fn back_off(&mut self, BackOffs { policy, blocks }: &BackOffs) -> Result<(), Error> {
        let (list, now) = (self.before.access_list(policy)?, self.now.time);
        self.clear_ended_access(policy);
        for (key, block) in blocks {
            if !list.get(key, now).is_some_and(|it| it.blocks_as_long_as(block)) {
                let to = list.entries.with_timed(key, block.clone());
                self.edit(Edit::TimedAccess { policy: policy.clone(), key: key.clone(), to });
            }
        }
        let count = self.catalog.access_list(policy)?.entries.timed.len();
        match count <= MAX_BACK_OFFS.max(list.entries.timed.len()) {
            true => Ok(()),
            false => Err(Error::TooMany(MAX_BACK_OFFS, "back-offs under one policy")),
        }
    }

    pub(super) fn delete_override(
        &mut self,
        policy: &str,
        key: &str,
        timed_only: bool,
    ) -> Result<(), Error> {
        let entry = self.before.get(policy)?;
        let usual = || entry.settings().key_type.name_of(key);
        let key =
            self.key_to_delete(&entry.overrides, key, usual, timed_only, Error::UnknownOverride)?;
        self.remove(policy, EntryKind::TimedOverrides, &key);
        if !timed_only {
            self.remove(policy, EntryKind::Override, &key);
        }
        Ok(())
    }

    pub(super) fn delete_access(
        &mut self,
        policy: &str,
        key: &str,
        timed_only: bool,
    ) -> Result<(), Error> {
        let (before, list) = (self.before, self.before.access_list(policy)?);
        let usual = || before.access_key(policy, key);
        let key =
            self.key_to_delete(&list.entries, key, usual, timed_only, Error::UnknownAccess)?;
        self.remove(policy, EntryKind::TimedAccess, &key);
        if !timed_only {
            self.remove(policy, EntryKind::Access, &key);
        }
        Ok(())
    }

    /// A key is taken exactly as it is listed, since its policy's key type may have changed, or else in its
    /// `usual` spelling.
    fn key_to_delete<T: Layer>(
        &self,
        entries: &Layered<T>,
        key: &str,
        usual: impl FnOnce() -> Result<SmolStr, Error>,
        timed_only: bool,
        unknown: fn(String) -> Error,
    ) -> Result<SmolStr, Error> {
        let is_meant = |it: &T| !timed_only || it.tenure().ends_at.is_some();
        let has = |key: &str| entries.layers(key, self.now.time).any(is_meant);
        let key = if has(key) { key.into() } else { usual()? };
        if has(&key) { Ok(key) } else { Err(unknown(key.into())) }
    }

    fn clear_ended_access(&mut self, policy: &str) {
        let all = self.before.access_lists().map(|(name, it)| (name, &it.entries));
        let is_full = self.before.access_count() >= MAX_ACCESS_ENTRIES;
        self.clear_ended(all, policy, is_full, EntryKind::TimedAccess);
    }

    /// Entries that have ended go when others are set, so that no timer has to write to a store. A change
    /// clears those of its `own` policy and of its scope, and all the others too if the catalog `is_full`.
    fn clear_ended<'a, T: Layer + 'a>(
        &mut self,
        lists: impl Iterator<Item = (&'a str, &'a Layered<T>)>,
        own: &str,
        is_full: bool,
        kind: EntryKind,
    ) {
        let (now, scope) = (self.now.trusted_time(), self.scope);
        let lists = lists.filter(|(name, _)| {
            is_full || *name == own || scope.is_some_and(|it| it.contains(name))
        });
        let ended = lists.flat_map(|(policy, it)| it.ended_keys(now).map(move |key| (policy, key)));
        ended.take(MOST_CLEARED).for_each(|(policy, key)| self.remove(policy, kind, key));
    }
}
