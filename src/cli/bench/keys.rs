//! The requests to send: which key each is for, and what else it brings.

use std::cell::Cell;
use std::net::{Ipv4Addr, Ipv6Addr};

use limiter_client::Request;
use limiter_core::policy::IpRange;

use super::Flags;
use crate::cli::remote::RuleFlags;

/// The most keys: as many as twelve digits can tell apart.
pub(super) const MAX: u64 = 1_000_000_000_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Family {
    Ipv4,
    Ipv6,
}

pub(super) struct Keys {
    addresses: Option<Family>,
    policy: String,
    rule_flags: RuleFlags,
    /// The first id, and how many there have been.
    ids: Option<([u8; 36], Cell<u64>)>,
    count: u64,
    skew: f64,
    /// The next key, if they are taken in turn.
    turn: Option<Cell<u64>>,
}

pub(super) fn skew(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|skew| (0.0..=10.0).contains(skew)).ok_or("it must be from 0 to 10")
}

impl Keys {
    pub(super) fn new(flags: &Flags) -> Self {
        let policy = flags.remote.policy.clone().unwrap_or_default();
        Self {
            addresses: flags.addresses,
            policy,
            rule_flags: flags.rule_flags.clone(),
            ids: flags.request_ids.then(|| (first_id(), Cell::default())),
            count: flags.keys,
            skew: flags.skew,
            turn: flags.in_turn.then(Cell::default),
        }
    }

    pub(super) fn next(&self) -> Request {
        self.request(match self.addresses {
            None => numbered(*b"key:000000000000", self.number()),
            Some(family) => address(family, self.number()),
        })
    }

    /// A key that is none of the others.
    pub(super) fn shared(&self) -> Request {
        self.request(if self.addresses.is_some() { "::1" } else { "key:shared" }.into())
    }

    fn request(&self, key: String) -> Request {
        let request = self.rule_flags.request(&self.policy, key);
        match &self.ids {
            Some((id, count)) => request.request_id(numbered(*id, count.replace(count.get() + 1))),
            None => request,
        }
    }

    fn number(&self) -> u64 {
        if let Some(turn) = &self.turn {
            return turn.replace((turn.get() + 1) % self.count);
        }
        if self.skew == 0.0 {
            return fastrand::u64(..self.count);
        }
        // Inverts the distribution of a power law between 1 and count + 1.
        let (top, power, share) = ((self.count + 1) as f64, 1.0 - self.skew, fastrand::f64());
        let rank = match power.abs() < 1e-6 {
            true => top.powf(share),
            false => (1.0 + share * (top.powf(power) - 1.0)).powf(power.recip()),
        };
        (rank as u64).clamp(1, self.count) - 1
    }
}

/// `text` with `number` in place of the twelve zeros that it ends in. `format!` would be a tenth of the
/// whole cost of a streamed request.
fn numbered<const N: usize>(mut text: [u8; N], mut number: u64) -> String {
    for digit in text.iter_mut().rev().take(12) {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    str::from_utf8(&text).unwrap_or_default().into()
}

/// An odd factor spreads the numbers over all of IPv4, or over the /56s of `2001:d00::/24`, with no two alike.
fn address(family: Family, number: u64) -> String {
    let spread = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let v6 = 0x20_010d << 104 | u128::from(spread as u32) << 72 | u128::from(spread);
    let address = match family {
        Family::Ipv4 => IpRange::from(Ipv4Addr::from(spread as u32)),
        Family::Ipv6 => IpRange::from(Ipv6Addr::from(v6)),
    };
    address.to_string()
}

/// An id with a start that no other run has, and twelve zeros.
fn first_id() -> [u8; 36] {
    std::array::from_fn(|place| if place < 24 { fastrand::alphanumeric() as u8 } else { b'0' })
}
