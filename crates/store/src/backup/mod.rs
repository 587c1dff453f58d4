//! Copying policies and usage out of a running daemon or fleet, and into another of any kind of storage.
//!
//! The policies are those of one moment. Each key is as it was when the scan met it.

mod format;
mod restore;

use format::{FrameKind, FrameWriter};
use limiter_core::Error;
use limiter_core::policy::CatalogSnapshot;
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

impl Store {
    pub async fn back_up(self, sender: StreamSender<BackupPiece>) -> Result<(), Error> {
        self.catalog.catch_up().await?;
        let snapshot = self.limiter.snapshot();
        let (policies, first) =
            (snapshot.catalog.policies.len(), (snapshot.clone(), sender.clone()));
        let mut writer = blocking(move || write_policies(&first.0, &first.1)).await??;
        let (mut position, mut keys) = (Some(ScanPosition::default()), 0);
        let send = async |frame: Vec<u8>, keys| {
            for piece in pieces(&frame, policies, keys) {
                sender.send(piece).await?;
            }
            Ok::<_, Error>(())
        };
        while let Some(at) = position {
            let (mut records, found) =
                (UsageWriter::default(), self.keys.scan(at, None, KEYS_IN_A_FRAME).await?);
            for saved in found.0.into_iter().filter(|it| snapshot.get(&it.policy).is_ok()) {
                // A restore would drop a key without a word, if it has started fresh since the policies were saved.
                snapshot.owner_of(&saved).ok_or_else(|| changed(&saved.policy))?;
                records.add(saved);
            }
            (position, keys) = (found.1, keys + records.count as u64);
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
    let mut edits = snapshot.catalog.to_backup().peekable();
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

/// A scan passes over the keys that a change has started fresh or dropped, so only the policies can tell.
fn check_none_started_fresh(
    saved: &CatalogSnapshot,
    current: &CatalogSnapshot,
) -> Result<(), Error> {
    saved.catalog.policies.iter().try_for_each(|(name, entry)| {
        entry.fate_as(current.catalog.get(name).ok()).map_or(Ok(()), |_| Err(changed(name)))
    })
}

fn changed(policy: &str) -> Error {
    Error::Unavailable(format!("the policy {policy} changed during the backup, so take it again"))
}
