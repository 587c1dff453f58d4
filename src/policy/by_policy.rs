//! A map from a policy and a key to a value, whose copies share their memory as a [`KeyMap`]'s do.

use std::sync::Arc;

use smol_str::SmolStr;

use super::KeyMap;

pub(super) struct ByPolicy<V: ?Sized> {
    /// None of these is empty.
    policies: KeyMap<Arc<KeyMap<Arc<V>>>>,
    len: usize,
}

impl<V: ?Sized> Default for ByPolicy<V> {
    fn default() -> Self {
        Self { policies: KeyMap::default(), len: 0 }
    }
}

impl<V: ?Sized> Clone for ByPolicy<V> {
    fn clone(&self) -> Self {
        Self { policies: self.policies.clone(), len: self.len }
    }
}

impl<V: ?Sized> ByPolicy<V> {
    /// The number of values, under all policies.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn get(&self, policy: &str) -> Option<&KeyMap<Arc<V>>> {
        self.policies.get(policy).map(|entries| &**entries)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&SmolStr, &Arc<KeyMap<Arc<V>>>)> {
        self.policies.iter()
    }

    /// The arguments to `set` that build this from nothing.
    pub(super) fn entries(&self) -> impl Iterator<Item = (SmolStr, SmolStr, Option<Arc<V>>)> {
        self.iter().flat_map(|(policy, entries)| {
            entries.iter().map(|(key, value)| (policy.clone(), key.clone(), Some(value.clone())))
        })
    }

    pub(super) fn set(&mut self, policy: SmolStr, key: SmolStr, value: Option<Arc<V>>) {
        if self.get(&policy).is_none() {
            self.policies.set(policy.clone(), Some(Arc::default()));
        }
        let Some(entries) = self.policies.get_mut(&policy).map(Arc::make_mut) else { return };
        self.len += usize::from(value.is_some());
        self.len -= usize::from(entries.set(key, value).is_some());
        if entries.len() == 0 {
            self.policies.set(policy, None);
        }
    }

    pub(super) fn remove_policy(&mut self, policy: SmolStr) {
        if self.get(&policy).is_some() {
            self.len -= self.policies.set(policy, None).map_or(0, |entries| entries.len());
        }
    }
}
