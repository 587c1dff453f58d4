//! Counts over time, in periods that widen as the log goes on, so that there are never many.

use std::collections::BTreeMap;

use limiter_core::strategy::Micros;

use super::Count;

const MOST_PERIODS: u64 = 240;
/// In seconds. Each is a multiple of the one before, so periods merge exactly. Past the last, they double.
const WIDTHS: [u64; 13] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400];

#[derive(Clone)]
pub(crate) struct Timeline {
    width: Micros,
    /// By the number of each period, counted from Unix time 0.
    periods: BTreeMap<u64, Count>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { width: Micros::from_secs(WIDTHS[0]), periods: BTreeMap::new() }
    }
}

impl Timeline {
    pub(super) fn add(&mut self, time: Micros, count: Count) {
        let number = time.get() / self.width.get();
        match self.periods.last_entry() {
            Some(mut latest) if *latest.key() == number => *latest.get_mut() += count,
            _ => {
                *self.periods.entry(number).or_default() += count;
                self.widen(MOST_PERIODS);
            }
        }
    }

    /// The same in no more than `most` periods.
    pub(crate) fn within(&self, most: u64) -> Self {
        let mut copy = self.clone();
        copy.widen(most);
        copy
    }

    pub(crate) fn width(&self) -> Micros {
        self.width
    }

    /// The start of each period, with its count. Quiet ones are there too.
    pub(crate) fn periods(&self) -> impl Iterator<Item = (Micros, Count)> {
        self.numbers().map(|number| {
            (
                Micros::new(number * self.width.get()),
                self.periods.get(&number).copied().unwrap_or_default(),
            )
        })
    }

    fn numbers(&self) -> std::ops::Range<u64> {
        let ends = self.periods.first_key_value().zip(self.periods.last_key_value());
        ends.map_or(0..0, |((first, _), (last, _))| *first..last + 1)
    }

    fn widen(&mut self, most: u64) {
        while self.numbers().end - self.numbers().start > most {
            let secs = self.width.whole_secs();
            let wider = WIDTHS.into_iter().find(|it| *it > secs).unwrap_or(2 * secs);
            for (number, count) in std::mem::take(&mut self.periods) {
                *self.periods.entry(number / (wider / secs)).or_default() += count;
            }
            self.width = Micros::from_secs(wider);
        }
    }
}
