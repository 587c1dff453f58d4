//! The queue of calls that wait for their turn. It reads no clock and does no I/O.
//!
//! A waiter makes one attempt after another, each an ordinary call that passes the [gate](Queue::admit) on its way to
//! the storage. After a denial the queue says how long to sleep, and it wakes the waiter sooner if its turn comes.
//!
//! A waiter stands in the line of one key: the one that holds it back. If it is first there, it also reserves its
//! cost on its batch's other keys, where later calls may then take only what is left over. So a batch cannot starve,
//! and does not hold up the keys that have room. One that is behind another reserves nothing, so none can deadlock.

mod changes;
mod gate;
mod line;
#[cfg(test)]
mod tests;
mod want;

use std::cmp::Reverse;
use std::time::{Duration, Instant};

pub use changes::affected_keys;
use foldhash::{HashMap, HashSet};
pub use gate::{Admitted, Corrections};
use line::{Line, Rank, Turn};
use smallvec::SmallVec;
use smol_str::SmolStr;
use want::Lack;
pub use want::{KeyName, Want, check_max_wait};

use crate::memory::NEW_KEY_MULTIPLE;
use crate::pipeline::Batch;
use crate::policy::Priority;
use crate::strategy::Micros;

pub const MAX_WAIT: Micros = Micros::from_secs(600);

/// How often the first in a line looks at a key that can change with no word to this queue.
const POLL_MILLIS: std::ops::Range<u64> = 600..800;
/// The most that a waiter is made late on purpose, so that no daemon wins every race for a key.
const MOST_JITTER: Micros = Micros::new(20_000);
/// Priorities differ from key to key, so batches can outrank each other in a circle and never settle. One that has
/// changed places this often takes its lowest priority on every key, which puts such batches in one order.
const MOST_MOVES: u32 = 24;

/// A waiter's place in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// The times of a denied attempt.
#[derive(Clone, Copy)]
pub struct Times {
    /// Its retry time counts from about then, and not from when a store's answer came back.
    pub asked_at: Instant,
    pub now: Instant,
    pub give_up_at: Instant,
}

/// What a waiter does after a denial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// It tries again then, or as soon as it is woken.
    SleepUntil(Instant),
    /// Waiting would not help, so the denial stands.
    GiveUp,
    /// There is no place for it.
    Full,
}

/// `A` is whatever wakes one waiter.
pub struct Queue<A> {
    capacity: usize,
    /// Whether others use the same keys, as the daemons of a fleet do.
    is_shared: bool,
    random: fastrand::Rng,
    /// By namespace, and then by key.
    lines: HashMap<SmolStr, HashMap<SmolStr, Line>>,
    waiters: HashMap<Ticket, Waiter<A>>,
    by_policy: HashMap<SmolStr, usize>,
    woken: Vec<Ticket>,
}

struct Waiter<A> {
    alarm: A,
    /// The one that it is counted under.
    policy: SmolStr,
    /// The line that it stands in, and then those where it has reserved.
    places: SmallVec<[Place; 1]>,
    /// For each key of a batch, the longest that it has been told to wait there.
    longest_waits: Box<[Micros]>,
    moves: u32,
    /// It ranks no higher than this on any key.
    highest_priority: Priority,
}

#[derive(PartialEq)]
struct Place {
    key: KeyName,
    rank: Rank,
    /// Its first request for that key.
    item: usize,
}

