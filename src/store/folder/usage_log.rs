//! Saving usage: the keys that have changed are appended to the segments, where a key's last record holds.

use std::io;

use anyhow::Context;
use itertools::Itertools;

use super::compaction::Compaction;
use super::segments::Segments;
use crate::memory::{Cursor, Memory, Pacer, SavedKey};
use crate::store::hand_over::HandOver;
use crate::store::record::{IDS, UsageRecords, read_usage};
use crate::table::{CHUNK, Origin};

/// About the most that is synced at once.
const FRAME_BYTES: usize = 2 << 20;

pub(super) struct UsageLog {
    pub(super) segments: Segments,
    /// Taken from memory, and not yet on disk. If a write fails they stay here, and no more are taken.
    pub(super) unwritten: UsageRecords,
    /// Whether the segments may be wrong in some way that only writing all of memory can mend.
    pub(super) needs_rewrite: bool,
    pub(super) compaction: Option<Compaction>,
    pub(super) bytes_written: u64,
    pub(super) compactions: u64,
}

/// Takes a saved frame into memory.
pub(super) fn load_frame(memory: &Memory, frame: &[u8]) -> anyhow::Result<()> {
    for some in &read_usage(frame).chunks(4 * CHUNK) {
        let keys: Vec<_> = some.try_collect()?;
        memory.prefetch_saved(&keys);
        for saved in &keys {
            match saved.policy {
                IDS => memory
                    .restore_id(saved.key, saved.usage)
                    .ok()
                    .context("a request id cannot be read")?,
                policy => memory
                    .restore(saved, Origin::StateFolder)
                    .with_context(|| format!("a key of policy {policy} cannot be read"))?,
            }
        }
    }
    Ok(())
}

impl UsageLog {
    /// For a `memory` that holds just what was loaded.
    pub(super) fn new(segments: Segments, memory: &Memory) -> Self {
        memory.take_new_ids(|_, _| {}, || {});
        let (unwritten, needs_rewrite, compaction, bytes_written, compactions) = Default::default();
        Self { segments, unwritten, needs_rewrite, compaction, bytes_written, compactions }
    }

    pub(super) fn is_compacting(&self) -> bool {
        self.compaction.is_some()
    }

    /// Brings the segments up to the moment at which this was called. Returns the bytes that had changed.
    pub(super) fn save(&mut self, memory: &Memory) -> io::Result<u64> {
        let (before, mut pacer) = (self.bytes_written, Pacer::keeping_up());
        // Segments that need a rewrite may include the open one, and have a wrong list.
        self.start_rewrite_if_needed(memory)?;
        self.write()?;
        let mut cursor = Some(Cursor::START);
        while let Some(at) = cursor {
            let count = self.unwritten.count();
            cursor = memory.take_changed(at, |saved| self.unwritten.add(saved));
            pacer.after(self.unwritten.count() - count);
            self.commit_if_full(memory)?;
        }
        // After the changed keys, since a sweep may remove one of those before its turn.
        self.needs_rewrite |= !memory.take_removed(|saved| self.unwritten.add(saved));
        self.commit(memory)?;
        let changed = self.bytes_written - before;
        self.start_rewrite_if_needed(memory)?;
        self.compact_while(memory, |it| it.is_rewrite)?;
        Ok(changed)
    }

    /// Saves these keys under the labels that they are about to get. Nothing else may be saved until they
    /// have them, or a compaction could keep only what has the old ones.
    pub(super) fn hand_over(&mut self, memory: &Memory, hand_overs: &[HandOver]) -> io::Result<()> {
        self.write()?;
        for HandOver { policy, key, labels: [_, label], carries } in hand_overs {
            memory.look_up(policy, key.as_bytes(), |saved| {
                let usage = if *carries { saved.usage } else { &[] };
                self.unwritten.add(SavedKey { label: *label, usage, ..saved });
            });
            self.commit_if_full(memory)?;
        }
        self.commit(memory)
    }

    fn start_rewrite_if_needed(&mut self, memory: &Memory) -> io::Result<()> {
        if self.needs_rewrite {
            self.start_compaction(memory, true)?;
            self.needs_rewrite = false;
        }
        Ok(())
    }

    pub(super) fn commit_if_full(&mut self, memory: &Memory) -> io::Result<()> {
        if self.unwritten.bytes().len() >= FRAME_BYTES { self.commit(memory) } else { Ok(()) }
    }

    /// The new request ids go along, so that no count is saved without the id that stops it being counted again.
    pub(super) fn commit(&mut self, memory: &Memory) -> io::Result<()> {
        let mut pacer = Pacer::keeping_up();
        memory.take_new_ids(
            |digest, stored| self.unwritten.add_id(digest, stored),
            || pacer.after(CHUNK),
        );
        self.write()
    }

    fn write(&mut self) -> io::Result<()> {
        if self.unwritten.count() > 0 {
            self.segments.append(self.unwritten.bytes())?;
            self.bytes_written += self.unwritten.bytes().len() as u64;
            self.unwritten.clear();
        }
        Ok(())
    }
}
