//! The marks that lie between the batches of the list, and the version that a mark can hold.
//!
//! A mark is the format, 8 random bytes, and then optionally a kind and its fields. Released daemons
//! write only the first two parts, and compare the rest without reading it.

use serde::{Deserialize, Serialize};

use super::FORMAT;
use crate::strategy::Micros;

const VERSION: u8 = 1;
/// `read.lua` knows this kind too.
const UNFINISHED: u8 = 2;

/// How far a list of edits has come. Its times are the store's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    /// When the list was begun, and a random number. A daemon that finds the store empty and knows no
    /// version begins a new list, so the one that was begun first is the fleet's own.
    pub(super) identity: (Micros, u64),
    /// How many changes have been made.
    pub(super) number: u64,
    /// When the latest was made. No two in one list have the same time.
    pub(super) made_at: Micros,
}

impl Version {
    pub(super) fn first(number: u64, now: Micros) -> Self {
        Self { identity: (now, fastrand::u64(..)), number, made_at: now }
    }

    /// The version after one more change, made `now`. With a time of 0 it is the earliest there can be.
    pub(super) fn next(self, now: Micros) -> Self {
        let made_at = now.max(self.made_at + Micros::new(1));
        Self { number: self.number.saturating_add(1), made_at, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    /// It follows a batch of a released daemon, or one that is not the last of its change.
    Plain,
    /// It ends a change.
    Version(Version),
    /// While this ends the list, all from the place `start` on is still being written, and is not read.
    Unfinished { start: usize, written_at: Micros },
}

impl Mark {
    /// The bytes differ each time, so that a daemon can tell by a mark that its place is still there.
    pub(super) fn encode(self) -> Vec<u8> {
        let mut bytes = [&[FORMAT][..], &fastrand::u64(..).to_le_bytes()].concat();
        // Plain data written to a `Vec` cannot fail.
        _ = match self {
            Self::Plain => return bytes,
            Self::Version(version) => postcard::to_io(&(VERSION, version), &mut bytes),
            Self::Unfinished { start, written_at } => {
                postcard::to_io(&(UNFINISHED, start as f64, written_at), &mut bytes)
            }
        };
        bytes
    }

    /// A kind that a later release adds reads as plain.
    pub(super) fn decode(bytes: &[u8]) -> Self {
        let mark = match bytes.get(9..).and_then(<[u8]>::split_first) {
            Some((&VERSION, fields)) => postcard::from_bytes(fields).map(Self::Version),
            Some((&UNFINISHED, fields)) => {
                postcard::from_bytes(fields).map(|(start, written_at): (f64, _)| Self::Unfinished {
                    start: start as usize,
                    written_at,
                })
            }
            _ => return Self::Plain,
        };
        mark.unwrap_or(Self::Plain)
    }

    pub(super) fn version(self) -> Option<Version> {
        if let Self::Version(version) = self { Some(version) } else { None }
    }
}
