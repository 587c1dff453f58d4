//! Those who wait for one key, and whose turn it is.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Ticket;
use crate::policy::Priority;

/// How many of those ahead a call adds up the costs of. The oldest are always among them, so none starves.
const MOST_SUMMED: usize = 64;

/// The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Rank(pub(super) Reverse<Priority>, pub(super) Ticket);

type Costs = BTreeMap<Rank, u64>;

/// A waiter is in at most one of its three lists.
#[derive(Default)]
pub(super) struct Line {
    queued: Costs,
    /// Those whose attempts the storage has not answered yet.
    deciding: Costs,
    /// Batches that wait for another key.
    reserved: Costs,
    room: Room,
    /// What calls from outside the line may have taken since the room was asked for.
    taken: AtomicU64,
}

/// What the key is known to have left. With it, attempts follow each other to a store without waiting for the answers.
/// One at a time, they could not keep up with a rate of more than one for each round trip.
#[derive(Clone, Copy, Default)]
enum Room {
    #[default]
    Unknown,
    /// The answer to this waiter will tell.
    AskedBy(Rank),
    /// For this priority, less what has been sent since.
    Left(Reverse<Priority>, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// The call may be decided, but must leave this much of the limit to the batches ahead.
    Go { reserved: u64 },
    /// Others come first, who need about this much.
    Behind { cost_ahead: u64 },
}

impl Line {
    /// For a call that needs `cost`, and may fill the key up to `limit`.
    pub(super) fn turn(&self, rank: Rank, cost: u64, limit: u64) -> Turn {
        let reserved = total(ahead(&self.reserved, rank));
        if self.is_first(rank) && (reserved == 0 || reserved.saturating_add(cost) <= limit) {
            return Turn::Go { reserved };
        }
        let lists = [&self.queued, &self.deciding, &self.reserved];
        Turn::Behind { cost_ahead: total(lists.into_iter().flat_map(|it| ahead(it, rank))) }
    }

    /// A call has gone to the storage with this `cost`. The line's own attempts are counted as they are sent.
    pub(super) fn note_passing(&self, rank: Rank, cost: u64) {
        if !self.queued.contains_key(&rank) {
            self.taken.update(Relaxed, Relaxed, |it| it.saturating_add(cost));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.deciding.is_empty() && self.reserved.is_empty()
    }

    /// Those who must try again when the key gains room. An attempt on its way may have been decided before that.
    pub(super) fn leaders(&self) -> impl Iterator<Item = Ticket> {
        self.deciding.keys().chain(self.queued.keys().take(1)).map(|it| it.1)
    }

    pub(super) fn enqueue(&mut self, rank: Rank, cost: u64) {
        self.take_out(rank);
        self.queued.insert(rank, cost);
    }

    /// This and the two after it give the waiter whose turn has come, if there is one.
    pub(super) fn reserve(&mut self, rank: Rank, cost: u64) -> Option<Ticket> {
        let was_reserved = self.reserved.contains_key(&rank);
        self.take_out(rank);
        self.reserved.insert(rank, cost);
        self.next_after(rank).filter(|_| !was_reserved)
    }

    pub(super) fn start_deciding(&mut self, rank: Rank) -> Option<Ticket> {
        let cost = self.queued.remove(&rank)?;
        self.deciding.insert(rank, cost);
        self.room = match self.room_after(rank, cost) {
            Some(left) => Room::Left(rank.0, left),
            None => Room::AskedBy(rank),
        };
        *self.taken.get_mut() = 0;
        self.next_after(rank)
    }

    pub(super) fn remove(&mut self, rank: Rank) -> Option<Ticket> {
        self.take_out(rank);
        self.next_after(rank)
    }

    pub(super) fn note_granted(&mut self, rank: Rank, remaining: u64) {
        self.deciding.remove(&rank);
        if matches!(self.room, Room::AskedBy(it) if it == rank) {
            self.room = Room::Left(rank.0, remaining);
        }
    }

    fn take_out(&mut self, rank: Rank) {
        self.queued.remove(&rank);
        self.reserved.remove(&rank);
        // Its attempt was not granted.
        if self.deciding.remove(&rank).is_some() {
            self.room = Room::Unknown;
        }
        // An empty map keeps its last node, which would double the size of a line.
        for list in [&mut self.queued, &mut self.deciding, &mut self.reserved] {
            if list.is_empty() {
                list.clear();
            }
        }
    }

    fn is_first(&self, rank: Rank) -> bool {
        let has_one_ahead = |list: &Costs| list.range(..rank).next().is_some();
        let fits_too =
            || self.queued.get(&rank).is_some_and(|cost| self.room_after(rank, *cost).is_some());
        !has_one_ahead(&self.queued) && (!has_one_ahead(&self.deciding) || fits_too())
    }

    fn room_after(&self, rank: Rank, cost: u64) -> Option<u64> {
        match self.room {
            Room::Left(priority, left) if priority == rank.0 => {
                left.checked_sub(cost)?.checked_sub(self.taken.load(Relaxed))
            }
            _ => None,
        }
    }

    /// The first in the queue, if `rank` was ahead of it and nobody else is.
    fn next_after(&self, rank: Rank) -> Option<Ticket> {
        self.queued.keys().next().filter(|it| **it > rank && self.is_first(**it)).map(|it| it.1)
    }
}

fn ahead(list: &Costs, rank: Rank) -> impl Iterator<Item = (&Rank, &u64)> {
    list.range(..rank).take(MOST_SUMMED)
}

fn total<'a>(costs: impl Iterator<Item = (&'a Rank, &'a u64)>) -> u64 {
    costs.fold(0, |sum, (_, cost)| sum.saturating_add(*cost))
}
