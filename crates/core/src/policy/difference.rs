//! What differs between two catalogs, as people would put it: for `diff`, and for the log.

use std::fmt::{self, Display};

use imbl::OrdMap;
use itertools::Itertools;
use smol_str::SmolStr;

use super::catalog::changes;
use super::{Catalog, CatalogEntry, EVERY_POLICY};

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

/// How a change loses usage.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    StartedFresh,
    Dropped,
}

/// The usage that one policy loses.
pub struct Loss {
    pub policy: SmolStr,
    pub fate: Fate,
    /// How many keys lose their usage, if they were counted.
    pub keys: Option<u64>,
}

impl Catalog {
    /// All that is different in `next`, in no order.
    pub fn differences<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let [old, new] = [self, next].map(|it| Some(&it.for_every_policy.entries));
        let policies = changes(&self.policies, &next.policies);
        within(EVERY_POLICY, "access", [old, new], |it| it).chain(
            policies.flat_map(|(name, old, new)| {
                of_policy(name, [old, new].map(|it| it.map(|it| &**it)))
            }),
        )
    }

    /// The policies under which `next` loses the usage of all keys or of some, in name order.
    pub fn losses(&self, next: &Self) -> Vec<Loss> {
        changes(&self.policies, &next.policies)
            .filter_map(|(name, old, new)| {
                let (old, new) = (old?, new.map(|it| &**it));
                let of_some_keys = || old.exceptions(new?).next().map(|_| Fate::StartedFresh);
                Some(Loss {
                    policy: name.clone(),
                    fate: old.fate_as(new).or_else(of_some_keys)?,
                    keys: None,
                })
            })
            .collect()
    }
}

impl CatalogEntry {
    /// What becomes of its keys, but for the [exceptions](Self::exceptions), when it becomes `next` or is deleted.
    pub fn fate_as(&self, next: Option<&Self>) -> Option<Fate> {
        next.map_or(Some(Fate::Dropped), |next| {
            self.starts_fresh_as(next).then_some(Fate::StartedFresh)
        })
    }
}

fn of_policy<'a>(
    policy: &'a str,
    both: [Option<&'a CatalogEntry>; 2],
) -> impl Iterator<Item = Difference<'a>> {
    let [old, new] = both;
    let settings = both.map(|it| it.map(|it| &it.record.policy as _));
    let own = Difference::new(policy, "policy", "", settings)
        .map(|it| Difference { fate: old.and_then(|old| old.fate_as(new)), ..it });
    let overrides =
        within(policy, "override", both.map(|it| it.map(|it| &it.overrides)), |it| &it.rule);
    let overrides = overrides.map(move |it| {
        let starts_fresh =
            old.zip(new).is_some_and(|(old, new)| !old.carries_over_to(new, it.name));
        Difference { fate: starts_fresh.then_some(Fate::StartedFresh), ..it }
    });
    own.into_iter()
        .chain(within(policy, "tier", both.map(|it| it.map(|it| &it.tiers)), |it| &it.values))
        .chain(overrides)
        .chain(within(policy, "access", both.map(|it| it.map(|it| &it.access.entries)), |it| it))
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

    /// All of them on one line, or the first few and a count. Those that lose usage come first.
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
            Some(Fate::Dropped) => " [drops its keys]",
            Some(Fate::StartedFresh) if name.is_empty() => " [starts its keys fresh]",
            Some(Fate::StartedFresh) => " [starts this key fresh]",
        })
    }
}

/// What the change does, such as `starts 3 keys of the policy api fresh`.
impl Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = match self.keys {
            None => "an unknown number of keys".into(),
            Some(1) => "1 key".into(),
            Some(count) => format!("{count} keys"),
        };
        match self.fate {
            Fate::StartedFresh => write!(f, "starts {keys} of the policy {} fresh", self.policy),
            Fate::Dropped => {
                write!(f, "drops the policy {}, with the usage of {keys}", self.policy)
            }
        }
    }
}
