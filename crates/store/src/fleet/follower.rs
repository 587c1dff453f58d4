//! Keeping a daemon's catalog equal to what the list adds up to, and changing both.

use std::sync::Arc;

use limiter_core::policy::{Catalog, CatalogSnapshot, Change, FileSource, PolicyFile};
use limiter_core::{Error, Limiter};

use super::cursor::{Cursor, Unread};
use super::draft::Draft;
use super::mark::Version;
use super::{EditList, merge, vocabulary};
use crate::audit::Applied;
use crate::blocking;
use crate::health::Health;
use crate::migration::OldList;
use crate::record::{self, CatalogReader, RecordReader};
use crate::remote::Down;

/// Why a daemon did not catch up with the list, or did not change it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SyncError {
    #[error("the shared store failed: {}", .0.0)]
    Down(Down),
    #[error("cannot read the policies in the store: {0}")]
    Unreadable(String),
    #[error(
        "a daemon from before version 0.2.0 is using the store; this one waits until all of those have \
         stopped, and then migrates it"
    )]
    OldDaemonAtWork,
    #[error(transparent)]
    Refused(#[from] Error),
}

impl From<Down> for SyncError {
    fn from(down: Down) -> Self {
        Self::Down(down)
    }
}

impl From<SyncError> for Error {
    fn from(error: SyncError) -> Self {
        match error {
            SyncError::Refused(error) => error,
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

pub(crate) struct Follower {
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    pub(super) cursor: Cursor,
    vocabulary: String,
    /// While old daemons keep it waiting: their config files, so that it need not read their list again.
    old_files: Option<Vec<u64>>,
    /// How often the catalog has been taken whole from the list.
    pub(super) times_replaced: u64,
    /// The changes that this daemon has made and not yet logged.
    pub(super) applied: Vec<Applied>,
}

impl Follower {
    pub(crate) fn new(limiter: Arc<Limiter>, health: Arc<Health>) -> Self {
        let (cursor, old_files, times_replaced, applied) = Default::default();
        let vocabulary = vocabulary::of(limiter.registry());
        Self { limiter, health, cursor, vocabulary, old_files, times_replaced, applied }
    }

    pub(super) fn snapshot(&self) -> Arc<CatalogSnapshot> {
        self.limiter.snapshot()
    }

    /// Applies what is new in the list, or repairs the list if it is behind. A daemon that knows no version puts
    /// its `seed` in an empty store.
    pub(super) async fn catch_up(
        &mut self,
        list: &impl EditList,
        seed: Option<&Arc<PolicyFile>>,
    ) -> Result<(), SyncError> {
        if let Some(files) = &self.old_files
            && list.any_is_running(files).await?
        {
            return Err(SyncError::OldDaemonAtWork);
        }
        self.old_files = None;
        loop {
            let Some(unread) = self.cursor.read(list, &self.vocabulary).await? else {
                return Ok(());
            };
            if !unread.is_whole_list() {
                self.apply(unread).await?;
            } else if OldList::is_one(&unread.elements) {
                self.replace_old_list(list, unread).await?;
            } else if merge::has_all_of(&unread.changes(), self.cursor.version) {
                self.apply(unread).await?;
            } else {
                self.repair(list, unread, seed).await?;
            }
        }
    }

    /// Plans the change that `make` gives on the latest policies, and writes it unless another daemon wrote first.
    /// Returns that change.
    pub(super) async fn change<F: Future<Output = Result<Change, SyncError>>>(
        &mut self,
        list: &impl EditList,
        make: impl Fn() -> F,
    ) -> Result<Change, SyncError> {
        loop {
            self.catch_up(list, None).await?;
            let (change, before, now) = (make().await?, self.snapshot(), self.limiter.step_time());
            let Some(current) = self.cursor.version else { return Ok(change) };
            let compacts = record::is_bloated(self.cursor.edits, before.catalog.entry_count());
            let lacked =
                vocabulary::lacked_by_any(&self.vocabulary, &self.cursor.end.other_vocabularies);
            let (snapshot, to_plan) = (before.clone(), change.clone());
            let planning = blocking(move || {
                let mut draft = if compacts {
                    Draft::of_all(&snapshot.catalog, current)
                } else {
                    Draft::default()
                };
                let mut to_check = Vec::new();
                let planned = snapshot.catalog.apply(&to_plan, now, |edit| {
                    draft.add(&edit.into());
                    to_check.extend((!lacked.is_empty()).then(|| edit.clone()));
                })?;
                if let Some(next) = &planned {
                    to_check.iter().try_for_each(|edit| vocabulary::check(edit, next, &lacked))?;
                }
                Ok::<_, Error>(planned.zip(Some(draft)))
            });
            let Some((next, mut draft)) = planning.await?? else { return Ok(change) };
            draft.end_change(current.next(self.cursor.end.now()));
            if self.cursor.write(list, draft).await? {
                let limiter = self.limiter.clone();
                self.applied.push(Applied { change: change.clone(), before, after: next.clone() });
                blocking(move || limiter.install_catalog(next)).await?;
                return Ok(change);
            }
        }
    }

    /// Applies `file` to this daemon, and not to the list.
    pub(super) async fn load_alone(&mut self, file: Arc<PolicyFile>) -> Result<(), Error> {
        let (limiter, before, change) =
            (self.limiter.clone(), self.snapshot(), Change::load_alone(file));
        let loading = change.clone();
        if blocking(move || limiter.change(&loading)).await?? {
            self.applied.push(Applied { change, before, after: self.snapshot().catalog.clone() });
        }
        Ok(())
    }

    async fn apply(&mut self, unread: Unread) -> Result<(), SyncError> {
        let limiter = self.limiter.clone();
        let applied = blocking(move || {
            let base = if unread.is_whole_list() {
                Catalog::default()
            } else {
                limiter.snapshot().catalog.clone()
            };
            let mut reader = RecordReader::new(limiter.registry(), base);
            for change in unread.changes() {
                change.batches().try_for_each(|batch| reader.read(batch?))?;
            }
            let version = unread.version()?;
            limiter.install_catalog(reader.finish()?);
            Ok((unread, version, reader.count))
        });
        let (unread, version, edits) = applied.await?.map_err(|cause| self.unreadable(&cause))?;
        self.times_replaced += u64::from(unread.is_whole_list());
        self.cursor.pass(&unread, version, edits);
        Ok(())
    }

    /// Replaces a `whole` list that is empty or behind. The next read applies what was carried over.
    async fn repair(
        &mut self,
        list: &impl EditList,
        whole: Unread,
        seed: Option<&Arc<PolicyFile>>,
    ) -> Result<(), SyncError> {
        let (limiter, known, end) = (self.limiter.clone(), self.cursor.version, whole.end());
        // The default policy never overrules what the fleet knows.
        let is_given = seed.is_none_or(|it| it.source() != FileSource::Default);
        let own = known.unwrap_or_else(|| Version::first(is_given.into(), self.cursor.end.now()));
        if let Some(file) = seed.filter(|_| known.is_none()).cloned() {
            self.load_alone(file).await?;
        }
        let drafted = blocking(move || {
            let changes =
                if OldList::is_one(&whole.elements) { Vec::new() } else { whole.changes() };
            merge::repair(&limiter.snapshot().catalog, own, &changes)
        });
        let draft = drafted.await?.map_err(|cause| self.unreadable(&cause))?;
        let carries_over = draft.version() != Some(own);
        if self.cursor.write_at(list, end, draft).await? {
            if known.is_some() {
                tracing::warn!("the store had lost policies, and this daemon has put them back");
            }
            if carries_over {
                self.cursor.rewind(Some(own));
            }
        }
        Ok(())
    }

    /// Migrates a `whole` list of an earlier format, once no old daemon is using it. If this daemon has joined
    /// already, the store has gone back to before the migration, and is repaired as if it were empty.
    async fn replace_old_list(
        &mut self,
        list: &impl EditList,
        whole: Unread,
    ) -> Result<(), SyncError> {
        if self.cursor.version.is_some() {
            list.fence().await?;
            return self.repair(list, whole, None).await;
        }
        let (limiter, end, version) =
            (self.limiter.clone(), whole.end(), Version::first(1, self.cursor.end.now()));
        let read = blocking(move || {
            OldList::read(&whole.elements, limiter.registry())
                .map(|it| (Draft::of_all(&it.catalog, version), it))
        });
        let (draft, OldList { catalog, files, relabellings }) =
            read.await?.map_err(|cause| self.unreadable(&cause))?;
        if list.any_is_running(&files).await? {
            self.old_files = Some(files);
            return Err(SyncError::OldDaemonAtWork);
        }
        list.fence().await?;
        list.relabel(&relabellings).await?;
        // A user that may not scan must still be able to upgrade.
        if let Err(error) = list.keep_periods(&catalog).await {
            tracing::warn!(
                "calendar keys will keep past periods only from their next call: {error}"
            );
        }
        if self.cursor.write_at(list, end, draft).await? {
            tracing::info!("migrated the store's policies to format {}", super::FORMAT);
            self.cursor.rewind(None);
        }
        Ok(())
    }

    fn unreadable(&self, cause: &anyhow::Error) -> SyncError {
        let error = SyncError::Unreadable(format!("{cause:#}"));
        self.health.unreadable_values.report(&error);
        error
    }
}
