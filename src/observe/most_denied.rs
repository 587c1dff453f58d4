//! The most denied keys of all threads, and of all the daemons of a fleet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use prost::Message;

use super::Observer;
use super::sketch::Denied;

/// The first byte of a report, which is then a [`Report`].
const FORMAT: u8 = 2;
/// The store gets a report from each daemon every few seconds.
const MOST_REPORTED: usize = 1000;
const MOST_REPORT_BYTES: usize = 128 << 10;

#[derive(Clone, PartialEq, prost::Message)]
struct Report {
    #[prost(message, repeated, tag = 1)]
    keys: Vec<Denied>,
}

impl Observer {
    /// The most denied keys of late under `policy` or under all, most first: this daemon's, added to those
    /// in other daemons' `reports`.
    pub(crate) fn most_denied(&self, policy: Option<&str>, reports: &[Vec<u8>]) -> Vec<Denied> {
        let (now, mut sums) = (self.limiter.now(), BTreeMap::<_, u64>::new());
        let mut add = |Denied { policy: name, key, count }| {
            if policy.is_none_or(|policy| policy == name) {
                let sum = sums.entry((name, key)).or_default();
                *sum = sum.saturating_add(count);
            }
        };
        let tallies = self.tallies.lock().clone();
        for tally in tallies {
            let recent = tally.lock().denied.recent(now).collect_vec();
            recent.into_iter().for_each(&mut add);
        }
        let read = |report: &Vec<u8>| Report::decode(report.strip_prefix(&[FORMAT])?).ok();
        reports.iter().filter_map(read).flat_map(|it| it.keys).for_each(add);
        let sums = sums.into_iter().map(|((policy, key), count)| Denied { policy, key, count });
        sums.sorted_by_key(|it| Reverse(it.count)).collect()
    }

    /// What to tell the other daemons, if any key was denied. Policies take turns in it, so that a flood
    /// under one does not hide the keys of another.
    pub(crate) fn report(&self) -> Option<Vec<u8>> {
        let (denied, mut ranks, mut bytes) =
            (self.most_denied(None, &[]), HashMap::<_, usize>::new(), 0);
        let ranked = denied
            .iter()
            .map(|it| (*ranks.entry(&it.policy).and_modify(|rank| *rank += 1).or_default(), it));
        let in_turn = ranked.sorted_by_key(|(rank, _)| *rank).map(|(_, it)| it).take(MOST_REPORTED);
        let fitting = in_turn.take_while(|it| {
            bytes += it.policy.len() + it.key.len();
            bytes <= MOST_REPORT_BYTES
        });
        let keys = Some(fitting.cloned().collect_vec()).filter(|keys| !keys.is_empty())?;
        Some([vec![FORMAT], Report { keys }.encode_to_vec()].concat())
    }
}
