//! Leaves the unread headers out of a block of HPACK fields (RFC 7541), without decoding any text.
//!
//! A field can be a reference to an earlier one, by its place in a table that both ends keep, newest
//! first. `h2`'s table lacks the fields that it never saw, so references past one must be lowered.
//! Sizes do not matter: the table with fewer entries evicts later, so it has all that the client can
//! refer to.

/// The authority, and what every gRPC client sends with every call. Each name is given as plain text
/// and in Huffman coding, which has only one form of it.
const UNREAD: [(&[u8], &[u8]); 3] = [
    (b":authority", b"\xb8\x3b\x53\x39\xec\x32\x7d\x7f"),
    (b"user-agent", b"\xb5\x05\xb1\x61\xcc\x5a\x93"),
    (b"te", b"\x49\x7f"),
];
/// The places of the first two in the static table, which lacks `te`.
const UNREAD_INDEXES: [u32; 2] = [1, 58];
/// The index of the newest entry in the dynamic table.
const NEWEST: u32 = 62;

/// The client broke the protocol, or sent more headers than are accepted.
pub(super) struct Malformed;

/// The client's dynamic table.
#[derive(Default)]
pub(super) struct Table {
    /// A bit for each entry that is unread, the newest lowest. 4,096 bytes hold at most 128 entries.
    unread: u128,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Reference,
    /// A literal that also becomes the table's newest entry.
    Insertion,
    Resize,
    Literal,
}

impl Table {
    /// Appends all of `block` but its unread fields to `out`. That is never longer than the block.
    pub(super) fn strip(&mut self, mut block: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        while let Some(&first) = block.first() {
            let (kind, mask) = match first {
                0x80.. => (Kind::Reference, 0x7f),
                0x40.. => (Kind::Insertion, 0x3f),
                0x20.. => (Kind::Resize, 0x1f),
                _ => (Kind::Literal, 0x0f),
            };
            let number = take_integer(&mut block, mask)?;
            let after_number = block;
            // The number to pass on, unless the field is unread.
            let kept = match (kind, number) {
                (Kind::Resize, size) => Some(size),
                (Kind::Insertion | Kind::Literal, 0) => {
                    (!take_string(&mut block)?.is_unread_name()).then_some(0)
                }
                (_, index) => self.lower(index)?,
            };
            if matches!(kind, Kind::Insertion | Kind::Literal) {
                take_string(&mut block)?;
            }
            if kind == Kind::Insertion {
                self.unread = self.unread << 1 | u128::from(kept.is_none());
            }
            if let Some(number) = kept {
                put_integer(out, first & !mask, mask, number);
                out.extend_from_slice(&after_number[..after_number.len() - block.len()]);
            }
        }
        Ok(())
    }

    /// The index that `h2` knows an entry by, or `None` for one that is unread.
    fn lower(&self, index: u32) -> Result<Option<u32>, Malformed> {
        let Some(age) = index.checked_sub(NEWEST) else {
            return Ok(Some(index).filter(|_| !UNREAD_INDEXES.contains(&index)));
        };
        let bit = 1_u128.checked_shl(age).ok_or(Malformed)?;
        let newer = (self.unread & (bit - 1)).count_ones();
        Ok(Some(index - newer).filter(|_| self.unread & bit == 0))
    }
}

enum Text<'a> {
    Plain(&'a [u8]),
    Huffman(&'a [u8]),
}

impl Text<'_> {
    fn is_unread_name(&self) -> bool {
        UNREAD.into_iter().any(|(plain, huffman)| match *self {
            Self::Plain(text) => text == plain,
            Self::Huffman(text) => text == huffman,
        })
    }
}

fn take_string<'a>(block: &mut &'a [u8]) -> Result<Text<'a>, Malformed> {
    let is_huffman = block.first().is_some_and(|first| first & 0x80 != 0);
    let length = take_integer(block, 0x7f)?;
    let text = block.split_off(..length as usize).ok_or(Malformed)?;
    Ok(if is_huffman { Text::Huffman(text) } else { Text::Plain(text) })
}

/// An integer starts in the bits of `mask`. If it fills them, the rest follows at seven bits a byte.
fn take_integer(block: &mut &[u8], mask: u8) -> Result<u32, Malformed> {
    let mut number = u32::from(block.split_off_first().ok_or(Malformed)? & mask);
    if number < u32::from(mask) {
        return Ok(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = block.split_off_first().ok_or(Malformed)?;
        number += u32::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err(Malformed)
}

pub(super) fn put_integer(out: &mut Vec<u8>, flags: u8, mask: u8, number: u32) {
    let Some(mut rest) = number.checked_sub(mask.into()) else {
        return out.push(flags | number as u8);
    };
    out.push(flags | mask);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
