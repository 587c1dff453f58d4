//! This daemon as a member of the fleet: keeping up, and when to apply its config file.

use std::sync::Arc;
use std::time::Duration;

use limiter_core::Error;
use limiter_core::policy::{Catalog, Change, PolicyFile};

use super::EditList;
use super::follower::{Follower, Seed, SyncError};
use crate::audit::Applied;
use crate::blocking;

pub(crate) const POLL_EVERY: Duration = Duration::from_millis(200);
/// Long enough, after an outage, for the other daemons to say which files they have.
const POLLS_TO_BE_SURE: u32 = 10;

/// Reads the daemon's config file, or the flags that stand in for one. A large file takes too much
/// memory to be kept for the rare time that it is needed again.
pub(crate) type ReadFile = Arc<dyn Fn() -> anyhow::Result<PolicyFile> + Send + Sync>;

pub(crate) struct Member {
    follower: Follower,
    /// Reads this daemon's config file again. A daemon that takes the fleet's policies as they are has none.
    read_file: Option<ReadFile>,

    /// The file that this daemon started with, until it has been applied.
    waiting: Option<Seed>,
    /// For how many polls in a row no daemon has had the file that is in force.
    unused_for: u32,
    /// The follower's `times_replaced` when this daemon's own file was last seen in force.
    in_force_as_of: Option<u64>,
}

impl Member {
    /// Without `read_file`, `file` is only the default for a fleet that has never had one.
    pub(crate) fn new(
        mut follower: Follower,
        file: Arc<PolicyFile>,
        read_file: Option<ReadFile>,
    ) -> Self {
        let is_given = read_file.is_some();
        follower.own_file = is_given.then(|| file.digest());
        Self {
            follower,
            read_file,

            waiting: Some(Seed { file, is_given }),
            unused_for: POLLS_TO_BE_SURE,
            in_force_as_of: None,
        }
    }

    /// Whether the policies in memory have ever been the store's.
    pub(crate) fn has_joined(&self) -> bool {
        self.follower.cursor.version.is_some()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Runs on `file` until the store can be reached.
    pub(crate) async fn start_alone(&mut self, file: Arc<PolicyFile>) -> Result<(), Error> {
        self.follower.load_alone(file).await
    }

    /// The changes that this daemon has made since this was last asked.
    pub(crate) fn take_applied(&mut self) -> Vec<Applied> {
        std::mem::take(&mut self.follower.applied)
    }

    /// A poll was left out, so nothing is known of which files are in use.
    pub(crate) fn skip_poll(&mut self) {
        self.unused_for = 0;
    }

    /// Catches up with the store, and applies the file that this daemon started with when it is time.
    ///
    /// An old pod that restarts during a deploy must not undo it. So a file that the fleet has moved on
    /// from waits until no daemon runs with the newer one, which is also how a rollback lands.
    pub(crate) async fn poll(&mut self, list: &impl EditList) -> Result<(), SyncError> {
        let unused_before = std::mem::take(&mut self.unused_for);
        self.follower.catch_up(list, self.waiting.as_ref()).await?;
        if !self.follower.cursor.end.file_in_force_is_in_use {
            self.unused_for = unused_before.saturating_add(1);
        }
        self.notice_if_file_was_lost().await;

        let Some(Seed { file, is_given }) = &self.waiting else { return Ok(()) };
        let in_force = self.follower.snapshot();
        let (seen, is_unused) =
            (&in_force.catalog.file_history, self.unused_for >= POLLS_TO_BE_SURE);
        let is_due = |catalog: &Catalog| match &catalog.file_history[..] {
            [] => true,
            _ if !is_given => false,
            history @ [_, earlier @ ..] => {
                !earlier.contains(&file.digest()) || (is_unused && history == seen)
            }
        };
        if is_due(&in_force.catalog) {
            self.follower.change(list, &Change::LoadFile(file.clone()), is_due).await?;
        }
        let is_in_force = self.note_if_file_is_in_force();
        self.waiting.take_if(|seed| is_in_force || !seed.is_given);
        Ok(())
    }

    pub(crate) async fn change(
        &mut self,
        list: &impl EditList,
        change: &Change,
    ) -> Result<(), SyncError> {
        if let Change::LoadFile(file) = change {
            (self.waiting, self.follower.own_file) = (None, Some(file.digest()));
        }
        self.follower.change(list, change, |_| true).await?;
        if let Change::LoadFile(_) = change {
            self.note_if_file_is_in_force();
        }
        Ok(())
    }

    fn note_if_file_is_in_force(&mut self) -> bool {
        let in_force = self.follower.file_in_force();
        let is_own = in_force.is_some() && in_force == self.follower.own_file;
        self.in_force_as_of = is_own.then_some(self.follower.times_replaced);
        is_own
    }

    /// A file that was applied to a store which had lost its policies goes when they are put back. It
    /// then waits again, as if this daemon had just started.
    async fn notice_if_file_was_lost(&mut self) {
        let was_replaced =
            self.in_force_as_of.is_some_and(|then| then != self.follower.times_replaced);
        if self.note_if_file_is_in_force() || !was_replaced {
            return;
        }
        let Some(read_file) = self.read_file.clone() else { return };
        match blocking(move || read_file()).await.unwrap_or_else(|cause| Err(cause.into())) {
            Ok(file) => {
                (self.follower.own_file, self.unused_for) = (Some(file.digest()), 0);
                self.waiting = Some(Seed { file: Arc::new(file), is_given: true });
            }
            Err(cause) => tracing::error!("config cannot be applied to the store again: {cause:#}"),
        }
    }
}
