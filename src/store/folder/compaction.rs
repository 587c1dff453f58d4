//! When to compact, and how fast.
//!
//! A compaction appends every live key again, and then removes the segments from before it began. It
//! begins when one more save would take the segments past 1.5 times the live data, and copies 4 bytes for
//! each that changes. So at its end they hold 1.5 + 1 + ¼ times as much, and a daemon that counts nothing
//! writes nothing.

use serde::{Deserialize, Serialize};

const START_AT: f64 = 1.5;
const COPIED_FOR_EACH_CHANGED: u64 = 4;
/// What is copied in a second that has any change, so that a quiet daemon's compaction ends too.
const LEAST_COPIED: u64 = 256 << 10;
/// A compaction that would end above this goes at full speed. That happens when many keys expire.
const HURRY_AT: f64 = 2.85;
/// A folder this small is not worth compacting.
const SLACK: f64 = (256 << 10) as f64;

/// The bytes of live data for each byte of memory, as the last compaction found it. Knowing the live data
/// exactly would take a walk through all of it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Density(f64);

impl Default for Density {
    /// That of token buckets with short keys.
    fn default() -> Self {
        Self(0.6)
    }
}

impl Density {
    pub(super) fn of(live_bytes: u64, memory_bytes: usize) -> Self {
        if memory_bytes == 0 {
            Self::default()
        } else {
            Self(live_bytes as f64 / memory_bytes as f64)
        }
    }

    pub(super) fn live_bytes(self, memory_bytes: usize) -> u64 {
        (self.0 * memory_bytes as f64) as u64
    }
}

/// How things stand after one second's changes have been saved, in bytes.
pub(super) struct Sizes {
    pub(super) on_disk: u64,
    pub(super) live: u64,
    pub(super) changed: u64,
    /// By the compaction that is under way, if one is.
    pub(super) copied: Option<u64>,
}

impl Sizes {
    /// How much to copy in this second.
    pub(super) fn allowance(&self) -> u64 {
        let Self { on_disk, live, changed, copied } = *self;
        let is_above = |bytes: u64, times: f64| bytes as f64 > times * live as f64 + SLACK;
        let at_the_end = on_disk.saturating_add(live.saturating_sub(copied.unwrap_or(0)));
        // New keys leave no garbage, so the next save is taken to add no more of it than there is.
        let after_next_save = on_disk + changed.min(on_disk.saturating_sub(live));
        if is_above(at_the_end, HURRY_AT) {
            u64::MAX
        } else if changed > 0 && (copied.is_some() || is_above(after_next_save, START_AT)) {
            (changed * COPIED_FOR_EACH_CHANGED).max(LEAST_COPIED)
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIVE: u64 = 200 << 20;

    /// The most that is on disk in a day, and all that is written.
    fn day_of(changed: u64) -> (u64, u64) {
        let (mut sizes, mut most, mut written) =
            (Sizes { on_disk: LIVE, live: LIVE, changed, copied: None }, 0, 0);
        let mut at_its_start = 0;
        for _ in 0..86_400 {
            sizes.on_disk += changed;
            let copy = sizes.allowance().min(LIVE - sizes.copied.unwrap_or(0));
            if copy > 0 && sizes.copied.is_none() {
                (at_its_start, sizes.copied) = (sizes.on_disk, Some(0));
            }
            (sizes.on_disk, sizes.copied) =
                (sizes.on_disk + copy, sizes.copied.map(|it| it + copy));
            (most, written) = (most.max(sizes.on_disk), written + changed + copy);
            if sizes.copied.take_if(|copied| *copied == LIVE).is_some() {
                sizes.on_disk -= at_its_start;
            }
        }
        (most, written)
    }

    #[test]
    fn the_folder_and_the_writes_stay_in_proportion_at_any_rate() {
        for changed in [0, 50, 50_000, 5_000_000, LIVE / 4, LIVE * 2 / 5, LIVE * 9 / 10] {
            let (most, written) = day_of(changed);
            assert!(
                most < 3 * LIVE && written <= 5 * changed * 86_400,
                "{changed}: {most} {written}"
            );
        }
    }

    #[test]
    fn new_keys_start_no_compaction() {
        assert_eq!(Sizes { on_disk: LIVE, live: LIVE, changed: LIVE, copied: None }.allowance(), 0);
    }

    #[test]
    fn an_idle_daemon_copies_only_when_the_folder_is_too_large() {
        let idle = |on_disk, copied| Sizes { on_disk, live: LIVE, changed: 0, copied }.allowance();
        assert_eq!([idle(LIVE * 7 / 4, None), idle(LIVE * 9 / 4, Some(LIVE / 2))], [0, 0]);
        assert_eq!(idle(3 * LIVE, None), u64::MAX);
    }
}
