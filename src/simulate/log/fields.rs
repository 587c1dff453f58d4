//! The fields that are wanted of each line, the names that logs have for them, and their values on one line.

use std::fmt;
use std::str::FromStr;

use limiter_core::policy::IpRange;
use limiter_core::text::unknown_name;
use memchr::{memchr, memrchr};

use super::time::Times;
use super::{Entry, Unreadable};
use crate::check::{Part, address_in, split_url};

/// What Caddy and Traefik log in place of a secret.
const REDACTED: &[u8] = b"REDACTED";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Field {
    Time,
    /// Such as `GET /search HTTP/1.1`. It gives the method and the path, where a log has no field for them.
    Request,
    /// It is read only if the user says where it is.
    Cost,
    Part(Part),
}

/// Where the user has said that some fields are.
pub(crate) struct Places(pub(crate) Vec<(Field, String)>);

/// The values that a format has found on one line. One that is empty is missing.
pub(super) struct Found {
    /// The time, the parts, and then whatever else is of use.
    fields: Vec<Field>,
    /// How many of those are the parts.
    parts: usize,
    values: Vec<Vec<u8>>,
    times: Times,
    /// Whether the line had several addresses in place of one.
    pub(super) has_address_list: bool,
}

impl FromStr for Field {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "time" => Ok(Self::Time),
            "request" => Ok(Self::Request),
            "cost" => Ok(Self::Cost),
            _ => Part::named(name).map(Self::Part).ok_or_else(|| {
                unknown_name(name, &[&["time", "request", "cost"][..], &Part::NAMES].concat())
            }),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time => f.write_str("time"),
            Self::Request => f.write_str("request"),
            Self::Cost => f.write_str("cost"),
            Self::Part(part) => part.fmt(f),
        }
    }
}

impl Field {
    pub(super) fn is_in_request(&self) -> bool {
        matches!(self, Self::Part(Part::Method | Part::Path))
    }
}

impl Places {
    pub(super) fn given(&self, field: &Field) -> Option<&str> {
        self.0.iter().rfind(|(it, _)| it == field).map(|(_, name)| &**name)
    }

    /// The names that `field` may have in a log, the best first. Unless the user gave one, they are the plain
    /// ones and those of nginx, Caddy, Traefik and the W3C format.
    pub(super) fn names(&self, field: &Field) -> Vec<String> {
        if let Some(name) = self.given(field) {
            return vec![name.into()];
        }
        let usual = match field {
            Field::Time => "StartUTC msec time ts timestamp @timestamp time_iso8601 time_local",
            Field::Request => "request",
            Field::Cost => "cost",
            Field::Part(Part::Ip) => {
                "ip client_ip remote_addr remote_ip request.client_ip request.remote_ip ClientHost c-ip"
            }
            Field::Part(Part::Method) => {
                "method request_method request.method RequestMethod cs-method"
            }
            Field::Part(Part::Host) => {
                "host http_host request.host RequestHost x-host-header cs-host cs(host)"
            }
            Field::Part(Part::Path) => {
                "request_uri path uri url request.uri RequestPath cs-uri-stem cs-uri"
            }
            Field::Part(Part::Header(name)) => {
                let snake = name.as_str().replace('-', "_");
                &format!(
                    "{field} {name} {snake} http_{snake} request.headers.{name} request_{name} cs({name})"
                )
            }
        };
        usual.split(' ').map(String::from).collect()
    }
}

impl Found {
    pub(super) fn new(parts: &[Part], has_cost: bool, times: Times) -> Self {
        let mut fields = vec![Field::Time];
        fields.extend(parts.iter().cloned().map(Field::Part));
        fields.extend(has_cost.then_some(Field::Cost));
        // A preflight is let off for lacking a header.
        if parts.iter().any(|it| matches!(it, Part::Header(_))) && !parts.contains(&Part::Method) {
            fields.push(Field::Part(Part::Method));
        }
        let has_host = parts.contains(&Part::Host);
        fields.extend(
            (has_host || fields.iter().any(Field::is_in_request)).then_some(Field::Request),
        );
        Self {
            values: vec![Vec::new(); fields.len()],
            fields,
            parts: parts.len(),
            times,
            has_address_list: false,
        }
    }

