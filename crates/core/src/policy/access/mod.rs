//! Access lists: the keys and ranges that are blocked, or exempt from their limits.

mod list;

use std::fmt;

use itertools::Itertools;
pub(crate) use list::AccessList;
use smol_str::SmolStr;

use super::address::lookalike::{is_never_text, resembles_address};
use super::{Catalog, CatalogEntry, CatalogSnapshot, IpRange, KeyType, Layer, Tenure};
use crate::error::Error;
use crate::strategy::Micros;
use crate::text::Quoted;

/// The name of the list that holds for every policy.
pub const EVERY_POLICY: &str = "*";
pub const MAX_ACCESS_ENTRIES: usize = 1_000_000;
/// Callers cannot add to a list that has this many timed entries, so that the operator still can.
pub(crate) const MAX_BACK_OFFS: usize = 100_000;
/// The note on a back-off.
const BACK_OFF: &str = "back-off";

/// What an access entry does to the keys that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// They are denied at any cost.
    Block,
    /// They are allowed, and count nothing.
    Exempt,
}

/// One entry of an access list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessEntry {
    /// The policy whose list it is on, or `*`.
    pub policy: String,
    /// A key, an address or a range.
    pub key: String,
    /// What it does.
    pub access: Access,
    /// When it ends, by the limiter's clock.
    pub ends_at: Option<Micros>,
    /// Why it is there, for people to read.
    pub note: String,
    /// Who set it at a daemon, if it ends.
    pub set_by: String,
}

/// What a list holds under a key.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessRule {
    pub access: Access,
    pub tenure: Tenure,
}

/// The entry that decides for a key.
#[derive(Clone, Copy)]
pub(crate) struct AccessMatch<'a> {
    pub rule: &'a AccessRule,
    /// The addresses that the entry covers. With none, it covers the one key that is its text.
    range: Option<IpRange>,
    is_for_every_policy: bool,
}

#[doc(hidden)]
impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Exempt => "exempt",
        }
    }

    /// The one spelling of `key` on the list of a policy with this `key_type`, or with none, on that of `*`.
    pub fn key_for(key: &str, key_type: Option<KeyType>) -> Result<SmolStr, Error> {
        let problem = match (key_type.map(|it| it.prefixes().is_some()), IpRange::parse(key)) {
            (Some(true) | None, Some(range)) => return Ok(range.to_string().into()),
            (Some(false), _) if !is_never_text(key) => return Ok(key.into()),
            (None, None) if !resembles_address(key) => return Ok(key.into()),
            (Some(false), Some(_)) => "can be a range only if the policy's key_type is ip",
            (_, None) => {
                "must be an IP address or a range, such as 192.0.2.0/24 or 2001:db8::/32, with nothing around it"
            }
        };
        Err(Error::invalid("key", format!("{problem}, got {}", Quoted(key))))
    }
}

impl Layer for AccessRule {
    fn tenure(&self) -> &Tenure {
        &self.tenure
    }
}

impl AccessRule {
    pub(crate) fn back_off(end: Micros) -> Self {
        Self {
            access: Access::Block,
            tenure: Tenure { ends_at: Some(end), note: Some(BACK_OFF.into()), set_by: None },
        }
    }

    pub fn is_back_off(&self) -> bool {
        self.tenure.note.as_deref() == Some(BACK_OFF) && self.tenure.set_by.is_none()
    }

    /// Whether it is a block that ends no sooner than `other` does.
    pub(crate) fn blocks_as_long_as(&self, other: &Self) -> bool {
        self.access == Access::Block && self.tenure.end() >= other.tenure.end()
    }

    pub fn to_entry(&self, policy: &str, key: &str) -> AccessEntry {
        let Self { access, tenure: Tenure { ends_at, note, set_by } } = self;
        let [note, set_by] = [note, set_by].map(|it| it.as_deref().unwrap_or_default().into());
        let (policy, key) = (policy.into(), key.into());
        AccessEntry { policy, key, access: *access, ends_at: *ends_at, note, set_by }
    }
}

