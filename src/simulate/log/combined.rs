//! The combined format, and the common one that it extends, as nginx, Apache and Traefik write them:
//!
//! ```text
//! [prefix] [host] address ident user [time] "request" status bytes ["referer" "user-agent" ["x-forwarded-for"]] ...
//! ```

use std::ops::Range;

use itertools::Itertools;
use memchr::{memchr, memchr_iter, memrchr};
use smallvec::SmallVec;

use super::{Found, Line, Parser, Unreadable};
use crate::check::{address_in, hops_in};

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
    pub(super) fn new(found: &Found) -> Self {
        let mut headers = HEADERS.map(|name| found.slot_of(&format!("header.{name}"))).to_vec();
        while headers.pop_if(|slot| slot.is_none()).is_some() {}
        let [time, ip, host, request] =
            ["time", "ip", "host", "request"].map(|it| found.slot_of(it));
        Self { time, ip, host, request, headers }
    }
}

impl Parser for Combined {
    fn parse(&mut self, line: Line, found: &mut Found) -> Result<usize, Unreadable> {
        let text = line.text.trim_ascii();
        let misfit = || {
            if text.ends_with(b"}") || text.starts_with(b"{") {
                Unreadable::LooksLikeJson
            } else {
                Unreadable::NotCombined
            }
        };
        let (who, time, rest) =
            around_time(text).filter(|_| !text.starts_with(b"{")).ok_or_else(misfit)?;
        let (host, ip) = host_and_address(who).ok_or_else(misfit)?;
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
pub(super) fn around_time(text: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let end = memchr_iter(b']', text).find(|at| text[*at..].starts_with(b"] \""))?;
    let start = memrchr(b'[', &text[..end])?;
    Some((&text[..start], &text[start + 1..end], &text[end + 3..]))
}

/// Finds the client in what comes before the time.
///
/// Docker Compose, syslog and Kubernetes put words of their own first, and Apache's `vhost_combined` the host. Behind a
/// load balancer, the address may be a list. The ident that follows it is `-` in nearly every log.
fn host_and_address(who: &[u8]) -> Option<(&[u8], &[u8])> {
    let (first, rest) = who.split_at(memchr(b' ', who)?);
    if rest.starts_with(b" - ") {
        return first.iter().all(u8::is_ascii_graphic).then_some((b"", first));
    }
    let mut words = SmallVec::<[Range<usize>; 16]>::new();
    for end in memchr_iter(b' ', who).filter(|at| !who[..*at].ends_with(b",")) {
        words.push(words.last().map_or(0, |it| it.end + 1)..end);
    }
    let word = |at: usize| &who[words[at].clone()];
    let is_address = |at: usize| hops_in(word(at)).next().and_then(address_in).is_some();
    let mut before_dash = (1..words.len()).filter(|at| word(*at) == b"-").map(|at| at - 1);
    let last_three = words.len().checked_sub(3);
    let at = (before_dash.clone().find(|at| is_address(*at)))
        .or_else(|| last_three.filter(|at| is_address(*at)))
        .or_else(|| before_dash.next().filter(|at| Some(*at) == last_three))
        .or_else(|| last_three.filter(|at| *at == 0))?;
    let is_host = |before: &usize| {
        let after_colon = word(*before).split(|it| *it == b':').skip(1).exactly_one();
        let has_port = matches!(after_colon, Ok([b'0'..=b'9', ..]));
        has_port || *before == 0 && !matches!(word(0), [.., b':' | b'|' | b']' | b'Z'])
    };
    Some((at.checked_sub(1).filter(is_host).map_or(b"", word), word(at)))
}

/// Splits what follows an opening quote into the value and the next field onward. Traefik escapes nothing, so a
/// quote closes only before a space or the line's end, and where the rest `is_next`.
pub(super) fn quoted(text: &[u8], is_next: impl Fn(&[u8]) -> bool) -> Option<(&[u8], &[u8])> {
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
