//! The jobs that wait for the store, and which of them go next.
//!
//! A key is in at most one exchange at a time. Jobs that arrive meanwhile all go in its next one, in
//! the order in which they came, so the store's work on a busy key does not grow with its callers.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Job, PartitionId};

/// Work for the store is measured as a weight, in which one call is 1: about two microseconds. Reading
/// and writing a key is this many more.
pub(super) const KEY_WEIGHT: usize = 4;

/// Jobs that go to the store together, because they share keys. No two groups have a key in common.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) jobs: Vec<Job>,
    pub(crate) keys: SmallVec<[Arc<str>; 1]>,
    pub(super) partition: PartitionId,
    pub(super) weight: usize,
    write_backs: usize,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Oldest first.
    waiting: VecDeque<Job>,
    /// Older than any in `waiting`, but behind a key that is in flight. No later job may pass them on
    /// any of their keys, which are `held_keys`.
    held: Vec<Job>,
    held_keys: HashSet<Arc<str>>,
    in_flight: HashSet<Arc<str>>,
    weight_in_flight: usize,
    write_backs_in_flight: usize,
    /// These count as in flight, but can still take more jobs.
    forming: Forming,
}

impl Queue {
    pub(crate) fn add(&mut self, jobs: Vec<Job>) {
        self.waiting.extend(jobs);
    }

    pub(super) fn weight_in_flight(&self) -> usize {
        self.weight_in_flight
    }

    pub(super) fn write_backs_in_flight(&self) -> usize {
        self.write_backs_in_flight
    }

    /// Puts `jobs` back, ahead of all others.
    pub(super) fn put_back(&mut self, jobs: impl DoubleEndedIterator<Item = Job>) {
        jobs.rev().for_each(|job| self.waiting.push_front(job));
    }

    pub(super) fn is_busy(&self, key: &str) -> bool {
        self.in_flight.contains(key) || self.held_keys.contains(key)
    }

    /// The oldest job that is wanted and whose keys are free, unless the weight in flight has reached `limit`.
    pub(super) fn next(&mut self, limit: usize) -> Option<Job> {
        while self.weight_in_flight < limit {
            let job = self.waiting.pop_front()?;
            if job.is_unwanted() {
                continue;
            }
            if !job.keys().any(|key| self.is_busy(key)) {
                return Some(job);
            }
            self.hold(job);
        }
        None
    }

    /// Keeps a job until one of its keys comes back from the store.
    pub(super) fn hold(&mut self, job: Job) {
        self.held_keys.extend(job.keys().cloned());
        self.held.push(job);
    }

    /// Puts a job whose keys are free in flight.
    pub(super) fn send(&mut self, job: Job) {
        self.write_backs_in_flight += usize::from(job.deltas().is_some());
        let home = self.forming.home_for(&job);
        self.weight_in_flight += self.forming.add(job, home);
    }

    /// The jobs that have been [sent](Self::send) since this was last asked, in groups.
    pub(super) fn take_groups(&mut self) -> Vec<Group> {
        let groups = std::mem::take(&mut self.forming).finish();
        self.in_flight.extend(groups.iter().flat_map(|group| &group.keys).cloned());
        groups
    }

    /// Sends all the jobs that it can.
    #[cfg(test)]
    pub(crate) fn take(&mut self, limit: usize) -> Vec<Group> {
        while let Some(job) = self.next(limit) {
            self.send(job);
        }
        self.take_groups()
    }

    /// The group is no longer in flight.
    pub(super) fn release(&mut self, group: &Group) {
        self.weight_in_flight -= group.weight;
        self.write_backs_in_flight -= group.write_backs;
        group.keys.iter().for_each(|key| _ = self.in_flight.remove(key));
        if group.keys.iter().any(|key| self.held_keys.contains(key)) {
            self.held.drain(..).rev().for_each(|job| self.waiting.push_front(job));
            self.held_keys.clear();
        }
    }
}

/// Groups that can still take jobs.
#[derive(Default)]
struct Forming {
    groups: Vec<Group>,
    /// For each key, its group and its number there.
    places: HashMap<Arc<str>, (usize, usize)>,
}

impl Forming {
    /// The one group that has any of the job's keys, merging several if need be, or else a new one.
    fn home_for(&mut self, job: &Job) -> usize {
        let mut home = None;
        for key in job.keys() {
            let Some(&(group, _)) = self.places.get(key) else { continue };
            home = Some(home.map_or(group, |home| self.merge(home, group)));
        }
        home.unwrap_or_else(|| {
            self.groups.push(Group { partition: job.partition, ..Group::default() });
            self.groups.len() - 1
        })
    }

    /// Moves the smaller of two groups into the larger, and returns that.
    fn merge(&mut self, one: usize, other: usize) -> usize {
        if one == other {
            return one;
        }
        let is_larger = self.groups[one].jobs.len() >= self.groups[other].jobs.len();
        let (home, moving) = if is_larger { (one, other) } else { (other, one) };
        let Group { mut jobs, keys, weight, write_backs, .. } =
            std::mem::take(&mut self.groups[moving]);
        let group = &mut self.groups[home];
        let offset = group.keys.len();
        self.places.extend(keys.iter().cloned().zip((offset..).map(|number| (home, number))));
        jobs.iter_mut().for_each(|job| job.each_key_mut(|key| key.number += offset));
        group.jobs.append(&mut jobs);
        group.keys.extend(keys);
        (group.weight, group.write_backs) =
            (group.weight + weight, group.write_backs + write_backs);
        home
    }

    /// Returns the weight that the job adds.
    fn add(&mut self, mut job: Job, home: usize) -> usize {
        let group = &mut self.groups[home];
        let keys_before = group.keys.len();
        job.each_key_mut(|key| {
            key.number = match self.places.get(&key.name) {
                Some(&(_, number)) => number,
                None => {
                    self.places.insert(key.name.clone(), (home, group.keys.len()));
                    group.keys.push(key.name.clone());
                    group.keys.len() - 1
                }
            };
        });
        let is_repeat = group.jobs.last().is_some_and(|earlier| job.repeats(earlier));
        let calls = if is_repeat { 0 } else { job.items.len() };
        let weight = calls + KEY_WEIGHT * (group.keys.len() - keys_before);
        group.weight += weight;
        group.write_backs += usize::from(job.deltas().is_some());
        group.jobs.push(job);
        weight
    }

    fn finish(mut self) -> Vec<Group> {
        self.groups.retain(|group| !group.jobs.is_empty());
        self.groups
    }
}

#[cfg(test)]
mod tests;
