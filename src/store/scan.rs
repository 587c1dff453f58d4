//! Reading and writing many keys' usage, a piece at a time, wherever it is kept.

use std::sync::LazyLock;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::record::UsageRecords;
use super::redis::ScanPlace;
use super::{Backing, Store, blocking};
use crate::error::Error;
use crate::memory::{Cursor, Memory, Pacer};
use crate::table::{CHUNK, Origin};

/// A piece ends after it has passed over this many keys in memory, or holds this many bytes.
const MOST_KEYS_MET: usize = 64 * CHUNK;
const MOST_BYTES: usize = 256 << 10;

/// Tells this process's cursors from another's.
static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

/// How far a scan has got.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) enum Place {
    #[default]
    Start,
    Memory {
        process: u64,
        cursor: Cursor,
    },
    Redis(ScanPlace),
}

impl Store {
    /// Up to about `count` more live keys of one `policy` or of all, and where to go on from, if anywhere.
    /// There may be none before the end.
    pub(super) async fn scan(
        &self,
        at: Place,
        policy: Option<&str>,
        count: usize,
    ) -> Result<(UsageRecords, Option<Place>), Error> {
        let cursor = match (&self.backing, at) {
            (Backing::Redis(fleet), Place::Start | Place::Redis(_)) => {
                let at = if let Place::Redis(at) = at { Some(at) } else { None };
                let (records, next) = fleet.scan(at, policy, count).await?;
                return Ok((records, next.map(Place::Redis)));
            }
            (_, Place::Start) => Cursor::START,
            (_, Place::Memory { process, cursor }) if process == *PROCESS => cursor,
            _ => {
                return Err(Error::invalid(
                    "page_token",
                    "is from another daemon, or from before a restart",
                ));
            }
        };
        let (limiter, policy) = (self.limiter.clone(), policy.map(SmolStr::from));
        blocking(move || scan_memory(&limiter.memory, cursor, policy.as_deref(), count)).await
    }

    /// Gives each key its usage in `records`, in place of any that it has.
    pub(super) async fn put(&self, records: UsageRecords) -> Result<(), Error> {
        if let Backing::Redis(fleet) = &self.backing {
            return fleet.put(&records).await;
        }
        let limiter = self.limiter.clone();
        blocking(move || put_in_memory(&limiter.memory, &records)).await?
    }
}

fn scan_memory(
    memory: &Memory,
    from: Cursor,
    policy: Option<&str>,
    count: usize,
) -> (UsageRecords, Option<Place>) {
    let (mut records, mut pacer) = (UsageRecords::default(), Pacer::default());
    let (mut cursor, mut met) = (Some(from), 0);
    while let Some(at) = cursor
        && records.count() < count
        && records.bytes().len() < MOST_BYTES
        && met < MOST_KEYS_MET
    {
        let (met_before, wanted) = (met, (count - records.count()).clamp(16, CHUNK));
        cursor = memory.walk(at, wanted, |saved| {
            met += 1;
            if policy.is_none_or(|policy| policy == saved.policy) {
                records.add(saved);
            }
        });
        pacer.after(met - met_before);
    }
    (records, cursor.map(|cursor| Place::Memory { process: *PROCESS, cursor }))
}

fn put_in_memory(memory: &Memory, records: &UsageRecords) -> Result<(), Error> {
    let mut pacer = Pacer::default();
    for some in &records.keys().chunks(CHUNK) {
        let keys: Vec<_> = some.collect();
        memory.prefetch_saved(&keys);
        keys.iter()
            .try_for_each(|it| memory.restore(it, Origin::Elsewhere))
            .map_err(Error::cut_short)?;
        pacer.after(keys.len());
    }
    Ok(())
}
