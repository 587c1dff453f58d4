//! The files that hold usage: `usage.1`, `usage.2` and so on, and the file `segments` that lists them.
//!
//! Only the last is written to. They are small, since the kernel holds up other work while it syncs or frees
//! a large file. The list tells a segment that has gone missing from one that compaction has removed.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::bail;
use itertools::Itertools;
use limiter_core::Micros;
use prost::Message;

use super::damage::keep_aside;
use super::file::{Loaded, StateFile, UNFINISHED};
use super::pace::Density;
use super::stamp::Stamp;
use crate::record::UsageWriter;

pub(crate) const LIST: &str = "segments";
const NAME_START: &str = "usage.";
const SEGMENT_BYTES: u64 = 8 << 20;
/// Roughly.
const BYTES_FOR_A_KEY: u64 = 60;
/// After removing each file, for any thread that decides on the same core.
const PAUSE: Duration = Duration::from_millis(5);

/// The one frame of the list.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SegmentList {
    /// Oldest first.
    #[prost(uint64, repeated, tag = 1)]
    pub(crate) numbers: Vec<u64>,
    /// See [`Density`].
    #[prost(double, tag = 2)]
    pub(crate) density: f64,
}

pub(crate) struct Segments {
    folder: PathBuf,
    /// The file that lists the segments. If there is none, every segment in the folder counts.
    list: Option<Stamp>,
    /// The segments before the open one, oldest first.
    closed: Vec<(u64, Stamp)>,
    open: Option<(u64, StateFile)>,
    pub(super) density: Density,
    /// Whether a segment was damaged when it was loaded, so that memory must be saved again.
    pub(super) had_damage: bool,
}

impl Segments {
    /// Shows every frame of every segment, in the order that they were written.
    pub(super) fn load(
        folder: &Path,
        mut show: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        let mut listed =
            SegmentList { numbers: numbers_in(folder, NAME_START)?, density: Density::default().0 };
        let list_path = folder.join(LIST);
        let list = StateFile::read(&list_path, "the list, which loses nothing", |frame| {
            Ok(SegmentList::decode(frame).map(|read| listed = read)?)
        })?;
        if let Loaded::Damaged { .. } = list {
            keep_aside(&list_path, "but it is only a list, so nothing is lost");
        }
        let mut segments = Self {
            folder: folder.into(),
            list: if let Loaded::Whole(file) = list { Some(file.stamp) } else { None },
            closed: Vec::new(),
            open: None,
            density: Density(listed.density),
            had_damage: false,
        };
        for number in listed.numbers {
            let path = segments.path_of(number);
            match StateFile::read(&path, "the usage that it holds", &mut show)? {
                Loaded::Whole(file) => segments.make_open(number, *file),
                Loaded::Missing => {
                    tracing::warn!(
                        "{} is missing, so some usage is lost or out of date",
                        path.display()
                    )
                }
                Loaded::Damaged { bytes_lost } => {
                    keep_aside(&path, describe_loss(bytes_lost));
                    // It stays on the list until what could be read of it has been saved again.
                    segments
                        .closed
                        .extend(segments.open.take().map(|(number, it)| (number, it.stamp)));
                    segments.closed.push((number, Stamp::of(&path, &fs::File::open(&path)?)?));
                    segments.had_damage = true;
                }
            }
        }
        Ok(segments)
    }

    /// The limiter's time at the last write of usage in `folder`, if that is known.
    pub(super) fn last_written_at(folder: &Path) -> Option<Micros> {
        Self::paths_in(folder).ok()?.iter().rev().find_map(|path| StateFile::time_of(path))
    }

