//! Copying policies and usage out of a running daemon or fleet, and into another of any kind of storage.
//!
//! The policies are those of one moment. Each key is as it was when the scan met it, and request ids come last.
//! Retired policies, and usage that a change of shape has set aside, are left out.

mod format;
mod restore;

use std::sync::Arc;

use foldhash::HashMap;
use format::{FrameKind, FrameWriter};
use limiter_core::memory::{SavedId, SavedKey};
use limiter_core::pipeline::CREDIT_ID_TTL;
use limiter_core::policy::{CatalogSnapshot, Edit, Namespaces};
use limiter_core::{Error, Hashed, Micros};
pub use restore::{RestoreError, RestoreTerms};

use crate::plumbing::stream_sender::{PIECE_BYTES, StreamSender};
use crate::record::{self, Record, UsageWriter};
use crate::storage::ScanPosition;
use crate::{Store, blocking};

const KEYS_IN_A_FRAME: usize = 1024;

/// The next bytes of a backup.
pub struct BackupPiece {
    pub bytes: Vec<u8>,
    pub policies: usize,
    /// So far.
    pub keys: u64,
}

/// When the keys that take credit were copied. A backup that had the id of a later credit would lack its amount, and
/// sending it again after a restore would add nothing.
struct CopyTimes {
    started_at: Micros,
    by_key_hash: HashMap<u64, Micros>,
}

impl CopyTimes {
    fn new(started_at: Micros) -> Self {
        Self { started_at, by_key_hash: HashMap::default() }
    }

    fn note(&mut self, keys: &[SavedKey], readers: &Namespaces, time: Micros) {
        for SavedKey { address, key, .. } in keys {
            if readers.reader_of(address, key).is_some_and(|(it, _)| it.settings().credits) {
                self.by_key_hash.entry(Hashed::new(key).hash).or_insert(time);
            }
        }
    }

    fn includes(&self, SavedId { key, forget_at, receipt, .. }: &SavedId) -> bool {
        let copied_at =
            || self.by_key_hash.get(&Hashed::new(&**key).hash).unwrap_or(&self.started_at);
        receipt.credit().is_none() || *forget_at - CREDIT_ID_TTL <= *copied_at()
    }
}

impl Store {
    pub async fn back_up(self, sender: StreamSender<BackupPiece>) -> Result<(), Error> {
        self.catalog.catch_up().await?;
        let snapshot = self.limiter.snapshot();
        let (policies, first) =
            (snapshot.catalog.policies.len(), (snapshot.clone(), sender.clone()));
        let mut writer = blocking(move || write_policies(&first.0, &first.1)).await??;
        let readers = Arc::new(Namespaces::of(snapshot.all_policies()));
        let (mut position, mut keys) = (Some(ScanPosition::default()), 0);
        let send = async |frame: Vec<u8>, keys| {
            for piece in pieces(&frame, policies, keys) {
                sender.send(piece).await?;
            }
            Ok::<_, Error>(())
        };
        let mut copied = CopyTimes::new(self.limiter.now());
        while let Some(at) = position {
            let (mut records, asked_at) = (UsageWriter::default(), self.limiter.now());
            let found = self.keys.scan(at, &readers, KEYS_IN_A_FRAME).await?;
            copied.note(&found.0, &readers, asked_at);
            found.0.into_iter().for_each(|saved| records.add(saved));
            (position, keys) = (found.1, keys + records.count as u64);
            if records.count > 0 {
                send(writer.frame(FrameKind::Usage, &records.bytes), keys).await?;
            }
        }
        position = Some(ScanPosition::default());
        while let Some(at) = position {
            let (mut records, found) = (UsageWriter::default(), self.keys.scan_ids(at).await?);
            found.0.iter().filter(|it| copied.includes(it)).for_each(|it| records.add_id(it));
            position = found.1;
            if records.count > 0 {
                send(writer.frame(FrameKind::Usage, &records.bytes), keys).await?;
            }
        }
        check_none_started_fresh(&snapshot, &self.limiter.snapshot())?;
        send(writer.frame(FrameKind::End, &[]), keys).await
    }
}

fn write_policies(
    snapshot: &CatalogSnapshot,
    sender: &StreamSender<BackupPiece>,
) -> Result<FrameWriter, Error> {
    let (mut writer, mut contents) = (FrameWriter::default(), Vec::new());
    // What the config file last said is left out, since the target's own tells what its next file changes.
    let mut edits =
        snapshot.catalog.live_edits().chain([Edit::Salts(snapshot.catalog.salts)]).peekable();
    while let Some(edit) = edits.next() {
        record::append(&Record::from(&edit), &mut contents);
        if contents.len() >= PIECE_BYTES || edits.peek().is_none() {
            let frame = writer.frame(FrameKind::Policies, &std::mem::take(&mut contents));
            pieces(&frame, snapshot.catalog.policies.len(), 0)
                .try_for_each(|it| sender.blocking_send(it))?;
        }
    }
    Ok(writer)
}

fn pieces(frame: &[u8], policies: usize, keys: u64) -> impl Iterator<Item = BackupPiece> {
    frame.chunks(PIECE_BYTES).map(move |bytes| BackupPiece { bytes: bytes.into(), policies, keys })
}

/// Usage that a change has set aside or erased may have gone before the scan got to it.
fn check_none_started_fresh(
    saved: &CatalogSnapshot,
    current: &CatalogSnapshot,
) -> Result<(), Error> {
    saved.catalog.policies.iter().try_for_each(|(name, entry)| {
        current.catalog.fate_of(entry).map_or(Ok(()), |_| Err(changed(name)))
    })
}

fn changed(policy: &str) -> Error {
    Error::Unavailable(format!("the policy {policy} changed during the backup, so take it again"))
}
