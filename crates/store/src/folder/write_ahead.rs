//! The write-ahead log, which has usage that lasts for hours in a file before its call is answered.
//!
//! A write costs a few microseconds, and outlives the process. It is not synced, except for a credit, since the next
//! save is at most a second away. That save starts a new file, and removes the old one when the segments have all of it.

use std::fs::{self, File};
use std::future::ready;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use limiter_core::memory::Memory;
use limiter_core::pipeline::{Answers, Mode, PendingAnswers, Prepared, UsageStore};
use limiter_core::step::{self, IdSlot};
use limiter_core::{Answer, Error};
use parking_lot::Mutex;

use super::file::{UnsyncedFile, sync_name};
use super::segments::numbers_in;
use crate::blocking;
use crate::health::Health;
use crate::record::UsageWriter;

const NAME_START: &str = "wal.";

/// Memory, with the log in front of its answers. Clones share one log.
#[derive(Clone)]
pub(crate) struct WriteAhead(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    memory: Arc<Memory>,
    health: Arc<Health>,
    /// It is held while calls are decided and written, so the log has them whole and in their order.
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    /// That of the open file, which is made when there is something to write.
    number: u64,
    open: Option<UnsyncedFile>,
    /// Those that a save is about to make needless.
    closed: Vec<(PathBuf, Arc<File>)>,
}

impl WriteAhead {
    /// Shows every frame that a daemon left in the `folder`, in the order that they were written.
    pub(super) fn load(
        folder: &Path,
        memory: Arc<Memory>,
        health: Arc<Health>,
        mut show: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        let mut files = Files::default();
        for number in numbers_in(folder, NAME_START)? {
            let path = path_in(folder, number);
            let file = UnsyncedFile::read(&path, "the last second of usage", &mut show)?;
            files.closed.push((path, file.into()));
            files.number = number.saturating_add(1);
        }
        Ok(Self(Shared { folder: folder.into(), memory, health, files: files.into() }.into()))
    }

    /// A save begins. Calls go on in a new file, unless the last save failed.
    pub(super) fn start_save(&self) {
        let mut files = self.0.files.lock();
        if files.closed.is_empty() {
            files.close(&self.0.folder);
        }
    }

    /// The segments have all that was written before the save began.
    pub(super) fn end_save(&self) -> io::Result<()> {
        let closed = self.0.files.lock().closed.clone();
        // From the oldest on, since one that was left would else overwrite later usage at the next start.
        for (path, _) in closed {
            fs::remove_file(&path)
                .or_else(|it| (it.kind() == io::ErrorKind::NotFound).then_some(()).ok_or(it))?;
            sync_name(&path)?;
            self.0.files.lock().closed.remove(0);
        }
        Ok(())
    }

    /// Makes all that has been written outlast a power cut.
    pub(super) fn sync(&self) -> io::Result<()> {
        let all = {
            let Files { open, closed, .. } = &*self.0.files.lock();
            closed
                .iter()
                .map(|(_, it)| it)
                .chain(open.as_ref().map(|it| &it.file))
                .cloned()
                .collect_vec()
        };
        all.iter().try_for_each(|it| it.sync_data())?;
        if all.is_empty() { Ok(()) } else { File::open(&self.0.folder)?.sync_all() }
    }

    /// Decides the `calls`, and writes what they have changed.
    fn decide(&self, calls: &[Prepared], mode: Mode) -> (Answers, Result<(), Error>) {
        let Shared { folder, memory, files, .. } = &*self.0;
        let (mut files, mut records) = (files.lock(), UsageWriter::default());
        let mut answers = memory.decide(calls, mode);
        let passes =
            mode == Mode::Each || step::passes(calls.iter().map(|it| it.ask.role).zip(&answers));
        // A batch is written whole, with any usage of it that lasts only a short time. A flood of denials writes
        // nothing, unless they count or start a block.
        let is_logged = |call: &Prepared, answer: &Answer| {
            call.may_change_its_key()
                && (mode != Mode::Each || is_long_lived(call))
                && (passes && answer.fits() || call.ask.counts_if_denied() || call.rule.blocks())
        };
        let logged = calls.iter().zip(&answers);
        let logged = logged.filter(|(call, it)| it.as_ref().is_ok_and(|it| is_logged(call, it)));
        for (call, _) in logged {
            records.add(memory.look_up(&call.address(), &call.key));
            let slots = [IdSlot::Own, IdSlot::Refunded(0), IdSlot::Refunded(1)];
            let digests = slots.into_iter().filter_map(|it| call.digest(it));
            digests.for_each(|it| records.add_id(&memory.look_up_id(it)));
        }
        let written = if records.count > 0 { files.append(folder, &records.bytes) } else { Ok(()) };
        if written.is_err() {
            for (call, answer) in calls.iter().zip(&mut answers) {
                answer.iter_mut().for_each(|it| it.degraded |= is_logged(call, it));
            }
        }
        (answers, written.map_err(|error| self.failed(&error)))
    }

    fn failed(&self, error: &io::Error) -> Error {
        super::failed_write(&self.0.folder, &self.0.health, error)
    }
}

impl UsageStore for WriteAhead {
    /// A call that cannot be written is counted and answered all the same, as degraded. A credit fails, and is
    /// written when it is sent again.
    fn execute(&self, calls: &[Prepared], mode: Mode, deadline: Option<Instant>) -> PendingAnswers {
        if !calls.iter().any(is_long_lived) {
            return self.0.memory.execute(calls, mode, deadline);
        }
        let (answers, written) = self.decide(calls, mode);
        if !calls.iter().any(Prepared::is_credit) {
            return Box::pin(ready(answers));
        }
        let log = self.clone();
        Box::pin(async move {
            let sync =
                move || written.and_then(|()| log.sync().map_err(|error| log.failed(&error)));
            match blocking(sync).await.flatten() {
                Ok(()) => answers,
                Err(error) => vec![Err(error); answers.len()],
            }
        })
    }
}

impl Files {
    fn append(&mut self, folder: &Path, frame: &[u8]) -> io::Result<()> {
        let file = match &mut self.open {
            Some(file) => file,
            none => none.insert(UnsyncedFile::create(&path_in(folder, self.number))?),
        };
        file.append(frame)
    }

    fn close(&mut self, folder: &Path) {
        if let Some(open) = self.open.take() {
            self.closed.push((path_in(folder, self.number), open.file));
            self.number = self.number.saturating_add(1);
        }
    }
}

fn is_long_lived(call: &Prepared) -> bool {
    call.rule.counts_for_hours() && call.may_change_its_key()
}

fn path_in(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{NAME_START}{number}"))
}
