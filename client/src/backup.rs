//! The admin calls that copy policies and usage out of a daemon, and into one.

use tokio_stream::{Stream, StreamExt};

use crate::{Client, Error, proto};

/// Part of a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupPiece {
    /// What follows the part before.
    pub data: Vec<u8>,
    /// The policies in the backup.
    pub policies: u32,
    /// The keys in it so far.
    pub keys: u64,
}

/// How to restore. Start from the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// Discards any usage that the target has. Without this, such a target is refused.
    pub replace: bool,
    /// Makes every check, and changes nothing.
    pub dry_run: bool,
}

/// What was restored, or would have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The policies.
    pub policies: u32,
    /// The keys whose usage was put in place.
    pub keys: u64,
    /// The keys that have become new since the backup was taken.
    pub expired_keys: u64,
    /// The keys of Envoy's rules that the target does not have.
    pub left_out_keys: u64,
}

impl Client {
    /// A backup of the policies and usage. It is whole only if the stream ends without an error.
    pub async fn backup(
        &self,
    ) -> Result<impl Stream<Item = Result<BackupPiece, Error>> + use<>, Error> {
        let pieces = self
            .call_for_pieces(proto::BackupRequest {}, async |mut stub, it| stub.backup(it).await);
        let plain =
            |proto::BackupResponse { data, policies, keys }| BackupPiece { data, policies, keys };
        Ok(pieces.await?.map(move |piece| piece.map(plain)))
    }

    /// Replaces all policies and usage by those of a backup, which comes in `pieces` of up to 1 MiB. It
    /// happens whole or not at all.
    pub async fn restore(
        &self,
        pieces: impl Stream<Item = Vec<u8>> + Send + 'static,
        RestoreOptions { replace, dry_run }: RestoreOptions,
    ) -> Result<Restored, Error> {
        let requests = pieces.map(move |data| proto::RestoreRequest { data, replace, dry_run });
        let proto::RestoreResponse { policies, keys, expired_keys, left_out_keys } =
            self.long_call(requests, async |mut stub, it| stub.restore(it).await).await?;
        Ok(Restored { policies, keys, expired_keys, left_out_keys })
    }
}
