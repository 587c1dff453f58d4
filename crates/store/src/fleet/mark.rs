//! The marks that lie between the batches of the list. Each is the format, 8 random bytes and a protobuf record.

use limiter_core::Micros;
use prost::Message;

use super::FORMAT;

/// One with no fields follows a batch that is not the last of its change.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Mark {
    /// While a mark with this ends the list, all from this length on is still being written, and is not read.
    /// `read.lua` reads it too, which is why it is a double and comes first.
    #[prost(double, optional, tag = 1)]
    pub(super) unfinished_from: Option<f64>,
    /// When that writing last got further.
    #[prost(uint64, tag = 2)]
    pub(super) written_at_micros: u64,
    /// A mark with this ends a change.
    #[prost(message, optional, tag = 3)]
    pub(super) version: Option<Version>,
}

/// How far a list of edits has come. Its times are the store's.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Version {
    /// When the list was begun. A daemon that finds the store empty and knows no version begins a new list, so
    /// the one that was begun first is the fleet's own.
    #[prost(uint64, tag = 1)]
    begun_at_micros: u64,
    /// Tells apart two lists that were begun at one time.
    #[prost(fixed64, tag = 2)]
    tiebreak: u64,
    /// How many changes have been made.
    #[prost(uint64, tag = 3)]
    pub(super) number: u64,
    /// When the latest was made. No two in one list have the same time.
    #[prost(uint64, tag = 4)]
    pub(super) made_at_micros: u64,
}

impl Version {
    pub(super) fn first(number: u64, now: Micros) -> Self {
        Self {
            begun_at_micros: now.get(),
            tiebreak: fastrand::u64(..),
            number,
            made_at_micros: now.get(),
        }
    }

    /// Which list it belongs to. The one that was begun first sorts first.
    pub(super) fn list(self) -> impl Ord {
        (self.begun_at_micros, self.tiebreak)
    }

    /// The version after one more change, made `now`.
    pub(super) fn next(self, now: Micros) -> Self {
        let made_at_micros = now.get().max(self.made_at_micros.saturating_add(1));
        Self { number: self.number.saturating_add(1), made_at_micros, ..self }
    }
}

impl Mark {
    /// The bytes differ each time, so that a daemon can tell by a mark that its position is still there.
    pub(super) fn to_element(self) -> Vec<u8> {
        [&[FORMAT][..], &fastrand::u64(..).to_le_bytes(), &self.encode_to_vec()].concat()
    }

    /// Decodes an element of the list. A mark that cannot be read has no fields.
    pub(super) fn of(element: &[u8]) -> Self {
        let record = element.strip_prefix(&[FORMAT]).and_then(|it| it.get(8..));
        record.and_then(|it| Self::decode(it).ok()).unwrap_or_default()
    }
}
