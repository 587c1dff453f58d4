//! Taking in a backup as it arrives: its policies as one change, and then its usage a frame at a time.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use limiter_core::memory::{Pacer, SavedKey};
use limiter_core::policy::{Catalog, CatalogSnapshot, Change, Restored};
use limiter_core::{Error, Micros};

use super::KEYS_IN_A_FRAME;
use super::format::{FORMAT, FrameKind, FrameReader, damaged};
use crate::migration::{OldCatalogReader, upgrade_usage_frame};
use crate::record::{CatalogReader, RecordReader, Saved, read_usage};
use crate::storage::ScanPosition;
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
    #[error("the backup's keys would take more than --max-memory, which is {}", bytesize::ByteSize(*.0 as u64))]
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

impl Store {
    /// Replaces all policies and usage by those of the backup that `pieces` add up to.
    pub async fn restore(
        &self,
        pieces: Pieces<'_>,
        RestoreTerms { replace, dry_run }: RestoreTerms,
        by: Author,
    ) -> Result<Totals, RestoreError> {
        let mut frames = Frames { pieces, reader: FrameReader::default() };
        let (restored, mut frame) = self.read_policies(&mut frames).await?;
        self.catalog.catch_up().await?;
        if !replace && self.has_usage().await? {
            return Err(RestoreError::HasUsage);
        }
        if !dry_run {
            self.change(Change::Restore(restored.clone()), by.clone()).await?;
            self.reset_internal_keys().await?;
        }
        let mut totals = Totals { policies: restored.catalog.policies.len(), ..Totals::default() };
        let (catalog, internal) =
            (restored.catalog.clone(), self.limiter.snapshot().internal.clone());
        let (policies, is_old) =
            (Arc::new(CatalogSnapshot { catalog, internal }), frames.reader.format < FORMAT);
        while let Some((_, contents)) = frame {
            let (restored, policies, now) =
                (restored.clone(), policies.clone(), self.limiter.now());
            let mut checked = CheckedKeys { restored, policies, now, keys: Vec::new(), totals };
            let checked =
                blocking(move || checked.add_frame(contents, is_old).map(|()| checked)).await??;
            totals = checked.totals;
            if let Some(cap) = self.keys.memory_cap().filter(|cap| totals.memory_bytes > *cap) {
                return Err(RestoreError::TooLarge(cap));
            }
            if !dry_run {
                self.keys.put(checked.keys).await?;
            }
            frame = frames.next().await?;
        }
        if !dry_run {
            self.upkeep.clone().save().await?;
            tracing::info!(by = &*by.from, "restored the usage of {} keys", totals.keys);
        }
        Ok(totals)
    }

    /// Gives the frame that follows them too.
    async fn read_policies(
        &self,
        frames: &mut Frames<'_>,
    ) -> Result<(Arc<Restored>, Option<(FrameKind, Bytes)>), Error> {
        let (mut frame, registry) = (frames.next().await?, self.limiter.registry());
        let mut reader: Box<dyn CatalogReader> = match frames.reader.format < FORMAT {
            true => Box::new(OldCatalogReader::new(registry)),
            false => Box::new(RecordReader::new(registry, Catalog::default())),
        };
        let unknown =
            |cause| Error::invalid("the backup", format!("cannot be restored: {cause:#}"));
        while let Some((FrameKind::Policies, contents)) = frame {
            reader = blocking(move || reader.read(&contents).map(|()| reader))
                .await?
                .map_err(unknown)?;
            frame = frames.next().await?;
        }
        Ok((Arc::new(Restored::new(reader.finish().map_err(unknown)?)), frame))
    }

    async fn has_usage(&self) -> Result<bool, Error> {
        let (mut keys, mut position) = (Vec::new(), Some(ScanPosition::default()));
        while let Some(at) = position.filter(|_| keys.is_empty()) {
            (keys, position) = self.keys.scan(at, None, KEYS_IN_A_FRAME).await?;
        }
        Ok(!keys.is_empty())
    }

    /// Envoy's keys keep their labels for good, so they have to be reset one by one.
    async fn reset_internal_keys(&self) -> Result<(), Error> {
        let internal = self.limiter.snapshot().internal.policies.clone();
        let mut position = (!internal.is_empty()).then(ScanPosition::default);
        while let Some(at) = position {
            let keys;
            (keys, position) = self.keys.scan(at, None, KEYS_IN_A_FRAME).await?;
            let keys = keys.into_iter().filter(|it| internal.contains_key(&it.policy));
            self.keys.put(keys.map(|saved| SavedKey { usage: None, ..saved }).collect()).await?;
        }
        Ok(())
    }
}

/// The keys of one frame that are to be written, under the labels that they get here.
struct CheckedKeys {
    restored: Arc<Restored>,
    /// The backup's, and this daemon's internal ones.
    policies: Arc<CatalogSnapshot>,
    now: Micros,
    keys: Vec<SavedKey>,
    totals: Totals,
}

impl CheckedKeys {
    fn add_frame(&mut self, mut frame: Bytes, is_old: bool) -> Result<(), Error> {
        if is_old {
            frame = upgrade_usage_frame(&frame, &self.policies).map_err(damaged)?.into();
        }
        let mut pacer = Pacer::default();
        for saved in read_usage(&frame) {
            if let Saved::Key(saved) = saved.map_err(damaged)? {
                self.add(saved)?;
            }
            pacer.after(1);
        }
        Ok(())
    }

    fn add(&mut self, mut saved: SavedKey) -> Result<(), Error> {
        let Ok(policy) = self.policies.get(&saved.policy) else {
            self.totals.left_out += 1;
            return Ok(());
        };
        let usage = saved
            .usage
            .as_ref()
            .filter(|it| policy.rule_for(&saved.key).0.decode_usage(Some(it)).is_ok());
        let usage = usage.ok_or_else(|| {
            damaged(format_args!("a key of the policy {} cannot be read", saved.policy))
        })?;
        if usage.forget_at() <= self.now {
            self.totals.expired += 1;
            return Ok(());
        }
        // About an entry with its share of the index, and whatever is too long to fit there.
        let long_key = if saved.key.len() > 20 { saved.key.len() } else { 0 };
        self.totals.memory_bytes += 80 + long_key + usage.state.len().saturating_sub(24);
        self.totals.keys += 1;
        if self.policies.catalog.policies.contains_key(&saved.policy) {
            saved.label = self.restored.relabel(saved.label);
        }
        self.keys.push(saved);
        Ok(())
    }
}