    /// Every request has all but its headers. Where a line lacks another, the log is at fault and not the request.
    pub(super) fn is_required(&self, slot: usize) -> bool {
        match self.fields[slot] {
            Field::Time | Field::Cost => true,
            Field::Request | Field::Part(Part::Header(_)) => false,
            Field::Part(_) => slot <= self.parts,
        }
    }

    /// The slot of the field with this `name`, if that is wanted.
    pub(super) fn slot_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|it| it.to_string() == name)
    }

    /// A field's place here is its slot.
    pub(super) fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub(super) fn slot(&mut self, slot: usize) -> &mut Vec<u8> {
        &mut self.values[slot]
    }

    pub(super) fn clear(&mut self) {
        self.values.iter_mut().for_each(Vec::clear);
    }

    pub(super) fn entry(&mut self) -> Result<Entry, Unreadable> {
        let all = || self.fields.iter().zip(self.values.iter().map(|it| meant(it)));
        let request = all().next_back().filter(|(field, _)| **field == Field::Request);
        let (method, target) = request.and_then(|(_, it)| method_and_path(it)).unwrap_or_default();
        let filled = || {
            all().map(move |(field, value)| match field {
                Field::Part(Part::Method) if value.is_empty() => (field, method),
                Field::Part(Part::Path) if value.is_empty() => (field, target),
                Field::Part(Part::Host) if value.is_empty() => {
                    (field, split_url(target).unwrap_or_default().0)
                }
                _ => (field, value),
            })
        };
        let (mut cost, mut is_options) = (1, false);
        self.has_address_list = false;
        for (slot, (field, value)) in filled().enumerate() {
            match field {
                _ if value.is_empty() && self.is_required(slot) => {
                    return Err(Unreadable::Lacks(field.to_string()));
                }
                _ if value == REDACTED => return Err(Unreadable::Redacted(field.to_string())),
                Field::Cost => {
                    cost = str::from_utf8(value)
                        .ok()
                        .and_then(|it| it.parse().ok())
                        .ok_or(Unreadable::NotACost)?
                }
                Field::Part(Part::Method) => is_options = value.eq_ignore_ascii_case(b"OPTIONS"),
                Field::Part(Part::Ip) => self.has_address_list = value.contains(&b','),
                _ => {}
            }
        }
        let parts = filled().skip(1).take(self.parts).map(|(field, value)| match field {
            Field::Part(Part::Ip) if self.has_address_list => without_balancers(value),
            _ => value,
        });
        Ok(Entry::new(self.times.read(meant(&self.values[0]))?, cost, is_options, parts))
    }
}

/// A list of addresses, without the private ones at its end. An end user may have made up those at its start.
fn without_balancers(mut addresses: &[u8]) -> &[u8] {
    let is_private = |hop: &[u8]| address_in(hop.trim_ascii()).is_some_and(IpRange::is_private);
    while let Some(comma) = memrchr(b',', addresses).filter(|at| is_private(&addresses[at + 1..])) {
        addresses = &addresses[..comma];
    }
    addresses
}

/// The place in a `header` of the first of these `names` that it has, in any letter case.
pub(super) fn column_of(names: &[impl AsRef<str>], header: &[impl AsRef<str>]) -> Option<usize> {
    let place = |name: &str| header.iter().position(|it| it.as_ref().eq_ignore_ascii_case(name));
    names.iter().find_map(|name| place(name.as_ref()))
}

/// Logs write `-` for a value that there is none of.
pub(super) fn meant(value: &[u8]) -> &[u8] {
    match value.trim_ascii() {
        b"-" => b"",
        value => value,
    }
}

/// None for what is not HTTP, such as a TLS handshake on a plain port.
fn method_and_path(request: &[u8]) -> Option<(&[u8], &[u8])> {
    let (method, rest) = request.split_at(memchr(b' ', request)?);
    let path = match memrchr(b' ', rest).map(|at| rest.split_at(at))? {
        (path, version) if version.starts_with(b" HTTP/") => path,
        _ => rest,
    };
    let is_method = method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte));
    is_method.then_some((method, path.trim_ascii()))
}
