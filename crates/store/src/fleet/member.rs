//! This daemon as a member of the fleet: keeping up, and keeping its config file's share of the policies in force.
//!
//! That share follows from the files of the daemons that are running. So a daemon loads its file again whenever
//! those change.

use std::future::ready;
use std::sync::Arc;

use limiter_core::Error;
use limiter_core::policy::{Change, FileLoad, FileSource, KnownFile, PolicyFile};

use super::EditList;
use super::follower::{Follower, SyncError};
use crate::audit::Applied;

/// How many polls pass before a load that was refused is tried again.
const POLLS_AFTER_REFUSAL: u32 = 5;

pub(crate) struct Member {
    follower: Follower,
    file: Arc<PolicyFile>,
    /// How things stood once the file had last been loaded.
    loaded_under: Option<Circumstances>,
    polls_to_skip: u32,
}

/// All that the outcome of a load depends on, besides the file and admin calls.
#[derive(PartialEq)]
struct Circumstances {
    files: Vec<KnownFile>,
    /// Whether it was known which daemons are running. Until it is, no policy is retired.
    is_sure: bool,
    times_replaced: u64,
}

impl Member {
    pub(crate) fn new(follower: Follower, file: Arc<PolicyFile>) -> Self {
        Self { follower, file, loaded_under: None, polls_to_skip: 0 }
    }

    /// Whether the policies in memory have ever been the store's.
    pub(crate) fn has_joined(&self) -> bool {
        self.follower.cursor.version.is_some()
    }

    /// Whether its file is a folder, of which a refusal is for only some of the teams.
    pub(crate) fn has_folder(&self) -> bool {
        self.file.is_folder()
    }

    /// Whether a running daemon has a newer file than this one's.
    pub(crate) fn has_older_file(&self) -> bool {
        let files = self.follower.snapshot().catalog.files.clone();
        let mut in_use = files.iter().filter(|it| it.policies.is_some());
        in_use.position(|it| it.digest == self.file.digest()).is_some_and(|place| place > 0)
    }

    /// Takes its own file until the store can be reached, so that one which is refused stops the start.
    pub(crate) async fn start_alone(&mut self) -> Result<(), Error> {
        self.follower.load_alone(self.file.clone()).await
    }

    /// The changes that this daemon has made since this was last asked.
    pub(crate) fn take_applied(&mut self) -> Vec<Applied> {
        std::mem::take(&mut self.follower.applied)
    }

    /// Whether a poll would change nothing, if the list ends with `last_mark`.
    pub(crate) fn is_current(&self, list: &impl EditList, last_mark: &[u8]) -> bool {
        self.has_joined() && self.follower.cursor.is_at(last_mark) && self.is_up_to_date(list)
    }

    /// Catches up with the store, and loads this daemon's file if that may change anything.
    pub(crate) async fn poll(&mut self, list: &impl EditList) -> Result<(), SyncError> {
        if !self.has_joined() {
            // Once it has filled an empty store, that can no longer be told from one that has lost the announcements.
            let own = (self.file.source() != FileSource::Default).then(|| self.file.digest());
            list.announce(own.into_iter().collect()).await?;
        }
        self.follower.catch_up(list, Some(&self.file)).await?;
        self.polls_to_skip = self.polls_to_skip.saturating_sub(1);
        if self.polls_to_skip > 0 || self.is_up_to_date(list) {
            return Ok(());
        }
        let loaded = self.load(list, &FileLoad::alone(self.file.clone())).await;
        if let Err(SyncError::Refused(_)) = loaded {
            self.polls_to_skip = POLLS_AFTER_REFUSAL;
        }
        loaded
    }

    pub(crate) async fn change(
        &mut self,
        list: &impl EditList,
        change: &Change,
    ) -> Result<(), SyncError> {
        match change {
            Change::LoadFile(load) => {
                let loaded = self.load(list, load).await;
                _ = list.announce(vec![self.file.digest()]).await;
                loaded
            }
            _ => self.follower.change(list, || ready(Ok(change.clone()))).await.map(drop),
        }
    }

    fn is_up_to_date(&self, list: &impl EditList) -> bool {
        let Some(then) = &self.loaded_under else { return false };
        let (others, known) = (list.last_heard(), self.follower.snapshot().catalog.files.clone());
        let is_sure = others.is_some();
        let load = FileLoad { others, ..FileLoad::alone(self.file.clone()) };
        self.file.source() == FileSource::Default
            || then.times_replaced == self.follower.times_replaced
                && (then.is_sure || !is_sure)
                && *then.files == *known
                && then.files == load.order_among(&known)
    }

    /// A file is announced before it is written to the list. So of the files that the list holds, an announcement
    /// made after reading it tells of all that are in use.
    async fn load(&mut self, list: &impl EditList, load: &FileLoad) -> Result<(), SyncError> {
        let file = load.file.clone();
        let own = vec![self.file.digest(), file.digest()];
        let to_load = || async {
            let others = match file.source() {
                FileSource::Default => None,
                FileSource::Config | FileSource::Flags => list.announce(own.clone()).await?,
            };
            Ok(Change::LoadFile(FileLoad { others, ..load.clone() }))
        };
        let made = self.follower.change(list, to_load).await?;
        let is_sure = matches!(made, Change::LoadFile(FileLoad { others: Some(_), .. }));
        let (files, times_replaced) =
            (self.follower.snapshot().catalog.files.to_vec(), self.follower.times_replaced);
        (self.file, self.loaded_under) =
            (file, Some(Circumstances { files, is_sure, times_replaced }));
        Ok(())
    }
}
