//! Finding out what the store still has after a break, and putting what it has lost into the journal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use limiter_core::Micros;

use super::partition::{Lane, Loss, State};
use super::{Engine, TICK, Time};
use crate::remote::last_seen::Seen;
use crate::remote::outage::{Change, Delta, Landed, NOTES_LAST, Restore, Source};
use crate::remote::store::Epoch;
use crate::remote::{LANE_LIFETIME, PartitionId, Report};

/// The checks in flight, of which a cluster needs one for each slot that is used. Half are kept for those that calls wait for.
const MOST_CHECKS: usize = 256;
/// One server of several can lose its keys with no break that an idle daemon would notice.
const SPOT_CHECK_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Checks {
    pub(super) in_flight: usize,
    /// The store's count of breaks when all partitions were last made suspect.
    breaks: u64,
    /// Where the round through the suspects goes on, while one is under way.
    next: Option<PartitionId>,
    spot_check_at: Instant,
    /// The partitions that have been found behind.
    behind: Vec<PartitionId>,
}

impl Checks {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            in_flight: 0,
            breaks: 0,
            next: None,
            spot_check_at: now + SPOT_CHECK_EVERY,
            behind: Vec::new(),
        }
    }

    pub(super) fn have_room(&self) -> bool {
        self.in_flight < MOST_CHECKS
    }
}

impl Engine {
    pub(super) fn recover(&mut self, is_tick: bool, now: Time) {
        let breaks = self.store.breaks();
        if std::mem::replace(&mut self.checks.breaks, breaks) != breaks {
            self.suspect_all();
        }
        if is_tick {
            self.spot_check(now);
            self.checks.next = self.checks.next.or(Some(0));
        }
        while self.checks.in_flight < MOST_CHECKS / 2
            && let Some(from) = self.checks.next.take()
            && let Some((&id, _)) =
                self.partitions.range(from..).find(|(_, it)| it.state == State::Suspect)
        {
            self.start_check(id, now);
            self.checks.next = id.checked_add(1);
        }
        // This looks at every key that the daemon knows, so it waits for as many partitions as it can.
        if !self.checks.behind.is_empty() && (is_tick || self.checks.in_flight == 0) {
            self.put_back_losses();
        }
    }

    fn suspect_all(&mut self) {
        self.partitions
            .values_mut()
            .for_each(|it| (it.state, it.is_in_full_round) = (State::Suspect, true));
        self.checks.next = Some(0);
    }

    fn spot_check(&mut self, now: Time) {
        if self.store.is_partitioned() && now.moment >= self.checks.spot_check_at {
            self.checks.spot_check_at = now.moment + SPOT_CHECK_EVERY;
            let chosen = self.random.usize(..self.partitions.len());
            self.partitions
                .values_mut()
                .skip(chosen)
                .take(1)
                .for_each(|it| it.state = State::Suspect);
        }
    }

    /// Checks the partition's lanes, if it is suspect and that can be done now. If it is down, its calls stop waiting.
    pub(super) fn start_check(&mut self, id: PartitionId, now: Time) {
        if !self.is_reachable(id, now) {
            return self.unpark(id);
        }
        for lane in self.partition(id).start_check() {
            self.checks.in_flight += 1;
            let terms = self.terms(now);
            self.send(lane, Vec::new(), terms);
        }
    }

    pub(super) fn fail_check(&mut self, id: PartitionId, now: Time) {
        let partition = self.partition(id);
        (partition.state, partition.failed_until) = (State::Suspect, Some(now.moment + TICK));
    }

    pub(super) fn return_lane(&mut self, lane: Lane, now: Time) {
        let id = lane.id.partition;
        let partition = self.partition(id);
        let before = partition.state;
        partition.return_lane(lane);
        match (before, partition.state) {
            (_, State::Suspect) => self.start_check(id, now),
            (State::Checking, State::Behind) => self.checks.behind.push(id),
            (State::Checking, State::Trusted) => self.unpark(id),
            _ => {}
        }
    }

    fn unpark(&mut self, id: PartitionId) {
        let parked = std::mem::take(&mut self.partition(id).parked);
        self.queue.put_back(parked.into_iter());
        self.start_writing_back();
    }

