//! The state folder: a journal of policy edits, a log of the usage that changes, and a write-ahead log in front of that.
//!
//! Memory has all that the folder holds. So if files are deleted or replaced under the daemon, it writes
//! them again. Locks are taken in one order: the limiter's for a change, the usage log, the journal, the folder's own.

mod compaction;
mod damage;
mod file;
mod journal;
mod lock;
mod pace;
mod segments;
mod stamp;
mod usage_log;
mod write_ahead;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use async_trait::async_trait;
pub(crate) use file::{DraftFile, FORMAT, MAGIC, StateFile, cannot_load};
use journal::Journal;
pub(crate) use journal::{CONTENTS, POLICIES, encode_catalog};
use limiter_core::Error;
use limiter_core::limiter::Limiter;
use limiter_core::memory::Origin;
use limiter_core::policy::{Catalog, Change};
use lock::Lock;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use segments::{LIST, SegmentList, Segments};
use usage_log::{UsageLog, load_frame};
use write_ahead::WriteAhead;

use crate::health::Health;
use crate::in_memory::make_change;
use crate::record::{self, Record};
use crate::storage::{CatalogStore, Metric, Peers, Problem, Upkeep};
use crate::{Author, Changed, blocking, migration};

/// A change that one save just misses is safe by the end of the next.
const SAVE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Folder {
    path: PathBuf,
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    pub(crate) write_ahead: WriteAhead,
    usage: Mutex<UsageLog>,
    journal: Mutex<Journal>,
    lock: Mutex<Lock>,
    figures: Mutex<Figures>,
}

/// How saving usage is going, for the metrics.
#[derive(Clone, Copy)]
struct Figures {
    /// All usage from before this moment is on disk.
    saved_at: Instant,
    bytes: u64,
    bytes_written: u64,
    compactions: u64,
    is_compacting: bool,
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
    /// Takes the folder for this daemon, and loads its policies and usage into `limiter`.
    pub(crate) fn open(path: &Path, limiter: Arc<Limiter>) -> anyhow::Result<Self> {
        let cannot_use = || format!("cannot use {}", path.display());
        let lock = Lock::take(path).with_context(cannot_use)?;
        migration::upgrade_folder(path, &limiter)?;
        let (journal, catalog) = Journal::load(path, limiter.registry())?;
        limiter.install_catalog(catalog);
        limiter.memory().start_saving(Segments::last_written_at(path));
        let segments =
            Segments::load(path, |frame| load_frame(&limiter, frame, Origin::StateFolder))?;
        // The ids so far are saved already.
        limiter.memory().take_new_ids(|_| {}, || {});
        let (health, replay) = (Arc::<Health>::default(), |frame: &[u8]| {
            load_frame(&limiter, frame, Origin::Elsewhere)
        });
        let write_ahead = WriteAhead::load(path, limiter.memory().clone(), health.clone(), replay)?;
        let mut usage = UsageLog::new(segments, write_ahead.clone());
        limiter.memory().follow_clock();
        match usage.segments.has_list() {
            true => usage.segments.remove_strays(),
            false => usage.segments.keep_from(0),
        }
        .with_context(cannot_use)?;
        Ok(Self {
            path: path.into(),
            figures: Figures::of(&usage, Instant::now()).into(),
            usage: usage.into(),
            journal: journal.into(),
            lock: lock.into(),
            limiter,
            health,
            write_ahead,
        })
    }

    /// Returns once the change is on disk, and puts it in force only then.
    fn make(&self, change: &Change, by: &Author) -> Result<Changed, Error> {
        let changed = make_change(&self.limiter, change, by, |catalog| {
            let (mut frame, mut edits) = (Vec::new(), 0);
            let planned = catalog.apply(change, self.limiter.step_time(), |edit| {
                record::append(&Record::from(edit), &mut frame);
                edits += 1;
            })?;
            let Some(next) = planned else { return Ok(None) };
            let write = || self.sound_journal(catalog)?.append(catalog, &frame, edits);
            write().map(|()| Some(next)).map_err(|error| self.failed(&error))
        })?;
        if change.erases() {
            self.usage.lock().needs_rewrite = true;
        }
        Ok(changed)
    }

    /// Returns once all usage so far is on disk.
    fn save_usage(&self) -> Result<(), Error> {
        self.save_and(|_, _| Ok(()))
    }

