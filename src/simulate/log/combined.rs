//! The combined format, and the common one that it extends, as nginx, Apache and Traefik write them:
//!
//! ```text
//! [host] address ident user [time] "request" status bytes ["referer" "user-agent" ["x-forwarded-for"]] ...
//! ```

use limiter_core::policy::IpRange;
use memchr::{memchr, memchr_iter, memrchr};

use super::{Field, Found, Line, Parser, Unreadable};
use crate::check::Part;

/// The headers that a line has, in the order of their fields.
const HEADERS: [&str; 3] = ["referer", "user-agent", "x-forwarded-for"];

/// The slot of each field that is wanted.
pub(super) struct Combined {
    time: Option<usize>,
    ip: Option<usize>,
    host: Option<usize>,
    request: Option<usize>,
    /// The slot for each of those headers, as far as the last that is wanted.
    headers: Vec<Option<usize>>,
}

impl Combined {
    pub(super) fn new(fields: &[Field]) -> Self {
        let slot = |name: &str| fields.iter().position(|it| it.to_string() == name);
        let mut headers = HEADERS.map(|name| slot(&format!("header.{name}"))).to_vec();
        while headers.pop_if(|slot| slot.is_none()).is_some() {}
        let part = |part: Part| slot(&part.to_string());
        Self {
            time: slot("time"),
            ip: part(Part::Ip),
            host: part(Part::Host),
            request: slot("request"),
            headers,
        }
    }
}

impl Parser for Combined {
    fn parse(&mut self, line: Line, found: &mut Found) -> Result<usize, Unreadable> {
        let text = line.text.trim_ascii();
        if text.starts_with(b"{") {
            return Err(Unreadable::LooksLikeJson);
        }
        let (who, time, rest) = around_time(text).ok_or(Unreadable::NotCombined)?;
        let (host, ip) = host_and_address(who).ok_or(Unreadable::NotCombined)?;
        let (request, rest) = quoted(rest, starts_with_status).ok_or(Unreadable::CutOff)?;
        let mut keep = |slot: Option<usize>, value: &[u8]| {
            slot.into_iter().for_each(|slot| unescape(value, found.slot(slot)));
        };
        keep(self.time, time);
        keep(self.ip, ip);
        keep(self.host, host);
        keep(self.request, request);
        if !self.headers.is_empty() {
            let mut rest = rest.splitn(3, |byte| *byte == b' ').nth(2).unwrap_or_default();
            for slot in &self.headers {
                let Some(opened) = rest.strip_prefix(b"\"") else { break };
                let value;
                (value, rest) = quoted(opened, |_| true).ok_or(Unreadable::CutOff)?;
                keep(*slot, value);
            }
        }
        Ok(line.text.len())
    }
}

/// What comes before the time, the time, and the request onward. A user's name may have spaces and brackets.
fn around_time(text: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let end = memchr_iter(b']', text).find(|at| text[*at..].starts_with(b"] \""))?;
    let start = memrchr(b'[', &text[..end])?;
    Some((&text[..start], &text[start + 1..end], &text[end + 3..]))
}

/// Apache's `vhost_combined` starts with the host, which puts an address where no other format has one.
fn host_and_address(who: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut words = who.split(|byte| *byte == b' ');
    let (first, second) = (words.next()?, words.next()?);
    let has_host =
        second != b"-" && str::from_utf8(second).ok().and_then(IpRange::address).is_some();
    first.iter().all(u8::is_ascii_graphic).then_some(if has_host {
        (first, second)
    } else {
        (b"", first)
    })
}

/// Splits what follows an opening quote into the value and the next field onward. Traefik escapes nothing, so a
/// quote closes only before a space or the line's end, and where the rest `is_next`.
fn quoted(text: &[u8], is_next: impl Fn(&[u8]) -> bool) -> Option<(&[u8], &[u8])> {
    memchr_iter(b'"', text).find_map(|at| {
        let (value, after) = (&text[..at], &text[at + 1..]);
        let is_escaped = value.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        let rest = after.strip_prefix(b" ").or(after.is_empty().then_some(after))?;
        (!is_escaped && is_next(rest)).then_some((value, rest))
    })
}

fn starts_with_status(text: &[u8]) -> bool {
    let status = text.split(|byte| *byte == b' ').next().unwrap_or_default();
    status == b"-" || !status.is_empty() && status.iter().all(u8::is_ascii_digit)
}

/// nginx writes `\x22` for a quote, and Apache `\"`.
fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|it| it as u8);
        let byte;
        (byte, text) = match &text[at + 1..] {
            [b'x', high, low, rest @ ..] if let Some((high, low)) = digit(high).zip(digit(low)) => {
                (high << 4 | low, rest)
            }
            [byte @ (b'"' | b'\\'), rest @ ..] => (*byte, rest),
            [b't', rest @ ..] => (b'\t', rest),
            rest => (b'\\', rest),
        };
        out.push(byte);
    }
    out.extend_from_slice(text);
}
