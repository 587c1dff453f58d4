//! The parts of an end user's request, each in the one spelling that keys and matches use.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use http::HeaderName;
use itertools::Itertools;
use limiter_core::policy::{IpRange, KeyType};

use super::Refusal;
use super::path::{self, Readings};

pub(crate) const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// An end user's request, as someone has reported it.
pub(crate) trait ForwardedRequest {
    /// A part as it was sent, and never empty. For `Path` that is the whole target, query and all.
    fn raw(&self, part: &Part) -> Result<&[u8], Refusal>;

    /// The addresses that it has passed through, the nearest first. `Part::Ip` is used if there are none.
    fn hops(&self) -> impl Iterator<Item = &[u8]>;

    /// The same as `raw`, but a header counts only under its exact name, which is the one that a proxy sets or strips.
    fn exactly(&self, part: &Part) -> Result<&[u8], Refusal> {
        self.raw(part)
    }

    /// Whether it is a browser's CORS preflight, which can carry no credentials and no headers of the page's own.
    fn is_preflight(&self) -> bool;
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Ip,
    Method,
    Host,
    Path,
    Header(HeaderName),
}

impl Part {
    pub(crate) const NAMES: [&str; 5] = ["ip", "method", "host", "path", "header.NAME"];

    pub(crate) fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("header.") {
            Some(header) => header.parse().ok().map(Self::Header),
            None => [Self::Ip, Self::Method, Self::Host, Self::Path]
                .into_iter()
                .find(|it| it.to_string() == name),
        }
    }
}

/// Its name.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::Method => f.write_str("method"),
            Self::Host => f.write_str("host"),
            Self::Path => f.write_str("path"),
            Self::Header(name) => write!(f, "header.{name}"),
        }
    }
}

/// The addresses in one line of `X-Forwarded-For`, the nearest first.
pub(crate) fn hops_in(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.rsplit(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|hop| !hop.is_empty())
}

/// A forwarded request, with the proxies whose word is taken for where it came from.
pub(super) struct RequestParts<'a, V> {
    pub(super) forwarded: &'a V,
    trusted_proxies: &'a [IpRange],
    paths: OnceCell<Result<Readings<'a>, Refusal>>,
}

/// What a template is filled in for.
#[derive(Clone, Copy)]
pub(super) struct Purpose {
    /// Which of the path's readings to take.
    pub(super) reading: usize,
    /// A tier is a privilege, so a header that only looks like the right one must not grant it.
    pub(super) is_tier: bool,
}

impl<'a, V: ForwardedRequest> RequestParts<'a, V> {
    pub(super) fn new(forwarded: &'a V, trusted_proxies: &'a [IpRange]) -> Self {
        Self { forwarded, trusted_proxies, paths: OnceCell::new() }
    }

    pub(super) fn paths(&self) -> Result<&Readings<'a>, Refusal> {
        let read = || path::readings(self.forwarded.raw(&Part::Path)?);
        self.paths.get_or_init(read).as_ref().map_err(|refusal| *refusal)
    }

    pub(super) fn part(&self, part: &Part, purpose: Purpose) -> Result<Cow<'a, [u8]>, Refusal> {
        let raw = || self.forwarded.raw(part);
        Ok(match part {
            Part::Ip => plain_address(self.client().map_or_else(raw, Ok)?),
            Part::Method => recased(raw()?, u8::to_ascii_uppercase),
            Part::Host => recased(bare_host(raw()?), u8::to_ascii_lowercase),
            Part::Path => self.paths()?.get(purpose.reading).ok_or(Refusal::MissingValue)?.clone(),
            Part::Header(_) if purpose.is_tier => self.forwarded.exactly(part)?.into(),
            Part::Header(_) => raw()?.into(),
        })
    }

    /// The nearest hop that is not trusted, or else the furthest. An end user may have made up any beyond it.
    fn client(&self) -> Option<&'a [u8]> {
        let is_trusted = |hop| {
            self.trusted_proxies
                .iter()
                .any(|range| address_in(hop).is_some_and(|it| range.holds(it)))
        };
        self.forwarded.hops().find_or_last(|hop| !is_trusted(hop))
    }
}

pub(crate) fn address_in(text: &[u8]) -> Option<IpRange> {
    IpRange::address(str::from_utf8(text).ok()?)
}

/// Without brackets, a port or a zone. What is no address is left for its policy to take or to refuse.
fn plain_address(text: &[u8]) -> Cow<'_, [u8]> {
    let respelled =
        address_in(text).map(|it| it.to_string()).filter(|plain| plain.as_bytes() != text);
    respelled.map_or(text.into(), |plain| plain.into_bytes().into())
}

/// The group that an `ip` policy would count a public IPv6 address under. Anything else is itself.
pub(super) fn grouped(address: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    let is_public_v6 =
        address.contains(&b':') && address_in(&address).is_some_and(|it| !it.is_private());
    let group = is_public_v6.then(|| KeyType::IP.name_of(str::from_utf8(&address).ok()?).ok());
    group.flatten().map_or(address, |group| group.as_bytes().to_vec().into())
}

/// Without a port or a final dot.
fn bare_host(host: &[u8]) -> &[u8] {
    let end = match host.first() {
        Some(b'[') => host.iter().position(|byte| *byte == b']').map(|at| at + 1),
        _ => host.iter().position(|byte| *byte == b':'),
    };
    let name = &host[..end.unwrap_or(host.len())];
    name.strip_suffix(b".").unwrap_or(name)
}

fn recased(text: &[u8], recase: fn(&u8) -> u8) -> Cow<'_, [u8]> {
    match text.iter().all(|byte| recase(byte) == *byte) {
        true => text.into(),
        false => text.iter().map(recase).collect(),
    }
}