    /// The same, and then does a second's share of compaction.
    fn save_and_compact(&self) -> Result<(), Error> {
        self.save_and(|usage, changed| usage.compact(&self.limiter, changed))
    }

    fn save_and(
        &self,
        then: impl FnOnce(&mut UsageLog, u64) -> io::Result<()>,
    ) -> Result<(), Error> {
        let save = || {
            self.repair_journal()?;
            let (started, mut usage) = (Instant::now(), self.sound_usage()?);
            let changed = usage.save(&self.limiter)?;
            *self.figures.lock() = Figures::of(&usage, started);
            then(&mut usage, changed)?;
            *self.figures.lock() = Figures::of(&usage, started);
            Ok(())
        };
        save().map_err(|error| self.failed(&error))
    }

    /// Writes the journal again if its file has gone. It skips that while a change is under way, which checks
    /// for itself.
    fn repair_journal(&self) -> io::Result<()> {
        let mut repaired = Ok(());
        if self.journal.try_lock().is_some_and(|journal| !journal.is_intact()) {
            _ = self.limiter.update_catalog::<Infallible>(|catalog| {
                repaired = self.sound_journal(catalog).map(drop);
                Ok(None)
            });
        }
        repaired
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
        failed_write(&self.path, &self.health, error)
    }
}

fn failed_write(folder: &Path, health: &Health, error: &io::Error) -> Error {
    let message = format!("cannot write to {}: {error}", folder.display());
    health.failed_writes.report(&message);
    Error::Unavailable(message)
}

#[async_trait]
impl CatalogStore for Folder {
    async fn change(self: Arc<Self>, change: Change, by: Author) -> Result<Changed, Error> {
        blocking(move || self.make(&change, &by)).await?
    }

    async fn catch_up(&self) -> Result<(), Error> {
        Ok(())
    }

    fn check_ready(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
impl Upkeep for Folder {
    async fn run(self: Arc<Self>) -> anyhow::Error {
        let mut ticks = tokio::time::interval(SAVE_EVERY);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let folder = self.clone();
            // A failure is logged and counted where it happens, and the next save tries again.
            _ = blocking(move || folder.save_and_compact()).await;
        }
    }

    fn begin_shutdown(&self) {}

    async fn drain(&self) {}

    async fn save(self: Arc<Self>) -> Result<(), Error> {
        blocking(move || self.save_usage()).await?
    }

    async fn close(self: Arc<Self>) -> Result<(), Error> {
        self.save().await
    }

    fn metrics(&self) -> Vec<Metric> {
        let Figures { saved_at, bytes, bytes_written, compactions, is_compacting } =
            *self.figures.lock();
        let (age, Health { repairs, failed_writes, .. }) =
            (saved_at.elapsed().as_secs_f64(), &*self.health);
        vec![
            Metric::Gauge("snapshot_age_seconds", "How far the saved usage may be behind.", age),
            Metric::Gauge("state_bytes", "The size of the saved usage.", bytes as f64),
            Metric::Counter(
                "state_written_bytes",
                "Bytes of usage written, with those that compaction copies.",
                bytes_written,
            ),
            Metric::Counter("state_compactions", "Compactions finished.", compactions),
            Metric::Gauge(
                "state_compacting",
                "1 while a compaction is under way.",
                is_compacting.into(),
            ),
            Metric::Counter(
                "state_repairs",
                "Times that state files were found deleted or replaced.",
                repairs.count(),
            ),
            Metric::Gauge(
                "state_damaged_files",
                "Files that were found damaged at a start, and are kept aside in the state folder.",
                damage::count_in(&self.path).unwrap_or(0) as f64,
            ),
            Metric::Counter(
                "state_write_failures",
                "Failed writes to the state folder.",
                failed_writes.count(),
            ),
        ]
    }

    fn problems(&self) -> Vec<Problem> {
        let message = "The state folder cannot be written. A restart would forget recent usage.";
        let failing = Problem { kind: "writes_failing", message: message.into() };
        self.health.failed_writes.is_recent().then_some(failing).into_iter().collect()
    }

    fn peers(&self) -> Option<&dyn Peers> {
        None
    }
}

#[cfg(test)]
mod tests;
