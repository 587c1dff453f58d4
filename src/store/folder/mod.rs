//! The state folder: a journal of policy edits, and a log of the usage that changes.
//!
//! Memory has all that the folder holds. So if files are deleted or replaced under the daemon, it writes
//! them again. Locks are taken in one order: memory's for a change, the usage log, the journal, the folder's own.

mod compaction;
mod file;
mod journal;
mod lock;
mod migration;
mod pace;
mod segments;
mod stamp;
mod usage_log;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard};

use super::{Health, hand_over, record};
use crate::error::Error;
use crate::limiter::Limiter;
use crate::policy::{Catalog, Change};
use journal::Journal;
use lock::Lock;
use segments::Segments;
use usage_log::{UsageLog, load_frame};

pub(crate) struct Folder {
    path: PathBuf,
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    usage: Mutex<UsageLog>,
    journal: Mutex<Journal>,
    lock: Mutex<Lock>,
    figures: Mutex<Figures>,
}

/// How saving usage is going, for the metrics.
#[derive(Clone, Copy)]
pub(crate) struct Figures {
    /// All usage from before this moment is on disk.
    pub(crate) saved_at: Instant,
    pub(crate) bytes: u64,
    pub(crate) bytes_written: u64,
    pub(crate) compactions: u64,
    pub(crate) is_compacting: bool,
}

impl Figures {
    fn of(usage: &UsageLog, saved_at: Instant) -> Self {
        let UsageLog { bytes_written, compactions, .. } = *usage;
        Self {
            saved_at,
            bytes: usage.segments.bytes(),
            bytes_written,
            compactions,
            is_compacting: usage.is_compacting(),
        }
    }
}

impl Folder {
    /// A change that one save just misses is safe by the end of the next.
    pub(crate) const SAVE_EVERY: Duration = Duration::from_secs(1);

    /// Takes the folder for this daemon, and loads its policies and usage into `limiter`.
    pub(crate) fn open(
        path: &Path,
        limiter: Arc<Limiter>,
        health: Arc<Health>,
    ) -> anyhow::Result<Self> {
        let cannot_use = || format!("cannot use {}", path.display());
        let (lock, memory) = (Lock::take(path).with_context(cannot_use)?, &limiter.memory);
        let (mut journal, catalog) = Journal::load(path, limiter.registry())?;
        memory.install_catalog(catalog);
        memory.start_saving();
        let mut usage = match migration::is_needed(path, &journal) {
            true => migration::migrate(path, &mut journal, memory)?,
            false => {
                UsageLog::new(Segments::load(path, |frame| load_frame(memory, frame))?, memory)
            }
        };
        match usage.segments.has_list() {
            true => usage.segments.remove_strays(),
            false => usage.segments.keep_from(0),
        }
        .and_then(|()| migration::put_old_usage_aside(path))
        .with_context(cannot_use)?;
        Ok(Self {
            path: path.into(),
            figures: Figures::of(&usage, Instant::now()).into(),
            usage: usage.into(),
            journal: journal.into(),
            lock: lock.into(),
            limiter,
            health,
        })
    }

    pub(crate) fn figures(&self) -> Figures {
        *self.figures.lock()
    }

    /// Returns once the change is on disk, and applies it only then. Just before that, it shows the
    /// catalog that the change leads to.
    pub(super) fn change(
        &self,
        change: &Change,
        show: impl FnOnce(&Catalog),
    ) -> Result<bool, Error> {
        let (memory, mut held_for_hand_overs) = (&self.limiter.memory, None);
        memory.update_catalog(|catalog| {
            let (mut frame, mut edits) = (Vec::new(), 0);
            let planned = hand_over::plan(catalog, change, |edit| {
                record::encode(edit, &mut frame);
                edits += 1;
            })?;
            let Some((next, hand_overs)) = planned else { return Ok(None) };
            let mut write = || {
                if !hand_overs.is_empty() {
                    held_for_hand_overs
                        .insert(self.sound_usage()?)
                        .hand_over(memory, &hand_overs)?;
                }
                self.sound_journal(catalog)?.append(catalog, &frame, edits)
            };
            write().map_err(|error| self.failed(&error))?;
            show(&next);
            Ok(Some(next))
        })
    }

    /// Returns once all usage so far is on disk.
    pub(crate) fn save(&self) -> Result<(), Error> {
        self.save_and(|_, _| Ok(()))
    }

    /// The same, and then does a second's share of compaction.
    pub(crate) fn save_and_compact(&self) -> Result<(), Error> {
        self.save_and(|usage, changed| usage.compact(&self.limiter.memory, changed))
    }

    fn save_and(
        &self,
        then: impl FnOnce(&mut UsageLog, u64) -> io::Result<()>,
    ) -> Result<(), Error> {
        let save = || {
            self.mend_journal()?;
            let (started, mut usage) = (Instant::now(), self.sound_usage()?);
            let changed = usage.save(&self.limiter.memory)?;
            *self.figures.lock() = Figures::of(&usage, started);
            then(&mut usage, changed)?;
            *self.figures.lock() = Figures::of(&usage, started);
            Ok(())
        };
        save().map_err(|error| self.failed(&error))
    }

    /// It waits for no change that is under way, since that looks at the journal itself.
    fn mend_journal(&self) -> io::Result<()> {
        let mut mended = Ok(());
        if self.journal.try_lock().is_some_and(|journal| !journal.is_intact()) {
            _ = self.limiter.memory.update_catalog::<Infallible>(|catalog| {
                mended = self.sound_journal(catalog).map(drop);
                Ok(None)
            });
        }
        mended
    }

    /// The journal, which is written again from `catalog` if it has been tampered with.
    fn sound_journal(&self, catalog: &Catalog) -> io::Result<MutexGuard<'_, Journal>> {
        let mut journal = self.journal.lock();
        self.keep_lock()?;
        if !journal.is_intact() {
            journal.rewrite(catalog)?;
            self.repairing("policies");
        }
        Ok(journal)
    }

    /// The usage log, whose next save writes everything if it has been tampered with.
    fn sound_usage(&self) -> io::Result<MutexGuard<'_, UsageLog>> {
        let mut usage = self.usage.lock();
        self.keep_lock()?;
        if !usage.segments.drop_damaged() && !std::mem::replace(&mut usage.needs_rewrite, true) {
            self.repairing("usage");
        }
        Ok(usage)
    }

    /// Fails if another daemon has taken the folder, which it can once the lock's file is gone.
    fn keep_lock(&self) -> io::Result<()> {
        let mut lock = self.lock.lock();
        if !lock.holds() {
            *lock = Lock::take(&self.path)?;
            self.repairing("lock");
        }
        Ok(())
    }

    fn repairing(&self, what: &str) {
        self.health.repairs.report(format_args!(
            "files in {} were deleted or replaced while the daemon ran, so it writes its {what} again",
            self.path.display()
        ));
    }

    fn failed(&self, error: &io::Error) -> Error {
        let message = format!("cannot write to {}: {error}", self.path.display());
        self.health.failed_writes.report(&message);
        Error::Unavailable(message)
    }
}

#[cfg(test)]
mod tests;
