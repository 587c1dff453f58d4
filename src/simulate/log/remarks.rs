//! What a person should know about the logs themselves, before trusting a figure that comes from them.

use std::collections::BTreeMap;

use limiter_core::strategy::Micros;

use super::Logged;
use super::lines::MAX_LINE;
use crate::check::{ForwardedRequest, Part};

const NAMED_SKIPS: usize = 5;

/// Why a line was skipped. None quotes the line, which may hold a token.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it is longer than {} KiB", MAX_LINE >> 10)]
    TooLong,
    #[error("the file is cut short or damaged, and was read no further: {0}")]
    Damaged(String),
    #[error("it is not in the combined or the common format")]
    NotCombined,
    #[error("it is not in {0} format")]
    NotIn(&'static str),
    #[error("no #Fields line comes before it")]
    NoFields,
    #[error("it looks like JSON, which needs --format jsonl")]
    LooksLikeJson,
    #[error("it is not a JSON object")]
    NotJson,
    #[error("it is cut off")]
    CutOff,
    #[error("it has fewer columns than the header")]
    FewColumns,
    #[error("it has a quote that is not closed")]
    OpenQuote,
    #[error("it has no {0}")]
    Lacks(String),
    /// Unlike the others, this ends the run.
    #[error(
        "the server has logged REDACTED for {0}, so all users would count as one; have it log the value, or a hash of it"
    )]
    Redacted(String),
    #[error("its cost is not a whole number from 0 up")]
    NotACost,
    #[error("its time is not RFC 3339, a Unix time or the common log format's")]
    NotATime,
    #[error("its time has no offset, so it needs --time-zone")]
    NoOffset,
    #[error("its time is not from 1970 to 2096")]
    TimeOutOfRange,
}

pub(crate) struct Remarks {
    pub(crate) requests: u64,
    pub(crate) first: Micros,
    pub(crate) last: Micros,
    /// Whether no time has a fraction of a second.
    pub(crate) has_whole_seconds: bool,
    /// The lines that were too late to be put in order.
    pub(crate) late: u64,
    /// The lines that had several addresses in place of one.
    pub(crate) address_lists: u64,
    /// Whether the times may be in any zone, and were read as UTC.
    pub(crate) assumes_utc: bool,
    /// What ended the reading.
    pub(super) fatal: Option<String>,
    pub(crate) skips: BTreeMap<Unreadable, u64>,
    /// The first few, each with its file and line.
    pub(crate) named_skips: Vec<String>,
    /// The wanted parts that no line has had.
    pub(crate) absent: Vec<Part>,
}

impl Remarks {
    pub(super) fn new(parts: &[Part]) -> Self {
        Self {
            requests: 0,
            first: Micros::NEVER,
            last: Micros::ZERO,
            has_whole_seconds: true,
            late: 0,
            address_lists: 0,
            assumes_utc: false,
            fatal: None,
            skips: BTreeMap::new(),
            named_skips: Vec::new(),
            absent: parts.to_vec(),
        }
    }

    pub(crate) fn skipped(&self) -> u64 {
        self.skips.values().sum()
    }

    pub(super) fn read(&mut self, request: Logged) {
        let time = request.entry.time;
        self.requests += 1;
        (self.first, self.last) = (self.first.min(time), self.last.max(time));
        self.has_whole_seconds &= time == Micros::from_secs(time.whole_secs());
        self.absent.retain(|part| request.raw(part).is_err());
    }

    pub(super) fn skip(&mut self, file: &str, line: u64, reason: Unreadable) {
        if self.named_skips.len() < NAMED_SKIPS {
            self.named_skips.push(format!("{file}:{line}: skipped, since {reason}"));
        }
        *self.skips.entry(reason).or_default() += 1;
    }
}
