//! What a policy's keys are: any text, or addresses that share a budget by their prefix.

use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::address::{Range, RangeText};
use crate::error::Error;
use crate::text::Quoted;

/// What a policy's keys are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyType(pub(crate) Option<Prefixes>);

/// How many bits two addresses must have in common to share a budget. It is stored as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefixes {
    pub(crate) v4: u8,
    pub(crate) v6: u8,
}

/// Changes to a key type, as a file or a call gives them.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyTypeUpdate {
    pub(crate) name: Option<String>,
    pub(crate) ipv4_prefix: Option<i64>,
    pub(crate) ipv6_prefix: Option<i64>,
}

impl KeyType {
    /// Any text, compared byte for byte.
    pub const TEXT: Self = Self(None);
    /// IP addresses in any spelling. Each IPv4 address has a budget, and each /56 of IPv6, which is what
    /// a provider commonly gives one home.
    pub const IP: Self = Self(Some(Prefixes { v4: 32, v6: 56 }));

    /// IP addresses that share a budget if they have this many bits in common.
    pub fn ip(ipv4_prefix: u8, ipv6_prefix: u8) -> Result<Self, Error> {
        let (ipv4_prefix, ipv6_prefix) = (Some(ipv4_prefix.into()), Some(ipv6_prefix.into()));
        KeyTypeUpdate { name: None, ipv4_prefix, ipv6_prefix }.applied_to(Self::IP)
    }

    pub(crate) fn name(self) -> &'static str {
        if self.0.is_some() { "ip" } else { "text" }
    }

    /// What the usage and the override of `key` go by. A group may be named by itself.
    pub(crate) fn name_of(self, key: &str) -> Result<SmolStr, Error> {
        let group = self.0.map(|prefixes| prefixes.locate(key, true)).transpose()?;
        Ok(group.and_then(|it| it.renamed).as_deref().unwrap_or(key).into())
    }
}

/// Where a key of an `ip` policy lies.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    /// Its whole address, or the group that it names.
    pub(crate) range: Range,
    /// The name of its group, unless the key is that already.
    pub(crate) renamed: Option<RangeText>,
}

impl Prefixes {
    #[inline]
    pub(crate) fn locate(self, key: &str, may_be_group: bool) -> Result<Located, Error> {
        // The standard library takes only one spelling of an IPv4 address, so that is its name.
        if self.v4 == 32
            && let Ok(address) = key.parse::<Ipv4Addr>()
        {
            return Ok(Located { range: address.into(), renamed: None });
        }
        let group = || Range::parse(key).filter(|it| may_be_group && it.len() == self.of(*it));
        let range =
            Range::address(key).or_else(group).ok_or_else(|| self.refusal(key, may_be_group))?;
        Ok(Located { range, renamed: Some(range.widened_to(self.of(range)).text()) })
    }

    #[inline]
    pub(crate) fn of(self, range: Range) -> u8 {
        if range.is_v4() { self.v4 } else { self.v6 }
    }

    #[cold]
    fn refusal(self, key: &str, may_be_group: bool) -> Error {
        let Self { v4, v6 } = self;
        let or_group = if may_be_group {
            format!(", or a /{v4} of IPv4 or a /{v6} of IPv6")
        } else {
            String::new()
        };
        let problem =
            format!("must be an IP address{or_group}, since key_type is ip; got {}", Quoted(key));
        Error::invalid("key", problem)
    }
}

impl KeyTypeUpdate {
    pub(crate) fn applied_to(&self, old: KeyType) -> Result<KeyType, Error> {
        let KeyType(mut prefixes) = match self.name.as_deref() {
            None => old,
            Some(name) if name.eq_ignore_ascii_case("text") => KeyType::TEXT,
            Some(name) if name.eq_ignore_ascii_case("ip") => KeyType(old.0.or(KeyType::IP.0)),
            Some(name) => {
                let problem = format!("must be text or ip, got {}", Quoted(name));
                return Err(Error::invalid("key_type", problem));
            }
        };
        let (v4, v6) = prefixes.as_mut().map(|Prefixes { v4, v6 }| (v4, v6)).unzip();
        set_prefix("ipv4_prefix", v4, self.ipv4_prefix, 32)?;
        set_prefix("ipv6_prefix", v6, self.ipv6_prefix, 128)?;
        Ok(KeyType(prefixes))
    }
}

fn set_prefix(
    field: &'static str,
    prefix: Option<&mut u8>,
    to: Option<i64>,
    most: u8,
) -> Result<(), Error> {
    let Some(to) = to else { return Ok(()) };
    let len = u8::try_from(to).ok().filter(|len| *len <= most);
    let len =
        len.ok_or_else(|| Error::invalid(field, format!("must be from 0 to {most}, got {to}")))?;
    *prefix.ok_or_else(|| Error::invalid(field, "needs key_type to be ip"))? = len;
    Ok(())
}

/// Each setting after a space, and nothing for text.
impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Prefixes { v4, v6 }) = self.0 else { return Ok(()) };
        write!(f, " key_type=ip ipv4_prefix={v4} ipv6_prefix={v6}")
    }
}

/// For the log, each after a space.
impl fmt::Display for KeyTypeUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.as_deref().map_or(Ok(()), |name| write!(f, " key_type={}", Quoted(name)))?;
        self.ipv4_prefix.map_or(Ok(()), |len| write!(f, " ipv4_prefix={len}"))?;
        self.ipv6_prefix.map_or(Ok(()), |len| write!(f, " ipv6_prefix={len}"))
    }
}
