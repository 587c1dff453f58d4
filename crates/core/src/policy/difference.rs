//! What differs between two catalogs, as people would put it: for `diff`, and for the log.

use std::fmt::{self, Display};

use imbl::OrdMap;
use itertools::{Either, Itertools};
use smol_str::SmolStr;

use super::catalog::changes;
use super::{Catalog, CatalogEntry, EVERY_POLICY, Label};
use crate::strategy::Micros;

/// How many a log line spells out.
const MOST_LOGGED: usize = 20;

/// One entry that is added, changed or removed.
pub struct Difference<'a> {
    /// Empty for a check.
    pub policy: &'a str,
    /// `policy`, `tier`, `override`, `access` or `check`.
    pub kind: &'a str,
    /// The name of the tier or the check, or the key.
    pub name: &'a str,
    pub before: Option<&'a dyn Display>,
    pub after: Option<&'a dyn Display>,
    pub fate: Option<Fate>,
}

/// Why a change sets usage aside.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// Its keys now count under another label.
    StartedFresh,
    /// Its policy is no longer in force.
    Retired,
}

/// The usage that one policy sets aside.
pub struct Loss {
    pub policy: SmolStr,
    pub fate: Fate,
    /// How many keys that is, if they were counted.
    pub keys: Option<u64>,
}

impl Catalog {
    /// All that is different in `next`, in no order. It leaves out timed entries, which no file can hold.
    pub fn differences<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let lists = [self, next].map(|it| Some(&it.for_every_policy.entries.lasting));
        let policies = changes(&self.policies, &next.policies).flat_map(|(name, old, new)| {
            of_policy(name, [old, new].map(|it| it.map(|it| &**it)), next)
        });
        within(EVERY_POLICY, "access", lists, |it| it).chain(policies)
    }

    /// The policies under which `next` sets aside the usage of all keys or of some, in name order.
    pub fn losses(&self, next: &Self, now: Micros) -> Vec<Loss> {
        let loss = |old: &CatalogEntry| {
            let of_some_keys = || {
                let new = next.successor_of(old)?;
                old.overridden_keys(new)
                    .find(|key| old.moves(key, new, now))
                    .map(|_| Fate::StartedFresh)
            };
            Some(Loss {
                policy: old.name.clone(),
                fate: next.fate_of(old).or_else(of_some_keys)?,
                keys: None,
            })
        };
        changes(&self.policies, &next.policies).filter_map(|(_, old, _)| loss(old?)).collect()
    }

    /// The policy here that has the usage of `old`, which is from an earlier catalog, under its name or a new one.
    pub fn successor_of(&self, old: &CatalogEntry) -> Option<&CatalogEntry> {
        let renamed = || self.policies.values().find(|it| it.namespace() == old.namespace());
        self.policies.get(&old.name).or_else(renamed).map(|it| &**it)
    }

    /// What has become here of those keys of `old` that have no override.
    pub fn fate_of(&self, old: &CatalogEntry) -> Option<Fate> {
        self.successor_of(old).map_or(Some(Fate::Retired), |new| {
            old.labels_left_by(Some(new)).next().map(|_| Fate::StartedFresh)
        })
    }
}

impl CatalogEntry {
    /// Its own labels that its successor does not go on with.
    pub fn labels_left_by(&self, next: Option<&Self>) -> impl Iterator<Item = Label> {
        let next = next.filter(|it| it.namespace() == self.namespace());
        let is_left = move |label: &Label| next.is_none_or(|it| !it.own_labels.contains(label));
        self.own_labels.into_iter().dedup().filter(is_left)
    }

    /// The keys that may go another way than the rest when it becomes `next`. Each has an override in one of them.
    pub fn overridden_keys<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = &'a SmolStr> {
        let (old, new) = (&self.overrides, &next.overrides);
        match self.labels_left_by(Some(next)).next() {
            Some(_) => Either::Left(old.keys_after("").merge(new.keys_after("")).dedup()),
            None => Either::Right(old.changed_keys(new)),
        }
    }

    /// Whether `key` has its usage elsewhere under `next`.
    pub fn moves(&self, key: &str, next: &Self, now: Micros) -> bool {
        self.address_of(key, now) != next.address_of(key, now)
    }
}