/// For the log.
impl fmt::Display for AccessRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.access.name(), self.tenure)
    }
}

impl AccessMatch<'_> {
    /// The entry, given what it was found for.
    pub(crate) fn to_entry(self, policy: &str, key: &str) -> AccessEntry {
        let policy = if self.is_for_every_policy { EVERY_POLICY } else { policy };
        self.rule.to_entry(policy, self.range.map(|it| it.to_string()).as_deref().unwrap_or(key))
    }
}

impl CatalogSnapshot {
    /// The entry that is `listed` for a key, unless a back-off that is not stored yet lies over it.
    pub(crate) fn with_unsaved_back_off<'a>(
        &'a self,
        (policy, key): (&SmolStr, &str),
        listed: Option<AccessMatch<'a>>,
        now: Micros,
    ) -> Option<AccessMatch<'a>> {
        let held = self.unsaved_back_offs.get(&(policy.clone(), key.into()));
        held.filter(|it| now < it.tenure.end())
            .filter(|held| !listed.is_some_and(|it| it.rule.blocks_as_long_as(held)))
            .map(|rule| AccessMatch { rule, range: None, is_for_every_policy: false })
            .or(listed)
    }
}

impl Catalog {
    /// The list of `policy`, which may be `*`.
    pub fn access_list(&self, policy: &str) -> Result<&AccessList, Error> {
        if policy == EVERY_POLICY {
            Ok(&self.for_every_policy)
        } else {
            Ok(&self.get(policy)?.access)
        }
    }

    /// Every list, with the name of its policy.
    pub(super) fn access_lists(&self) -> impl Iterator<Item = (&str, &AccessList)> {
        let lists = self.policies.iter().map(|(name, entry)| (name.as_str(), &entry.access));
        lists.chain([(EVERY_POLICY, &self.for_every_policy)])
    }

    /// The one spelling of `key` on the list of `policy`.
    pub fn access_key(&self, policy: &str, key: &str) -> Result<SmolStr, Error> {
        let entry = (policy != EVERY_POLICY).then(|| self.get(policy)).transpose()?;
        Access::key_for(key, entry.map(|it| it.settings().key_type))
    }

    /// Whether any entry could apply to a key of the policy `own`.
    pub(crate) fn has_access_entries(&self, own: &CatalogEntry) -> bool {
        !(own.access.entries.is_empty() && self.for_every_policy.entries.is_empty())
    }

    /// The entry for a key of the text policy `own`. An address on the list of `*` is not for such a policy.
    pub(crate) fn access_by_text<'a>(
        &'a self,
        own: &'a CatalogEntry,
        key: &str,
        now: Micros,
    ) -> Option<AccessMatch<'a>> {
        let found =
            |rule, is_for_every_policy| AccessMatch { rule, range: None, is_for_every_policy };
        own.access.get(key, now).map(|it| found(it, false)).or_else(|| {
            let rule = self.for_every_policy.get(key, now)?;
            IpRange::parse(key).is_none().then(|| found(rule, true))
        })
    }

    /// The narrowest entry that holds `range`, or the IPv4 client that it carries. Of two that are as narrow, it is
    /// that of the policy `own`.
    pub(crate) fn access_by_range<'a>(
        &'a self,
        own: Option<&'a CatalogEntry>,
        range: IpRange,
        now: Micros,
    ) -> Option<AccessMatch<'a>> {
        let lists =
            own.map(|it| (&it.access, false)).into_iter().chain([(&self.for_every_policy, true)]);
        let spellings = [range.client(), range].into_iter().dedup();
        let found = lists.cartesian_product(spellings).filter_map(
            |((list, is_for_every_policy), range)| {
                let (range, rule) = list.narrowest(range, now)?;
                Some(AccessMatch { rule, range: Some(range), is_for_every_policy })
            },
        );
        found.min_by_key(|it| it.range.map(IpRange::host_bits))
    }
}
