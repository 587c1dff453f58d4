//! What a scenario did to the requests: in all, to each key, under each limit and over time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::AddAssign;

use itertools::Itertools;
use limiter_core::pipeline::group_of;
use limiter_core::step::Answer;
use limiter_core::strategy::Micros;
use smol_str::SmolStr;

use super::Timeline;
use crate::check::{MatchedLimit, Refusal};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Count {
    pub(crate) requests: u64,
    pub(crate) denied: u64,
}

/// A value for each key. An address goes by the group that its policy counts it in.
#[derive(Default)]
pub(super) struct ByKey<T>(pub(super) foldhash::HashMap<SmolStr, T>);

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) total: Count,
    pub(crate) timeline: Timeline,
    /// A count for each of the check's limits, in order. One in shadow has what it would have denied.
    pub(crate) limits: Vec<Count>,
    /// The requests that were denied because they could not be decided.
    pub(crate) refusals: BTreeMap<Refusal, u64>,
    /// The allowed requests that had to wait for their turn, and the longest wait.
    pub(crate) delayed: u64,
    pub(crate) longest_delay: Micros,
    /// A request is denied here only to the keys that were over their limit.
    keys: ByKey<Count>,
}

/// A key that two scenarios deny a different number of times.
pub(crate) struct Contrast<'a> {
    pub(crate) key: &'a str,
    pub(crate) denied: [u64; 2],
}

impl Count {
    pub(super) fn one(is_denied: bool) -> Self {
        Self { requests: 1, denied: is_denied.into() }
    }

    pub(crate) fn allowed(self) -> u64 {
        self.requests - self.denied
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.denied += more.denied;
    }
}

impl<T: Default> ByKey<T> {
    /// Copies `key` only the first time that it comes.
    pub(super) fn update(&mut self, key: &str, change: impl FnOnce(&mut T)) {
        match self.0.get_mut(key) {
            Some(known) => change(known),
            None => change(self.0.entry(key.into()).or_default()),
        }
    }
}

impl Tally {
    pub(super) fn new(limits: usize) -> Self {
        Self { limits: vec![Count::default(); limits], ..Self::default() }
    }

    pub(super) fn add_verdict(&mut self, time: Micros, is_allowed: bool) {
        self.total += Count::one(!is_allowed);
        self.timeline.add(time, Count::one(!is_allowed));
    }

    /// Takes one request's answer under each limit that it `matched`. Returns whether it was allowed.
    pub(super) fn add_answers(&mut self, matched: &[MatchedLimit], answers: &[&Answer]) -> bool {
        let both = || matched.iter().zip(answers);
        let groups: Vec<_> =
            both().map(|(matched, answer)| group_of(&matched.key, answer)).collect();
        let key = |at: usize| groups[at].as_deref().unwrap_or(&matched[at].key);
        for (at, limit) in matched.iter().enumerate() {
            // A limit comes once for each reading of the path, one after another.
            if at == 0 || matched[at - 1].place != limit.place {
                let mut own = both().skip(at).take_while(|(it, _)| it.place == limit.place);
                self.limits[limit.place] += Count::one(own.any(|(_, answer)| answer.is_limited()));
            }
            // Limits often share a key, for which this is still one request.
            let mut sharers = (0..matched.len())
                .filter(|other| *other == at || key(*other) == key(at))
                .peekable();
            if sharers.peek() == Some(&at) {
                let count = Count::one(sharers.any(|it| answers[it].is_at_fault()));
                self.keys.update(key(at), |sum| *sum += count);
            }
        }
        let is_allowed = answers.iter().all(|it| it.allowed);
        let delay =
            answers.iter().map(|it| it.delay).max().filter(|it| is_allowed && *it > Micros::ZERO);
        self.delayed += u64::from(delay.is_some());
        self.longest_delay = self.longest_delay.max(delay.unwrap_or_default());
        is_allowed
    }

    pub(crate) fn keys(&self) -> u64 {
        self.keys.0.len() as u64
    }

    pub(crate) fn keys_denied(&self) -> u64 {
        self.denied_keys().count() as u64
    }

    pub(crate) fn most_denied(&self, count: usize) -> impl Iterator<Item = (&str, Count)> {
        self.denied_keys().k_smallest_relaxed_by_key(count.min(self.keys.0.len()), |(key, it)| {
            (Reverse(it.denied), *key)
        })
    }

    /// The keys that fare differently under `other`, those with the widest gap first.
    pub(crate) fn contrasts<'a>(&'a self, other: &'a Self) -> Vec<Contrast<'a>> {
        let denied = |key| [self, other].map(|it| it.keys.0.get(key).map_or(0, |it| it.denied));
        let keys = self.denied_keys().chain(other.denied_keys()).map(|(key, _)| key).unique();
        let all = keys.map(|key| Contrast { key, denied: denied(key) });
        let gap = |it: &Contrast| it.denied[0].abs_diff(it.denied[1]);
        all.filter(|it| gap(it) > 0).sorted_by_key(|it| (Reverse(gap(it)), it.key)).collect()
    }

    fn denied_keys(&self) -> impl Iterator<Item = (&str, Count)> {
        self.keys.0.iter().filter(|(_, it)| it.denied > 0).map(|(key, it)| (&**key, *it))
    }
}
