//! What keys had before a jump of the clock, for those that have been counted since. See [`crate::clock`].

use foldhash::HashMap;

use super::{Account, SpaceId};
use crate::step::StoredUsage;

type Key = (SpaceId, Box<[u8]>);

#[derive(Default)]
pub(super) struct BeforeJump {
    usage: HashMap<Key, StoredUsage>,
    bytes: usize,
}

impl BeforeJump {
    /// About the memory that one key takes here, in a map that is half full.
    pub(super) fn bytes_for(key: &[u8], usage: &StoredUsage) -> usize {
        2 * size_of::<(Key, StoredUsage)>() + key.len() + usage.state.len()
    }

    pub(super) fn get(&self, space: SpaceId, key: &[u8]) -> Option<&StoredUsage> {
        (!self.usage.is_empty()).then(|| self.usage.get(&(space, key.into())))?
    }

    /// Gives the key this `usage` or none. Returns what it had.
    pub(super) fn replace(
        &mut self,
        space: SpaceId,
        key: &[u8],
        usage: Option<StoredUsage>,
        account: &mut Account,
    ) -> Option<StoredUsage> {
        let bytes_of =
            |it: &Option<StoredUsage>| it.as_ref().map_or(0, |it| Self::bytes_for(key, it));
        let added = bytes_of(&usage);
        let old = match usage {
            Some(usage) => self.usage.insert((space, key.into()), usage),
            None if self.usage.is_empty() => return None,
            None => self.usage.remove(&(space, key.into())),
        };
        self.bytes = self.bytes + added - bytes_of(&old);
        account.record(bytes_of(&old), added);
        old
    }

    pub(super) fn clear(&mut self, account: &mut Account) {
        account.record(std::mem::take(self).bytes, 0);
    }
}
