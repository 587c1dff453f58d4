//! Telling whether a config file, or one entry of it, says what it did before.

use std::hash::Hasher;

use prost::Message;
use siphasher::sip::SipHasher13;

use crate::policy::{EntryId, FileSource, PolicySettings};
use crate::rule::Values;

/// Stands for what a file or an entry means, whatever its layout and comments. Digests are stored, so a later
/// release must work them out alike. A new setting changes none until a file uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub u64);

impl Digest {
    /// `name` is that of its strategy, or `block` or `exempt`. A tier has none.
    pub fn of_entry(name: &str, values: &Values, settings: &PolicySettings) -> Self {
        let mut parts = Parts::default();
        parts.add(name).add(settings.encode_to_vec());
        values.numbers().for_each(|(name, number)| _ = parts.add(name).add(number.to_le_bytes()));
        values.options().for_each(|(name, text)| _ = parts.add(name).add(text));
        Self(parts.0.finish())
    }

    /// The digest of the same entry with one more `part`.
    pub(super) fn and(self, part: &str) -> Self {
        Self(Parts::default().add(self.0.to_le_bytes()).add(part).0.finish())
    }

    /// The order of the `entries` does not matter.
    pub(super) fn of_file(
        source: FileSource,
        entries: impl Iterator<Item = (EntryId, Self)>,
    ) -> Self {
        let each = entries.map(|(EntryId { policy, kind, key }, digest)| {
            Parts::default()
                .add(&*policy)
                .add([kind as u8])
                .add(&*key)
                .add(digest.0.to_le_bytes())
                .0
                .finish()
        });
        Self(each.fold(u64::from(source != FileSource::Config), u64::wrapping_add))
    }
}

#[derive(Default)]
struct Parts(SipHasher13);

impl Parts {
    /// With its length in front, no two lists of parts make the same bytes.
    fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.0.write(&(part.as_ref().len() as u64).to_le_bytes());
        self.0.write(part.as_ref());
        self
    }
}
