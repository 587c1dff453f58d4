//! The stored form of many keys' usage, shared by the state folder and backups.

use anyhow::Context;

use crate::memory::SavedKey;
use crate::policy::Generation;

/// Request ids are stored as the keys of this policy, which no real one can be named.
pub(in crate::store) const IDS: &str = "@ids";

/// A heading, a key and its usage. The heading, a policy and a label, is left out when it is the last key's.
type Record<'a> = (Option<(&'a str, Generation)>, &'a [u8], &'a [u8]);

/// Some records, end to end.
#[derive(Default)]
pub(in crate::store) struct UsageRecords {
    bytes: Vec<u8>,
    count: usize,
    /// That of the last key.
    heading: Option<(String, Generation)>,
}

impl UsageRecords {
    pub(in crate::store) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(in crate::store) fn count(&self) -> usize {
        self.count
    }

    pub(in crate::store) fn keys(&self) -> impl Iterator<Item = SavedKey<'_>> {
        read_usage(&self.bytes).map_while(Result::ok)
    }

    pub(in crate::store) fn clear(&mut self) {
        self.bytes.clear();
        (self.count, self.heading) = (0, None);
    }

    pub(in crate::store) fn add(&mut self, saved: SavedKey) {
        let same = |(policy, label): &(String, _)| *label == saved.label && policy == saved.policy;
        let heading = (!self.heading.as_ref().is_some_and(same)).then(|| {
            self.heading = Some((saved.policy.into(), saved.label));
            (saved.policy, saved.label)
        });
        // The same bytes as a `Record`, but copied whole where serde would go byte by byte.
        _ = postcard::to_io(&heading, &mut self.bytes);
        for part in [saved.key, saved.usage] {
            _ = postcard::to_io(&part.len(), &mut self.bytes);
            self.bytes.extend_from_slice(part);
        }
        self.count += 1;
    }

    pub(in crate::store) fn add_id(&mut self, digest: &[u8], stored: &[u8]) {
        self.add(SavedKey {
            policy: IDS,
            label: Generation::default(),
            key: digest,
            usage: stored,
        });
    }
}

/// The records that `bytes` holds. It ends at the first that cannot be read.
pub(in crate::store) fn read_usage(
    mut bytes: &[u8],
) -> impl Iterator<Item = anyhow::Result<SavedKey<'_>>> {
    let mut last_heading = None;
    std::iter::from_fn(move || {
        let all = std::mem::take(&mut bytes);
        (!all.is_empty()).then(|| {
            let ((heading, key, usage), rest): (Record, _) = postcard::take_from_bytes(all)?;
            last_heading = heading.or(last_heading);
            let (policy, label) = last_heading.context("a key has no policy")?;
            bytes = rest;
            Ok(SavedKey { policy, label, key, usage })
        })
    })
}
