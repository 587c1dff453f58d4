//! The container that every state file uses: a header, and then frames.
//!
//! The header holds the length of all the frames, and is written after they are on disk. So a crash leaves bytes past
//! that length, which were never acknowledged and are ignored, while a file that is too short has been damaged.
//!
//! Each frame has checksums of its own, so damage costs only the frames that it touches.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, bail};
use limiter_core::Micros;
use tempfile::TempPath;

use super::stamp::Stamp;

pub(crate) const FORMAT: u8 = 3;
pub(crate) const MAGIC: &[u8; 8] = b"limiterd";
/// The version, the magic, the frames' length, the time, and a checksum of all that.
const HEADER: usize = 1 + 8 + 8 + 8 + 4;
/// The length of a frame's contents, their checksum, and a checksum of those two and of the frame's place.
const FRAME_HEAD: usize = 4 + 4 + 4;
/// What a file's name ends in until it is whole.
pub(super) const UNFINISHED: &str = "unfinished";

pub(crate) struct StateFile {
    file: File,
    header: Header,
    /// Set while the header on disk may take in a frame that was not acknowledged.
    is_header_unsure: bool,
    pub(super) stamp: Stamp,
}

#[derive(Clone, Copy, Default)]
struct Header {
    /// The bytes of all the frames together.
    length: u64,
    /// The limiter's time at the last write, in a file of usage. Zero stands for none.
    time: Micros,
}

/// A file that has been read.
pub(crate) enum Loaded {
    Missing,
    Whole(Box<StateFile>),
    /// It must not be written to. This many bytes of its frames could not be read.
    Damaged {
        bytes_lost: u64,
    },
}

/// A new file under a name of its own. It is removed if it is dropped, which gives its disk space back.
pub(crate) struct DraftFile {
    file: File,
    header: Header,
    own_path: TempPath,
    path: PathBuf,
}

/// A file whose frames are appended with no sync, so its header cannot say how many there are. Those that are sound count.
pub(super) struct UnsyncedFile {
    pub(super) file: Arc<File>,
    length: u64,
}

impl UnsyncedFile {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file = create(path)?;
        file.write_all_at(&Header::default().encode(), 0)
            .inspect_err(|_| _ = fs::remove_file(path))?;
        Ok(Self { file: file.into(), length: 0 })
    }

    /// If it fails, the next frame takes this one's place.
    pub(super) fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        write_frames(&self.file, self.length, [frame]).map(|length| self.length = length)
    }

    /// As [`StateFile::read`]. A frame that is cut short was never acknowledged, so it is no damage.
    pub(super) fn read(
        path: &Path,
        contents: &str,
        show: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<File> {
        let read = || {
            let (file, bytes) = read_whole(File::open(path)?)?;
            show_frames(bytes.get(HEADER..).unwrap_or_default(), show).map(|_| file)
        };
        read().map_err(|cause| cannot_load(path, contents, &cause))
    }
}

impl DraftFile {
    /// An empty one, that is to take the place of `path`.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let own_path = TempPath::try_from_path(path.with_added_extension(UNFINISHED))?;
        let file = create(&own_path)?;
        Ok(Self { file, header: Header::default(), own_path, path: path.into() })
    }

    /// A whole one, of one `frame` unless that is empty.
    pub(crate) fn with_frame(path: &Path, frame: &[u8]) -> io::Result<Self> {
        let mut draft = Self::new(path)?;
        draft.add(Some(frame).filter(|it| !it.is_empty())).and_then(|()| draft.sync())
    }

    pub(crate) fn add<'a>(&mut self, frames: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
        write_frames(&self.file, self.header.length, frames)
            .map(|length| self.header.length = length)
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

    /// Shows each frame that is sound. An error tells the operator what to do about it, and what `contents` are
    /// at stake.
    pub(crate) fn read(
        path: &Path,
        contents: &str,
        show: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Loaded> {
        Self::try_read(path, show).map_err(|cause| cannot_load(path, contents, &cause))
    }

    /// The same, with only the cause in its error.
    pub(super) fn try_read(
        path: &Path,
        show: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Loaded> {
        let (file, bytes) = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Loaded::Missing),
            opened => read_whole(opened?)?,
        };
        let (header, rest) = (Header::decode(&bytes), bytes.get(HEADER..).unwrap_or_default());
        let length = header.map_or(rest.len() as u64, |it| it.length);
        let frames = rest.get(..length as usize).unwrap_or(rest);
        let bytes_lost = length - frames.len() as u64 + show_frames(frames, show)?;
        Ok(match header.filter(|_| bytes_lost == 0) {
            Some(header) => Loaded::Whole(Box::new(Self {
                stamp: Stamp::of(path, &file)?,
                file,
                header,
                is_header_unsure: false,
            })),
            None => Loaded::Damaged { bytes_lost },
        })
    }

    /// The format of the file at `path`, if it says.
    pub(crate) fn format_of(path: &Path) -> Option<u8> {
        format_in(&start_of(path)?)
    }

    /// The time that the file at `path` was last given.
    pub(super) fn time_of(path: &Path) -> Option<Micros> {
        Header::decode(&start_of(path)?).map(|it| it.time).filter(|it| *it > Micros::ZERO)
    }

    /// Adds `frames` durably and atomically, at this `time`. It fails if the file is not, or is no longer, the one at
    /// its path.
    pub(super) fn append<'a>(
        &mut self,
        frames: impl IntoIterator<Item = &'a [u8]>,
        time: Micros,
    ) -> io::Result<()> {
        self.stamp.check()?;
        let appended = self.try_append(frames, time);
        if appended.is_err() && self.undo().is_ok() {
            self.is_header_unsure = false;
        }
        self.stamp.renew(&self.file)?;
        appended.and_then(|()| self.stamp.check())
    }

    fn try_append<'a>(
        &mut self,
        frames: impl IntoIterator<Item = &'a [u8]>,
        time: Micros,
    ) -> io::Result<()> {
        if self.is_header_unsure {
            self.undo()?;
        }
        let header = Header { length: write_frames(&self.file, self.header.length, frames)?, time };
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

pub(crate) fn cannot_load(path: &Path, contents: &str, cause: &anyhow::Error) -> anyhow::Error {
    anyhow!(
        "cannot load {}: {cause:#}. It was left as it is: put a good copy in its place, run the \
         limiterd that wrote it, or move it away to start without {contents}",
        path.display()
    )
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// It fails for a format that is too new.
fn read_whole(mut file: File) -> anyhow::Result<(File, Vec<u8>)> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if let Some(format) = format_in(&bytes).filter(|it| *it > FORMAT) {
        bail!(
            "it has format {format}, which a newer limiterd wrote; this one reads up to {FORMAT}"
        );
    }
    Ok((file, bytes))
}

/// Shows each frame that is sound. Returns how many bytes are in none.
fn show_frames(
    frames: &[u8],
    mut show: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let (mut place, mut bytes_lost) = (0, 0);
    while place < frames.len() {
        match frame_at(frames, place) {
            Some(frame) => show(frame).map(|()| place += FRAME_HEAD + frame.len())?,
            None => (place, bytes_lost) = (place + 1, bytes_lost + 1),
        }
    }
    Ok(bytes_lost)
}

/// Makes it durable that `path` was made, renamed or removed.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
}

