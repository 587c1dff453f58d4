//! A value in the store, which holds usage, a request id, or a key's notes.
//!
//! | bytes | |
//! |---|---|
//! | 1 | the format: 2 |
//! | 8 | a token, which is random and new with each write |
//! | 8 | when the key counts as new, as a double of microseconds |
//! | 16 | the ticket of a daemon that has claimed the next turn, and when that claim ends; or zeros |
//! | the rest | a protobuf record: the [`StoredUsage`], the id's [`Receipt`](limiter_core::step::Receipt), or the [notes](super::outage::Notes) |
//!
//! The header has fixed places so that a script can compare a token, and write a claim, without decoding anything.

use std::sync::Arc;

use limiter_core::step::StoredUsage;
use limiter_core::{Micros, Rule};
use prost::Message;

use super::large;

const FORMAT: u8 = 2;
pub(crate) const HEADER: usize = 33;

pub(crate) type Token = [u8; 8];

/// What a key in the store holds, readable or not.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredValue(pub(crate) Arc<[u8]>);

pub(crate) struct Contents<'a> {
    pub(crate) token: Token,
    pub(crate) forget_at: Micros,
    pub(crate) record: &'a [u8],
}

impl StoredValue {
    pub(crate) fn new(Contents { token, forget_at, record }: Contents) -> Self {
        let (forget_at, no_claim) = (forget_at.get() as f64, [0; 16]);
        Self([&[FORMAT][..], &token, &forget_at.to_le_bytes(), &no_claim, record].concat().into())
    }

    pub(crate) fn contents(&self) -> Option<Contents<'_>> {
        self.contents_in_format(FORMAT)
    }

    pub(crate) fn contents_in_format(&self, format: u8) -> Option<Contents<'_>> {
        let (rest, record) = (self.0.strip_prefix(&[format])?, self.0.get(HEADER..)?);
        let (token, rest) = rest.split_first_chunk()?;
        let forget_at = Micros::new(f64::from_le_bytes(*rest.first_chunk()?) as u64);
        Some(Contents { token: *token, forget_at, record })
    }

    /// The usage that it holds under a `rule` of the right strategy, with any log of changes applied.
    pub(crate) fn usage(&self, rule: &Rule) -> Option<StoredUsage> {
        match large::is_appendable(self) {
            true => large::decode(self, rule)?.to_stored(),
            false => StoredUsage::decode(self.contents()?.record).ok(),
        }
    }

    /// This value with a new `header`, and `more` at its end.
    pub(crate) fn appended(&self, header: &[u8], more: &[u8]) -> Self {
        Self([header, self.0.get(HEADER..).unwrap_or_default(), more].concat().into())
    }
}
