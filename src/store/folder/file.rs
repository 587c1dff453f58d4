//! The container that both state files use: a header, then frames.
//!
//! The header holds the length and checksum of all the frames, and is written after they are on
//! disk. So a crash leaves bytes past that length, which were never acknowledged and are ignored,
//! while a file that is too short has been damaged.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};

/// The first release reads only format 1, so a file has that until it holds something newer.
const FIRST_FORMAT: u8 = 1;
const LATEST_FORMAT: u8 = 2;
const MAGIC: &[u8; 8] = b"limiterd";
/// The version, the magic, the frames' length and checksum, and a checksum of all that.
const HEADER: usize = 1 + 8 + 8 + 4 + 4;

pub(super) struct StateFile {
    file: File,
    header: Header,
}

#[derive(Clone, Copy)]
struct Header {
    format: u8,
    /// Of all the frames.
    length: u64,
    checksum: u32,
}

/// Some records, end to end.
#[derive(Default)]
pub(super) struct Frame {
    pub(super) bytes: Vec<u8>,
    /// Whether any of them is one that format 1 does not have.
    pub(super) is_newer: bool,
}

/// A file that is being written beside the one that it will replace.
pub(super) struct Draft {
    file: StateFile,
    scratch: Scratch,
    target: PathBuf,
}

/// Removed when dropped, so that a failed write gives its disk space back.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

impl Draft {
    pub(super) fn new(target: &Path) -> io::Result<Self> {
        let scratch = Scratch(target.with_extension("new"));
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(true).mode(0o600).open(&scratch.0)?;
        Ok(Self {
            file: StateFile {
                file,
                header: Header { format: FIRST_FORMAT, length: 0, checksum: 0 },
            },
            scratch,
            target: target.into(),
        })
    }

    pub(super) fn add(&mut self, frame: &Frame) -> io::Result<()> {
        self.file.header = self.file.write_frame(frame)?;
        Ok(())
    }

    pub(super) fn finish(self) -> io::Result<StateFile> {
        self.file.write_header(self.file.header)?;
        fs::rename(&self.scratch.0, &self.target)?;
        File::open(self.target.parent().unwrap_or(Path::new(".")))?.sync_all()?;
        Ok(self.file)
    }
}

impl StateFile {
    /// Checks the whole file, and then shows each frame. A file that is not there has none.
    pub(super) fn read(
        path: &Path,
        mut show: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<Self>> {
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let header = verify(&file)?;
        (&file).seek(SeekFrom::Start(HEADER as u64))?;
        let mut frames = BufReader::new((&file).take(header.length));
        let (mut size, mut frame) = ([0; 8], Vec::new());
        while !frames.fill_buf()?.is_empty() {
            frames.read_exact(&mut size)?;
            frame.clear();
            (&mut frames).take(u64::from_le_bytes(size)).read_to_end(&mut frame)?;
            show(&frame)?;
        }
        Ok(Some(Self { file, header }))
    }

    /// Adds a frame, durably and atomically.
    pub(super) fn append(&mut self, frame: &Frame) -> io::Result<()> {
        let header = self.write_frame(frame)?;
        self.file.sync_data()?;
        // The header lies within one sector, which a disk writes whole or not at all.
        if let Err(error) = self.write_header(header) {
            _ = self.write_header(self.header);
            return Err(error);
        }
        self.header = header;
        Ok(())
    }

    /// Returns the header that takes the frame in.
    fn write_frame(&self, Frame { bytes, is_newer }: &Frame) -> io::Result<Header> {
        let Header { format, mut length, checksum } = self.header;
        let mut checksum = crc32fast::Hasher::new_with_initial(checksum);
        for part in [&(bytes.len() as u64).to_le_bytes()[..], bytes] {
            self.file.write_all_at(part, HEADER as u64 + length)?;
            checksum.update(part);
            length += part.len() as u64;
        }
        let format = if *is_newer { LATEST_FORMAT } else { format };
        Ok(Header { format, length, checksum: checksum.finalize() })
    }

    fn write_header(&self, header: Header) -> io::Result<()> {
        self.file.write_all_at(&header.encode(), 0)?;
        self.file.sync_data()
    }
}

impl Header {
    fn encode(self) -> Vec<u8> {
        let Self { format, length, checksum } = self;
        let mut bytes =
            [&[format][..], MAGIC, &length.to_le_bytes(), &checksum.to_le_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }
}

fn verify(mut file: &File) -> anyhow::Result<Header> {
    let mut found = [0; HEADER];
    ensure!(file.metadata()?.len() >= HEADER as u64, "it is damaged: its header is cut short");
    file.read_exact(&mut found)?;
    let format = found[0];
    if format > LATEST_FORMAT && found[1..].starts_with(MAGIC) {
        bail!(
            "it has format {format}, which a newer limiterd wrote; this one reads up to {LATEST_FORMAT}"
        );
    }
    let length = u64::from_le_bytes(found[9..17].try_into()?);
    let checksum = u32::from_le_bytes(found[17..21].try_into()?);
    let header = Header { format: format.max(FIRST_FORMAT), length, checksum };
    ensure!(found[..] == header.encode(), "it is damaged: its header is wrong");

    let (mut frames, mut actual) = (BufReader::new(file.take(length)), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = frames.fill_buf()? {
        actual.update(bytes);
        let count = bytes.len();
        frames.consume(count);
    }
    ensure!(frames.get_ref().limit() == 0, "it is damaged: it is cut short");
    ensure!(actual.finalize() == checksum, "it is damaged: its checksum is wrong");
    Ok(header)
}
