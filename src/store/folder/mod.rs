//! The state folder: a journal of policy edits, and a snapshot of usage.

mod file;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use parking_lot::Mutex;

use super::{Health, record};
use crate::error::Error;
use crate::limiter::Limiter;
use crate::memory::SavedKey;
use crate::policy::{Catalog, Change, Generation};
use file::{Draft, StateFile};

const POLICIES: &str = "policies";
const USAGE: &str = "usage";
const FRAME_BYTES: usize = 64 * 1024;
/// After each frame, for any thread that decides on the same core.
const PAUSE: Duration = Duration::from_micros(20);

pub(crate) struct Folder {
    path: PathBuf,
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    journal: Mutex<Journal>,
    /// Held while saving. Whether the last save failed, and so left changes unsaved.
    behind: Mutex<bool>,
    _lock: File,
}

#[derive(Default)]
struct Journal {
    /// `None` until the first write, and after a failed one: the next then starts a whole new file.
    file: Option<StateFile>,
    edits: usize,
}

/// A key in a snapshot. Its heading, a policy and a usage label, is left out when it is the last key's.
type UsageRecord<'a> = (Option<(&'a str, Generation)>, &'a [u8], &'a [u8]);

#[derive(Default)]
struct Frame {
    bytes: Vec<u8>,
    /// The policy and label of the last key in `bytes`.
    heading: Option<(String, Generation)>,
}

impl Folder {
    /// A key read at the start of one save is safe by the end of the next. With saves that take
    /// no longer than this, a crash therefore loses at most twice this.
    pub(crate) const SAVE_EVERY: Duration = Duration::from_millis(2500);

    /// Takes the folder for this daemon, and loads its policies and usage into `limiter`.
    pub(crate) fn open(
        path: &Path,
        limiter: Arc<Limiter>,
        health: Arc<Health>,
    ) -> anyhow::Result<Self> {
        let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join("lock")));
        let lock =
            lock.with_context(|| format!("cannot use the state folder {}", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another limiterd is using the state folder {}", path.display())
            }
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }

        let (mut catalog, mut reader) =
            (Catalog::default(), record::Reader::new(limiter.registry()));
        let apply = |frame: &[u8]| reader.apply(frame, &mut catalog);
        let (file, edits) =
            (read(&path.join(POLICIES), "policies and overrides", apply)?, reader.edits);
        limiter.memory.install_catalog(catalog);
        read(&path.join(USAGE), "usage", |frame| restore(&limiter, frame))?;
        *health.saved_at.lock() = Some(Instant::now());
        let journal = Mutex::new(Journal { file, edits });
        Ok(Self {
            path: path.into(),
            limiter,
            health,
            journal,
            behind: Mutex::default(),
            _lock: lock,
        })
    }

    /// Returns once the change is on disk, and applies it only then.
    pub(super) fn change(&self, change: &Change) -> Result<bool, Error> {
        self.limiter.memory.update_catalog(|catalog| {
            let (mut frame, mut edits) = (Vec::new(), 0);
            let next = catalog.after(change, |edit| {
                record::encode(edit, &mut frame);
                edits += 1;
            })?;
            if next.is_some() {
                self.write_edits(catalog, &frame, edits)
                    .map_err(|error| self.failed(POLICIES, &error))?;
            }
            Ok(next)
        })
    }

    /// Replaces the snapshot, if anything has changed.
    pub(crate) fn save_usage(&self) -> Result<(), Error> {
        let (mut behind, started) = (self.behind.lock(), Instant::now());
        *behind |= self.limiter.memory.take_changed();
        if *behind {
            self.write_usage().map_err(|error| self.failed(USAGE, &error))?;
        }
        *behind = false;
        *self.health.saved_at.lock() = Some(started);
        Ok(())
    }

    /// Adds a `frame` of this many `edits` to the journal, which so far adds up to `catalog`.
    fn write_edits(&self, catalog: &Catalog, frame: &[u8], edits: usize) -> io::Result<()> {
        let mut journal = self.journal.lock();
        let live = catalog.entry_count();
        let mut file = match journal.file.take() {
            Some(file) if !record::is_bloated(journal.edits, live) => file,
            _ => {
                let mut frame = Vec::new();
                catalog.to_edits().for_each(|edit| record::encode(&edit, &mut frame));
                let mut draft = Draft::new(&self.path.join(POLICIES))?;
                draft.add(&frame)?;
                journal.edits = live;
                draft.finish()?
            }
        };
        file.append(frame)?;
        *journal = Journal { file: Some(file), edits: journal.edits + edits };
        Ok(())
    }

    fn write_usage(&self) -> io::Result<()> {
        let (mut draft, mut frame) = (Draft::new(&self.path.join(USAGE))?, Frame::default());
        self.limiter.memory.save(&mut frame, Frame::add, |frame| {
            if frame.bytes.len() >= FRAME_BYTES {
                draft.add(&frame.bytes)?;
                frame.bytes.clear();
                frame.heading = None;
                std::thread::sleep(PAUSE);
            }
            io::Result::Ok(())
        })?;
        draft.add(&frame.bytes)?;
        draft.finish().map(drop)
    }

    fn failed(&self, name: &str, error: &io::Error) -> Error {
        let message = format!("cannot write {}: {error}", self.path.join(name).display());
        self.health.failed_writes.report(&message);
        Error::Unavailable(message)
    }
}

impl Frame {
    fn add(&mut self, saved: SavedKey) {
        let same = |(policy, label): &(String, _)| *label == saved.label && policy == saved.policy;
        let heading = (!self.heading.as_ref().is_some_and(same)).then(|| {
            self.heading = Some((saved.policy.into(), saved.label));
            (saved.policy, saved.label)
        });
        // The same bytes as a `UsageRecord`, but copied whole where serde would go byte by byte.
        _ = postcard::to_io(&heading, &mut self.bytes);
        for part in [saved.key, saved.usage] {
            _ = postcard::to_io(&part.len(), &mut self.bytes);
            self.bytes.extend_from_slice(part);
        }
    }
}

fn restore(limiter: &Limiter, mut frame: &[u8]) -> anyhow::Result<()> {
    let mut last_heading = None;
    while !frame.is_empty() {
        let ((heading, key, usage), rest): (UsageRecord, _) = postcard::take_from_bytes(frame)?;
        (last_heading, frame) = (heading.or(last_heading), rest);
        let (policy, label) = last_heading.context("a key has no policy")?;
        let restored = limiter.memory.restore(&SavedKey { policy, label, key, usage });
        restored.with_context(|| format!("a key of policy {policy} cannot be read"))?;
    }
    Ok(())
}

fn read(
    path: &Path,
    contents: &str,
    show: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<Option<StateFile>> {
    StateFile::read(path, show).map_err(|cause| {
        anyhow::anyhow!(
            "cannot load {}: {cause:#}. It was left as it is: restore it from a backup, run the \
             limiterd that wrote it, or move it away to start without the saved {contents}",
            path.display()
        )
    })
}
