//! Reading what a policy's keys are, and which of them are blocked or exempt.

use super::fields::{expect, integer, string};
use crate::config::outline::{Fault, Item, fault};
use crate::error::Error;
use crate::limiter::check_key;
use crate::policy::{Access, FileAccess, KeyType, KeyTypeUpdate, MAX_ACCESS_ENTRIES};
use crate::text::Quoted;

pub(super) fn key_type(
    name: Option<Item>,
    ipv4_prefix: Option<Item>,
    ipv6_prefix: Option<Item>,
) -> Result<KeyType, Fault> {
    let length =
        |item: Item| expect(item.name(), "a whole number", item, |it| integer(it)?.try_into().ok());
    let (mut update, mut key_type) = (KeyTypeUpdate::default(), KeyType::TEXT);
    // Each is checked as it is read, so that a fault has its own line.
    let mut check = |update: &KeyTypeUpdate, item: Item| {
        update.applied_to(KeyType::TEXT).map(|it| key_type = it).map_err(|it| fault(item.at(), it))
    };
    if let Some(item) = name {
        update.name = Some(expect("key_type", "a string", item, string)?);
        check(&update, item)?;
    }
    if let Some(item) = ipv4_prefix {
        update.ipv4_prefix = Some(length(item)?);
        check(&update, item)?;
    }
    if let Some(item) = ipv6_prefix {
        update.ipv6_prefix = Some(length(item)?);
        check(&update, item)?;
    }
    Ok(key_type)
}

/// The two lists of a policy with this `key_type` or, with none, those at the top of the file.
pub(super) fn access(
    block: Option<Item>,
    exempt: Option<Item>,
    key_type: Option<KeyType>,
) -> Result<FileAccess, Fault> {
    let mut read = FileAccess::new();
    for (list, access) in [(block, Access::Block), (exempt, Access::Exempt)] {
        let Some(list) = list else { continue };
        list.for_each_string(|at, key| {
            let key = check_key(key).and_then(|key| Access::key_for(key, key_type));
            let key = key.map_err(|it| fault(at, it))?;
            if read.insert(key.clone(), access).is_some_and(|earlier| earlier != access) {
                return Err(fault(at, format!("{} is in both block and exempt", Quoted(&key))));
            }
            match read.len() > MAX_ACCESS_ENTRIES {
                true => Err(fault(at, Error::TooMany(MAX_ACCESS_ENTRIES, "access entries"))),
                false => Ok(()),
            }
        })?;
    }
    Ok(read)
}