    /// The files of all the segments in `folder`, listed or not.
    pub(crate) fn paths_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(numbers_in(folder, NAME_START)?
            .into_iter()
            .map(|number| Self::path_in(folder, number))
            .collect())
    }

    pub(crate) fn path_in(folder: &Path, number: u64) -> PathBuf {
        folder.join(format!("{NAME_START}{number}"))
    }

    pub(super) fn has_list(&self) -> bool {
        self.list.is_some()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.all().map(|(_, stamp)| stamp.bytes()).sum()
    }

    /// Gives up the segments that were deleted or replaced. Returns whether the files were all intact.
    pub(super) fn drop_damaged(&mut self) -> bool {
        let count = self.all().count();
        self.closed.retain(|(_, stamp)| stamp.is_intact());
        self.open.take_if(|(_, file)| !file.stamp.is_intact());
        self.all().count() == count && self.list.as_ref().is_none_or(Stamp::is_intact)
    }

    /// Adds `records` durably, at this `time`.
    pub(super) fn append(&mut self, records: &UsageWriter, time: Micros) -> io::Result<()> {
        if self.open.as_ref().is_none_or(|(_, file)| file.stamp.bytes() >= SEGMENT_BYTES) {
            // A full one will do if no new file can be made.
            self.start_next()
                .map(drop)
                .or_else(|error| self.open.as_ref().map(drop).ok_or(error))?;
        }
        self.open.iter_mut().try_for_each(|(_, file)| file.append(records.frames(), time))
    }

    /// Opens a new segment, and returns its number.
    pub(super) fn start_next(&mut self) -> io::Result<u64> {
        let known =
            self.all().map(|(number, _)| number).chain(numbers_in(&self.folder, NAME_START)?);
        let number = known.max().unwrap_or(0).saturating_add(1);
        let file = StateFile::create(&self.path_of(number), &[])?;
        if self.has_list() {
            let numbers = self.all().map(|(number, _)| number).chain([number]).collect();
            self.write_list(numbers).inspect_err(|_| _ = fs::remove_file(self.path_of(number)))?;
        }
        self.make_open(number, file);
        Ok(number)
    }

    /// The number and the frames of the oldest segment, if it comes before the number `end`.
    pub(super) fn read_oldest(&self, end: u64) -> anyhow::Result<Option<(u64, VecDeque<Vec<u8>>)>> {
        let Some((number, _)) = self.all().next().filter(|it| it.0 < end) else { return Ok(None) };
        let mut frames = VecDeque::new();
        let file = StateFile::try_read(&self.path_of(number), |frame| {
            frames.push_back(frame.to_vec());
            Ok(())
        });
        let Loaded::Whole(_) = file? else { bail!("it is missing or damaged") };
        Ok(Some((number, frames)))
    }

    /// Lists the segments from the number `first` on, and removes all others.
    pub(super) fn keep_from(&mut self, first: u64) -> io::Result<()> {
        self.write_list(self.all().map(|it| it.0).filter(|number| *number >= first).collect())?;
        self.closed.retain(|(number, _)| *number >= first);
        self.remove_strays()
    }

    /// Removes the segments that are not among these, and the files that a crash left unfinished.
    pub(super) fn remove_strays(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let is_stray =
                number_of(&path, NAME_START).is_some_and(|it| self.all().all(|(own, _)| own != it));
            if is_stray || is_unfinished_segment(&path) {
                fs::remove_file(path)?;
                std::thread::sleep(PAUSE);
            }
        }
        Ok(())
    }

    fn write_list(&mut self, numbers: Vec<u64>) -> io::Result<()> {
        let frame = SegmentList { numbers, density: self.density.0 }.encode_to_vec();
        let file = StateFile::create(&self.folder.join(LIST), &frame)?;
        self.list = Some(file.stamp);
        Ok(())
    }

    fn make_open(&mut self, number: u64, file: StateFile) {
        self.closed
            .extend(self.open.replace((number, file)).map(|(number, old)| (number, old.stamp)));
    }

    fn all(&self) -> impl Iterator<Item = (u64, &Stamp)> {
        let closed = self.closed.iter().map(|(number, stamp)| (*number, stamp));
        closed.chain(self.open.iter().map(|(number, file)| (*number, &file.stamp)))
    }

    fn path_of(&self, number: u64) -> PathBuf {
        Self::path_in(&self.folder, number)
    }
}

fn describe_loss(bytes: u64) -> String {
    match bytes {
        0 => "but all its records could be read, so nothing is lost".into(),
        _ => format!(
            "and {bytes} bytes of it are lost: about {} keys are new again, or have an older count",
            bytes.div_ceil(BYTES_FOR_A_KEY)
        ),
    }
}

/// The numbers of the files in `folder` whose names have this `start`, in order.
pub(super) fn numbers_in(folder: &Path, start: &str) -> io::Result<Vec<u64>> {
    let numbers = fs::read_dir(folder)?.filter_map_ok(|entry| number_of(&entry.path(), start));
    numbers.process_results(|numbers| numbers.sorted().collect())
}

fn number_of(path: &Path, start: &str) -> Option<u64> {
    path.file_name()?.to_str()?.strip_prefix(start)?.parse().ok()
}

fn is_unfinished_segment(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == UNFINISHED)
        && number_of(&path.with_extension(""), NAME_START).is_some()
}
