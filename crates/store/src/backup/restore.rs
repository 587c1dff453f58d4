//! Taking in a backup, whole or not at all.
//!
//! Its usage is written as it arrives, beside what is in force, in namespaces that no policy has yet. One change
//! then puts its policies in force, and with them that usage.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{Stream, TryStreamExt};
use limiter_core::limiter::Staged;
use limiter_core::memory::{Pacer, SavedId, SavedKey};
use limiter_core::policy::{Catalog, Change, Namespaces, Restored};
use limiter_core::{Error, Micros};
use smol_str::SmolStr;

use super::format::{FORMAT, FrameKind, FrameReader, damaged};
use crate::migration::{OldCatalogReader, OldUsageReader};
use crate::record::{CatalogReader, RecordReader, Saved, read_usage};
use crate::{Author, Store, blocking};

#[derive(Clone, Copy)]
pub struct RestoreTerms {
    /// Whether usage that is there may be lost.
    pub replace: bool,
    /// Whether to make every check, and change nothing.
    pub dry_run: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(
        "the target has usage, which a restore would discard; ask to replace it, with --replace"
    )]
    HasUsage,
    #[error(
        "the backup's keys need more than the {} of --max-memory that is free, since the usage that they replace stays \
         until they are all there; raise --max-memory, or first delete policies with --erase",
        bytesize::ByteSize(*.0 as u64)
    )]
    TooLarge(usize),
    #[error(transparent)]
    Other(#[from] Error),
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub policies: usize,
    pub keys: u64,
    /// The keys that have become new since the backup was taken.
    pub expired: u64,
    /// The keys of Envoy's rules that this daemon does not have.
    pub left_out: u64,
    memory_bytes: usize,
}

type Pieces<'a> = Pin<&'a mut (dyn Stream<Item = Result<Vec<u8>, Error>> + Send)>;

struct Frames<'a> {
    pieces: Pieces<'a>,
    reader: FrameReader,
}

impl Frames<'_> {
    /// The next frame, or nothing after the one that marks the end.
    async fn next(&mut self) -> Result<Option<(FrameKind, Bytes)>, Error> {
        loop {
            if let Some(frame) = self.reader.next()? {
                return Ok(Some(frame));
            }
            match self.pieces.try_next().await? {
                Some(bytes) => self.reader.add(&bytes),
                None => return self.reader.finish().map(|()| None),
            }
        }
    }
}

/// A backup's policies, and how its keys are read under them.
struct Backup {
    restored: Arc<Restored>,
    /// The backup's own policies, and this daemon's internal ones as the backup would have had them.
    readers: Namespaces,
    /// What each of their namespaces becomes.
    renewed: HashMap<SmolStr, SmolStr>,
    /// Only a backup of an earlier format has this.
    old_usage: Option<OldUsageReader>,
}

/// Usage that is written and not yet in force. It is removed if this is dropped before it is.
struct Staging {
    store: Store,
    staged: Option<Staged>,
}

impl Drop for Staging {
    fn drop(&mut self) {
        let Some(namespaces) = self.staged.take().map(|it| it.namespaces.clone()) else { return };
        let keys = self.store.keys.clone();
        tokio::spawn(async move { keys.erase(&namespaces).await });
    }
}

impl Store {
    /// Replaces all policies and usage by those of the backup that `pieces` add up to.
    pub async fn restore(
        &self,
        pieces: Pieces<'_>,
        RestoreTerms { replace, dry_run }: RestoreTerms,
        by: Author,
    ) -> Result<Totals, RestoreError> {
        let mut frames = Frames { pieces, reader: FrameReader::default() };
        let (backup, mut frame) = self.read_policies(&mut frames).await?;
        self.check_credits(Change::Restore(backup.restored.clone()).policy_with_credits())?;
        self.catalog.catch_up().await?;
        let is_kept = self.limiter.snapshot().namespace_is_kept();
        if !replace && self.namespaces_with_usage(&is_kept).await?.iter().any(|it| is_kept(it)) {
            return Err(RestoreError::HasUsage);
        }
        let staged = (!dry_run).then(|| self.limiter.stage(&backup.restored));
        let (mut staging, free_memory) =
            (Staging { store: self.clone(), staged }, self.keys.free_memory());
        let mut totals =
            Totals { policies: backup.restored.catalog.policies.len(), ..Totals::default() };
        while let Some((_, contents)) = frame {
            let (backup, now) = (backup.clone(), self.limiter.step_time().trusted_time());
            let mut checked =
                CheckedKeys { backup, now, keys: Vec::new(), ids: Vec::new(), totals };
            let checked = blocking(move || checked.add_frame(contents).map(|()| checked)).await??;
            totals = checked.totals;
            if let Some(free) = free_memory.filter(|free| totals.memory_bytes > *free) {
                return Err(RestoreError::TooLarge(free));
            }
            if !dry_run {
                self.keys.put(checked.keys).await?;
                self.keys.put_ids(checked.ids).await?;
            }
            frame = frames.next().await?;
        }
        if let Some(staged) = staging.staged.take() {
            // From here on it runs to its end, even if its caller goes away.
            let finish = self.clone().put_in_force(staged, backup.restored.clone(), by.clone());
            tokio::spawn(finish).await.map_err(Error::cut_short)??;
            tracing::info!(by = &*by.from, "restored the usage of {} keys", totals.keys);
        }
        Ok(totals)
    }

