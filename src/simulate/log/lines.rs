//! The lines of a plain or gzipped file, read in a buffer of a fixed size.

use std::io::{Cursor, Read};

use anyhow::bail;
use flate2::read::MultiGzDecoder;
use memchr::memchr2;

use super::Unreadable;

pub(super) const MAX_LINE: usize = 64 << 10;
/// Enough to see the longest line and a CRLF.
const LOOK_AHEAD: usize = MAX_LINE + 2;
const BUFFER: usize = 8 * MAX_LINE;

const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The starts of files in which every line would be skipped, for no reason that a person could see.
const FOREIGN: [(&[u8], &str); 6] = [
    (b"\xff\xfe", "UTF-16"),
    (b"\xfe\xff", "UTF-16"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ", "xz"),
    (b"BZh", "bzip2"),
    (b"PK\x03\x04", "zip"),
];

#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    /// The line, which is not blank and has no line break.
    pub(super) text: &'a [u8],
    /// The same and what follows it, as far as a line could reach.
    pub(super) onward: &'a [u8],
}

pub(super) struct Lines {
    /// None once it has ended.
    input: Option<Box<dyn Read>>,
    /// What ended it early, until that is reported.
    fault: Option<std::io::Error>,
    buffer: Vec<u8>,
    /// Where the latest line's text starts in the buffer, and where the next line does.
    latest: usize,
    next: usize,
    number: u64,
}

impl Lines {
    pub(super) fn new(mut bytes: Box<dyn Read>) -> anyhow::Result<Self> {
        let mut start = Vec::new();
        bytes.by_ref().take(8).read_to_end(&mut start)?;
        if let Some((_, kind)) = FOREIGN.iter().find(|(mark, _)| start.starts_with(mark)) {
            bail!("it is {kind}, and a log must be UTF-8, plain or gzipped; convert it in a pipe");
        }
        let (is_gzip, whole) = (start.starts_with(GZIP), Cursor::new(start).chain(bytes));
        let input: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        let buffer = Vec::with_capacity(BUFFER);
        Ok(Self { input: Some(input), fault: None, buffer, latest: 0, next: 0, number: 0 })
    }

    /// The number of the latest line, from 1.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn next(&mut self) -> Option<Result<Line<'_>, Unreadable>> {
        let length = loop {
            self.refill();
            self.number += 1;
            let (start, left) = (self.next, self.buffer.len() - self.next);
            let end = match self.line_end() {
                Some(end) => end,
                None if left > MAX_LINE => return Some(Err(self.drop_long_line())),
                None if left == 0 || self.fault.is_some() => {
                    self.next = self.buffer.len();
                    return self.fault.take().map(|it| Err(Unreadable::Damaged(it.to_string())));
                }
                None => self.buffer.len(),
            };
            self.go_past(end);
            let text = without_debris(&self.buffer[start..end]);
            if !text.trim_ascii().is_empty() {
                self.latest = end - text.len();
                break text.len();
            }
        };
        let onward = self.within_reach(self.latest);
        Some(Ok(Line { text: &onward[..length], onward }))
    }

    /// Leaves out the lines that start within the first `bytes` of the latest one's `onward`.
    pub(super) fn pass_over(&mut self, bytes: usize) {
        while self.next < self.latest + bytes {
            self.number += 1;
            self.go_past(self.line_end().unwrap_or(self.buffer.len()));
        }
    }

    fn within_reach(&self, start: usize) -> &[u8] {
        &self.buffer[start..self.buffer.len().min(start + MAX_LINE + 1)]
    }

    fn line_end(&self) -> Option<usize> {
        memchr2(b'\n', b'\r', self.within_reach(self.next)).map(|length| self.next + length)
    }

    fn go_past(&mut self, line_end: usize) {
        let line_break = if self.buffer[line_end..].starts_with(b"\r\n") { 2 } else { 1 };
        self.next = self.buffer.len().min(line_end + line_break);
    }

    fn drop_long_line(&mut self) -> Unreadable {
        while self.next < self.buffer.len() && self.line_end().is_none() {
            self.next += self.within_reach(self.next).len();
            self.refill();
        }
        self.go_past(self.line_end().unwrap_or(self.next));
        Unreadable::TooLong
    }

    fn refill(&mut self) {
        let is_low = self.buffer.len() - self.next < LOOK_AHEAD;
        let Some(input) = self.input.as_mut().filter(|_| is_low) else { return };
        self.buffer.drain(..std::mem::take(&mut self.next));
        let room = BUFFER - self.buffer.len();
        self.fault = input.take(room as u64).read_to_end(&mut self.buffer).err();
        if self.fault.is_some() || self.buffer.len() < BUFFER {
            self.input = None;
        }
    }
}

/// Joined files can have a byte order mark on any line, and a log that was emptied in place starts with zeros.
fn without_debris(line: &[u8]) -> &[u8] {
    let line = &line[line.iter().take_while(|byte| **byte == 0).count()..];
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_any_length_and_ending_come_back_with_their_numbers() {
        let mut random = fastrand::Rng::with_seed(19);
        let lengths = [1, 200, MAX_LINE - 1, MAX_LINE, MAX_LINE + 1, 2 * MAX_LINE + 1, BUFFER];
        for _ in 0..20 {
            let (mut file, mut expected) = (Vec::new(), Vec::new());
            for number in 1..=30 {
                let length = random.choice(lengths).unwrap();
                file.extend(vec![b'x'; length]);
                let endings = if number < 30 { ["\n", "\r\n", "\r"] } else { ["\n", "\r\n", ""] };
                file.extend(random.choice(endings).unwrap().bytes());
                expected.push(((length <= MAX_LINE).then_some(length), number));
            }
            let mut lines = Lines::new(Box::new(Cursor::new(file))).unwrap();
            let next = || Some((lines.next()?.ok().map(|it| it.text.len()), lines.number()));
            assert_eq!(std::iter::from_fn(next).collect::<Vec<_>>(), expected);
            assert_eq!(lines.buffer.capacity(), BUFFER);
        }
    }
}
