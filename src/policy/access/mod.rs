//! Access lists: the keys and ranges that are blocked, or exempt from their limits.

mod filter;
mod list;
mod plan;
mod ranges;

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub(crate) use list::AccessList;

use super::address::Range;
use super::key_map::Same;
use super::{Catalog, CatalogEntry, KeyType};
use crate::error::Error;
use crate::strategy::Micros;
use crate::text::Quoted;

/// The name of the list that holds for every policy but Envoy's rules.
pub(crate) const EVERY_POLICY: &str = "*";
pub(crate) const MAX_ACCESS_ENTRIES: usize = 1_000_000;
const MAX_NOTE_BYTES: usize = 256;

/// What an access entry does to the keys that it matches. It is stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// What a list holds under a key. It is stored as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) access: Access,
    ends_at: Micros,
    note: Option<Arc<str>>,
}

/// The entry that decides for a key.
#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    pub(crate) listing: &'a Listing,
    /// With none, the entry is the key's own text.
    range: Option<Range>,
    is_for_every_policy: bool,
}

impl Access {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Exempt => "exempt",
        }
    }

    /// The one spelling of `key` on the list of a policy with this `key_type`, or with none, on that of `*`.
    pub(crate) fn key_for(key: &str, key_type: Option<KeyType>) -> Result<SmolStr, Error> {
        let problem = match (key_type.map(|it| it.0.is_some()), Range::parse(key)) {
            (Some(true) | None, Some(range)) => return Ok((*range.text()).into()),
            (Some(false) | None, _) if !Range::is_meant_by(key) => return Ok(key.into()),
            (Some(false), _) => "can be a range only if the policy's key_type is ip",
            (Some(true) | None, None) => {
                "must be an IP address or a range, such as 192.0.2.0/24 or 2001:db8::/32"
            }
        };
        Err(Error::invalid("key", format!("{problem}, got {}", Quoted(key))))
    }
}

impl Listing {
    /// One that does not end, as a config file gives.
    pub(crate) fn lasting(access: Access) -> Self {
        Self { access, ends_at: Micros::NEVER, note: None }
    }

    /// One that is made `now`, and ends after `ttl_sec` if that is given.
    pub(crate) fn new(
        access: Access,
        ttl_sec: Option<f64>,
        note: &str,
        now: Micros,
    ) -> Result<Self, Error> {
        let ttl = ttl_sec.map(|secs| {
            let problem =
                || format!("must be from 1e-6 to 315360000 seconds (ten years), got {secs:?}");
            Micros::length(secs).ok_or_else(|| Error::invalid("ttl_sec", problem()))
        });
        if note.len() > MAX_NOTE_BYTES {
            let problem = format!("must be at most {MAX_NOTE_BYTES} bytes, got {}", note.len());
            return Err(Error::invalid("note", problem));
        }
        let ends_at = ttl.transpose()?.map_or(Micros::NEVER, |ttl| now + ttl);
        Ok(Self { access, ends_at, note: (!note.is_empty()).then(|| note.into()) })
    }

    pub(crate) fn ends_at(&self) -> Option<Micros> {
        Some(self.ends_at).filter(|end| *end < Micros::NEVER)
    }

    pub(crate) fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    pub(crate) fn is_live(&self, now: Micros) -> bool {
        now < self.ends_at
    }

    pub(crate) fn to_entry(&self, policy: &str, key: &str) -> AccessEntry {
        let (policy, key, note) =
            (policy.into(), key.into(), self.note.as_deref().unwrap_or_default().into());
        AccessEntry { policy, key, access: self.access, ends_at: self.ends_at(), note }
    }
}

impl Same for Listing {
    fn is_same(&self, other: &Self) -> bool {
        self == other
    }
}

/// For the log.
impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.access.name())?;
        self.ends_at().map_or(Ok(()), |end| write!(f, " until={}", end.as_secs_f64()))?;
        self.note.as_deref().map_or(Ok(()), |note| write!(f, " note={}", Quoted(note)))
    }
}

impl Match<'_> {
    /// The entry, given what it was found for.
    pub(crate) fn to_entry(self, policy: &str, key: &str) -> AccessEntry {
        let policy = if self.is_for_every_policy { EVERY_POLICY } else { policy };
        self.listing.to_entry(policy, self.range.map(Range::text).as_deref().unwrap_or(key))
    }
}

impl Catalog {
    /// The list of `policy`, which may be `*`.
    pub(crate) fn access_list(&self, policy: &str) -> Result<&AccessList, Error> {
        if policy == EVERY_POLICY {
            Ok(&self.for_every_policy)
        } else {
            Ok(&self.get(policy)?.access)
        }
    }

    /// The one spelling of `key` on that list.
    pub(crate) fn access_key(&self, policy: &str, key: &str) -> Result<SmolStr, Error> {
        let entry = (policy != EVERY_POLICY).then(|| self.get(policy)).transpose()?;
        Access::key_for(key, entry.map(|it| it.record.policy.key_type))
    }

    /// The entry for a key of the text policy `own`. An address on the list of `*` is not for such a policy.
    pub(crate) fn access_by_text<'a>(
        &'a self,
        own: &'a CatalogEntry,
        key: &str,
        now: Micros,
    ) -> Option<Match<'a>> {
        let found =
            |listing, is_for_every_policy| Match { listing, range: None, is_for_every_policy };
        own.access.get(key, now).map(|it| found(it, false)).or_else(|| {
            let listing = self.for_every_policy.get(key, now)?;
            Range::parse(key).is_none().then(|| found(listing, true))
        })
    }

    /// Whether any range could hold an address of the policy `own`.
    #[inline(always)]
    pub(crate) fn has_ranges_for(&self, own: &CatalogEntry) -> bool {
        self.for_every_policy.range_count + own.access.range_count > 0
    }

    /// The places of those `addresses` for which `access_by_range` may find something.
    pub(crate) fn suspects(
        &self,
        own: &CatalogEntry,
        addresses: &[Range],
    ) -> impl Iterator<Item = usize> {
        let in_list = |list: &AccessList| list.ranges.suspects(addresses);
        in_list(&self.for_every_policy).chain(in_list(&own.access)).dedup()
    }

    /// The narrowest entry that holds `range`. Of two that are as narrow, it is that of the policy `own`.
    #[inline]
    pub(crate) fn access_by_range<'a>(
        &'a self,
        own: &'a CatalogEntry,
        range: Range,
        now: Micros,
    ) -> Option<Match<'a>> {
        let in_list = |list: &'a AccessList, is_for_every_policy| {
            let (range, listing) = list.narrowest(range, now)?;
            Some(Match { listing, range: Some(range), is_for_every_policy })
        };
        let found = [in_list(&self.for_every_policy, true), in_list(&own.access, false)];
        found.into_iter().flatten().max_by_key(|it| it.range.map(Range::len))
    }
}
