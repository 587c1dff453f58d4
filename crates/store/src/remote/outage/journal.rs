//! The deltas that the store does not have yet, by key.
//!
//! A key's deltas merge, so the journal grows with keys, request ids and leases that are held, and not with calls.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use limiter_core::Micros;
use limiter_core::memory::NEW_KEY_MULTIPLE;
use smol_str::SmolStr;

use super::{Change, Delta, IdChange, Source};
use crate::remote::PartitionId;

/// Charges merge if they are within this fraction of a window, so that each is counted at nearly its own time.
const SLICES: u64 = 16;
/// How far back a key's deltas are searched for a lease.
const LEASE_SEARCH: usize = 1024;
/// The most deltas in one write-back, which keeps a script short.
const MOST_AT_ONCE: usize = 256;
/// A key's slot in a half-full table, its place in a tree, and the headers of its allocations.
const KEY_BYTES: usize = 256;

/// A key's partition and name.
pub(crate) type Place = (PartitionId, Arc<str>);

pub(crate) struct Journal {
    keys: HashMap<Arc<str>, KeyLog>,
    /// The same keys, in an order that keeps each partition's together.
    in_order: BTreeSet<Place>,
    max_bytes: usize,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    unsent: Unsent,
    bytes_by_policy: HashMap<SmolStr, usize>,
}

/// How much the journal holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Unsent {
    pub(crate) keys: usize,
    /// The sum of its charges and leases.
    pub(crate) cost: u128,
    pub(crate) bytes: usize,
}

struct KeyLog {
    /// Oldest first.
    deltas: VecDeque<Delta>,
    /// How many of the first are on their way to the store. Those must not change.
    sending: usize,
    /// The policy whose share of the memory it takes. That is none for what the store has lost.
    policy: SmolStr,
    bytes: usize,
    cost: u128,
}

impl Journal {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self {
            keys: HashMap::default(),
            in_order: BTreeSet::new(),
            max_bytes,
            totals: Totals::default(),
        }
    }

    pub(crate) fn unsent(&self) -> Unsent {
        Unsent { keys: self.keys.len(), ..self.totals.unsent }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        !self.keys.is_empty() && self.keys.contains_key(name)
    }

    /// Policies share the journal as they share memory.
    pub(crate) fn has_room_for(&self, policy: &str) -> bool {
        let held = self.totals.bytes_by_policy.get(policy).copied().unwrap_or(0);
        held < self
            .max_bytes
            .saturating_sub(self.totals.unsent.bytes)
            .saturating_mul(NEW_KEY_MULTIPLE)
    }

    pub(crate) fn deltas_of(&self, name: &str) -> impl Iterator<Item = &Delta> {
        self.keys.get(name).into_iter().flat_map(|it| &it.deltas)
    }

    /// The first key past this `place`.
    pub(crate) fn key_after(&self, place: &Place) -> Option<&Place> {
        self.in_order.range((Bound::Excluded(place), Bound::Unbounded)).next()
    }

    /// Adds the key's latest delta.
    pub(crate) fn add(&mut self, place: Place, policy: &str, delta: Delta) {
        self.change(place, policy, |log| log.add(delta));
    }

    /// Adds `deltas` that were made before those which the key has.
    pub(crate) fn add_earlier(&mut self, place: Place, deltas: impl IntoIterator<Item = Delta>) {
        self.change(place, "", |log| {
            let later = log.deltas.split_off(log.sending);
            deltas.into_iter().for_each(|delta| log.add(delta));
            log.deltas.extend(later);
        });
    }

    /// The key's first deltas for a write-back, unless one is under way.
    pub(crate) fn start_sending(&mut self, name: &str) -> Option<Vec<Delta>> {
        let log = self.keys.get_mut(name).filter(|it| it.sending == 0)?;
        let mut size = 0;
        let fits = |it: &&Delta| {
            let has_room = size < MOST_AT_ONCE;
            size += it.ids.len().max(1);
            has_room
        };
        let deltas: Vec<_> = log.deltas.iter().take_while(fits).cloned().collect();
        log.sending = deltas.len();
        Some(deltas)
    }

    /// Whether all of the key's deltas are on their way to the store.
    pub(crate) fn is_sending_all(&self, name: &str) -> bool {
        self.keys.get(name).is_none_or(|it| it.sending == it.deltas.len())
    }

    /// The key's write-back has ended, and the store may have `taken` it.
    pub(crate) fn end_sending(&mut self, place: Place, taken: bool) {
        self.change(place, "", |log| {
            let sent = std::mem::take(&mut log.sending);
            (0..if taken { sent } else { 0 }).for_each(|_| _ = log.remove(0));
        });
        if self.keys.is_empty() {
            *self = Self::new(self.max_bytes);
        }
    }

    fn change(&mut self, place: Place, policy: &str, change: impl FnOnce(&mut KeyLog)) {
        let mut entry = match self.keys.entry(place.1.clone()) {
            Entry::Occupied(entry) => {
                self.totals.count(entry.get(), -1);
                entry
            }
            Entry::Vacant(entry) => {
                self.in_order.insert(place.clone());
                entry.insert_entry(KeyLog::new(&place.1, policy))
            }
        };
        change(entry.get_mut());
        if entry.get().deltas.is_empty() {
            entry.remove();
            self.in_order.remove(&place);
        } else {
            self.totals.count(entry.get(), 1);
        }
    }
}

