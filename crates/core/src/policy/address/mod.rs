//! IP addresses and ranges of them, read from any usual spelling and written in one.

pub(super) mod lookalike;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The addresses that share their first `len` bits. One address is a range of its full length.
///
/// IPv4 and IPv6 never overlap. An IPv4-mapped address is an IPv4 one, so not even `::/0` holds it.
/// In their order, a range comes just before all that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IpRange {
    is_v4: bool,
    /// An IPv4 address takes the top 32. Those past `len` are zero.
    bits: u128,
    len: u8,
}

/// The bits that come before an IPv4 address in its mapped form.
const MAPPED_LEN: u8 = 96;

impl From<Ipv4Addr> for IpRange {
    fn from(address: Ipv4Addr) -> Self {
        Self { bits: u128::from(address.to_bits()) << MAPPED_LEN, len: 32, is_v4: true }
    }
}

impl From<Ipv6Addr> for IpRange {
    fn from(address: Ipv6Addr) -> Self {
        let v6 = Self { bits: address.to_bits(), len: 128, is_v4: false };
        address.to_ipv4_mapped().map_or(v6, Self::from)
    }
}

impl IpRange {
    /// One address, with or without brackets, a port or a zone.
    pub fn address(text: &str) -> Option<Self> {
        bare(text).or_else(|| {
            let (host, port) = match text.strip_prefix('[') {
                Some(rest) => rest.split_once(']')?,
                // With more colons than one it is IPv6, whose port needs brackets.
                None => text.split_at(only_colon(text).unwrap_or(text.len())),
            };
            let is_port = |digits: &str| is_decimal(digits) && digits.parse::<u16>().is_ok();
            (port.is_empty() || port.strip_prefix(':').is_some_and(is_port)).then_some(())?;
            match host.split_once('%') {
                Some((address, zone)) => bare(address).filter(|_| is_zone(address, zone)),
                None => bare(host),
            }
        })
    }

    /// An address, or a range such as `10.0.0.0/8`. Bits past the range's length are dropped.
    pub fn parse(text: &str) -> Option<Self> {
        let Some((address, len)) = text.split_once('/') else { return Self::address(text) };
        let len: u8 = len.parse().ok().filter(|_| is_decimal(len))?;
        let (whole, len) = match (bare(address)?, address.parse::<Ipv6Addr>()) {
            (v4, Ok(_)) if v4.is_v4 && len >= MAPPED_LEN => (v4, len - MAPPED_LEN),
            (_, Ok(v6)) => (Self { bits: v6.to_bits(), len: 128, is_v4: false }, len),
            (v4, Err(_)) => (v4, len),
        };
        (len <= whole.len).then(|| whole.widened_to(len))
    }

    /// The IPv4 client that an IPv6 address only carries, through a translator or a tunnel. Anything else is itself.
    pub fn client(self) -> Self {
        let (segments, last) = (Ipv6Addr::from(self.bits).segments(), self.bits as u32);
        let carried = match segments {
            _ if self.len != 128 => return self,
            // NAT64, under the well-known prefix (RFC 6052) or a /96 for local use (RFC 8215).
            [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0x64, 0xff9b, 1, _, 0, 0, ..] => last,
            // IPv4-compatible and IPv4-translated addresses, which `::1` is not.
            [0, 0, 0, 0, 0 | 0xffff, 0, 0x100..=0xffff, _] => last,
            // 6to4 (RFC 3056) and Teredo (RFC 4380).
            [0x2002, ..] => (self.bits >> 80) as u32,
            [0x2001, 0, ..] => !last,
            _ => return self,
        };
        Ipv4Addr::from(carried).into()
    }

    /// Whether it is an address of a private network or of one machine, as a load balancer's usually is.
    pub fn is_private(self) -> bool {
        match self.first() {
            IpAddr::V4(it) => {
                let is_shared = matches!(it.octets(), [100, 64..128, ..]);
                it.is_private() || it.is_loopback() || it.is_link_local() || is_shared
            }
            IpAddr::V6(it) => {
                it.is_unique_local() || it.is_loopback() || it.is_unicast_link_local()
            }
        }
    }

    fn first(self) -> IpAddr {
        match self.is_v4 {
            true => IpAddr::V4(((self.bits >> MAPPED_LEN) as u32).into()),
            false => IpAddr::V6(self.bits.into()),
        }
    }

    /// How wide it is, in a measure that compares across the two families.
    pub(super) fn host_bits(self) -> u8 {
        (if self.is_v4 { 32 } else { 128 }) - self.len
    }

    /// The range of `len` bits that holds this one, which is no wider.
    pub(crate) fn widened_to(self, len: u8) -> Self {
        Self { bits: self.bits & !u128::MAX.unbounded_shr(len.into()), len, ..self }
    }

    /// Whether `other` lies within this one.
    pub fn holds(self, other: Self) -> bool {
        other.len >= self.len && other.widened_to(self.len) == self
    }

    /// The narrowest range that holds both, if they are of one family.
    pub(super) fn common_with(self, other: Self) -> Option<Self> {
        let len = ((self.bits ^ other.bits).leading_zeros() as u8).min(self.len).min(other.len);
        (self.is_v4 == other.is_v4).then(|| self.widened_to(len))
    }

    pub(crate) fn prefix_len(self) -> u8 {
        self.len
    }

    pub(crate) fn is_v4(self) -> bool {
        self.is_v4
    }
}

/// As RFC 5952 writes it, with its length unless it is one address.
impl fmt::Display for IpRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host_bits() {
            0 => write!(f, "{}", self.first()),
            _ => write!(f, "{}/{}", self.first(), self.len),
        }
    }
}

fn bare(text: &str) -> Option<IpRange> {
    Some(match text.parse().ok()? {
        IpAddr::V4(address) => address.into(),
        IpAddr::V6(address) => address.into(),
    })
}

fn only_colon(text: &str) -> Option<usize> {
    text.find(':').filter(|first| text.rfind(':') == Some(*first))
}

fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Only IPv6 has zones, and one is an interface's name or number.
fn is_zone(address: &str, zone: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    address.contains(':') && !zone.is_empty() && zone.bytes().all(is_plain)
}
