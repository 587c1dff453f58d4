//! The two conversions that every IPv6 request needs: from hex groups, and to its group's name.
//!
//! The standard library takes 460 ns for the two, which is longer than the rest of a streamed decision.
//! A test holds these equal to it.

use std::fmt;
use std::net::Ipv6Addr;
use std::ops::Deref;

use super::Range;

const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// What each byte is as a hex digit, or else 16. A table has no branch for the processor to guess.
const VALUES: [u8; 256] = {
    let (mut values, mut value) = ([16; 256], 0);
    while value < 16 {
        values[DIGITS[value] as usize] = value as u8;
        values[DIGITS[value].to_ascii_uppercase() as usize] = value as u8;
        value += 1;
    }
    values
};

/// An IPv6 address that is only hex digits and colons.
#[inline]
pub(super) fn hex_groups(text: &[u8]) -> Option<Ipv6Addr> {
    let (mut bits, mut count, mut gap_at) = (0u128, 0u32, None);
    let (mut group, mut digits) = (0u16, 0usize);
    for (place, &byte) in text.iter().enumerate() {
        match (VALUES[usize::from(byte)], byte, digits) {
            (value @ 0..16, ..) => (group, digits) = (group << 4 | u16::from(value), digits + 1),
            (_, b':', 1..=4) => {
                (bits, count, group, digits) = (bits << 16 | u128::from(group), count + 1, 0, 0);
            }
            (_, b':', 0) if place == 0 && text.starts_with(b"::") => {}
            (_, b':', 0) if place > 0 && gap_at.is_none() => gap_at = Some(count),
            _ => return None,
        }
    }
    match digits {
        1..=4 => (bits, count) = (bits << 16 | u128::from(group), count + 1),
        0 if text.ends_with(b"::") => {}
        _ => return None,
    }
    let Some(before) = gap_at else { return (count == 8).then(|| bits.into()) };
    let (after, gap) = (16 * (count - before), 16 * 8u32.checked_sub(count).filter(|it| *it > 0)?);
    let head = bits >> after << after;
    Some((head.unbounded_shl(gap) | (bits ^ head)).into())
}

/// A range as RFC 5952 writes it, with its length unless it is one address. It needs no allocation.
#[derive(Clone, Copy)]
pub(crate) struct RangeText {
    /// Eight groups, seven colons and `/127` are 43, and each write may touch a few more.
    bytes: [u8; 47],
    len: u8,
}

/// Digits are written four at a time and the leading zeros shifted out, since a branch on how many
/// there are would often be guessed wrong.
struct Writer<'a> {
    bytes: &'a mut [u8; 47],
    len: usize,
}

impl Range {
    #[inline]
    pub(crate) fn text(self) -> RangeText {
        let mut bytes = [0; 47];
        let mut writer = Writer { bytes: &mut bytes, len: 0 };
        match self.is_v4 {
            true => writer.v4((self.bits >> 96) as u32),
            false => writer.v6(Ipv6Addr::from(self.bits).segments()),
        }
        if !self.is_one_address() {
            writer.mark(b'/');
            writer.decimal(self.len);
        }
        RangeText { len: writer.len as u8, bytes }
    }
}

impl RangeText {
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl Writer<'_> {
    #[inline(always)]
    fn mark(&mut self, byte: u8) {
        self.bytes[self.len] = byte;
        self.len += 1;
    }

    #[inline(always)]
    fn digits(&mut self, values: [u16; 4]) {
        let digits = u32::from_be_bytes(values.map(|value| DIGITS[usize::from(value & 15)]));
        let zeros = ((digits ^ u32::from_be_bytes(*b"0000")) | 1).leading_zeros() / 8;
        self.bytes[self.len..][..4].copy_from_slice(&(digits << (8 * zeros)).to_be_bytes());
        self.len += 4 - zeros as usize;
    }

    #[inline(always)]
    fn decimal(&mut self, number: u8) {
        self.digits([0, number / 100, number / 10 % 10, number % 10].map(u16::from));
    }

    #[inline(always)]
    fn v4(&mut self, address: u32) {
        for byte in address.to_be_bytes() {
            self.decimal(byte);
            self.mark(b'.');
        }
        self.len -= 1;
    }

    /// The first of the longest runs of two or more zeros is left out.
    #[inline(always)]
    fn v6(&mut self, groups: [u16; 8]) {
        let (mut gap, mut start) = (8..9, 0);
        for (place, group) in groups.into_iter().enumerate() {
            if group != 0 {
                start = place + 1;
            } else if place + 1 - start > gap.len() {
                gap = start..place + 1;
            }
        }
        self.groups(&groups[..gap.start]);
        if let Some(rest) = groups.get(gap.end..) {
            [b':'; 2].into_iter().for_each(|colon| self.mark(colon));
            self.groups(rest);
        }
    }

    #[inline(always)]
    fn groups(&mut self, groups: &[u16]) {
        for group in groups {
            self.digits([12, 8, 4, 0].map(|shift| group >> shift));
            self.mark(b':');
        }
        self.len -= usize::from(!groups.is_empty());
    }
}

impl Deref for RangeText {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}