    /// The store has this `record` for the lane, which is not the one that was expected, or is in another `epoch`.
    pub(super) fn follow_record(
        &mut self,
        lane: &mut Lane,
        record: Option<Report>,
        epoch: Option<Epoch>,
        now: Time,
    ) {
        let (number, time) = record.as_ref().map_or((0, Micros::ZERO), |it| (it.number, it.time));
        if let Some(it) = lane.unanswered.take() {
            match record
                .filter(|record| number == it.number && record.outcomes.len() == it.attempts.len())
            {
                Some(report) => self.conclude(it.attempts, &it.terms, (lane.id, report), true, now),
                None => {
                    it.attempts.iter().for_each(|it| self.cancel_write_backs(&it.assumed.group))
                }
            }
        }

        let may_have_lapsed = self.settings.may_evict
            || now.store + NOTES_LAST > lane.written_at + LANE_LIFETIME.into();
        let has_gone_back = number < lane.last && !(number == 0 && may_have_lapsed);
        (lane.last, lane.written_at) = (number, time);
        let partition = self.partition(lane.id.partition);
        let is_new_epoch = std::mem::replace(&mut partition.epoch, epoch)
            .is_some_and(|known| Some(known) != epoch);
        if !(is_new_epoch || has_gone_back) {
            return;
        }
        let loss = partition.loss.get_or_insert_default();
        if is_new_epoch {
            loss.new_epoch = epoch.or(Some(now.store));
        }
        if has_gone_back {
            loss.gone_back_to.insert(lane.id, (number, time));
        }
        // What has befallen one partition has befallen others.
        if !partition.is_in_full_round {
            self.suspect_all();
        }
    }

    fn put_back_losses(&mut self) {
        let mut losses = BTreeMap::new();
        for id in std::mem::take(&mut self.checks.behind) {
            let partition = self.partition(id);
            if partition.state == State::Behind {
                partition.state = State::Trusted;
                losses.extend(partition.loss.take().map(|loss| (id, loss)));
                self.unpark(id);
            }
        }
        let (mut to_put_back, store) =
            (BTreeMap::<Arc<str>, Vec<Delta>>::new(), self.store.clone());
        let (resent, restored) = (self.take_lost_deltas(&losses), self.take_lost_values(&losses));
        self.health.note_put_back(
            resent.iter().filter(|it| !matches!(it.1.change, Change::None)).count(),
            restored.len(),
        );
        for (name, delta) in resent.into_iter().chain(restored) {
            to_put_back.entry(name).or_default().push(delta);
        }
        for (name, deltas) in to_put_back.into_iter().filter(|(name, _)| !store.is_erased(name)) {
            self.shares.forget(&name);
            self.journal.add_earlier((store.partition_of(&name), name), deltas);
        }
        self.start_writing_back();
    }

    /// All that a lane has carried since what it has gone back to. In a new epoch the values that were last seen stand
    /// for that, so only the request ids are needed, and the releases of leases that another daemon may yet write back.
    fn take_lost_deltas(&mut self, losses: &BTreeMap<PartitionId, Loss>) -> Vec<(Arc<str>, Delta)> {
        let is_new_epoch =
            |it: &Landed| losses.get(&it.lane.partition).is_some_and(|it| it.new_epoch.is_some());
        let is_undone = |it: &Landed| {
            let gone_back_to =
                losses.get(&it.lane.partition).and_then(|loss| loss.gone_back_to.get(&it.lane));
            gone_back_to.is_some_and(|(number, _)| it.number > *number)
        };
        let lost = self.history.take_if(|it| is_new_epoch(it) || is_undone(it)).into_iter();
        let needed = lost.filter_map(|it| match is_new_epoch(&it) {
            true if matches!(it.delta.change, Change::Release { .. }) => Some((it.name, it.delta)),
            true if it.delta.ids.is_empty() => None,
            true => Some((it.name, Delta { change: Change::None, ..it.delta })),
            false => Some((it.name, it.delta)),
        });
        needed.collect()
    }

    /// The values that were last seen in a partition that has a new epoch, or has gone back further than the history.
    fn take_lost_values(&mut self, losses: &BTreeMap<PartitionId, Loss>) -> Vec<(Arc<str>, Delta)> {
        let terms_of = |loss: &Loss| match loss.new_epoch {
            Some(_) if self.settings.may_evict => Some((Micros::ZERO, Micros::ZERO)),
            Some(epoch) => Some((Micros::ZERO, epoch + NOTES_LAST)),
            None => {
                let too_far = loss
                    .gone_back_to
                    .iter()
                    .filter(|(lane, it)| !self.history.reaches_back_to(**lane, it.0));
                too_far.map(|(_, (_, time))| (*time, Micros::ZERO)).min()
            }
        };
        // For each partition: since when a value must have been seen, and until when it is added to.
        let terms: BTreeMap<_, _> =
            losses.iter().filter_map(|(id, loss)| Some((*id, terms_of(loss)?))).collect();
        if terms.is_empty() {
            return Vec::new();
        }
        let terms_for = |name: &str| terms.get(&self.store.partition_of(name));
        let lost = self
            .last_seen
            .take_if(|name, seen| terms_for(name).is_some_and(|(since, _)| seen.at >= *since));
        let restores = lost.into_iter().filter_map(|(name, Seen { value, at, rule })| {
            let restore = Restore { value, adds_until: terms_for(&name)?.1 };
            Some((
                name,
                Delta {
                    source: Source::Correction,
                    ..Delta::new(&rule, Change::Restore(restore.into()), at)
                },
            ))
        });
        restores.collect()
    }
}
