//! Copying policies and usage out of a running daemon or fleet, and into another of any kind of storage.
//!
//! The policies are those of one moment. Each key is as it was when the scan met it.

mod format;
mod restore;

use std::sync::Arc;

pub(crate) use restore::{RestoreError, RestoreTerms};

use super::scan::Place;
use super::{Store, blocking, record};
use crate::error::Error;
use crate::memory::InForce;
use crate::outlet::{Outlet, PIECE_BYTES};
use format::{Kind, Writer};

const KEYS_IN_A_FRAME: usize = 1024;

/// The next bytes of a backup.
pub(crate) struct BackupPiece {
    pub(crate) bytes: Vec<u8>,
    pub(crate) policies: usize,
    /// So far.
    pub(crate) keys: u64,
}

impl Store {
    pub(crate) async fn back_up(self, outlet: Outlet<BackupPiece>) -> Result<(), Error> {
        self.catch_up().await?;
        let in_force = self.limiter.memory.in_force();
        let (policies, first) =
            (in_force.catalog.policies.len(), (in_force.clone(), outlet.clone()));
        let mut writer = blocking(move || write_policies(&first.0, &first.1)).await??;
        let (mut place, mut keys) = (Some(Place::Start), 0);
        let send = async |frame: Vec<u8>, keys| {
            for piece in pieces(&frame, policies, keys) {
                outlet.send(piece).await?;
            }
            Ok::<_, Error>(())
        };
        while let Some(at) = place {
            let (records, next) = self.scan(at, None, KEYS_IN_A_FRAME).await?;
            let records = under(&in_force, &self.limiter.memory.in_force(), records)?;
            (place, keys) = (next, keys + records.count() as u64);
            if records.count() > 0 {
                send(writer.frame(Kind::Usage, records.bytes()), keys).await?;
            }
        }
        check_none_started_fresh(&in_force, &self.limiter.memory.in_force())?;
        send(writer.frame(Kind::End, &[]), keys).await
    }
}

fn write_policies(in_force: &InForce, outlet: &Outlet<BackupPiece>) -> Result<Writer, Error> {
    let (mut writer, mut contents) = (Writer::default(), Vec::new());
    let mut edits = in_force.catalog.to_backup().peekable();
    while let Some(edit) = edits.next() {
        record::encode(&edit, &mut contents);
        if contents.len() >= PIECE_BYTES || edits.peek().is_none() {
            let frame = writer.frame(Kind::Policies, &std::mem::take(&mut contents));
            pieces(&frame, in_force.catalog.policies.len(), 0)
                .try_for_each(|it| outlet.blocking_send(it))?;
        }
    }
    Ok(writer)
}

fn pieces(frame: &[u8], policies: usize, keys: u64) -> impl Iterator<Item = BackupPiece> {
    frame.chunks(PIECE_BYTES).map(move |bytes| BackupPiece { bytes: bytes.into(), policies, keys })
}

/// Keeps those of `records` that the `saved` policies have a place for. It fails if one of them has started a key
/// fresh or handed it over since, because a restore would then drop that key's usage without a word.
fn under(
    saved: &Arc<InForce>,
    current: &Arc<InForce>,
    records: record::UsageRecords,
) -> Result<record::UsageRecords, Error> {
    if Arc::ptr_eq(saved, current) {
        return Ok(records);
    }
    let mut kept = record::UsageRecords::default();
    for key in records.keys().filter(|key| saved.get(key.policy).is_ok()) {
        if !saved.owns(&key) {
            return Err(changed(key.policy));
        }
        kept.add(key);
    }
    Ok(kept)
}

/// A scan passes over the keys that a change has started fresh or dropped, so only the policies can tell.
fn check_none_started_fresh(saved: &InForce, current: &InForce) -> Result<(), Error> {
    saved.catalog.policies.iter().try_for_each(|(name, entry)| {
        entry.fate_as(current.catalog.get(name).ok()).map_or(Ok(()), |_| Err(changed(name)))
    })
}

fn changed(policy: &str) -> Error {
    Error::Unavailable(format!("the policy {policy} changed during the backup, so take it again"))
}
