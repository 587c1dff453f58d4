//! Getting rid of the segments from before some moment, once the live keys in them have been appended again.
//!
//! It takes the oldest segment, copies from memory each key that is named there, and removes it. No key is
//! copied twice, so the folder does not grow by it, and a restart loses little of the work. In a hurry it
//! copies the other keys straight from memory, which is several times as quick, and then removes the segments
//! together. A rewrite does that from the start, for segments that cannot be trusted.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use limiter_core::Limiter;
use limiter_core::memory::{IdCursor, KeyCursor, Pacer};

use super::pace::{Density, Pace, Sizes};
use super::usage_log::UsageLog;
use crate::record::{Saved, UsageWriter, read_usage};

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
    /// An old segment that is being copied: its number, and the frames that are left.
    Segment(u64, VecDeque<Vec<u8>>),
    OtherKeys(KeyCursor),
    Copied,
}

impl UsageLog {
    /// Does the share of compaction that goes with a save of this many `changed` bytes.
    pub(super) fn compact(&mut self, limiter: &Limiter, changed: u64) -> io::Result<()> {
        let (on_disk, is_compacting) = (self.segments.bytes(), self.compaction.is_some());
        let live = self.segments.density.live_bytes(limiter.memory_used());
        let pace = Sizes { on_disk, live, changed, is_compacting }.pace();
        if pace == Pace::Rest {
            return Ok(());
        }
        if !is_compacting {
            self.start_compaction(limiter, false)?;
        }
        if let Some(compaction) = &mut self.compaction {
            compaction.has_hurried |= pace == Pace::Hurry;
            compaction.credit = match pace {
                Pace::Steady(bytes) => compaction.credit.min(0).saturating_add_unsigned(bytes),
                _ => i64::MAX,
            };
        }
        let started = Instant::now();
        self.compact_while(limiter, |it| it.credit > 0 && started.elapsed() < LONGEST_TURN)
    }

    pub(super) fn start_compaction(
        &mut self,
        limiter: &Limiter,
        is_rewrite: bool,
    ) -> io::Result<()> {
        let first_segment = self.segments.start_next()?;
        limiter.memory().forget_copies();
        self.compaction = Some(Compaction {
            first_segment,
            stage: Stage::Ids(IdCursor::default()),
            is_rewrite,
            has_hurried: is_rewrite,
            credit: 0,
            copied: 0,
            memory_at_start: limiter.memory_used(),
        });
        Ok(())
    }

    /// Goes on with the compaction, if there is one, while it `may_go_on`.
    pub(super) fn compact_while(
        &mut self,
        limiter: &Limiter,
        may_go_on: impl Fn(&Compaction) -> bool,
    ) -> io::Result<()> {
        let mut pacer = Pacer::keeping_up();
        while let Some(compaction) = self.compaction.as_mut().filter(|it| may_go_on(it)) {
            let records = &mut self.unwritten;
            let (count, bytes, mut read) = (records.count, records.bytes.len(), 0);
            match &mut compaction.stage {
                Stage::Ids(at) => {
                    let next = limiter.memory().walk_ids(*at, |id| records.add_id(id));
                    compaction.stage = next.map_or(Stage::NextSegment, Stage::Ids);
                    pacer.after(records.count - count);
                }
                Stage::NextSegment | Stage::Segment(..) if compaction.has_hurried => {
                    compaction.stage = Stage::OtherKeys(KeyCursor::START);
                }
                Stage::OtherKeys(at) => {
                    let next = limiter.memory().copy_rest(*at, |saved| records.add(saved));
                    compaction.stage = next.map_or(Stage::Copied, Stage::OtherKeys);
                    pacer.after(records.count - count);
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
                        self.commit(limiter)?;
                        self.segments.keep_from(next)?;
                        self.compaction.iter_mut().for_each(|it| it.stage = Stage::NextSegment);
                        continue;
                    };
                    copy_keys_of(&frame, limiter, records, &mut pacer);
                    read = frame.len();
                }
                Stage::Copied => return self.end_compaction(limiter),
            }
            let copied = records.bytes.len() - bytes;
            compaction.copied += copied as u64;
            compaction.credit -= copied.max(read) as i64;
            self.commit_if_full(limiter)?;
        }
        if self.unwritten.count > 0 { self.commit(limiter) } else { Ok(()) }
    }

    fn end_compaction(&mut self, limiter: &Limiter) -> io::Result<()> {
        self.commit(limiter)?;
        let Some(ended) = &self.compaction else { return Ok(()) };
        // A slow one has not copied the keys that came while it ran, and those may be most of them. At its
        // pace, what changed meanwhile is at most a fifth of what is left.
        let least = if ended.has_hurried { 0 } else { self.segments.bytes() / 5 * 4 };
        let memory_bytes = ended.memory_at_start.midpoint(limiter.memory_used());
        self.segments.density = Density::of(ended.copied.max(least), memory_bytes);
        self.segments.keep_from(ended.first_segment)?;
        (self.compaction, self.compactions) = (None, self.compactions + 1);
        Ok(())
    }
}

/// Adds to `records` the keys that a saved `frame` names, as they stand now.
fn copy_keys_of(frame: &[u8], limiter: &Limiter, records: &mut UsageWriter, pacer: &mut Pacer) {
    let now = limiter.step_time().trusted_time();
    for saved in read_usage(frame).map_while(Result::ok) {
        // If the key of a record that has expired is live again, a later record has it, or will.
        if let Saved::Key(saved) = saved
            && saved.usage.is_some_and(|it| it.forget_at() > now)
            && let Some(latest) = limiter.memory().copy_once(&saved.address, &saved.key)
        {
            records.add(latest);
        }
        pacer.after(1);
    }
}
