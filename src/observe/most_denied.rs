//! The most denied keys of all threads, and of all the daemons of a fleet.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use itertools::Itertools;
use limiter_store::storage::Span;
use prost::Message;

use super::Observer;
use super::history::{Hour, MINUTES, minute_of};

/// The first byte of a report, which is then a [`Report`].
const FORMAT: u8 = 2;
/// These bound a finished minute, and a report, of which the store gets one from each daemon every few seconds.
const MOST_KEYS: usize = 1000;
const MOST_BYTES: usize = 128 << 10;

/// Daemons report these to each other, so its tags must stay as they are.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Denied {
    #[prost(string, tag = 1)]
    pub(crate) policy: String,
    #[prost(string, tag = 2)]
    pub(crate) key: String,
    /// Its denials in each minute, the newest first.
    #[prost(uint64, repeated, tag = 3)]
    pub(super) by_minute: Vec<u64>,
    /// This and the rest are of its latest denial.
    #[prost(uint64, tag = 4)]
    pub(crate) at_micros: u64,
    #[prost(string, tag = 5)]
    pub(crate) reason: String,
    #[prost(uint64, tag = 6)]
    pub(crate) limit: u64,
    #[prost(uint64, tag = 7)]
    pub(crate) used: u64,
    #[prost(bool, tag = 8)]
    pub(crate) shadow: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Report {
    #[prost(message, repeated, tag = 1)]
    keys: Vec<Denied>,
    /// The minute that each key's counts start from.
    #[prost(uint64, tag = 2)]
    minute: u64,
}

impl Denied {
    pub(crate) fn count(&self) -> u64 {
        self.by_minute.iter().copied().fold(0, u64::saturating_add)
    }
}

/// The kinds of report that cover the running minute and as many `minutes` before it.
pub(crate) fn spans(minutes: usize) -> &'static [Span] {
    if minutes > 1 { &[Span::Recent, Span::Hour] } else { &[Span::Recent] }
}

impl Observer {
    /// The most denied keys of the running minute and as many `minutes` before it, most first: this daemon's, added
    /// to those in other daemons' `reports`.
    pub(crate) fn most_denied(&self, minutes: usize, reports: &[(Span, Vec<u8>)]) -> Vec<Denied> {
        let hour = self.last_hour();
        let mut all = sum(keys_of(&hour), 0..=minutes);
        for (span, report) in reports {
            let read = report.strip_prefix(&[FORMAT]).and_then(|it| Report::decode(it).ok());
            let Report { keys, minute } = read.unwrap_or_default();
            let age = minute_of(hour.now).saturating_sub(minute).min(MINUTES as u64 + 1) as usize;
            // A daemon's two reports overlap, so each minute is taken from one of them.
            let ages = match span {
                Span::Recent => 0..=minutes.min(1),
                Span::Hour => 2..=minutes,
            };
            all.extend(sum(keys.iter().map(|it| (age, it)), ages));
        }
        sum(all.iter().map(|it| (0, it)), 0..=minutes)
    }

    /// What to tell the other daemons, if any key was denied.
    pub(crate) fn report(&self, span: Span) -> Option<Vec<u8>> {
        let hour = self.last_hour();
        let ages = match span {
            Span::Recent => 0..=1,
            Span::Hour => 1..=MINUTES,
        };
        let keys = Some(foremost(sum(keys_of(&hour), ages))).filter(|keys| !keys.is_empty())?;
        Some([vec![FORMAT], Report { keys, minute: minute_of(hour.now) }.encode_to_vec()].concat())
    }
}

fn keys_of(hour: &Hour) -> impl Iterator<Item = (usize, &Denied)> {
    hour.minutes.iter().flat_map(|(age, minute)| minute.denied.iter().map(|it| (*age, it)))
}

/// Adds up each key's denials in the minutes of these `ages`, and puts the most denied first. Each of the `keys` comes
/// with the age of its newest minute.
pub(super) fn sum<'a>(
    keys: impl Iterator<Item = (usize, &'a Denied)>,
    ages: RangeInclusive<usize>,
) -> Vec<Denied> {
    let mut sums = HashMap::<_, (&Denied, Vec<u64>)>::default();
    for (newest, it) in keys {
        let counts = (newest..).zip(&it.by_minute);
        for (age, count) in counts.filter(|(age, count)| ages.contains(age) && **count > 0) {
            let (latest, by_minute) = sums.entry((&it.policy, &it.key)).or_insert((it, Vec::new()));
            *latest = std::cmp::max_by_key(*latest, it, |it| it.at_micros);
            by_minute.resize(by_minute.len().max(age + 1), 0);
            by_minute[age] = by_minute[age].saturating_add(*count);
        }
    }
    let by_name = sums.into_iter().sorted_unstable_by_key(|(name, _)| *name);
    let sums = by_name.map(|(_, (latest, by_minute))| Denied { by_minute, ..latest.clone() });
    sums.sorted_by_cached_key(|it| Reverse(it.count())).collect()
}

/// As many of these keys as are worth keeping. Policies take turns, so that a flood under one does not hide the keys
/// of another.
pub(super) fn foremost(most_first: Vec<Denied>) -> Vec<Denied> {
    let (mut ranks, mut bytes) = (HashMap::<_, usize>::default(), 0);
    let rank = |it: &Denied| *ranks.entry(it.policy.clone()).and_modify(|n| *n += 1).or_default();
    let in_turn = most_first.iter().map(rank).collect_vec().into_iter().zip(most_first);
    let in_turn = in_turn.sorted_by_key(|(rank, _)| *rank).map(|(_, it)| it).take(MOST_KEYS);
    let fitting = in_turn.take_while(|it| {
        bytes += it.encoded_len();
        bytes <= MOST_BYTES
    });
    fitting.collect()
}