    async fn put_in_force(
        self,
        _staged: Staged,
        restored: Arc<Restored>,
        by: Author,
    ) -> Result<(), Error> {
        self.upkeep.clone().save().await?;
        let (changed, limiter) =
            (self.change(Change::Restore(restored), by).await?, self.limiter.clone());
        // If this fails, the usage that was replaced still ends when it would have.
        tokio::spawn(async move { self.erase(&changed).await });
        blocking(move || limiter.memory().follow_clock()).await
    }

    /// Gives the frame that follows them too.
    async fn read_policies(
        &self,
        frames: &mut Frames<'_>,
    ) -> Result<(Arc<Backup>, Option<(FrameKind, Bytes)>), Error> {
        let (mut frame, mut records) = (frames.next().await?, Vec::new());
        while let Some((FrameKind::Policies, contents)) = frame {
            records.extend_from_slice(&contents);
            frame = frames.next().await?;
        }
        let (limiter, is_old) = (self.limiter.clone(), frames.reader.format < FORMAT);
        let read = move || {
            let (registry, here) = (limiter.registry(), limiter.snapshot());
            let (mut old, mut new) =
                (OldCatalogReader::new(registry), RecordReader::new(registry, Catalog::default()));
            let reader: &mut dyn CatalogReader = if is_old { &mut old } else { &mut new };
            let own = here.with_catalog(reader.read(&records).and_then(|()| reader.finish())?);
            let restored = Restored::new(&own.catalog);
            let renewed = here.with_catalog(restored.catalog.clone());
            let renewed = own.all_policies().zip(renewed.all_policies());
            anyhow::Ok(Backup {
                renewed: renewed
                    .map(|(old, new)| (old.namespace().clone(), new.namespace().clone()))
                    .collect(),
                readers: Namespaces::of(own.all_policies()),
                old_usage: is_old
                    .then(|| OldUsageReader::new(own.clone(), old.relabellings(&own.catalog))),
                restored: restored.into(),
            })
        };
        let unknown =
            |cause| Error::invalid("the backup", format!("cannot be restored: {cause:#}"));
        Ok((blocking(read).await?.map_err(unknown)?.into(), frame))
    }
}

/// The keys and request ids of one frame that are to be written, at the addresses that they get here.
struct CheckedKeys {
    backup: Arc<Backup>,
    now: Micros,
    keys: Vec<SavedKey>,
    ids: Vec<SavedId>,
    totals: Totals,
}

impl CheckedKeys {
    fn add_frame(&mut self, mut frame: Bytes) -> Result<(), Error> {
        if let Some(old_usage) = &self.backup.old_usage {
            frame = old_usage.upgrade_frame(&frame).map_err(damaged)?.bytes.into();
        }
        let mut pacer = Pacer::default();
        for saved in read_usage(&frame) {
            match saved.map_err(damaged)? {
                Saved::Key(saved) => self.add(saved)?,
                Saved::Id(id) if id.forget_at > self.now => {
                    self.totals.memory_bytes += size_of::<SavedId>() + 24 + id.key.len();
                    self.ids
                        .push(SavedId { digest: self.backup.restored.renewed(id.digest), ..id });
                }
                Saved::Id(_) => {}
            }
            pacer.after(1);
        }
        Ok(())
    }

    fn add(&mut self, mut saved: SavedKey) -> Result<(), Error> {
        let (Backup { readers, renewed, .. }, address) = (&*self.backup, &saved.address);
        let Some(((policy, rule), namespace)) =
            readers.reader_of(address, &saved.key).zip(renewed.get(&address.namespace))
        else {
            self.totals.left_out += 1;
            return Ok(());
        };
        let usage = saved.usage.as_ref().filter(|it| rule.decode_usage(Some(it)).is_ok());
        let usage = usage.ok_or_else(|| {
            damaged(format_args!("a key of the policy {} cannot be read", policy.name))
        })?;
        if usage.forget_at() <= self.now {
            self.totals.expired += 1;
            return Ok(());
        }
        // About an entry with its share of the index, and whatever is too long to fit there.
        let long_key = if saved.key.len() > 20 { saved.key.len() } else { 0 };
        self.totals.memory_bytes += 80 + long_key + usage.state.len().saturating_sub(24);
        self.totals.keys += 1;
        (saved.strategy, saved.address.namespace) = (rule.name().into(), namespace.clone());
        self.keys.push(saved);
        Ok(())
    }
}
