//! A message whose rarely used fields are boxed, for the daemon and for the client.
//!
//! The compiler moves a value of up to 128 bytes in line, and calls `memcpy` for a larger one. A streamed
//! message is moved so often that the calls would add a tenth to each decision.

use std::ops::{Deref, DerefMut};

use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

/// `RARE_FIELDS` has a bit for the number of each field of `Rare`. Those of `Usual` are reached directly.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Split<Usual, Rare, const RARE_FIELDS: u32> {
    pub usual: Usual,
    pub rare: Option<Box<Rare>>,
}

impl<Usual: Message, Rare: Message + Default, const RARE_FIELDS: u32> Message
    for Split<Usual, Rare, RARE_FIELDS>
{
    #[inline]
    fn encode_raw(&self, buf: &mut impl BufMut) {
        self.usual.encode_raw(buf);
        self.rare.iter().for_each(|rare| rare.encode_raw(buf));
    }

    #[inline]
    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        ctx: DecodeContext,
    ) -> Result<(), DecodeError> {
        match RARE_FIELDS.unbounded_shr(number) & 1 {
            0 => self.usual.merge_field(number, wire_type, buf, ctx),
            _ => self.rare.get_or_insert_default().merge_field(number, wire_type, buf, ctx),
        }
    }

    #[inline]
    fn encoded_len(&self) -> usize {
        self.usual.encoded_len() + self.rare.as_ref().map_or(0, |rare| rare.encoded_len())
    }

    /// A slice is read far quicker than any other buffer.
    #[inline]
    fn decode(mut buf: impl Buf) -> Result<Self, DecodeError>
    where
        Self: Default,
    {
        let (mut message, length) = (Self::default(), buf.remaining());
        if buf.chunk().len() < length {
            return message.merge(&*buf.copy_to_bytes(length)).map(|()| message);
        }
        message.merge(buf.chunk())?;
        buf.advance(length);
        Ok(message)
    }

    fn clear(&mut self) {
        self.usual.clear();
        self.rare = None;
    }
}

impl<Usual, Rare, const RARE_FIELDS: u32> Deref for Split<Usual, Rare, RARE_FIELDS> {
    type Target = Usual;

    fn deref(&self) -> &Usual {
        &self.usual
    }
}

impl<Usual, Rare, const RARE_FIELDS: u32> DerefMut for Split<Usual, Rare, RARE_FIELDS> {
    fn deref_mut(&mut self) -> &mut Usual {
        &mut self.usual
    }
}

// `generate.rs` has the list of rare fields, for when these no longer hold.
const _: () = assert!(size_of::<super::proto::AllowRequest>() <= 128);
const _: () = assert!(size_of::<super::proto::AllowResponse>() <= 128);
