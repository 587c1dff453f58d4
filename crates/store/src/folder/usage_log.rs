//! Saving usage: the keys that have changed are appended to the segments, where a key's last record holds.

use std::io;

use anyhow::Context;
use limiter_core::Limiter;
use limiter_core::memory::{CHUNK, KeyCursor, Origin, Pacer};

use super::compaction::Compaction;
use super::segments::Segments;
use super::write_ahead::WriteAhead;
use crate::record::{Saved, UsageWriter, read_usage};

/// About the most that is synced at once.
const SYNCED_BYTES: usize = 2 << 20;

pub(super) struct UsageLog {
    pub(super) segments: Segments,
    write_ahead: WriteAhead,
    /// Taken from memory, and not yet on disk. If a write fails they stay here, and no more are taken.
    pub(super) unwritten: UsageWriter,
    /// Whether the segments may be wrong in some way that only writing all of memory can repair.
    pub(super) needs_rewrite: bool,
    pub(super) compaction: Option<Compaction>,
    pub(super) bytes_written: u64,
    pub(super) compactions: u64,
}

/// Takes a saved frame into memory.
pub(super) fn load_frame(limiter: &Limiter, frame: &[u8], origin: Origin) -> anyhow::Result<()> {
    let memory = limiter.memory();
    for saved in read_usage(frame) {
        match saved? {
            Saved::Id(id) => memory.restore_id(id),
            Saved::Key(it) => memory.restore(&it, origin).with_context(|| {
                format!("a key of policy {} cannot be read", it.address.namespace)
            })?,
        }
    }
    memory.evict_down_to_cap();
    Ok(())
}

impl UsageLog {
    pub(super) fn new(segments: Segments, write_ahead: WriteAhead) -> Self {
        let ((unwritten, compaction, bytes_written, compactions), needs_rewrite) =
            (Default::default(), segments.had_damage);
        Self {
            segments,
            write_ahead,
            unwritten,
            needs_rewrite,
            compaction,
            bytes_written,
            compactions,
        }
    }

    pub(super) fn is_compacting(&self) -> bool {
        self.compaction.is_some()
    }

    /// Brings the segments up to the moment at which this was called. Returns the bytes that had changed.
    pub(super) fn save(&mut self, limiter: &Limiter) -> io::Result<u64> {
        let (before, mut pacer) = (self.bytes_written, Pacer::keeping_up());
        self.write_ahead.start_save();
        // Segments that need a rewrite may include the open one, and have a wrong list.
        self.start_rewrite_if_needed(limiter)?;
        self.write(limiter)?;
        let mut cursor = Some(KeyCursor::START);
        while let Some(at) = cursor {
            let count = self.unwritten.count;
            cursor = limiter.memory().take_changed(at, |saved| self.unwritten.add(saved));
            pacer.after(self.unwritten.count - count);
            self.commit_if_full(limiter)?;
        }
        // After the changed keys, since a sweep may remove one of those before its turn.
        let (removed, is_whole) = limiter.memory().take_removed();
        self.needs_rewrite |= !is_whole;
        // Each is saved as it stands now, since it may have been counted again.
        let removed = removed.iter().map(|(address, key)| limiter.memory().look_up(address, key));
        removed.for_each(|saved| self.unwritten.add(saved));
        self.commit(limiter)?;
        let changed = self.bytes_written - before;
        self.start_rewrite_if_needed(limiter)?;
        self.compact_while(limiter, |it| it.is_rewrite)?;
        self.write_ahead.end_save()?;
        Ok(changed)
    }

    fn start_rewrite_if_needed(&mut self, limiter: &Limiter) -> io::Result<()> {
        if self.needs_rewrite {
            self.start_compaction(limiter, true)?;
            self.needs_rewrite = false;
        }
        Ok(())
    }

    pub(super) fn commit_if_full(&mut self, limiter: &Limiter) -> io::Result<()> {
        if self.unwritten.bytes.len() >= SYNCED_BYTES { self.commit(limiter) } else { Ok(()) }
    }

    /// The new request ids go along, so that no count is saved without the id that stops it being counted again.
    pub(super) fn commit(&mut self, limiter: &Limiter) -> io::Result<()> {
        let mut pacer = Pacer::keeping_up();
        limiter.memory().take_new_ids(|id| self.unwritten.add_id(id), || pacer.after(CHUNK));
        self.write(limiter)
    }

    fn write(&mut self, limiter: &Limiter) -> io::Result<()> {
        if self.unwritten.count > 0 {
            // A start puts the log over the segments, so a power cut must not leave it behind them.
            self.write_ahead.sync()?;
            self.segments.append(&self.unwritten, limiter.step_time().trusted_time())?;
            self.bytes_written += self.unwritten.bytes.len() as u64;
            self.unwritten = UsageWriter::default();
        }
        Ok(())
    }
}