impl Totals {
    /// Adds the `log` or takes it away, as the `sign` says.
    fn count(&mut self, log: &KeyLog, sign: isize) {
        let bytes = sign * log.bytes as isize;
        let of_policy = self.bytes_by_policy.entry(log.policy.clone()).or_default();
        *of_policy = of_policy.saturating_add_signed(bytes);
        self.unsent.bytes = self.unsent.bytes.saturating_add_signed(bytes);
        self.unsent.cost = self.unsent.cost.saturating_add_signed(sign as i128 * log.cost as i128);
    }
}

impl KeyLog {
    fn new(name: &str, policy: &str) -> Self {
        let (deltas, bytes) = (VecDeque::with_capacity(1), KEY_BYTES + name.len());
        Self { deltas, sending: 0, policy: policy.into(), bytes, cost: 0 }
    }

    fn push(&mut self, delta: Delta) {
        (self.bytes, self.cost) =
            (self.bytes + delta.bytes(), self.cost + u128::from(delta.cost()));
        self.deltas.push_back(delta);
    }

    fn remove(&mut self, place: usize) -> Option<Delta> {
        let delta = self.deltas.remove(place)?;
        (self.bytes, self.cost) =
            (self.bytes - delta.bytes(), self.cost - u128::from(delta.cost()));
        Some(delta)
    }

    fn add(&mut self, mut delta: Delta) {
        let last = self.deltas.len().checked_sub(1).filter(|it| *it >= self.sending);
        if let Some(last) = last
            && let Some(merged) = merged(&self.deltas[last], &delta)
        {
            self.remove(last);
            delta = merged;
        } else if let Change::Hold { lease, .. } | Change::Release { lease } = delta.change {
            let is_its_hold = |place: &usize| {
                let earlier = &self.deltas[*place];
                earlier.ids.is_empty()
                    && earlier.source == Source::Answer
                    && matches!(earlier.change, Change::Hold { lease: it, .. } if it == lease)
            };
            let found =
                (self.sending..self.deltas.len()).rev().take(LEASE_SEARCH).find(is_its_hold);
            let replaced = found.and_then(|place| self.remove(place));
            // The store has never heard of such a lease, so it need not hear of its end.
            if replaced.is_some_and(|it| matches!(it.change, Change::Hold { is_new: true, .. })) {
                match &mut delta.change {
                    Change::Hold { is_new, .. } => *is_new = true,
                    ended => *ended = Change::None,
                }
            }
        }
        if delta.by_clock {
            self.drop_expired(delta.at);
        }
        if !(matches!(delta.change, Change::None | Change::Charge { cost: 0, .. })
            && delta.ids.is_empty())
        {
            self.push(delta);
        }
    }

    /// Drops the first deltas while nothing would be left of them by `now`.
    fn drop_expired(&mut self, now: Micros) {
        let has_expired = |it: &Delta| {
            let has_ended = match it.change {
                // A period that has ended is still in the books.
                _ if it.rule.periods_kept().is_some() => false,
                Change::Charge { cost, .. } | Change::Refund { cost, .. } => {
                    it.left_of(cost, now) == 0
                }
                Change::Hold { .. } => it.at + it.rule.window() <= now,
                _ => false,
            };
            it.by_clock
                && has_ended
                && it.ids.iter().all(|id| match id.change {
                    IdChange::Keep(_, end) => end <= now,
                    other => matches!(other, IdChange::Refunded(_)),
                })
        };
        while self.deltas.get(self.sending).is_some_and(has_expired) {
            self.remove(self.sending);
        }
    }
}

/// One delta that stands for `last` and then `next`, if there is one.
///
/// Those with request ids stay apart, since another daemon may have counted the same call. So do those that the store has
/// had, since a reset may have come between them.
fn merged(last: &Delta, next: &Delta) -> Option<Delta> {
    let is_alike = last.ids.is_empty()
        && next.ids.is_empty()
        && (last.source, next.source) == (Source::Answer, Source::Answer)
        && (last.by_clock, last.tier, last.has_thresholds)
            == (next.by_clock, next.tier, next.has_thresholds)
        && (last.rule.is_clone_of(&next.rule) || last.rule == next.rule);
    let is_near = |since| {
        next.at - since <= Micros::new(next.rule.window().get() / SLICES)
            && last.left_of(1, next.at) > 0
    };
    let (change, at) = match (&last.change, &next.change) {
        _ if !is_alike => return None,
        (&Change::Charge { cost, since }, &Change::Charge { cost: more, .. }) if is_near(since) => {
            (Change::Charge { cost: cost.saturating_add(more), since }, last.at.max(next.at))
        }
        (&Change::Charge { cost, since }, &Change::Refund { cost: less, charged_at })
            if charged_at.map_or_else(|| is_near(since), |it| (since..=last.at).contains(&it)) =>
        {
            (Change::Charge { cost: cost.checked_sub(less)?, since }, last.at)
        }
        (
            &Change::Refund { cost, charged_at },
            &Change::Refund { cost: more, charged_at: same },
        ) if charged_at == same && is_near(last.at) => {
            (Change::Refund { cost: cost.saturating_add(more), charged_at }, last.at.max(next.at))
        }
        _ => return None,
    };
    Some(Delta { change, at, ..last.clone() })
}
