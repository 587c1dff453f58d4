//! `backup` and `restore`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use limiter_client::{Client, ErrorKind, RestoreOptions, Restored};
use limiter_store::plumbing::stream_sender::PIECE_BYTES;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::ReceiverStream;

use super::progress;
use super::remote::{Remote, hidden};

/// The kernel holds up other work while it syncs a large file, and the daemon may be on this machine.
const SYNC_EVERY_BYTES: usize = 2 << 20;

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden))]
pub(super) struct Backup {
    /// The file to write; one that is there is replaced only by a whole backup
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden))]
pub(super) struct Restore {
    /// A file that backup wrote
    file: PathBuf,
    /// Discard any usage that the target has
    #[arg(long)]
    replace: bool,
    /// Check the file and the target, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect_for_all().await?;
        // Left alone, these would end the command with its unfinished file still there.
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let written = tokio::select! {
            written = self.write(&client) => written,
            _ = terminate.recv() => Err(anyhow::anyhow!("it was stopped")),
            _ = interrupt.recv() => Err(anyhow::anyhow!("it was interrupted")),
        };
        let (policies, keys) =
            written.with_context(|| format!("no backup was written to {}", self.file.display()))?;
        let said = format_args!(
            "backed up {policies} policies and {keys} keys to {}",
            self.file.display()
        );
        Ok(self.remote.print(said, json!({ "policies": policies, "keys": keys }))?)
    }

    /// Returns how many policies and keys it wrote. Only its owner can read the file, since keys may be secrets.
    async fn write(&self, client: &Client) -> anyhow::Result<(u32, u64)> {
        let path = self.file.canonicalize().or_else(|_| std::path::absolute(&self.file))?;
        ensure!(!path.exists() || path.is_file(), "it is not a plain file");
        let folder = path.parent().unwrap_or(Path::new("/"));
        let mut draft = tempfile::Builder::new().prefix(".limiterd-backup").tempfile_in(folder)?;
        let (mut pieces, progress) = (client.backup().await?, progress::keys("backing up"));
        let (mut counts, mut unsynced) = ((0, 0), 0);
        while let Some(piece) = pieces.try_next().await? {
            draft.write_all(&piece.data)?;
            (counts, unsynced) = ((piece.policies, piece.keys), unsynced + piece.data.len());
            if unsynced >= SYNC_EVERY_BYTES {
                draft.as_file().sync_data()?;
                unsynced = 0;
            }
            progress.set_position(piece.keys);
        }
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(folder)?.sync_all()?;
        Ok(counts)
    }
}

impl Restore {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let file = File::open(&self.file)
            .with_context(|| format!("cannot read {}", self.file.display()))?;
        let client = self.remote.connect_for_all().await?;
        let restored = self.send(&client, file).await?;
        let Restored { policies, keys, expired_keys, left_out_keys, .. } = restored;
        let verb = if self.dry_run { "would restore" } else { "restored" };
        let mut said = format!("{verb} {policies} policies and {keys} keys");
        if expired_keys > 0 {
            said += &format!("; {expired_keys} more have expired since");
        }
        if left_out_keys > 0 {
            said += &format!(
                "; left out {left_out_keys} of Envoy rules that this daemon does not have"
            );
        }
        let json = json!({ "policies": policies, "keys": keys, "expired_keys": expired_keys, "left_out_keys": left_out_keys });
        Ok(self.remote.print(said, json)?)
    }

    async fn send(&self, client: &Client, file: File) -> anyhow::Result<Restored> {
        let mut options = RestoreOptions::default();
        (options.replace, options.dry_run) = (self.replace, self.dry_run);
        let progress = progress::bytes(
            if self.dry_run { "checking" } else { "restoring" },
            file.metadata()?.len(),
        );
        let (mut file, (sender, pieces)) =
            (progress.wrap_read(file), tokio::sync::mpsc::channel(1));
        let reader = tokio::task::spawn_blocking(move || {
            loop {
                let mut piece = Vec::with_capacity(PIECE_BYTES);
                (&mut file).take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
                if piece.is_empty() || sender.blocking_send(piece).is_err() {
                    return io::Result::Ok(());
                }
            }
        });
        let restored = client.restore(ReceiverStream::new(pieces), options).await;
        progress.finish_and_clear();
        // A file that cannot be read looks to the daemon as if it were cut short.
        if reader.is_finished() {
            reader.await?.with_context(|| format!("cannot read {}", self.file.display()))?;
        }
        restored.map_err(|error| {
            let outcome = match error.kind() {
                ErrorKind::Unavailable | ErrorKind::DeadlineExceeded | ErrorKind::Other => {
                    "the restore happened whole or not at all"
                }
                _ => "nothing was changed",
            };
            anyhow::Error::from(error).context(outcome)
        })
    }
}
