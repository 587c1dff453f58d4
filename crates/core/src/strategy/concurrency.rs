use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use foldhash::fast::FixedState;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::window::admit;
use super::{
    Algorithm, Config, ConfigError, Fit, Lease, LeaseId, Leasing, Micros, Moment, Script, Standing,
    config,
};

/// The memory for a key's first lease, and for each: a place in a half-full tree, and one in a table.
const FIRST_BYTES: usize = 320;
const LEASE_BYTES: usize = 96;

/// How many at once: an allowed request holds its cost until it is released, or its lease ends.
#[derive(Clone, Debug)]
pub struct Concurrency {
    limit: u64,
    lease: Micros,
}

/// A key's leases. Those that have ended stay until the next is acquired or renewed.
#[derive(Clone, Debug, Default)]
pub struct Leases {
    /// Each one's cost, the first to end first.
    by_end: BTreeMap<(Micros, LeaseId), u64>,
    ends: HashMap<LeaseId, Micros, FixedState>,
    total: u64,
}

impl Leases {
    fn iter(&self) -> impl Iterator<Item = Lease> {
        self.by_end.iter().map(|(&(ends_at, id), &cost)| Lease { id, cost, ends_at })
    }

    fn held(&self, now: Micros) -> u64 {
        self.total - self.iter().take_while(|it| it.ends_at <= now).map(|it| it.cost).sum::<u64>()
    }

    /// When the first leases to end will have given up `cost` between them.
    fn freed_at(&self, cost: u64) -> Option<Micros> {
        let mut freed = 0;
        let last_to_go = self.iter().find(|lease| {
            freed += lease.cost;
            freed >= cost
        });
        last_to_go.map(|lease| lease.ends_at)
    }

    fn add(&mut self, Lease { id, cost, ends_at }: Lease) {
        self.by_end.insert((ends_at, id), cost);
        self.ends.insert(id, ends_at);
        self.total += cost;
    }

    /// Returns its cost.
    fn remove(&mut self, id: LeaseId) -> Option<u64> {
        let cost = self.by_end.remove(&(self.ends.remove(&id)?, id))?;
        self.total -= cost;
        if self.ends.is_empty() {
            *self = Self::default();
        } else if self.ends.len() < self.ends.capacity() / 4 {
            self.ends.shrink_to_fit();
        }
        Some(cost)
    }

    fn remove_ended(&mut self, now: Micros) {
        while let Some((&(ends_at, id), _)) = self.by_end.first_key_value()
            && ends_at <= now
        {
            self.remove(id);
        }
    }
}

impl Concurrency {
    /// At most `limit` at once, each for `lease` unless it is renewed or released.
    pub fn new(limit: u64, lease: Duration) -> Result<Self, ConfigError> {
        Ok(Self {
            limit: config::count("limit", limit as f64)?,
            lease: config::duration("leaseSec", lease.as_secs_f64())?,
        })
    }
}

impl Leasing<Leases> for Concurrency {
    fn acquire(&self, leases: &mut Leases, at: Moment, cost: u64, id: LeaseId) {
        leases.remove_ended(at.now);
        leases.add(Lease { id, cost, ends_at: at.now + self.lease });
    }

    fn cost_of(&self, leases: &Leases, at: Moment, id: LeaseId) -> Option<u64> {
        let end = leases.ends.get(&id).filter(|end| **end > at.now)?;
        leases.by_end.get(&(*end, id)).copied()
    }

    fn renew(&self, leases: &mut Leases, at: Moment, id: LeaseId) {
        leases.remove(id).into_iter().for_each(|cost| self.acquire(leases, at, cost, id));
    }

    fn release(&self, leases: &mut Leases, id: LeaseId) {
        leases.remove(id);
    }

    fn list(&self, leases: &Leases, at: Moment, most: usize) -> Vec<Lease> {
        leases.iter().skip_while(|lease| lease.ends_at <= at.now).take(most).collect()
    }
}

impl Algorithm for Concurrency {
    const NAME: &str = "concurrency";
    const DESCRIPTION: &str = "Allows limit at once; a request holds its cost until it is released or leaseSec has passed.";
    const PARAMETERS: &[&str] = &["limit", "leaseSec"];
    const SCRIPT: Option<Script<Self>> = Some(Script {
        source: include_str!("concurrency.lua"),
        numbers: |it, _| vec![it.limit as f64, it.lease.get() as f64],
    });

