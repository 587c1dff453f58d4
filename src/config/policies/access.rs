//! Reading which keys are blocked or exempt.

use limiter_core::Error;
use limiter_core::pipeline::check_key;
use limiter_core::policy::{Access, FileAccess, KeyType, MAX_ACCESS_ENTRIES};
use limiter_core::text::Quoted;
use smol_str::ToSmolStr;

use crate::config::address_list::FindList;
use crate::config::outline::{Fault, Item, fault};

/// The lists of a policy with this `key_type` or, with none, those at the top of the file.
pub(super) fn lists(
    [block, exempt, block_files, exempt_files]: [Option<Item>; 4],
    key_type: Option<KeyType>,
    find_list: &mut FindList,
) -> Result<FileAccess, Fault> {
    let mut read = FileAccess::new();
    let check_count = |at, read: &FileAccess| match read.len() > MAX_ACCESS_ENTRIES {
        true => Err(fault(at, Error::TooMany(MAX_ACCESS_ENTRIES, "access entries"))),
        false => Ok(()),
    };
    for (list, access) in [(block, Access::Block), (exempt, Access::Exempt)] {
        let Some(list) = list else { continue };
        list.for_each_string(|at, key| {
            let key = check_key(key).and_then(|key| Access::key_for(key, key_type));
            let key = key.map_err(|it| fault(at, it))?;
            if read.insert(key.clone(), access).is_some_and(|earlier| earlier != access) {
                return Err(fault(at, format!("{} is in both block and exempt", Quoted(&key))));
            }
            check_count(at, &read)
        })?;
    }
    // What someone else publishes must not break the file, so here the first entry for a range stays.
    for (names, access) in [(exempt_files, Access::Exempt), (block_files, Access::Block)] {
        let Some(names) = names else { continue };
        if key_type.is_some_and(|it| it.prefixes().is_none()) {
            return Err(fault(names.at(), format!("{} needs key_type to be ip", names.name())));
        }
        names.for_each_string(|at, name| {
            for range in &*find_list(name).map_err(|it| fault(at, format!("{it:#}")))? {
                read.entry(range.to_smolstr()).or_insert(access);
            }
            check_count(at, &read)
        })?;
    }
    Ok(read)
}
