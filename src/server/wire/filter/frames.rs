//! Finds the header blocks among a client's HTTP/2 frames (RFC 9113). All else passes unchanged.

use std::mem;

use super::fields::{Malformed, Table};

const PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
/// The protocol's default, which the daemon keeps.
const MAX_FRAME_BYTES: usize = 16 << 10;
/// A block is held until it is whole. `h2` too closes a connection at about these sizes.
const MAX_BLOCK_BYTES: usize = 64 << 10;
const MAX_BLOCK_FRAMES: usize = 8;

pub(super) const HEADERS: u8 = 0x1;
pub(super) const CONTINUATION: u8 = 0x9;

pub(super) const END_STREAM: u8 = 0x1;
pub(super) const END_HEADERS: u8 = 0x4;
pub(super) const PADDED: u8 = 0x8;
pub(super) const PRIORITY: u8 = 0x20;

pub(super) struct Filter {
    table: Table,
    /// How many of the next bytes need no look.
    passing: usize,
    passed_frames: usize,
    /// The start of a frame's head or of a header block, whose rest has not come yet.
    unfinished: Vec<u8>,
    /// Room for one block, before and after it is stripped.
    block: Vec<u8>,
    stripped: Vec<u8>,
    has_failed: bool,
}

impl Filter {
    pub(super) fn new() -> Self {
        Self {
            table: Table::default(),
            passing: PREFACE_BYTES,
            passed_frames: 0,
            unfinished: Vec::new(),
            block: Vec::new(),
            stripped: Vec::new(),
            has_failed: false,
        }
    }

    /// Takes the client's next bytes, cut anywhere, and appends what `h2` may now read to `out`.
    /// Returns how many frames began in them, not counting those of header blocks.
    pub(super) fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> usize {
        if self.has_failed {
            return 0;
        }
        let mut input = mem::take(&mut self.unfinished);
        input.extend_from_slice(bytes);
        match self.filter(&input, out) {
            Ok(left) => {
                input.drain(..input.len() - left);
                self.unfinished = input;
            }
            Err(Malformed) => {
                self.has_failed = true;
                // A frame that continues nothing, so that `h2` tells the client of a protocol error.
                Head { length: 0, kind: CONTINUATION, flags: END_HEADERS, stream: 0 }.put(out);
            }
        }
        mem::take(&mut self.passed_frames)
    }

    /// Returns how many bytes at the end must wait for more.
    fn filter(&mut self, mut input: &[u8], out: &mut Vec<u8>) -> Result<usize, Malformed> {
        loop {
            let (passed, rest) = input.split_at(self.passing.min(input.len()));
            out.extend_from_slice(passed);
            (input, self.passing) = (rest, self.passing - passed.len());
            let Some(head) = Head::peek(input) else { return Ok(input.len()) };
            // `h2` refuses an oversized frame by its head.
            if head.kind != HEADERS || head.length > MAX_FRAME_BYTES {
                self.passing = HEAD_BYTES + head.length;
                self.passed_frames += 1;
                continue;
            }
            let Some(rest) = self.gather_block(head.stream, input)? else { return Ok(input.len()) };
            input = rest;
            self.stripped.clear();
            self.table.strip(&self.block, &mut self.stripped)?;
            put_block(head, &self.stripped, out);
        }
    }

    /// Joins the block that `input` starts with, if all of it is there, and returns what follows it.
    fn gather_block<'a>(
        &mut self,
        stream: u32,
        mut input: &'a [u8],
    ) -> Result<Option<&'a [u8]>, Malformed> {
        let (mut kind, mut bytes) = (HEADERS, 0);
        self.block.clear();
        for _ in 0..MAX_BLOCK_FRAMES {
            let Some(head) = Head::peek(input) else { return Ok(None) };
            bytes += head.length;
            let fits = head.length <= MAX_FRAME_BYTES && bytes <= MAX_BLOCK_BYTES;
            if (head.kind, head.stream) != (kind, stream) || !fits {
                return Err(Malformed);
            }
            let Some(frame) = input.split_off(..HEAD_BYTES + head.length) else { return Ok(None) };
            self.block.extend_from_slice(head.fragment(&frame[HEAD_BYTES..]).ok_or(Malformed)?);
            if head.flags & END_HEADERS != 0 {
                return Ok(Some(input));
            }
            kind = CONTINUATION;
        }
        Err(Malformed)
    }
}

/// Writes a block in as few frames as it fits, without the padding and priority that it came with.
fn put_block(original: Head, mut block: &[u8], out: &mut Vec<u8>) {
    let mut head = Head { flags: original.flags & END_STREAM, ..original };
    while let Some((fragment, rest @ [_, ..])) = block.split_at_checked(MAX_FRAME_BYTES) {
        Head { length: fragment.len(), ..head }.put(out);
        out.extend_from_slice(fragment);
        (block, head) = (rest, Head { kind: CONTINUATION, flags: 0, ..head });
    }
    Head { length: block.len(), flags: head.flags | END_HEADERS, ..head }.put(out);
    out.extend_from_slice(block);
}

/// The first nine bytes of a frame.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) length: usize,
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) stream: u32,
}

impl Head {
    pub(super) fn peek(input: &[u8]) -> Option<Self> {
        let [high, middle, low, kind, flags, stream @ ..] = *input.first_chunk::<HEAD_BYTES>()?;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        // The top bit is reserved.
        Some(Self { length, kind, flags, stream: u32::from_be_bytes(stream) & u32::MAX >> 1 })
    }

    pub(super) fn put(self, out: &mut Vec<u8>) {
        let [.., high, middle, low] = self.length.to_be_bytes();
        out.extend([high, middle, low, self.kind, self.flags]);
        out.extend(self.stream.to_be_bytes());
    }

    /// The part of this frame's payload that belongs to the header block.
    fn fragment(self, mut payload: &[u8]) -> Option<&[u8]> {
        if self.kind == HEADERS && self.flags & PADDED != 0 {
            let padding = usize::from(*payload.split_off_first()?);
            payload = &payload[..payload.len().checked_sub(padding)?];
        }
        if self.kind == HEADERS && self.flags & PRIORITY != 0 {
            payload = payload.get(5..)?;
        }
        Some(payload)
    }
}
