//! The container that every state file uses: a header, then frames.
//!
//! The header holds the length and checksum of all the frames, and is written after they are on
//! disk. So a crash leaves bytes past that length, which were never acknowledged and are ignored,
//! while a file that is too short has been damaged.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use tempfile::TempPath;

use super::stamp::Stamp;

pub(crate) const FORMAT: u8 = 3;
const MAGIC: &[u8; 8] = b"limiterd";
/// The version, the magic, the frames' length and checksum, and a checksum of all that.
const HEADER: usize = 1 + 8 + 8 + 4 + 4;
/// What a file's name ends in until it is whole.
pub(super) const UNFINISHED: &str = "unfinished";

pub(crate) struct StateFile {
    file: File,
    header: Header,
    /// Set while the header on disk may take in a frame that was not acknowledged.
    is_header_unsure: bool,
    pub(super) stamp: Stamp,
}

#[derive(Clone, Copy)]
struct Header {
    format: u8,
    /// The bytes of all the frames together.
    length: u64,
    checksum: u32,
}

/// A new file under a name of its own. It is removed if it is dropped, which gives its disk space back.
pub(crate) struct DraftFile {
    file: File,
    header: Header,
    own_path: TempPath,
    path: PathBuf,
}

impl DraftFile {
    /// An empty one, that is to take the place of `path`.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let own_path = TempPath::try_from_path(path.with_added_extension(UNFINISHED))?;
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&own_path)?;
        Ok(Self {
            file,
            header: Header { format: FORMAT, length: 0, checksum: 0 },
            own_path,
            path: path.into(),
        })
    }

    /// A whole one, of one `frame`.
    pub(crate) fn with_frame(path: &Path, frame: &[u8]) -> io::Result<Self> {
        let mut draft = Self::new(path)?;
        draft.add(frame).and_then(|()| draft.sync())
    }

    pub(crate) fn add(&mut self, frame: &[u8]) -> io::Result<()> {
        write_frame(&self.file, self.header, frame).map(|header| self.header = header)
    }

    /// Makes it whole and durable.
    pub(crate) fn sync(self) -> io::Result<Self> {
        write_header(&self.file, self.header).map(|()| self)
    }

    /// Puts it in its place, atomically. It must have been synced.
    pub(crate) fn persist(self) -> io::Result<StateFile> {
        let Self { file, header, own_path, path } = self;
        own_path.persist(&path)?;
        sync_name(&path)?;
        Ok(StateFile { stamp: Stamp::of(&path, &file)?, file, header, is_header_unsure: false })
    }
}

impl StateFile {
    /// Puts a file with one `frame` at `path`, durably and atomically.
    pub(super) fn create(path: &Path, frame: &[u8]) -> io::Result<Self> {
        DraftFile::with_frame(path, frame)?.persist()
    }

    /// Checks the whole file, and then shows each frame. A file that is not there has none. An error
    /// tells the operator what to do about it, and what `contents` are at stake.
    pub(crate) fn read(
        path: &Path,
        contents: &str,
        show: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<Self>> {
        Self::try_read(path, show).map_err(|cause| cannot_load(path, contents, &cause))
    }

    /// The same, with only the cause in its error.
    pub(super) fn try_read(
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
        Ok(Some(Self { stamp: Stamp::of(path, &file)?, file, header, is_header_unsure: false }))
    }

    /// The format of the file at `path`, if it has a header.
    pub(crate) fn format_of(path: &Path) -> Option<u8> {
        let mut start = [0; 1 + MAGIC.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).ok()?;
        start.ends_with(MAGIC).then_some(start[0])
    }

    /// Adds a frame, durably and atomically. It fails if the file is not, or is no longer, the one at its path.
    pub(super) fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        self.stamp.check()?;
        let appended = self.try_append(frame);
        if appended.is_err() && self.undo().is_ok() {
            self.is_header_unsure = false;
        }
        self.stamp.renew(&self.file)?;
        appended.and_then(|()| self.stamp.check())
    }

    fn try_append(&mut self, frame: &[u8]) -> io::Result<()> {
        if self.is_header_unsure {
            self.undo()?;
        }
        let header = write_frame(&self.file, self.header, frame)?;
        self.file.sync_data()?;
        self.is_header_unsure = true;
        write_header(&self.file, header)?;
        (self.header, self.is_header_unsure) = (header, false);
        Ok(())
    }

    /// Takes back what a failed append has written.
    fn undo(&self) -> io::Result<()> {
        if self.is_header_unsure {
            write_header(&self.file, self.header)?;
        }
        self.file.set_len(HEADER as u64 + self.header.length)
    }
}

pub(super) fn cannot_load(path: &Path, contents: &str, cause: &anyhow::Error) -> anyhow::Error {
    anyhow!(
        "cannot load {}: {cause:#}. It was left as it is: put a good copy in its place, run the \
         limiterd that wrote it, or move it away to start without {contents}",
        path.display()
    )
}

/// Makes it durable that `path` was made, renamed or removed.
fn sync_name(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
}

/// Returns the header that takes the frame in.
fn write_frame(
    file: &File,
    Header { format, mut length, checksum }: Header,
    frame: &[u8],
) -> io::Result<Header> {
    let mut checksum = crc32fast::Hasher::new_with_initial(checksum);
    for part in [&(frame.len() as u64).to_le_bytes()[..], frame] {
        file.write_all_at(part, HEADER as u64 + length)?;
        checksum.update(part);
        length += part.len() as u64;
    }
    Ok(Header { format, length, checksum: checksum.finalize() })
}

/// The header lies within one sector, which a disk writes whole or not at all.
fn write_header(file: &File, header: Header) -> io::Result<()> {
    file.write_all_at(&header.encode(), 0)?;
    file.sync_data()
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
    if format > FORMAT && found[1..].starts_with(MAGIC) {
        bail!(
            "it has format {format}, which a newer limiterd wrote; this one reads up to {FORMAT}"
        );
    }
    let length = u64::from_le_bytes(found[9..17].try_into()?);
    let checksum = u32::from_le_bytes(found[17..21].try_into()?);
    let header = Header { format: format.max(1), length, checksum };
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
