//! A model of a store's server, which does with an exchange what [`RemoteStore`](crate::remote::RemoteStore) asks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use limiter_core::Micros;

use crate::remote::large::LargeKeys;
use crate::remote::open_keys::OpenKeys;
use crate::remote::store::Epoch;
use crate::remote::{
    Attempt, CasWrite, Exchanged, Expected, Found, Group, HEADER, LaneId, Outcome, PartitionId,
    Report, StoredValue, Terms, Turn, TurnResult, Write,
};

#[derive(Clone, Default)]
pub(crate) struct Server {
    pub(crate) values: HashMap<Arc<str>, StoredValue>,
    /// By daemon and lane.
    pub(crate) records: HashMap<(usize, LaneId), Report>,
    epochs: HashMap<PartitionId, Epoch>,
    pub(crate) refuses_writes: bool,
    last_run: Micros,
}

/// An exchange on the wire. It can arrive after its daemon has given up on it.
pub(crate) struct Sent {
    pub(crate) daemon: usize,
    pub(crate) turn: Turn,
    groups: Vec<(Vec<Arc<str>>, Vec<CasWrite>)>,
    terms: Terms,
}

impl Sent {
    pub(crate) fn new(daemon: usize, turn: &Turn, attempts: &[Attempt], terms: &Terms) -> Self {
        let groups = attempts.iter().map(|it| (it.assumed.group.keys.to_vec(), it.writes.to_vec()));
        Self { daemon, turn: *turn, groups: groups.collect(), terms: *terms }
    }
}

impl Server {
    /// Given the attempts `to_step`, it runs their calls by itself where it holds other values, as a script does.
    pub(crate) fn run(&mut self, sent: &Sent, to_step: &[Attempt], now: Micros) -> Exchanged {
        // Each exchange takes some time.
        let now = now.max(self.last_run + Micros::new(1));
        self.last_run = now;
        let (turn, lane) = (sent.turn, (sent.daemon, sent.turn.lane));
        let record = self.records.get(&lane).cloned();
        let (mut is_in_turn, mut epoch) =
            (record.as_ref().map_or(0, |it| it.number) == turn.last, None);
        if turn.last == 0 || !is_in_turn {
            if !self.refuses_writes {
                self.epochs.entry(turn.lane.partition).or_insert(now);
            }
            epoch = self.epochs.get(&turn.lane.partition).copied();
            is_in_turn &= turn.epoch.is_none() || turn.epoch == epoch;
        }
        if !is_in_turn {
            return Exchanged {
                result: TurnResult::OutOfTurn(record),
                epoch,
                queued_for: Duration::ZERO,
            };
        }

        let (mut has_written, mut outcomes) = (false, Vec::new());
        for (place, (keys, writes)) in sent.groups.iter().enumerate() {
            let found: Vec<_> = keys
                .iter()
                .zip(writes)
                .map(|(key, it)| self.find(key, it.expected, &sent.terms))
                .collect();
            let is_as_expected = found.iter().all(|it| matches!(it, Found::AsExpected));
            let writes = match to_step.get(place) {
                _ if now > sent.terms.now.time + sent.terms.slack.into() => None,
                _ if is_as_expected => Some(writes.clone()),
                attempt => attempt.and_then(|it| self.step(&it.assumed.group, &sent.terms)),
            };
            let wrote = writes.iter().flatten().any(|it| !matches!(it.write, Write::Nothing));
            outcomes.push(match writes {
                None => Outcome::Lost { found },
                Some(_) if wrote && self.refuses_writes => Outcome::Refused { found },
                Some(writes) => {
                    has_written |= wrote;
                    keys.iter().zip(writes).for_each(|(key, it)| self.write(key, it.write));
                    if is_as_expected {
                        Outcome::Confirmed
                    } else {
                        Outcome::Stepped { found, wrote }
                    }
                }
            });
        }
        let is_recorded = (has_written || turn.is_fence) && !self.refuses_writes;
        let report =
            Report { number: if is_recorded { turn.number } else { 0 }, time: now, outcomes };
        self.records.extend(is_recorded.then(|| (lane, report.clone())));
        Exchanged { result: TurnResult::Ran(report), epoch, queued_for: Duration::ZERO }
    }

    fn find(&self, key: &str, expected: Expected, terms: &Terms) -> Found {
        let held = self.values.get(key);
        match (expected, held.and_then(StoredValue::contents)) {
            (Expected::Anything, _) => Found::AsExpected,
            (Expected::New, _) if held.is_none() => Found::AsExpected,
            (Expected::New, Some(it)) if it.forget_at <= terms.now.time => Found::AsExpected,
            (Expected::Token(token) | Expected::Large { token, .. }, Some(it))
                if it.token == token =>
            {
                Found::AsExpected
            }
            (Expected::Large { token, length }, _) => {
                match held.and_then(|it| it.0.split_at_checked(length)) {
                    Some((known, more)) if known.ends_with(&token) => {
                        Found::Appended([&known[..HEADER], more].concat())
                    }
                    _ => Found::Other(held.cloned()),
                }
            }
            _ => Found::Other(held.cloned()),
        }
    }

    /// A script leaves write-backs and large values to the daemon.
    fn step(&self, group: &Group, terms: &Terms) -> Option<Vec<CasWrite>> {
        let mut values: Vec<_> = group.keys.iter().map(|it| self.values.get(it).cloned()).collect();
        let has_large = values.iter().flatten().any(|it| it.0.len() >= crate::remote::LARGE_BYTES);
        let mut large = LargeKeys::default();
        let mut keys = OpenKeys::new(&group.keys, &mut values, &mut large, terms.now);
        if has_large || !group.jobs.iter().all(|job| job.deltas().is_none() && keys.open_for(job)) {
            return None;
        }
        group.jobs.iter().for_each(|job| _ = keys.run(job, &mut Vec::new()));
        Some(keys.into_writes(terms).into_vec())
    }

    fn write(&mut self, key: &Arc<str>, write: Write) {
        match write {
            Write::Nothing => {}
            Write::Put { value, .. } | Write::Append { value } => {
                _ = self.values.insert(key.clone(), value)
            }
            Write::Delete => _ = self.values.remove(key),
        }
    }
}
