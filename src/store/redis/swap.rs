//! The daemon's side of `swap.lua`: the stored value, and one exchange with the store.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, Value};

use super::link::{Down, Link, Script};
use crate::strategy::Micros;

const FORMAT: u8 = 1;
const HEADER: usize = 33;

static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("swap.lua")));

/// What a Redis key holds, readable or not.
#[derive(Clone)]
pub(super) struct Stored(Bytes);

pub(super) struct Contents<'a> {
    /// Random, and new with each write.
    pub(super) token: [u8; 8],
    pub(super) forget_at: Micros,
    pub(super) usage: &'a [u8],
}

impl Stored {
    pub(super) fn new(forget_at: Micros, usage: &[u8]) -> Self {
        let (token, forget_at) = (fastrand::u64(..), forget_at.get() as f64);
        let no_claim = [0; 16];
        Self(
            [&[FORMAT][..], &token.to_le_bytes(), &forget_at.to_le_bytes(), &no_claim, usage]
                .concat()
                .into(),
        )
    }

    pub(super) fn contents(&self) -> Option<Contents<'_>> {
        let (rest, usage) = (self.0.strip_prefix(&[FORMAT])?, self.0.get(HEADER..)?);
        let (token, rest) = rest.split_first_chunk()?;
        let forget_at = Micros::new(f64::from_le_bytes(*rest.first_chunk()?) as u64);
        Some(Contents { token: *token, forget_at, usage })
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

/// One key's part in an exchange.
pub(super) struct Swap {
    pub(super) name: Arc<str>,
    pub(super) expected: Expected,
    pub(super) write: Write,
}

#[derive(Clone, Copy)]
pub(super) enum Expected {
    New,
    Token([u8; 8]),
    Anything,
}

pub(super) enum Write {
    /// The answers changed nothing, but they stand only if the key is as expected.
    Nothing,
    Put {
        value: Stored,
        lifetime: Duration,
    },
    Delete,
}

/// What a key of a group that lost turned out to hold.
pub(super) enum Found {
    AsExpected,
    Absent,
    Other(Stored),
}

/// Sends `groups`, each with its ticket. Returns `None` for each that was written.
pub(super) async fn exchange(
    link: &Link,
    decided_at: Micros,
    groups: &[(Micros, &[Swap])],
) -> Result<Vec<Option<Vec<Found>>>, Down> {
    let keys: Vec<&str> = groups.iter().flat_map(|(_, swaps)| *swaps).map(|it| &*it.name).collect();
    let add_arguments = |command: &mut Cmd| {
        // A claimant is back within one round trip, or else has given up.
        command.arg(decided_at.get()).arg(Micros::from(link.timeout).get());
        let mut heading = Vec::new();
        for (ticket, swaps) in groups {
            for Swap { expected, write, .. } in *swaps {
                heading.clear();
                heading.extend((ticket.get() as f64).to_le_bytes());
                heading.extend((swaps.len() as u16).to_le_bytes());
                heading.extend(match expected {
                    Expected::New => &[][..],
                    Expected::Token(token) => token,
                    Expected::Anything => b"*",
                });
                command.arg(&heading[..]);
                match write {
                    Write::Nothing => command.arg("").arg(0),
                    Write::Delete => command.arg("").arg(-1),
                    Write::Put { value, lifetime } => {
                        command.arg(&value.0[..]).arg(lifetime.as_millis() as u64)
                    }
                };
            }
        }
    };
    let lost: Vec<Value> = link.run(&SWAP, &keys, add_arguments, link.timeout).await?;
    let lost: Result<Vec<(usize, Vec<Value>)>, _> =
        lost.into_iter().map(redis::from_redis_value).collect();
    let (mut lost, mut place) = (lost.map_err(|_| Down)?.into_iter().peekable(), 0);
    let verdicts = groups.iter().map(|(_, swaps)| {
        let values = lost.next_if(|(first, _)| *first == place);
        place += swaps.len();
        values.map(|(_, values)| values.into_iter().map(found).collect())
    });
    Ok(verdicts.collect())
}

fn found(value: Value) -> Found {
    match value {
        Value::BulkString(bytes) => Found::Other(Stored(bytes.into())),
        Value::Int(1) => Found::AsExpected,
        _ => Found::Absent,
    }
}
