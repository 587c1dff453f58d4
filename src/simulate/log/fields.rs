//! The fields that are wanted of each line, the names that logs have for them, and their values on one line.

use std::fmt;
use std::str::FromStr;

use limiter_core::text::unknown_name;

use super::time::Times;
use super::{Entry, Unreadable};
use crate::check::Part;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Field {
    Time,
    /// Such as `GET /search HTTP/1.1`. It gives the method and the path, where a log has no field for them.
    Request,
    Part(Part),
}

/// Where the user has said that some fields are.
pub(crate) struct Places(pub(crate) Vec<(Field, String)>);

/// The values that a format has found on one line. One that is empty is missing.
pub(super) struct Found {
    /// The time, the parts, and then the request if that is of use.
    fields: Vec<Field>,
    values: Vec<Vec<u8>>,
    times: Times,
}

impl FromStr for Field {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "time" => Ok(Self::Time),
            "request" => Ok(Self::Request),
            _ => Part::named(name).map(Self::Part).ok_or_else(|| {
                unknown_name(name, &[&["time", "request"][..], &Part::NAMES].concat())
            }),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time => f.write_str("time"),
            Self::Request => f.write_str("request"),
            Self::Part(part) => part.fmt(f),
        }
    }
}

impl Field {
    /// Every request has all but its headers. Where a line lacks another, the log is at fault and not the request.
    pub(super) fn is_required(&self) -> bool {
        !matches!(self, Self::Request | Self::Part(Part::Header(_)))
    }

    pub(super) fn is_in_request(&self) -> bool {
        matches!(self, Self::Part(Part::Method | Part::Path))
    }
}

impl Places {
    pub(super) fn given(&self, field: &Field) -> Option<&str> {
        self.0.iter().rfind(|(it, _)| it == field).map(|(_, name)| &**name)
    }

    /// The names that `field` may have in a log, the best first. Unless the user gave one, they are the plain
    /// ones and those of nginx, Caddy and Traefik.
    pub(super) fn names(&self, field: &Field) -> Vec<String> {
        if let Some(name) = self.given(field) {
            return vec![name.into()];
        }
        let usual = match field {
            Field::Time => "StartUTC msec time ts timestamp @timestamp time_iso8601 time_local",
            Field::Request => "request",
            Field::Part(Part::Ip) => {
                "ip client_ip remote_addr remote_ip request.client_ip request.remote_ip ClientHost"
            }
            Field::Part(Part::Method) => "method request_method request.method RequestMethod",
            Field::Part(Part::Host) => "host http_host request.host RequestHost",
            Field::Part(Part::Path) => "request_uri path uri url request.uri RequestPath",
            Field::Part(Part::Header(name)) => {
                let snake = name.as_str().replace('-', "_");
                &format!(
                    "{field} {name} {snake} http_{snake} request.headers.{name} request_{name}"
                )
            }
        };
        usual.split(' ').map(String::from).collect()
    }
}

impl Found {
    pub(super) fn new(parts: &[Part]) -> Self {
        let mut fields = vec![Field::Time];
        fields.extend(parts.iter().cloned().map(Field::Part));
        fields.extend(fields.iter().any(Field::is_in_request).then_some(Field::Request));
        Self { values: vec![Vec::new(); fields.len()], fields, times: Times::default() }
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
        let (method, path) = request.and_then(|(_, it)| method_and_path(it)).unwrap_or_default();
        let filled = || {
            all().map(move |(field, value)| match field {
                Field::Part(Part::Method) if value.is_empty() => (field, method),
                Field::Part(Part::Path) if value.is_empty() => (field, path),
                _ => (field, value),
            })
        };
        if let Some((field, _)) = filled().find(|(it, value)| value.is_empty() && it.is_required())
        {
            return Err(Unreadable::Lacks(field.to_string()));
        }
        let parts = filled().filter(|(field, _)| matches!(field, Field::Part(_)));
        Ok(Entry::new(self.times.read(meant(&self.values[0]))?, parts.map(|(_, value)| value)))
    }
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
    let (method, rest) = request.split_at(memchr::memchr(b' ', request)?);
    let path = match memchr::memrchr(b' ', rest).map(|at| rest.split_at(at))? {
        (path, version) if version.starts_with(b" HTTP/") => path,
        _ => rest,
    };
    let is_method = method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte));
    is_method.then_some((method, path.trim_ascii()))
}
