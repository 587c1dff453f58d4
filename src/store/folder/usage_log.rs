//! Saving usage: the keys that have changed are appended to the segments, where a key's last record holds.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Context;
use itertools::Itertools;

use super::compaction::{Density, Sizes};
use super::segments::Segments;
use crate::memory::{Cursor, IdCursor, Memory, Pacer, SavedKey};
use crate::store::hand_over::HandOver;
use crate::store::record::{IDS, UsageRecords, read_usage};
use crate::table::{CHUNK, Origin};

/// About the most that is synced at once.
const FRAME_BYTES: usize = 1 << 20;
/// How long a compaction may keep the next second's changes waiting.
const LONGEST_TURN: Duration = Duration::from_millis(800);

pub(super) struct UsageLog {
    pub(super) segments: Segments,
    /// Taken from memory, and not yet on disk. If a write fails they stay here, and no more are taken.
    unwritten: UsageRecords,
    /// Whether the segments may be wrong in some way that only writing all of memory can mend.
    pub(super) needs_rewrite: bool,
    compaction: Option<Compaction>,
    pub(super) bytes_written: u64,
    pub(super) compactions: u64,
}

struct Compaction {
    first_segment: u64,
    stage: Stage,
    copied: u64,
    memory_at_start: usize,
    /// Whether it is for a rewrite, and so cannot wait.
    is_urgent: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Keys(Cursor),
    Ids(IdCursor),
    Copied,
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
        let (before, mut pacer) = (self.bytes_written, Pacer::default());
        // Segments that need a rewrite may include the open one, and have a wrong list.
        self.start_rewrite_if_needed(memory)?;
        self.write()?;
        let mut cursor = Some(Cursor::START);
        while let Some(at) = cursor {
            let count = self.unwritten.count();
            cursor = memory.take_changed(at, |saved| self.unwritten.add(saved));
            // Far fewer pauses than other work takes, or a flood of changes would be saved too late.
            pacer.after((self.unwritten.count() - count) / 4);
            self.commit_if_full(memory)?;
        }
        // After the changed keys, since a sweep may remove one of those before its turn.
        self.needs_rewrite |= !memory.take_removed(|saved| self.unwritten.add(saved));
        self.commit(memory)?;
        let changed = self.bytes_written - before;
        self.start_rewrite_if_needed(memory)?;
        if self.compaction.as_ref().is_some_and(|it| it.is_urgent) {
            self.copy_while(memory, |_| true)?;
        }
        Ok(changed)
    }

    /// Does the share of compaction that goes with a save of this many `changed` bytes.
    pub(super) fn compact(&mut self, memory: &Memory, changed: u64) -> io::Result<()> {
        let (on_disk, live) =
            (self.segments.bytes(), self.segments.density.live_bytes(memory.bytes_used()));
        let copied = self.compaction.as_ref().map(|it| it.copied);
        let allowance = Sizes { on_disk, live, changed, copied }.allowance();
        if allowance > 0 && copied.is_none() {
            self.start_compaction(memory, false)?;
        }
        let (until, started) = (allowance.saturating_add(copied.unwrap_or(0)), Instant::now());
        self.copy_while(memory, |copied| copied < until && started.elapsed() < LONGEST_TURN)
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

    fn start_compaction(&mut self, memory: &Memory, is_urgent: bool) -> io::Result<()> {
        self.compaction = Some(Compaction {
            first_segment: self.segments.start_next()?,
            stage: Stage::Keys(Cursor::START),
            copied: 0,
            memory_at_start: memory.bytes_used(),
            is_urgent,
        });
        Ok(())
    }

    /// Goes on with the compaction, if there is one, while it `may_go_on` with the bytes that it has copied.
    fn copy_while(&mut self, memory: &Memory, may_go_on: impl Fn(u64) -> bool) -> io::Result<()> {
        let mut pacer = Pacer::default();
        while let Some(compaction) = self.compaction.as_mut().filter(|it| may_go_on(it.copied)) {
            let records = &mut self.unwritten;
            let (count, bytes) = (records.count(), records.bytes().len());
            compaction.stage = match compaction.stage {
                Stage::Keys(at) => memory
                    .walk(at, CHUNK, |saved| records.add(saved))
                    .map_or(Stage::Ids(IdCursor::default()), Stage::Keys),
                Stage::Ids(at) => memory
                    .walk_ids(at, |digest, stored| records.add_id(digest, stored))
                    .map_or(Stage::Copied, Stage::Ids),
                Stage::Copied => {
                    let Compaction { first_segment, copied, memory_at_start, .. } = *compaction;
                    self.commit(memory)?;
                    self.segments.density =
                        Density::of(copied, memory_at_start.midpoint(memory.bytes_used()));
                    self.segments.keep_from(first_segment)?;
                    (self.compaction, self.compactions) = (None, self.compactions + 1);
                    return Ok(());
                }
            };
            compaction.copied += (records.bytes().len() - bytes) as u64;
            pacer.after(records.count() - count);
            self.commit_if_full(memory)?;
        }
        if self.unwritten.count() > 0 { self.commit(memory) } else { Ok(()) }
    }

    fn commit_if_full(&mut self, memory: &Memory) -> io::Result<()> {
        if self.unwritten.bytes().len() >= FRAME_BYTES { self.commit(memory) } else { Ok(()) }
    }

    /// The new request ids go along, so that no count is saved without the id that stops it being counted again.
    fn commit(&mut self, memory: &Memory) -> io::Result<()> {
        let mut pacer = Pacer::default();
        memory.take_new_ids(
            |digest, stored| self.unwritten.add_id(digest, stored),
            || pacer.after(CHUNK / 4),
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