    type State = Leases;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self { limit: config.count("limit")?, lease: config.duration("leaseSec")? })
    }

    fn config(&self) -> Vec<f64> {
        vec![self.limit as f64, self.lease.as_secs_f64()]
    }

    fn limit(&self) -> u64 {
        self.limit
    }

    fn window(&self) -> Micros {
        self.lease
    }

    fn leasing(&self) -> Option<&dyn Leasing<Leases>> {
        Some(self)
    }

    fn decide(&self, leases: &Leases, at: Moment, cost: u64) -> Fit {
        admit(self.limit, leases.held(at.now).into(), cost, || {
            leases.freed_at(leases.total + cost - self.limit).unwrap_or(at.now) - at.now
        })
    }

    fn standing(&self, leases: &Leases, at: Moment, cost: u64) -> Standing {
        let last_end = leases.by_end.last_key_value().map_or(at.now, |((end, _), _)| *end);
        let own = if cost > 0 { self.lease } else { Micros::ZERO };
        let remaining = self.limit.saturating_sub(leases.held(at.now)).saturating_sub(cost);
        Standing::new(remaining, own.max(last_end - at.now))
    }

    /// Nobody learns this lease's id, so it lasts its whole time.
    fn commit(&self, leases: &mut Leases, at: Moment, cost: u64) {
        self.acquire(leases, at, cost, LeaseId::new());
    }

    /// A place is given back by its lease's id, and never by an amount.
    fn refund(&self, _: &mut Leases, _: Moment, _: u64, _: Option<Micros>) {}

    fn amount_used(&self, leases: &Leases, at: Moment) -> u64 {
        leases.held(at.now)
    }

    /// The cost has just filled the limit, so the next lease to end makes room.
    fn next_fit(&self, leases: &Leases, at: Moment, _: u64) -> Fit {
        let first = leases.iter().find(|lease| lease.ends_at > at.now);
        Fit::After(first.map_or(self.lease, |first| self.lease.min(first.ends_at - at.now)))
    }

    fn move_times(leases: &mut Leases, moved: impl Fn(Micros) -> Micros) {
        for lease in std::mem::take(leases).iter() {
            leases.add(Lease { ends_at: moved(lease.ends_at), ..lease });
        }
    }

    fn copy(leases: &Leases) -> Option<Leases> {
        Some(leases.clone())
    }

    fn heap_bytes(leases: &Leases) -> usize {
        if leases.ends.is_empty() { 0 } else { FIRST_BYTES + leases.ends.len() * LEASE_BYTES }
    }

    fn heap_growth(&self, leases: &Leases, at: Moment) -> usize {
        match leases.iter().next() {
            None => FIRST_BYTES + LEASE_BYTES,
            Some(first) if first.ends_at <= at.now => 0,
            Some(_) => LEASE_BYTES,
        }
    }
}

/// Stored as the total, and then each lease's id, end and cost in 8 bytes each. With records of one size,
/// a store's script can change one lease without reading the rest.
impl Serialize for Leases {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Bytes<'a>(&'a [u8]);
        impl Serialize for Bytes<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_bytes(self.0)
            }
        }
        let record = |it: Lease| [it.id.bits(), it.ends_at.get(), it.cost].map(u64::to_le_bytes);
        let records: Vec<_> = self.iter().map(record).collect();
        (self.total, Bytes(records.as_flattened().as_flattened())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Leases {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (total, bytes) = <(u64, &[u8])>::deserialize(deserializer)?;
        let records = bytes.as_chunks::<8>().0.as_chunks::<3>().0;
        let by_end: BTreeMap<_, _> = records
            .iter()
            .map(|record| record.map(u64::from_le_bytes))
            .filter_map(|[id, end, cost]| Some(((Micros::new(end), LeaseId::from_bits(id)?), cost)))
            .collect();
        let ends: HashMap<_, _, _> = by_end.keys().map(|&(end, id)| (id, end)).collect();
        let sum: u128 = by_end.values().map(|cost| u128::from(*cost)).sum();
        match ends.len() * 24 == bytes.len() && sum == total.into() && total < 1 << 63 {
            true => Ok(Self { by_end, ends, total }),
            false => Err(D::Error::custom("the leases do not add up")),
        }
    }
}
