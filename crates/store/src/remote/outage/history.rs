//! The latest deltas that the store has taken, in case a failover or an old dump takes them away again.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Change, Delta};
use crate::remote::LaneId;

/// About 300,000 changes.
const MAX_BYTES: usize = 64 << 20;
/// An entry's own fields, and the header of its name.
const ENTRY_BYTES: usize = 56;

#[derive(Default)]
pub(crate) struct History {
    /// Oldest first.
    entries: VecDeque<Landed>,
    bytes: usize,
    /// For each lane, the number of the latest exchange of which something has been dropped for lack of room.
    dropped_through: HashMap<LaneId, u64>,
}

pub(crate) struct Landed {
    pub(crate) lane: LaneId,
    /// The number of its exchange.
    pub(crate) number: u64,
    pub(crate) name: Arc<str>,
    pub(crate) delta: Delta,
}

impl Landed {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.name.len() + self.delta.bytes()
    }
}

impl History {
    pub(crate) fn add(&mut self, lane: LaneId, number: u64, name: &Arc<str>, delta: Delta) {
        // All of a busy key's calls in one exchange take one entry.
        if let Some(last) = self.entries.back_mut()
            && (last.number, last.delta.at, last.delta.by_clock, last.delta.tier)
                == (number, delta.at, delta.by_clock, delta.tier)
            && last.name == *name
            && last.delta.rule.is_clone_of(&delta.rule)
            && last.delta.ids.is_empty()
            && delta.ids.is_empty()
            && let (Change::Charge { cost, .. }, Change::Charge { cost: more, .. }) =
                (&mut last.delta.change, &delta.change)
        {
            *cost = cost.saturating_add(*more);
            return;
        }
        let landed = Landed { lane, number, name: name.clone(), delta };
        self.bytes += landed.bytes();
        self.entries.push_back(landed);
        while let Some(dropped) = self.entries.pop_front_if(|_| self.bytes > MAX_BYTES) {
            self.bytes -= dropped.bytes();
            self.dropped_through.insert(dropped.lane, dropped.number);
        }
    }

    /// Whether it has all that the `lane` has carried since the exchange with this `number`.
    pub(crate) fn reaches_back_to(&self, lane: LaneId, number: u64) -> bool {
        self.dropped_through.get(&lane).is_none_or(|it| *it <= number)
    }

    /// Removes and returns the entries that are `lost`, oldest first.
    pub(crate) fn take_if(&mut self, is_lost: impl Fn(&Landed) -> bool) -> Vec<Landed> {
        let mut entries = Vec::from(std::mem::take(&mut self.entries));
        let lost: Vec<_> = entries.extract_if(.., |it| is_lost(it)).collect();
        self.entries = entries.into();
        self.bytes -= lost.iter().map(Landed::bytes).sum::<usize>();
        lost
    }
}
