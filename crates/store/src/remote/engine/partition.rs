//! What this daemon knows of one partition of the store: its lanes, and whether it still has all that they carried.
//!
//! Each exchange names the number that its lane's record must hold, and the store writes the record in the same step
//! as the usage. So after any break, reading the record back tells what the store has:
//!
//! | the record holds | so |
//! |---|---|
//! | the number of an exchange that got no answer | that did land, and the record says what it did |
//! | the number before that | it did not, and a fence keeps it from landing later |
//! | an earlier number | the store has gone back, and lacks the lane's later exchanges |
//! | nothing, in a new epoch | the store has lost every key |

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Instant;

use limiter_core::Micros;

use crate::remote::store::Epoch;
use crate::remote::{Attempt, Job, LaneId, PartitionId, Terms};

pub(super) struct Partition {
    id: PartitionId,
    pub(super) state: State,
    /// The lanes that are not in use. The one that was written last comes first, since it is the likeliest to show a loss.
    idle: BinaryHeap<Lane>,
    lane_count: u32,
    pub(super) epoch: Option<Epoch>,
    /// What has been found lost, and is yet to be put in the journal.
    pub(super) loss: Option<Loss>,
    /// Jobs that wait until it is trusted.
    pub(super) parked: Vec<Job>,
    /// Until then it is treated as down, because its lanes could not be checked.
    pub(super) failed_until: Option<Instant>,
    /// Until then no write-back is tried, because it has refused a write.
    pub(super) refuses_until: Option<Instant>,
    /// Whether it is being checked along with all the others.
    pub(super) is_in_full_round: bool,
}

/// Calls go only to a partition that is trusted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Trusted,
    /// All its lanes are checked as soon as they are idle.
    Suspect,
    Checking,
    /// It has been checked, and has a loss.
    Behind,
}

pub(super) struct Lane {
    pub(super) id: LaneId,
    /// The number in its record, as far as is known; 0 for none.
    pub(super) last: u64,
    /// The store's time when that was written.
    pub(super) written_at: Micros,
    pub(super) unanswered: Option<Box<Unanswered>>,
}

/// An exchange that may or may not have landed.
pub(super) struct Unanswered {
    pub(super) number: u64,
    pub(super) attempts: Vec<Attempt>,
    pub(super) terms: Terms,
}

#[derive(Default)]
pub(super) struct Loss {
    /// The partition's new epoch, if it has lost every key.
    pub(super) new_epoch: Option<Epoch>,
    /// For each lane that has gone back: the number that it has gone back to, and the store's time then.
    pub(super) gone_back_to: BTreeMap<LaneId, (u64, Micros)>,
}

impl Partition {
    pub(super) fn new(id: PartitionId) -> Self {
        Self {
            id,
            // Its epoch must be known before anything is counted there.
            state: State::Suspect,
            idle: BinaryHeap::new(),
            lane_count: 0,
            epoch: None,
            loss: None,
            parked: Vec::new(),
            failed_until: None,
            refuses_until: None,
            is_in_full_round: false,
        }
    }

    pub(super) fn take_lane(&mut self) -> Lane {
        self.idle.pop().unwrap_or_else(|| {
            self.lane_count += 1;
            let id = LaneId { partition: self.id, index: self.lane_count - 1 };
            Lane { id, last: 0, written_at: Micros::ZERO, unanswered: None }
        })
    }

    pub(super) fn return_lane(&mut self, lane: Lane) {
        self.idle.push(lane);
        if self.state == State::Checking && self.is_idle() {
            self.state = if self.loss.is_some() { State::Behind } else { State::Trusted };
            self.is_in_full_round = false;
        }
    }

    /// All its lanes, if it is suspect and they are idle.
    pub(super) fn start_check(&mut self) -> Vec<Lane> {
        if self.state != State::Suspect || !self.is_idle() {
            return Vec::new();
        }
        self.state = State::Checking;
        (0..self.lane_count.max(1)).map(|_| self.take_lane()).collect()
    }

    pub(super) fn written_lanes(&self) -> impl Iterator<Item = LaneId> {
        self.idle.iter().filter(|it| it.last > 0).map(|it| it.id)
    }

    fn is_idle(&self) -> bool {
        self.idle.len() == self.lane_count as usize
    }
}

impl Ord for Lane {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.last, other.id).cmp(&(other.last, self.id))
    }
}

impl PartialOrd for Lane {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Lane {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Lane {}
