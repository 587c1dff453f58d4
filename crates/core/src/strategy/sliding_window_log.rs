use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::window::{self, Window};
use super::{Algorithm, Config, ConfigError, Fit, Micros, Moment, Script, Standing};

/// Remembers when each request was allowed, so that no window anywhere holds more than the limit.
#[derive(Clone, Debug)]
pub struct SlidingWindowLog(Window);

/// One entry for each microsecond in which something was counted, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Log {
    entries: VecDeque<Entry>,
    /// The running total before the first entry.
    base: u128,
}

/// Running totals make every question a binary search, however long the log is.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(8))]
struct Entry {
    at: Micros,
    total: u128,
}

impl Log {
    fn total_before(&self, index: usize) -> u128 {
        index.checked_sub(1).map_or(self.base, |before| self.entries[before].total)
    }

    fn total(&self) -> u128 {
        self.total_before(self.entries.len())
    }

    fn cost(&self, index: usize) -> u128 {
        self.entries[index].total - self.total_before(index)
    }

    fn is_newest(&self, time: Micros) -> bool {
        self.entries.back().is_some_and(|newest| newest.at == time)
    }

    /// The entries that a full log grows by.
    fn step(&self) -> usize {
        self.entries.len() / 2 + 1
    }
}

impl SlidingWindowLog {
    /// At most `limit` in any `window`.
    pub fn new(limit: u64, window: Duration) -> Result<Self, ConfigError> {
        Window::new(limit, window).map(Self)
    }

    fn expired(&self, log: &Log, now: Micros) -> usize {
        log.entries.partition_point(|entry| entry.at + self.0.length() <= now)
    }

    fn used(&self, log: &Log, now: Micros) -> u128 {
        log.total() - log.total_before(self.expired(log, now))
    }

    /// The entry that must expire before `cost` fits. There is none if the cost is above the limit.
    fn last_to_go<'a>(&self, log: &'a Log, cost: u128) -> Option<&'a Entry> {
        let must_go = (log.total() + cost).saturating_sub(self.0.limit.into());
        log.entries.get(log.entries.partition_point(|entry| entry.total < must_go))
    }

    fn expires_in(&self, entry: Option<&Entry>, now: Micros) -> Micros {
        entry.map_or(Micros::ZERO, |entry| entry.at + self.0.length() - now)
    }
}

impl Algorithm for SlidingWindowLog {
    const NAME: &str = "sliding-window-log";
    const DESCRIPTION: &str =
        "Allows limit in any windowSec, exactly; memory grows with the requests in the window.";
    const PARAMETERS: &[&str] = window::PARAMETERS;
    const LIMIT_ONLY_CAPS: bool = true;
    const SCRIPT: Option<Script<Self>> = Some(Script {
        source: include_str!("sliding_window_log.lua"),
        numbers: |it, _| it.0.script_numbers(),
    });

    type State = Log;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Window::from_config(config).map(Self)
    }

    fn config(&self) -> Vec<f64> {
        self.0.config()
    }

    fn limit(&self) -> u64 {
        self.0.limit
    }

    fn window(&self) -> Micros {
        self.0.length()
    }

    fn usage_tag(&self) -> u64 {
        self.0.length().get()
    }

    fn decide(&self, log: &Log, at: Moment, cost: u64) -> Fit {
        self.0.admit(self.used(log, at.now), cost, || {
            self.expires_in(self.last_to_go(log, cost.into()), at.now)
        })
    }

    fn standing(&self, log: &Log, at: Moment, cost: u64) -> Standing {
        let reset_after = match cost {
            0 => self.expires_in(log.entries.back(), at.now),
            _ => self.0.length(),
        };
        Standing::new(self.0.remaining(self.used(log, at.now), cost), reset_after)
    }

    fn commit(&self, log: &mut Log, at: Moment, cost: u64) {
        let (expired, total) = (self.expired(log, at.now), log.total() + u128::from(cost));
        log.base = log.total_before(expired);
        log.entries.drain(..expired);
        if log.is_newest(at.now) {
            log.entries.pop_back();
        }
        if log.entries.len() == log.entries.capacity() {
            log.entries.reserve_exact(log.step());
        }
        log.entries.push_back(Entry { at: at.now, total });
        if log.entries.len() < log.entries.capacity() / 4 {
            log.entries.shrink_to(log.entries.len() + log.step());
        }
    }

    fn refund(&self, log: &mut Log, at: Moment, cost: u64, charged_at: Option<Micros>) {
        let expired = self.expired(log, at.now);
        let newest_first = match charged_at {
            None => expired..log.entries.len(),
            Some(then) => match log.entries.binary_search_by_key(&then, |entry| entry.at) {
                Ok(index) if index >= expired => index..index + 1,
                _ => return,
            },
        };
        let mut left = u128::from(cost);
        for index in newest_first.rev() {
            let held = log.cost(index);
            let given = held.min(left);
            log.entries.range_mut(index..).for_each(|entry| entry.total -= given);
            if given < held {
                break;
            }
            log.entries.remove(index);
            left -= given;
        }
    }

    fn amount_used(&self, log: &Log, at: Moment) -> u64 {
        self.used(log, at.now).try_into().unwrap_or(u64::MAX)
    }

    fn next_fit(&self, log: &Log, at: Moment, cost: u64) -> Fit {
        Fit::After(match self.last_to_go(log, u128::from(cost) + 1) {
            // The cost fills the window by itself.
            None => self.0.length(),
            entry => self.expires_in(entry, at.now),
        })
    }

    /// An entry that would land at or past the next one joins it, which keeps the log in order.
    fn move_times(log: &mut Log, moved: impl Fn(Micros) -> Micros) {
        let mut entries = VecDeque::<Entry>::with_capacity(log.entries.len());
        for entry in log.entries.iter().rev() {
            let at = moved(entry.at);
            if entries.front().is_none_or(|next| at < next.at) {
                entries.push_front(Entry { at, total: entry.total });
            }
        }
        log.entries = entries;
    }

    fn copy(log: &Log) -> Option<Log> {
        Some(log.clone())
    }

    fn heap_bytes(log: &Log) -> usize {
        log.entries.capacity() * size_of::<Entry>()
    }

    fn heap_growth(&self, log: &Log, at: Moment) -> usize {
        let full = log.entries.len() == log.entries.capacity();
        let grows = full && !log.is_newest(at.now) && self.expired(log, at.now) == 0;
        if grows { log.step() * size_of::<Entry>() } else { 0 }
    }
}

/// Stored as pairs of the time since the entry before and the cost, which are both small numbers.
impl Serialize for Log {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut before = Entry { at: Micros::ZERO, total: self.base };
        serializer.collect_seq(self.entries.iter().map(|&entry| {
            let before = std::mem::replace(&mut before, entry);
            (entry.at - before.at, u64::try_from(entry.total - before.total).unwrap_or(u64::MAX))
        }))
    }
}

impl<'de> Deserialize<'de> for Log {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entry = Entry { at: Micros::ZERO, total: 0 };
        let pairs = Vec::<(Micros, u64)>::deserialize(deserializer)?;
        let entries = pairs.iter().map(|&(gap, cost)| {
            entry = Entry { at: entry.at + gap, total: entry.total + u128::from(cost) };
            entry
        });
        Ok(Self { entries: entries.collect(), base: 0 })
    }
}