/// `next` is the catalog that the second of `both` is from.
fn of_policy<'a>(
    policy: &'a str,
    both: [Option<&'a CatalogEntry>; 2],
    next: &Catalog,
) -> impl Iterator<Item = Difference<'a>> + use<'a> {
    let [old, new] = both;
    let own = Difference::new(policy, "policy", "", both.map(|it| it.map(|it| &it.record as _)))
        .map(|it| Difference { fate: old.and_then(|old| next.fate_of(old)), ..it });
    let overrides =
        within(policy, "override", both.map(|it| it.map(|it| &it.overrides.lasting)), |it| it);
    let overrides = overrides.map(move |it| {
        let moves = old.zip(new).is_some_and(|(old, new)| old.moves(it.name, new, Micros::NEVER));
        Difference { fate: moves.then_some(Fate::StartedFresh), ..it }
    });
    let access = both.map(|it| it.map(|it| &it.access.entries.lasting));
    own.into_iter()
        .chain(within(policy, "tier", both.map(|it| it.map(|it| &it.tiers)), |it| &it.values))
        .chain(overrides)
        .chain(within(policy, "access", access, |it| it))
}

/// The differences between two maps. One that is missing is empty.
fn within<'a, V: PartialEq>(
    policy: &'a str,
    kind: &'a str,
    [old, new]: [Option<&'a OrdMap<SmolStr, V>>; 2],
    shown: fn(&V) -> &dyn Display,
) -> impl Iterator<Item = Difference<'a>> {
    let changed = old.zip(new).into_iter().flat_map(|(old, new)| changes(old, new));
    let all_of = |map: Option<&'a OrdMap<SmolStr, V>>| map.into_iter().flatten();
    let removed = all_of(old.filter(|_| new.is_none())).map(|(key, it)| (key, Some(it), None));
    let added = all_of(new.filter(|_| old.is_none())).map(|(key, it)| (key, None, Some(it)));
    changed.chain(removed).chain(added).filter_map(move |(key, old, new)| {
        Difference::new(policy, kind, key, [old.map(shown), new.map(shown)])
    })
}

impl<'a> Difference<'a> {
    /// Gives nothing if the entry reads the same before and after.
    pub fn new(
        policy: &'a str,
        kind: &'a str,
        name: &'a str,
        [before, after]: [Option<&'a dyn Display>; 2],
    ) -> Option<Self> {
        let is_same =
            before.zip(after).is_some_and(|(old, new)| old.to_string() == new.to_string());
        (!is_same).then_some(Self { policy, kind, name, before, after, fate: None })
    }

    /// What they are listed by: checks come last, and each policy comes before its own entries.
    pub fn order(&self) -> impl Ord + use<'a> {
        (self.policy.is_empty(), self.policy, !self.name.is_empty(), self.kind, self.name)
    }

    /// The entry before and after, each on one line.
    pub fn texts(&self) -> [Option<String>; 2] {
        [self.before, self.after].map(|it| Some(it?.to_string().lines().map(str::trim).join(", ")))
    }

    /// All of them on one line, or the first few and a count. Those that set usage aside come first.
    pub fn summary(all: impl Iterator<Item = Self>) -> Option<String> {
        let mut count = 0;
        let all = all.inspect(|_| count += 1);
        let first =
            all.k_smallest_by_key(MOST_LOGGED, |it| (it.fate.is_none(), it.order())).join("; ");
        match count {
            0 => None,
            1..=MOST_LOGGED => Some(first),
            _ => Some(format!("{first}; and {} more", count - MOST_LOGGED)),
        }
    }
}

impl Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { policy, kind, name, .. } = self;
        let (verb, text) = match self.texts() {
            [Some(before), Some(after)] => ("change", format!("{before} -> {after}")),
            [Some(before), None] => ("remove", before),
            [None, after] => ("add", after.unwrap_or_default()),
        };
        match (policy.is_empty(), name.is_empty()) {
            (_, true) => write!(f, "{verb} {kind} {policy}"),
            (true, _) => write!(f, "{verb} {kind} {name}"),
            _ => write!(f, "{verb} {kind} {name:?} of {policy}"),
        }?;
        if !text.is_empty() {
            write!(f, ": {text}")?;
        }
        f.write_str(match self.fate {
            None => "",
            Some(Fate::StartedFresh) if !name.is_empty() => " [sets this key's usage aside]",
            Some(Fate::StartedFresh | Fate::Retired) => " [sets its usage aside]",
        })
    }
}

/// What the change does, such as `sets aside the usage of 3 keys of the policy api`.
impl Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = match self.keys {
            None => "an unknown number of keys".into(),
            Some(1) => "1 key".into(),
            Some(count) => format!("{count} keys"),
        };
        match self.fate {
            Fate::StartedFresh => {
                write!(f, "sets aside the usage of {keys} of the policy {}", self.policy)
            }
            Fate::Retired => {
                write!(f, "retires the policy {}, and sets aside the usage of {keys}", self.policy)
            }
        }
    }
}
