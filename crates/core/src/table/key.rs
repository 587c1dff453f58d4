//! A key as it is looked up, and as a table holds it.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use super::SpaceId;

/// The most that fits beside a tag, a length and a space in the 24 bytes that a boxed key takes anyway.
const INLINE: usize = 20;

static RANDOM: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);

/// A key with its hash, which is worked out once and finds both its shard and its usage.
#[derive(Clone, Copy, Debug)]
pub struct Hashed<'a> {
    pub(crate) bytes: &'a [u8],
    /// It differs from one run of the program to the next, so that no caller can make keys collide.
    pub hash: u64,
}

impl<'a> Hashed<'a> {
    /// Hashes `key`.
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = key.as_ref();
        let mut hasher = RANDOM.build_hasher();
        hasher.write(bytes);
        // A second round, or keys that count upwards would crowd into some shards.
        hasher.write_u8(bytes.len() as u8);
        Self { bytes, hash: hasher.finish() }
    }

    /// The hash for a table's index, where one key may be present for many policies. Multiples of
    /// 2³² ÷ φ keep consecutive spaces far apart.
    pub(crate) fn hash_in(self, space: SpaceId) -> u64 {
        self.hash.wrapping_add(u64::from(space.0) * 0x9e37_79b9)
    }
}

/// A key and the space that it is in.
#[derive(Debug)]
pub(super) enum Key {
    Inline { len: u8, space: u16, bytes: [u8; INLINE] },
    Boxed { space: SpaceId, bytes: Box<[u8]> },
}

impl Key {
    pub(super) fn new(space: SpaceId, key: &[u8]) -> Self {
        let mut bytes = [0; INLINE];
        match (u16::try_from(space.0), bytes.get_mut(..key.len())) {
            (Ok(space), Some(start)) => {
                start.copy_from_slice(key);
                Self::Inline { len: key.len() as u8, space, bytes }
            }
            _ => Self::Boxed { space, bytes: key.into() },
        }
    }

    pub(super) fn parts(&self) -> (SpaceId, &[u8]) {
        match self {
            Self::Inline { len, space, bytes } => {
                (SpaceId((*space).into()), &bytes[..usize::from(*len)])
            }
            Self::Boxed { space, bytes } => (*space, bytes),
        }
    }

    pub(super) fn is(&self, space: SpaceId, other: &[u8]) -> bool {
        self.parts() == (space, other)
    }

    pub(super) fn hash(&self) -> u64 {
        let (space, bytes) = self.parts();
        Hashed::new(bytes).hash_in(space)
    }

    /// What the allocator sets aside for such a key: it has four sizes between powers of two.
    pub(super) fn heap_bytes(space: SpaceId, key: &[u8]) -> usize {
        match key.len() {
            0..=INLINE if u16::try_from(space.0).is_ok() => 0,
            len => len.next_multiple_of((len.next_power_of_two() / 8).max(16)),
        }
    }
}
