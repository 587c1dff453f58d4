//! What a policy's keys are: any text, or addresses that share a budget by their prefix.

use std::borrow::Cow;

use smol_str::SmolStr;

use super::IpRange;
use crate::error::Error;
use crate::text::Quoted;

/// What a policy's keys are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyType(Option<Prefixes>);

/// How many bits two addresses must have in common to share a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefixes {
    pub v4: u8,
    pub v6: u8,
}

/// A key, as its policy's key type reads it.
pub(crate) struct Located<'a> {
    /// What its usage and its override go by: its address's group, or else the key itself.
    pub(crate) group: Cow<'a, str>,
    /// The key's whole address, or the group that it names.
    pub(crate) address: Option<IpRange>,
    /// The length of its group's prefix, if the key is not that group's name already.
    pub(crate) group_prefix: Option<u8>,
}

impl KeyType {
    /// Any text, compared byte for byte.
    pub const TEXT: Self = Self(None);
    /// IP addresses in any spelling. Each IPv4 address has a budget, and each /56 of IPv6, which is what
    /// a provider commonly gives one home.
    pub const IP: Self = Self(Some(Prefixes { v4: 32, v6: 56 }));

    /// IP addresses that share a budget if they have this many bits in common.
    pub fn ip(ipv4_prefix: u8, ipv6_prefix: u8) -> Result<Self, Error> {
        Self::IP.changed(None, Some(ipv4_prefix.into()), Some(ipv6_prefix.into()))
    }
}

#[doc(hidden)]
impl KeyType {
    pub fn name(self) -> &'static str {
        if self.0.is_some() { "ip" } else { "text" }
    }

    /// The lengths by which addresses are grouped. Text keys have none.
    pub fn prefixes(self) -> Option<Prefixes> {
        self.0
    }

    /// What the usage and the override of `key` go by. A group may be named by itself.
    pub fn name_of(self, key: &str) -> Result<SmolStr, Error> {
        self.locate(key, true).map(|it| it.group.into())
    }

    pub(crate) fn locate(self, key: &str, may_be_group: bool) -> Result<Located<'_>, Error> {
        let Some(Prefixes { v4, v6 }) = self.0 else {
            return Ok(Located { group: key.into(), address: None, group_prefix: None });
        };
        let prefix_of = |range: IpRange| if range.is_v4() { v4 } else { v6 };
        let group =
            || IpRange::parse(key).filter(|it| may_be_group && it.prefix_len() == prefix_of(*it));
        let Some(address) = IpRange::address(key).or_else(group) else {
            let or_group = may_be_group.then(|| format!(", or a /{v4} of IPv4 or a /{v6} of IPv6"));
            let (or_group, key) = (or_group.unwrap_or_default(), Quoted(key));
            let problem =
                format!("must be an IP address{or_group}, since key_type is ip; got {key}");
            return Err(Error::invalid("key", problem));
        };
        let client = address.client();
        let group = client.widened_to(prefix_of(client)).to_string();
        let group_prefix = (group != key).then(|| prefix_of(client));
        Ok(Located { group: group.into(), address: Some(address), group_prefix })
    }

    /// This key type with whichever of a `name` and the two prefixes are given.
    pub fn changed(
        self,
        name: Option<&str>,
        v4: Option<i64>,
        v6: Option<i64>,
    ) -> Result<Self, Error> {
        let mut prefixes = match name {
            None => self.0,
            Some(name) if name.eq_ignore_ascii_case("text") => None,
            Some(name) if name.eq_ignore_ascii_case("ip") => self.0.or(Self::IP.0),
            Some(name) => {
                return Err(Error::invalid(
                    "key_type",
                    format!("must be text or ip, got {}", Quoted(name)),
                ));
            }
        };
        set_prefix("ipv4_prefix", prefixes.as_mut().map(|it| &mut it.v4), v4, 32)?;
        set_prefix("ipv6_prefix", prefixes.as_mut().map(|it| &mut it.v6), v6, 128)?;
        Ok(Self(prefixes))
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
