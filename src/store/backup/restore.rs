//! Taking in a backup as it arrives: its policies as one change, and then its usage a frame at a time.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};

use super::KEYS_IN_A_FRAME;
use super::format::{Kind, Reader, damaged};
use crate::error::Error;
use crate::memory::{InForce, Pacer, SavedKey};
use crate::policy::{Catalog, Change, Restored};
use crate::step::forget_at_of;
use crate::store::record::{self, UsageRecords, read_usage};
use crate::store::scan::Place;
use crate::store::{Author, Backing, Store, blocking};
use crate::strategy::Micros;

#[derive(Clone, Copy)]
pub(crate) struct RestoreTerms {
    /// Whether usage that is there may be lost.
    pub(crate) replace: bool,
    /// Whether to make every check, and change nothing.
    pub(crate) dry_run: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RestoreError {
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
pub(crate) struct Totals {
    pub(crate) policies: usize,
    pub(crate) keys: u64,
    /// The keys that have become new since the backup was taken.
    pub(crate) expired: u64,
    /// The keys of Envoy's rules that this daemon does not have.
    pub(crate) left_out: u64,
    memory_bytes: usize,
}

type Pieces<'a> = Pin<&'a mut (dyn Stream<Item = Result<Vec<u8>, Error>> + Send)>;

struct Frames<'a> {
    pieces: Pieces<'a>,
    reader: Reader,
}

impl Frames<'_> {
    /// There is none after the frame that marks the end.
    async fn next(&mut self) -> Result<Option<(Kind, Bytes)>, Error> {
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
    pub(crate) async fn restore(
        &self,
        pieces: Pieces<'_>,
        RestoreTerms { replace, dry_run }: RestoreTerms,
        by: Author,
    ) -> Result<Totals, RestoreError> {
        let mut frames = Frames { pieces, reader: Reader::default() };
        let (restored, mut frame) = self.read_policies(&mut frames).await?;
        self.catch_up().await?;
        if !replace && self.has_usage().await? {
            return Err(RestoreError::HasUsage);
        }
        if !dry_run {
            self.change(Change::Restore(restored.clone()), by.clone()).await?;
            self.reset_internal_keys().await?;
        }
        let mut totals = Totals { policies: restored.catalog.policies.len(), ..Totals::default() };
        while let Some((_, contents)) = frame {
            let (restored, memory) = (restored.clone(), &self.limiter.memory);
            let (in_force, now, records) =
                (memory.in_force(), memory.now(), UsageRecords::default());
            let mut sorter = Sorter { restored, in_force, now, records, totals };
            let sorted = blocking(move || sorter.sort(&contents).map(|()| sorter)).await??;
            totals = sorted.totals;
            self.check_room(totals)?;
            if !dry_run {
                self.put(sorted.records).await?;
            }
            frame = frames.next().await?;
        }
        if !dry_run {
            self.save().await?;
            tracing::info!(by = &*by.from, "restored the usage of {} keys", totals.keys);
        }
        Ok(totals)
    }

    /// Gives the frame that follows them too.
    async fn read_policies(
        &self,
        frames: &mut Frames<'_>,
    ) -> Result<(Arc<Restored>, Option<(Kind, Bytes)>), Error> {
        let (mut catalog, mut frame) = (Catalog::default(), frames.next().await?);
        while let Some((Kind::Policies, contents)) = frame {
            let limiter = self.limiter.clone();
            let read = blocking(move || {
                record::Reader::new(limiter.registry())
                    .apply(&contents, &mut catalog)
                    .map(|()| catalog)
            });
            let unknown =
                |cause| Error::invalid("the backup", format!("cannot be restored: {cause:#}"));
            (catalog, frame) = (read.await?.map_err(unknown)?, frames.next().await?);
        }
        Ok((Arc::new(Restored::new(catalog)), frame))
    }

    async fn has_usage(&self) -> Result<bool, Error> {
        let mut place = Some(Place::Start);
        while let Some(at) = place {
            let (records, next) = self.scan(at, None, KEYS_IN_A_FRAME).await?;
            if records.count() > 0 {
                return Ok(true);
            }
            place = next;
        }
        Ok(false)
    }

    /// Envoy's keys keep their labels for good, so they have to be reset one by one.
    async fn reset_internal_keys(&self) -> Result<(), Error> {
        let in_force = self.limiter.memory.in_force();
        let mut place = (in_force.internal.policies.len() > 0).then_some(Place::Start);
        while let Some(at) = place {
            let ((records, next), mut resets) =
                (self.scan(at, None, KEYS_IN_A_FRAME).await?, UsageRecords::default());
            let internal =
                records.keys().filter(|it| in_force.internal.policies.get(it.policy).is_some());
            internal.for_each(|saved| resets.add(SavedKey { usage: &[], ..saved }));
            self.put(resets).await?;
            place = next;
        }
        Ok(())
    }

    fn check_room(&self, totals: Totals) -> Result<(), RestoreError> {
        let cap = self.limiter.options().max_memory;
        match totals.memory_bytes <= cap || matches!(self.backing, Backing::Redis(_)) {
            true => Ok(()),
            false => Err(RestoreError::TooLarge(cap)),
        }
    }
}

/// Checks the keys of a frame, and keeps those to be written under the labels that they get here.
struct Sorter {
    restored: Arc<Restored>,
    in_force: Arc<InForce>,
    now: Micros,
    records: UsageRecords,
    totals: Totals,
}

impl Sorter {
    fn sort(&mut self, frame: &[u8]) -> Result<(), Error> {
        let mut pacer = Pacer::default();
        for saved in read_usage(frame) {
            self.sort_one(saved.map_err(damaged)?)?;
            pacer.after(1);
        }
        Ok(())
    }

    fn sort_one(&mut self, saved: SavedKey) -> Result<(), Error> {
        let own = self
            .restored
            .catalog
            .policies
            .get(saved.policy)
            .map(|it| (it, self.restored.relabel(saved.label)));
        let internal =
            || self.in_force.internal.policies.get(saved.policy).map(|it| (it, saved.label));
        let Some((entry, label)) = own.or_else(internal) else {
            self.totals.left_out += 1;
            return Ok(());
        };
        let unreadable =
            || damaged(format_args!("a key of the policy {} cannot be read", saved.policy));
        let key = str::from_utf8(saved.key).map_err(|_| unreadable())?;
        entry.rule_for(key).0.new_value().decode(saved.usage).map_err(|_| unreadable())?;
        if forget_at_of(saved.usage).is_none_or(|time| time <= self.now) {
            self.totals.expired += 1;
            return Ok(());
        }
        // About an entry with its share of the index, and whatever is too long to fit there.
        self.totals.memory_bytes +=
            72 + if key.len() > 20 { key.len() } else { 0 } + saved.usage.len().saturating_sub(40);
        self.totals.keys += 1;
        self.records.add(SavedKey { label, ..saved });
        Ok(())
    }
}
