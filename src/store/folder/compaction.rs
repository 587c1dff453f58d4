//! Getting rid of the segments from before some moment, once the live keys in them have been appended again.
//!
//! It takes the oldest segment, copies from memory each key that is named there, and removes it. No key is
//! copied twice, so the folder does not grow by it, and a restart loses little of the work. In a hurry it
//! copies the other keys straight from memory, which is several times as quick, and then removes the segments
//! together. A rewrite does that from the start, for segments that cannot be trusted.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::pace::{Density, Pace, Sizes};
use super::usage_log::UsageLog;
use crate::memory::{Cursor, IdCursor, Memory, Pacer, SavedKey};
use crate::step::forget_at_of;
use crate::store::record::{IDS, UsageRecords, read_usage};
use crate::table::CHUNK;

/// How long a compaction may keep the next second's changes waiting.
const LONGEST_TURN: Duration = Duration::from_millis(800);

pub(super) struct Compaction {
    /// The first that stays.
    first_segment: u64,
    stage: Stage,
    pub(super) is_rewrite: bool,
    has_hurried: bool,
    /// The bytes that its pace still allows. A frame is taken whole, which can leave a debt.
    credit: i64,
    copied: u64,
    memory_at_start: usize,
}

enum Stage {
    /// Request ids are all copied first, since memory marks none of them as copied.
    Ids(IdCursor),
    NextSegment,
    /// Its number, and the frames that are left.
    Segment(u64, VecDeque<Vec<u8>>),
    OtherKeys(Cursor),
    Copied,
}

impl UsageLog {
    /// Does the share of compaction that goes with a save of this many `changed` bytes.
    pub(super) fn compact(&mut self, memory: &Memory, changed: u64) -> io::Result<()> {
        let (on_disk, is_compacting) = (self.segments.bytes(), self.compaction.is_some());
        let live = self.segments.density.live_bytes(memory.bytes_used());
        let pace = Sizes { on_disk, live, changed, is_compacting }.pace();
        if pace == Pace::Rest {
            return Ok(());
        }
        if !is_compacting {
            self.start_compaction(memory, false)?;
        }
        if let Some(compaction) = &mut self.compaction {
            compaction.has_hurried |= pace == Pace::Hurry;
            compaction.credit = match pace {
                Pace::Steady(bytes) => compaction.credit.min(0).saturating_add_unsigned(bytes),
                _ => i64::MAX,
            };
        }
        let started = Instant::now();
        self.compact_while(memory, |it| it.credit > 0 && started.elapsed() < LONGEST_TURN)
    }

    pub(super) fn start_compaction(&mut self, memory: &Memory, is_rewrite: bool) -> io::Result<()> {
        let first_segment = self.segments.start_next()?;
        memory.forget_copies();
        self.compaction = Some(Compaction {
            first_segment,
            stage: Stage::Ids(IdCursor::default()),
            is_rewrite,
            has_hurried: is_rewrite,
            credit: 0,
            copied: 0,
            memory_at_start: memory.bytes_used(),
        });
        Ok(())
    }

    /// Goes on with the compaction, if there is one, while it `may_go_on`.
    pub(super) fn compact_while(
        &mut self,
        memory: &Memory,
        may_go_on: impl Fn(&Compaction) -> bool,
    ) -> io::Result<()> {
        let mut pacer = Pacer::keeping_up();
        while let Some(compaction) = self.compaction.as_mut().filter(|it| may_go_on(it)) {
            let records = &mut self.unwritten;
            let (count, bytes, mut read) = (records.count(), records.bytes().len(), 0);
            match &mut compaction.stage {
                Stage::Ids(at) => {
                    let next = memory.walk_ids(*at, |digest, it| records.add_id(digest, it));
                    compaction.stage = next.map_or(Stage::NextSegment, Stage::Ids);
                    pacer.after(records.count() - count);
                }
                Stage::NextSegment | Stage::Segment(..) if compaction.has_hurried => {
                    compaction.stage = Stage::OtherKeys(Cursor::START);
                }
                Stage::OtherKeys(at) => {
                    let next = memory.copy_rest(*at, |saved| records.add(saved));
                    compaction.stage = next.map_or(Stage::Copied, Stage::OtherKeys);
                    pacer.after(records.count() - count);
                }
                Stage::NextSegment => {
                    let oldest = self.segments.read_oldest(compaction.first_segment);
                    self.needs_rewrite |= oldest.is_err();
                    let unread =
                        |cause| io::Error::other(format!("an old segment is lost: {cause:#}"));
                    compaction.stage = oldest
                        .map_err(unread)?
                        .map_or(Stage::Copied, |(number, frames)| Stage::Segment(number, frames));
                }
                Stage::Segment(number, frames) => {
                    let Some(frame) = frames.pop_front() else {
                        let next = *number + 1;
                        self.commit(memory)?;
                        self.segments.keep_from(next)?;
                        self.compaction.iter_mut().for_each(|it| it.stage = Stage::NextSegment);
                        continue;
                    };
                    copy_keys_of(&frame, memory, records, &mut pacer);
                    read = frame.len();
                }
                Stage::Copied => return self.end_compaction(memory),
            }
            let copied = records.bytes().len() - bytes;
            compaction.copied += copied as u64;
            compaction.credit -= copied.max(read) as i64;
            self.commit_if_full(memory)?;
        }
        if self.unwritten.count() > 0 { self.commit(memory) } else { Ok(()) }
    }

    fn end_compaction(&mut self, memory: &Memory) -> io::Result<()> {
        self.commit(memory)?;
        let Some(ended) = &self.compaction else { return Ok(()) };
        // A slow one has not copied the keys that came while it ran, and those may be most of them. At its
        // pace, what changed meanwhile is at most a fifth of what is left.
        let least = if ended.has_hurried { 0 } else { self.segments.bytes() / 5 * 4 };
        let memory_bytes = ended.memory_at_start.midpoint(memory.bytes_used());
        self.segments.density = Density::of(ended.copied.max(least), memory_bytes);
        self.segments.keep_from(ended.first_segment)?;
        (self.compaction, self.compactions) = (None, self.compactions + 1);
        Ok(())
    }
}

/// Adds to `records` the keys that a saved `frame` names, as they stand now.
fn copy_keys_of(frame: &[u8], memory: &Memory, records: &mut UsageRecords, pacer: &mut Pacer) {
    let now = memory.now();
    // If the key of a record that has expired is live again, a later record has it, or will.
    let matters = |it: &SavedKey| it.policy != IDS && forget_at_of(it.usage) > Some(now);
    for some in &read_usage(frame).map_while(Result::ok).chunks(CHUNK) {
        let keys: Vec<_> = some.filter(matters).collect();
        memory.copy_once(&keys, |saved| records.add(saved));
        // Passing over a record is about an eighth of the work.
        pacer.after(keys.len().max(CHUNK / 8));
    }
}