fn start_of(path: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    fs::File::open(path).and_then(|it| it.take(HEADER as u64).read_to_end(&mut start)).ok()?;
    Some(start)
}

/// One flipped bit in the first byte is damage to today's format, and not another format.
fn format_in(start: &[u8]) -> Option<u8> {
    let (&format, rest) = start.split_first().filter(|(_, rest)| rest.starts_with(MAGIC))?;
    let mended = || Header::decode(&[&[FORMAT], &rest[..rest.len().min(HEADER)]].concat());
    Some(if (format ^ FORMAT).is_power_of_two() && mended().is_some() { FORMAT } else { format })
}

/// With its place in its checksum, the bytes of a frame that turn up anywhere else are not taken for one.
fn frame_head(place: u64, length: u32, checksum: u32) -> [u8; FRAME_HEAD] {
    let mut own = crc32fast::Hasher::new();
    own.update(&place.to_le_bytes());
    own.update([length, checksum].map(u32::to_le_bytes).as_flattened());
    let words = [length, checksum, own.finalize()].map(u32::to_le_bytes);
    std::array::from_fn(|at| words[at / 4][at % 4])
}

/// The contents of the frame that starts at `place`, if a sound one does.
fn frame_at(frames: &[u8], place: usize) -> Option<&[u8]> {
    let (head, rest) = frames[place..].split_first_chunk::<FRAME_HEAD>()?;
    let [length, checksum] = [0, 1].map(|word| u32::from_le_bytes(head.as_chunks().0[word]));
    let contents = rest
        .get(..length as usize)
        .filter(|_| *head == frame_head(place as u64, length, checksum))?;
    (crc32fast::hash(contents) == checksum).then_some(contents)
}

/// Writes `frames` after this `length` of others. Returns the length of them all.
fn write_frames<'a>(
    file: &File,
    length: u64,
    frames: impl IntoIterator<Item = &'a [u8]>,
) -> io::Result<u64> {
    let mut bytes = Vec::new();
    for frame in frames {
        let size = u32::try_from(frame.len()).map_err(io::Error::other)?;
        bytes.extend(frame_head(length + bytes.len() as u64, size, crc32fast::hash(frame)));
        bytes.extend_from_slice(frame);
    }
    file.write_all_at(&bytes, HEADER as u64 + length).map(|()| length + bytes.len() as u64)
}

/// The header lies within one sector, which a disk writes whole or not at all.
fn write_header(file: &File, header: Header) -> io::Result<()> {
    file.write_all_at(&header.encode(), 0)?;
    file.sync_data()
}

impl Header {
    fn encode(self) -> Vec<u8> {
        let [length, time] = [self.length, self.time.get()].map(u64::to_le_bytes);
        let mut bytes = [&[FORMAT][..], MAGIC, &length, &time].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn decode(start: &[u8]) -> Option<Self> {
        let number_at = |at: usize| Some(u64::from_le_bytes(*start.get(at..)?.first_chunk()?));
        let header = Self { length: number_at(9)?, time: Micros::new(number_at(17)?) };
        start.starts_with(&header.encode()).then_some(header)
    }
}
