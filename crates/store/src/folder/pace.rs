//! When to compact, and how fast.
//!
//! A compaction begins when one more save would take the segments past 1.3 times the live data. It goes
//! through 6 bytes of them for each that changes, and frees at least as much as it copies. So they stay
//! under 1.5 times as much, which keeps a start quick, and a daemon that counts nothing writes nothing.

const START_AT: f64 = 1.3;
const BYTES_FOR_EACH_CHANGED: u64 = 6;
/// The least to copy in a second that has any change, so that a quiet daemon's compaction ends too.
const LEAST_BYTES: u64 = 256 << 10;
/// Above this, as when many keys expire or under a flood, compaction copies what is left at full speed.
/// That adds up to the live data again, and leaves room for what changes meanwhile.
const HURRY_AT: f64 = 1.5;
/// A folder this small is not worth compacting.
const SLACK: f64 = (256 << 10) as f64;

/// The bytes of live data for each byte of memory, as the last compaction found it. Knowing the live data
/// exactly would take a walk through all of it.
#[derive(Clone, Copy)]
pub(super) struct Density(pub(super) f64);

impl Default for Density {
    /// Assumes token buckets with short keys, until real ones have been measured.
    fn default() -> Self {
        Self(0.72)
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
    pub(super) is_compacting: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Pace {
    Rest,
    /// Go through about this many bytes.
    Steady(u64),
    Hurry,
}

impl Sizes {
    /// How fast to compact in this second.
    pub(super) fn pace(&self) -> Pace {
        let Self { on_disk, live, changed, is_compacting } = *self;
        let is_above = |bytes: u64, times: f64| bytes as f64 > times * live as f64 + SLACK;
        // New keys leave no garbage, so the next save is taken to add no more of it than there is.
        let after_next_save = on_disk + changed.min(on_disk.saturating_sub(live));
        if is_above(after_next_save, HURRY_AT) {
            Pace::Hurry
        } else if changed > 0 && (is_compacting || is_above(after_next_save, START_AT)) {
            Pace::Steady((changed * BYTES_FOR_EACH_CHANGED).max(LEAST_BYTES))
        } else {
            Pace::Rest
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_follows_the_garbage_and_the_changes() {
        // In MiB, with 100 of live data.
        for (on_disk, changed, is_compacting, pace) in [
            (120, 1, false, Pace::Rest),
            (100, 100, false, Pace::Rest),
            (120, 20, false, Pace::Steady(120 << 20)),
            (131, 1, false, Pace::Steady(6 << 20)),
            (110, 1, true, Pace::Steady(6 << 20)),
            (145, 0, true, Pace::Rest),
            (140, 20, true, Pace::Hurry),
            (151, 0, false, Pace::Hurry),
        ] {
            let [on_disk, live, changed] = [on_disk, 100, changed].map(|it: u64| it << 20);
            assert_eq!(Sizes { on_disk, live, changed, is_compacting }.pace(), pace, "{on_disk}");
        }
    }
}
