//! The bytes of a backup: a header, and then frames of a kind, a length, the contents and a checksum.
//!
//! Each checksum covers all that comes before it, and the last frame only marks the end. So a frame can be
//! trusted as soon as it has arrived, and any that is missing or out of order shows.

use bytes::{Buf, Bytes, BytesMut};
use limiter_core::Error;

pub(super) const FORMAT: u8 = 2;
const MAGIC: &[u8] = b"limiterd backup\n";
/// A frame holds at least one key whole, and a sliding log can be long.
const MAX_FRAME_BYTES: usize = 256 << 20;

/// Frames come in this order. It is stored by position.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum FrameKind {
    Policies,
    Usage,
    End,
}

#[derive(Default)]
pub(super) struct FrameWriter {
    /// The checksum of the file so far, once the header has been written.
    checksum: Option<crc32fast::Hasher>,
}

impl FrameWriter {
    /// The backup's next bytes.
    pub(super) fn frame(&mut self, kind: FrameKind, contents: &[u8]) -> Vec<u8> {
        let header = if self.checksum.is_none() { [&[FORMAT], MAGIC].concat() } else { Vec::new() };
        let length = (contents.len() as u32).to_le_bytes();
        let mut bytes = [&header[..], &[kind as u8], &length, contents].concat();
        let checksum = self.checksum.get_or_insert_default();
        checksum.update(&bytes);
        bytes.extend(checksum.clone().finalize().to_le_bytes());
        bytes
    }
}

#[derive(Default)]
pub(super) struct FrameReader {
    unread: BytesMut,
    checksum: crc32fast::Hasher,
    /// The kind of the last frame, once the header has been read.
    kind: Option<FrameKind>,
    /// The format in the header, or 0 until that is read. Every format so far has the same frames.
    pub(super) format: u8,
}

impl FrameReader {
    pub(super) fn add(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// The next frame, if it has all arrived.
    pub(super) fn next(&mut self) -> Result<Option<(FrameKind, Bytes)>, Error> {
        if self.kind.is_none() {
            self.take_header()?;
        }
        let last = match self.kind {
            Some(FrameKind::End) if !self.unread.is_empty() => {
                return Err(damaged("it goes on past its end"));
            }
            Some(kind) => kind,
            None => return Ok(None),
        };
        let Some(&[kind, a, b, c, d]) = self.unread.first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        let kind =
            [FrameKind::Policies, FrameKind::Usage, FrameKind::End].get(usize::from(kind)).copied();
        let kind = kind.filter(|kind| *kind >= last && length <= MAX_FRAME_BYTES);
        let kind = kind.ok_or_else(|| damaged("a frame makes no sense"))?;
        if self.unread.len() < 5 + length + 4 {
            return Ok(None);
        }
        let frame = self.unread.split_to(5 + length).freeze();
        self.checksum.update(&frame);
        if self.unread.get_u32_le() != self.checksum.clone().finalize() {
            return Err(damaged("a checksum is wrong"));
        }
        self.kind = Some(kind);
        Ok(Some((kind, frame.slice(5..))))
    }

    /// No more bytes will come.
    pub(super) fn finish(&self) -> Result<(), Error> {
        match self.kind {
            Some(FrameKind::End) => Ok(()),
            None if self.unread.is_empty() => Err(Error::invalid("the backup", "is empty")),
            _ => Err(damaged("it is cut short")),
        }
    }

    /// Checks the header and removes it from the buffer, once all of it has arrived.
    fn take_header(&mut self) -> Result<(), Error> {
        let problem = match self.unread.split_first() {
            Some((_, rest)) if rest.iter().zip(MAGIC).any(|(found, wanted)| found != wanted) => {
                "does not start as a limiterd backup does".into()
            }
            Some((&format, rest)) if rest.len() >= MAGIC.len() => match format {
                1..=FORMAT => {
                    self.format = format;
                    self.checksum.update(&self.unread.split_to(1 + MAGIC.len()));
                    self.kind = Some(FrameKind::Policies);
                    return Ok(());
                }
                _ => format!("has format {format}, and this limiterd reads up to {FORMAT}"),
            },
            _ => return Ok(()),
        };
        Err(Error::invalid("the backup", problem))
    }
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid("the backup", format!("is damaged: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8], step: usize) -> Result<Vec<Bytes>, Error> {
        let (mut reader, mut frames) = (FrameReader::default(), Vec::new());
        for piece in bytes.chunks(step) {
            reader.add(piece);
            while let Some((_, contents)) = reader.next()? {
                frames.push(contents);
            }
        }
        reader.finish().map(|()| frames)
    }

    #[test]
    fn it_reads_in_any_pieces_and_any_damage_shows() {
        let (mut writer, contents) = (FrameWriter::default(), ["policies", "one", "two", ""]);
        let kinds = [FrameKind::Policies, FrameKind::Usage, FrameKind::Usage, FrameKind::End]
            .into_iter()
            .zip(contents);
        let frames: Vec<_> = kinds.map(|(kind, it)| writer.frame(kind, it.as_bytes())).collect();
        let good = frames.concat();
        for at in 0..good.len() {
            assert_eq!(read(&good, at + 1).unwrap(), contents);
            assert!(read(&good[..at], 7).is_err());
            for bit in 0..8 {
                let mut flipped = good.clone();
                flipped[at] ^= 1 << bit;
                assert!(read(&flipped, 7).is_err(), "bit {bit} of byte {at}");
            }
        }
        for order in [&[0, 2, 1, 3][..], &[0, 1, 3], &[0, 1, 1, 2, 3], &[0, 1, 2, 3, 3]] {
            let bytes: Vec<_> = order.iter().flat_map(|at| frames[*at].clone()).collect();
            assert!(read(&bytes, 1).is_err(), "{order:?}");
        }
    }
}
