//! Reading which keys are blocked or exempt.

use limiter_core::Error;
use limiter_core::pipeline::check_key;
use limiter_core::policy::{Access, FileAccess, KeyType, MAX_ACCESS_ENTRIES};
use limiter_core::text::Quoted;

use crate::config::outline::{Fault, Item, fault};

/// The two lists of a policy with this `key_type` or, with none, those at the top of the file.
pub(super) fn lists(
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
