//! A key as it is looked up, and as it is held.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

/// The most that fits beside a length and a tag in the 24 bytes that a boxed key takes anyway.
const INLINE: usize = 22;

static RANDOM: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);

/// A key with its one hash, which picks both its shard and its place there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hashed<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) hash: u64,
}

impl<'a> Hashed<'a> {
    #[inline]
    pub(crate) fn new(key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = key.as_ref();
        let mut hasher = RANDOM.build_hasher();
        hasher.write(bytes);
        // A second round, or keys that count upwards would crowd into some shards.
        hasher.write_u8(bytes.len() as u8);
        Self { bytes, hash: hasher.finish() }
    }
}

#[derive(Debug)]
pub(crate) enum Key {
    Inline { len: u8, bytes: [u8; INLINE] },
    Boxed(Box<[u8]>),
}

impl Key {
    pub(crate) fn new(key: &[u8]) -> Self {
        let mut bytes = [0; INLINE];
        match bytes.get_mut(..key.len()) {
            Some(start) => {
                start.copy_from_slice(key);
                Self::Inline { len: key.len() as u8, bytes }
            }
            None => Self::Boxed(key.into()),
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len).min(INLINE)],
            Self::Boxed(bytes) => bytes,
        }
    }

    /// Three overlapping words cover any inline key of eight bytes or more, with no call to `memcmp`.
    #[inline(always)]
    pub(crate) fn is(&self, other: &[u8]) -> bool {
        let own = self.bytes();
        let same_at = |at: usize| own[at..].first_chunk::<8>() == other[at..].first_chunk();
        match own.len() {
            len @ 8..=INLINE if len == other.len() => {
                same_at(0) & same_at(len / 2 - 4) & same_at(len - 8)
            }
            _ => own == other,
        }
    }

    pub(crate) fn hash(&self) -> u64 {
        Hashed::new(self.bytes()).hash
    }

    /// What the allocator sets aside for `key`: it has four sizes between powers of two.
    pub(super) fn heap_bytes(key: &[u8]) -> usize {
        match key.len() {
            0..=INLINE => 0,
            len => len.next_multiple_of((len.next_power_of_two() / 8).max(16)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_in_any_byte_makes_another_key() {
        for len in 1..40 {
            let key = Key::new(&vec![b'a'; len]);
            assert!(key.is(&vec![b'a'; len]) && !key.is(&vec![b'a'; len + 1]));
            for at in 0..len {
                let mut other = vec![b'a'; len];
                other[at] = b'b';
                assert!(!key.is(&other), "byte {at} of {len}");
            }
        }
    }
}