impl<A> Queue<A> {
    pub fn new(capacity: usize, is_shared: bool, seed: u64) -> Self {
        let (lines, waiters, by_policy, woken) = Default::default();
        Self {
            capacity,
            is_shared,
            random: fastrand::Rng::with_seed(seed),
            lines,
            waiters,
            by_policy,
            woken,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// How many wait under each policy that has any.
    pub fn counts(&self) -> &HashMap<SmolStr, usize> {
        &self.by_policy
    }

    /// The waiters whose turn may have come since this was last asked.
    pub fn take_woken(&mut self) -> impl Iterator<Item = &A> {
        self.woken.drain(..).filter_map(|it| Some(&self.waiters.get(&it)?.alarm))
    }

    pub fn wake_all(&mut self) {
        self.woken.extend(self.waiters.keys());
    }

    /// An attempt that the gate let through has its place in the storage's order, so the next may follow it.
    pub fn sent(&mut self, ticket: Ticket) {
        if let Some(Place { key, rank, .. }) =
            self.waiters.get(&ticket).and_then(|it| it.places.first())
        {
            self.woken
                .extend(line_in(&mut self.lines, key).and_then(|it| it.start_deciding(*rank)));
        }
    }

    /// An attempt was denied, for the reasons in its `wants`. A new waiter is given what `seat` makes, if anything.
    pub fn denied(
        &mut self,
        ticket: Ticket,
        wants: &[Want],
        Times { asked_at, now, give_up_at }: Times,
        seat: impl FnOnce() -> Option<A>,
    ) -> Next {
        let time_left = Micros::from(give_up_at.saturating_duration_since(now));
        let is_hopeful =
            time_left > Micros::ZERO && wants.iter().all(|it| it.can_fit_within(time_left));
        if let Some(waiter) = self.waiters.get_mut(&ticket).filter(|it| it.moves >= MOST_MOVES) {
            waiter.highest_priority =
                wants.iter().map(|it| it.priority).min().unwrap_or(Priority::FULL);
        }
        let Some((held_by, is_behind)) = self.holding_back(ticket, wants).filter(|_| is_hopeful)
        else {
            return Next::GiveUp;
        };
        if !self.waiters.contains_key(&ticket) {
            let Some(alarm) = self.has_room_for(&held_by.policy).then(seat).flatten() else {
                return Next::Full;
            };
            *self.by_policy.entry(held_by.policy.clone()).or_default() += 1;
            let (policy, places, longest_waits) =
                (held_by.policy.clone(), SmallVec::new(), Box::default());
            self.waiters.insert(
                ticket,
                Waiter {
                    alarm,
                    policy,
                    places,
                    longest_waits,
                    moves: 0,
                    highest_priority: Priority::FULL,
                },
            );
        }
        let mut reservations = self.reservations(ticket, held_by, wants);
        reservations.retain(|_| !is_behind);
        let has_moved = self.stand(ticket, held_by, reservations);
        Next::SleepUntil(match is_behind {
            true => give_up_at,
            // The key may have been freed since the attempt, when it was not yet there to be woken.
            false if has_moved => now,
            false => give_up_at.min(asked_at + self.pause(held_by, wants)),
        })
    }

    /// The waiter has gone, with the `grant` that it got, if any.
    pub fn leave(&mut self, ticket: Ticket, grant: Option<&Batch>) {
        let Some(Waiter { policy, places, .. }) = self.waiters.remove(&ticket) else { return };
        if let Some((Place { key, rank, item }, batch)) = places.first().zip(grant)
            && let (Some(line), Some(Ok(answer))) =
                (line_in(&mut self.lines, key), batch.answers.get(*item))
        {
            line.note_granted(*rank, answer.remaining);
        }
        places.iter().for_each(|place| self.vacate(place));
        match self.by_policy.get_mut(&policy) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.by_policy.remove(&policy),
        }
        if self.waiters.len() < self.waiters.capacity() / 8 {
            self.waiters.shrink_to_fit();
        }
    }

    /// A `key` in this `namespace` may have more room than its waiters know of. With none, any of its keys may.
    pub fn freed(&mut self, namespace: &str, key: Option<&str>) {
        let Some(lines) = self.lines.get(namespace) else { return };
        match key {
            Some(key) => self.woken.extend(lines.get(key).into_iter().flat_map(Line::leaders)),
            None => self.woken.extend(lines.values().flat_map(Line::leaders)),
        }
    }

    fn rank(&self, ticket: Ticket, priority: Priority) -> Rank {
        let highest = self.waiters.get(&ticket).map_or(priority, |it| it.highest_priority);
        Rank(Reverse(priority.min(highest)), ticket)
    }

    fn line(&self, namespace: &str, key: &str) -> Option<&Line> {
        self.lines.get(namespace)?.get(key)
    }

    /// The key whose line it belongs in, and whether others come first there. It keeps to its line while it has cause.
    fn holding_back<'a>(&self, ticket: Ticket, wants: &'a [Want]) -> Option<(&'a Want, bool)> {
        let current = self.waiters.get(&ticket).and_then(|it| Some(&it.places.first()?.key));
        let is_behind = |want: &Want| {
            let line = self.line(&want.key.namespace, &want.key.key);
            line.is_some_and(|it| {
                matches!(
                    it.turn(self.rank(ticket, want.priority), want.cost, want.limit),
                    Turn::Behind { .. }
                )
            })
        };
        let causes = wants.iter().map(|it| (it, is_behind(it)));
        let causes = causes.filter(|(it, is_behind)| *is_behind || it.lack.is_some());
        causes.max_by_key(|(it, is_behind)| (*is_behind, current == Some(&it.key), it.wait()))
    }

