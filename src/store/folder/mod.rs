//! The state folder: a journal of policy edits, and a snapshot of usage.

mod file;
mod snapshot;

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
use crate::policy::{Catalog, Change, Edit};
use file::{Draft, Frame, StateFile};

const POLICIES: &str = "policies";
const USAGE: &str = "usage";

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
        read(&path.join(USAGE), "usage", |frame| snapshot::restore(&limiter.memory, frame))?;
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
            let (mut frame, mut edits) = (Frame::default(), 0);
            let next = catalog.after(change, |edit| {
                add_edit(&mut frame, edit);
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
            snapshot::write(&self.limiter.memory, &self.path.join(USAGE))
                .map_err(|error| self.failed(USAGE, &error))?;
        }
        *behind = false;
        *self.health.saved_at.lock() = Some(started);
        Ok(())
    }

    /// Adds a `frame` of this many `edits` to the journal, which so far adds up to `catalog`.
    fn write_edits(&self, catalog: &Catalog, frame: &Frame, edits: usize) -> io::Result<()> {
        let mut journal = self.journal.lock();
        let live = catalog.entry_count();
        let mut file = match journal.file.take() {
            Some(file) if !record::is_bloated(journal.edits, live) => file,
            _ => {
                let mut frame = Frame::default();
                catalog.to_edits().for_each(|edit| add_edit(&mut frame, &edit));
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

    fn failed(&self, name: &str, error: &io::Error) -> Error {
        let message = format!("cannot write {}: {error}", self.path.join(name).display());
        self.health.failed_writes.report(&message);
        Error::Unavailable(message)
    }
}

fn add_edit(frame: &mut Frame, edit: &Edit) {
    record::encode(edit, &mut frame.bytes);
    frame.is_newer |= record::is_newer(edit);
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
