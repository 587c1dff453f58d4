//! The default formats of Envoy, AWS's Application Load Balancer and HAProxy. Each is found by a landmark within its
//! line, so whatever a log collector has put before it does no harm.

use memchr::{memchr, memchr_iter, memmem, memrchr};
use smallvec::SmallVec;

use super::combined::{around_time, quoted};
use super::{Found, Line, Parser, Unreadable};

/// The fields that any of these formats has, in the order of [`Values`].
const FIELDS: [&str; 7] = [
    "time",
    "ip",
    "request",
    "host",
    "header.user-agent",
    "header.x-forwarded-for",
    "header.x-request-id",
];

/// One that the line lacks is empty.
type Values<'a> = [&'a [u8]; FIELDS.len()];

#[derive(Clone, Copy)]
pub(crate) struct ProxyFormat {
    /// As in "it is not in ... format".
    name: &'static str,
    split: fn(&[u8]) -> Option<Values<'_>>,
}

pub(super) struct ProxyLog {
    format: ProxyFormat,
    slots: [Option<usize>; FIELDS.len()],
}

impl ProxyFormat {
    pub(crate) const ENVOY: Self = Self { name: "Envoy's or Istio's default", split: envoy };
    pub(crate) const ALB: Self = Self { name: "an Application Load Balancer's", split: alb };
    pub(crate) const HAPROXY: Self = Self { name: "HAProxy's httplog", split: haproxy };
}

impl ProxyLog {
    pub(super) fn new(format: ProxyFormat, found: &Found) -> Self {
        Self { format, slots: FIELDS.map(|name| found.slot_of(name)) }
    }
}

impl Parser for ProxyLog {
    fn parse(&mut self, line: Line, found: &mut Found) -> Result<usize, Unreadable> {
        let values = (self.format.split)(line.text.trim_ascii())
            .ok_or(Unreadable::NotIn(self.format.name))?;
        for (slot, value) in self.slots.into_iter().zip(values) {
            slot.into_iter().for_each(|slot| found.slot(slot).extend_from_slice(value));
        }
        Ok(line.text.len())
    }
}

/// ```text
/// [time] "request" code flags in out duration upstream-time "x-forwarded-for" "user-agent" "id" "authority" "upstream"
/// ```
///
/// Istio has three more words after the flags, the last in quotes. Its fourth after the upstream is the peer's address.
fn envoy(line: &[u8]) -> Option<Values<'_>> {
    let (_, time, rest) = around_time(line)?;
    let (request, rest) = quoted(rest, |_| true)?;
    let after = |words| rest.splitn(words + 1, |byte| *byte == b' ').nth(words);
    let is_istio = after(4)?.starts_with(b"\"");
    let headers = after(if is_istio { 9 } else { 6 })?.strip_prefix(b"\"")?;
    let (headers, more) = headers.split_at(memrchr(b'"', headers)?);
    // Envoy escapes nothing, so the user agent is whatever lies between the others.
    let (hops, headers) = quoted(headers, |_| true)?;
    let (headers, host) = without_last(without_last(headers)?.0)?;
    let (agent, id) = without_last(headers)?;
    let peer = more.split(|byte| *byte == b' ').nth(4).filter(|_| is_istio && hops == b"-");
    Some([time, peer.unwrap_or(hops), request, host, agent.get(1..)?, hops, id])
}

/// ```text
/// type time balancer client:port target:port three-durations status status in out "request" "user-agent" ...
/// ```
fn alb(line: &[u8]) -> Option<Values<'_>> {
    let words = words(line);
    let request = words.iter().position(|(_, is_quoted)| *is_quoted)?;
    let word = |at: usize| words.get(at).map(|it| it.0);
    let (time, client) = (word(request.checked_sub(11)?)?, word(request - 9)?);
    Some([time, without_port(client)?, word(request)?, b"", word(request + 1)?, b"", b""])
}

/// ```text
/// client:port [time] frontend backend/server timers status ... {headers} "request"
/// ```
fn haproxy(line: &[u8]) -> Option<Values<'_>> {
    let opening = memchr_iter(b'[', line)
        .find(|at| matches!(line[*at..], [_, _, _, b'/', _, _, _, b'/', ..]))?;
    let (before, rest) = (line[..opening].trim_ascii_end(), &line[opening + 1..]);
    let client = before.rsplit(|byte| *byte == b' ').next()?;
    let (time, rest) = rest.split_at(memchr(b']', rest)?);
    // HAProxy escapes every quote within a value. A long request is cut off with no closing one.
    let request =
        memmem::find(rest, b" \"").and_then(|at| rest[at + 2..].split(|byte| *byte == b'"').next());
    Some([time, without_port(client)?, request.unwrap_or_default(), b"", b"", b"", b""])
}

/// Splits off the last of several values in quotes.
fn without_last(values: &[u8]) -> Option<(&[u8], &[u8])> {
    memmem::rfind(values, b"\" \"").map(|at| (&values[..at], &values[at + 3..]))
}

/// These formats put a port after an IPv6 address too, with no brackets.
fn without_port(client: &[u8]) -> Option<&[u8]> {
    memrchr(b':', client).map(|at| &client[..at])
}

/// The words of `text`, each with whether it is in quotes.
fn words(mut text: &[u8]) -> SmallVec<[(&[u8], bool); 32]> {
    let mut words = SmallVec::new();
    while !text.is_empty() {
        let in_quotes = text.strip_prefix(b"\"").and_then(|it| quoted(it, |_| true));
        let (word, rest) =
            in_quotes.unwrap_or_else(|| text.split_at(memchr(b' ', text).unwrap_or(text.len())));
        words.push((word, in_quotes.is_some()));
        text = rest.trim_ascii_start();
    }
    words
}
