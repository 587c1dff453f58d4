//! The value of a Redis key that holds usage or a request id, in format 1.
//!
//! | bytes | |
//! |---|---|
//! | 1 | the format |
//! | 8 | a token, which is random and new with each write |
//! | 8 | when the key counts as new, as a double of microseconds |
//! | 16 | the ticket of a daemon that has claimed the next turn, and when that claim ends; or zeros |
//! | the rest | the [`Usage`](crate::step::Usage), or the id's [`Receipt`](crate::step::Receipt) |

use std::sync::Arc;

use crate::strategy::Micros;

const FORMAT: u8 = 1;
const HEADER: usize = 33;

pub(in crate::store::redis) type Token = [u8; 8];

/// What a Redis key holds, readable or not.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::store::redis) struct Stored(pub(in crate::store::redis) Arc<[u8]>);

pub(in crate::store::redis) struct Contents<'a> {
    pub(in crate::store::redis) token: Token,
    pub(in crate::store::redis) forget_at: Micros,
    pub(in crate::store::redis) usage: &'a [u8],
}

impl Stored {
    pub(in crate::store::redis) fn new(Contents { token, forget_at, usage }: Contents) -> Self {
        let (forget_at, no_claim) = (forget_at.get() as f64, [0; 16]);
        Self([&[FORMAT][..], &token, &forget_at.to_le_bytes(), &no_claim, usage].concat().into())
    }

    pub(in crate::store::redis) fn contents(&self) -> Option<Contents<'_>> {
        let (rest, usage) = (self.0.strip_prefix(&[FORMAT])?, self.0.get(HEADER..)?);
        let (token, rest) = rest.split_first_chunk()?;
        let forget_at = Micros::new(f64::from_le_bytes(*rest.first_chunk()?) as u64);
        Some(Contents { token: *token, forget_at, usage })
    }
}
