//! IP addresses and ranges of them, read from any usual spelling and written in one.

#[cfg(test)]
mod tests;
mod text;

use std::net::{Ipv4Addr, Ipv6Addr};

pub(crate) use text::RangeText;

/// The addresses that share their first `len` bits. One address is a range of its full length.
///
/// IPv4 and IPv6 never overlap. An IPv4-mapped address is an IPv4 one, so not even `::/0` holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    /// An IPv4 address takes the top 32. Those past `len` are zero.
    bits: u128,
    len: u8,
    is_v4: bool,
}

/// The bits that come before an IPv4 address in its mapped form.
const MAPPED_LEN: u8 = 96;

impl From<Ipv4Addr> for Range {
    fn from(address: Ipv4Addr) -> Self {
        Self { bits: u128::from(address.to_bits()) << MAPPED_LEN, len: 32, is_v4: true }
    }
}

impl From<Ipv6Addr> for Range {
    fn from(address: Ipv6Addr) -> Self {
        let v6 = Self { bits: address.to_bits(), len: 128, is_v4: false };
        address.to_ipv4_mapped().map_or(v6, Self::from)
    }
}

impl Range {
    /// One address, with or without brackets, a port or a zone.
    #[inline]
    pub(crate) fn address(text: &str) -> Option<Self> {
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
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let Some((address, len)) = text.split_once('/') else { return Self::address(text) };
        let len: u8 = len.parse().ok().filter(|_| is_decimal(len))?;
        let (whole, len) = match (bare(address)?, address.parse::<Ipv6Addr>()) {
            (v4, Ok(_)) if v4.is_v4 && len >= MAPPED_LEN => (v4, len - MAPPED_LEN),
            (_, Ok(v6)) => (Self { bits: v6.to_bits(), len: 128, is_v4: false }, len),
            (v4, Err(_)) => (v4, len),
        };
        (len <= whole.len).then(|| whole.widened_to(len))
    }

    /// Whether `text` was meant as a range, rightly written or not. `10.0.0.1/login` was not.
    pub(crate) fn is_meant_by(text: &str) -> bool {
        let Some((address, len)) = text.split_once('/') else { return false };
        let count = |mark| address.matches(mark).count();
        let is_v4 = count('.') == 3 && address.split('.').all(is_decimal);
        let is_v6 = count(':') >= 2
            && address.bytes().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(&byte));
        (is_v4 || is_v6) && is_decimal(len.strip_prefix('-').unwrap_or(len))
    }

    /// The range of `len` bits that holds this one, which is no wider.
    #[inline]
    pub(crate) fn widened_to(self, len: u8) -> Self {
        Self { bits: self.bits & !u128::MAX.unbounded_shr(len.into()), len, ..self }
    }

    /// Whether `other` lies within this one.
    pub(crate) fn holds(self, other: Self) -> bool {
        other.len >= self.len && other.widened_to(self.len) == self
    }

    pub(crate) fn bits(self) -> u128 {
        self.bits
    }

    pub(crate) fn len(self) -> u8 {
        self.len
    }

    pub(crate) fn is_v4(self) -> bool {
        self.is_v4
    }

    pub(crate) fn is_one_address(self) -> bool {
        self.len == if self.is_v4 { 32 } else { 128 }
    }
}

#[inline]
fn bare(text: &str) -> Option<Range> {
    text.parse::<Ipv4Addr>().map(Range::from).ok().or_else(|| {
        let dotted = || text.contains('.').then(|| text.parse::<Ipv6Addr>().ok())?;
        text::hex_groups(text.as_bytes()).or_else(dotted).map(Range::from)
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