    /// As with memory, one policy can have most of the places, and never all.
    fn has_room_for(&self, policy: &str) -> bool {
        let free = self.capacity.saturating_sub(self.waiters.len());
        self.by_policy.get(policy).copied().unwrap_or(0) < free.saturating_mul(NEW_KEY_MULTIPLE)
    }

    /// What a batch reserves on its other keys while it is `held_by` one. A key that could be ready again long before
    /// then is better used by others.
    fn reservations<'a>(
        &mut self,
        ticket: Ticket,
        held_by: &Want,
        wants: &'a [Want],
    ) -> Vec<(&'a Want, u64)> {
        let Some(waiter) = self.waiters.get_mut(&ticket).filter(|_| wants.len() > 1) else {
            return Vec::new();
        };
        let before = waiter.longest_waits.iter().copied().chain(std::iter::repeat(Micros::ZERO));
        waiter.longest_waits =
            wants.iter().zip(before).map(|(want, it)| it.max(want.wait())).collect();
        let others =
            wants.iter().zip(&waiter.longest_waits).filter(|(it, _)| it.key != held_by.key);
        let worthwhile = others.filter_map(|(want, longest_wait)| {
            // A paced key must be empty, so it is reserved whole, and only for about as long as it has held the batch up.
            let (amount, ready_within) =
                if want.paces { (want.limit, *longest_wait) } else { (want.cost, want.window) };
            // A sliding count can take two windows.
            (held_by.wait() <= ready_within + ready_within).then_some((want, amount))
        });
        worthwhile.collect()
    }

    /// Gives a waiter these places, and no others. Returns whether it is new to the line.
    fn stand(&mut self, ticket: Ticket, in_line: &Want, reservations: Vec<(&Want, u64)>) -> bool {
        let mut places = SmallVec::<[Place; 1]>::new();
        for (want, amount) in [(in_line, in_line.cost)].into_iter().chain(reservations) {
            let (KeyName { namespace, key }, rank) =
                (want.key.clone(), self.rank(ticket, want.priority));
            let line = self.lines.entry(namespace).or_default().entry(key).or_default();
            match places.is_empty() {
                true => line.enqueue(rank, amount),
                false => self.woken.extend(line.reserve(rank, amount)),
            }
            places.push(Place { key: want.key.clone(), rank, item: want.item });
        }
        let Some(waiter) = self.waiters.get_mut(&ticket) else { return false };
        let has_moved = waiter.places.first() != places.first();
        waiter.moves += u32::from(waiter.places != places && waiter.moves < MOST_MOVES);
        let mut old = std::mem::replace(&mut waiter.places, places);
        let kept: HashSet<_> = waiter.places.iter().map(|it| (&it.key, it.rank)).collect();
        old.retain(|it| !kept.contains(&(&it.key, it.rank)));
        old.iter().for_each(|place| self.vacate(place));
        has_moved
    }

    fn vacate(&mut self, Place { key: KeyName { namespace, key }, rank, .. }: &Place) {
        let Some(lines) = self.lines.get_mut(namespace) else { return };
        self.woken.extend(lines.get_mut(key).and_then(|it| it.remove(*rank)));
        if lines.get(key).is_some_and(Line::is_empty) {
            lines.remove(key);
        }
        if lines.is_empty() {
            self.lines.remove(namespace);
        }
    }

    /// How long the first in the line of `held_by` sleeps.
    fn pause(&mut self, held_by: &Want, wants: &[Want]) -> Duration {
        let mut pause = held_by.wait();
        if let Some(Lack { slack, .. }) = held_by.lack.filter(|_| self.is_shared) {
            // Lateness wastes none of the rate until the bucket is full, and a sixteenth more wastes little.
            let most = slack.max(Micros::new(pause.get() / 16)).min(MOST_JITTER);
            pause = pause + Micros::new(self.random.u64(..=most.get()));
        }
        // Nothing tells of the end of a timed override.
        match self.is_shared || wants.iter().any(|it| it.is_overridden) {
            true => Duration::from_millis(self.random.u64(POLL_MILLIS)).min(pause.into()),
            false => pause.into(),
        }
    }
}

fn line_in<'a>(
    lines: &'a mut HashMap<SmolStr, HashMap<SmolStr, Line>>,
    KeyName { namespace, key }: &KeyName,
) -> Option<&'a mut Line> {
    lines.get_mut(namespace)?.get_mut(key)
}
