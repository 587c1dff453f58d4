//! This daemon as a member of the fleet: joining, keeping up, and when to apply its config file.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Shared;
use super::policies::Follower;
use crate::error::Error;
use crate::policy::{Change, PolicyFile};

pub(super) const POLL_EVERY: Duration = Duration::from_millis(200);
/// Long enough, after an outage, for the other daemons to say which files they have.
const POLLS_TO_BE_SURE: u32 = 10;

pub(super) struct Member {
    follower: Follower,
    /// The file that this daemon started with, until it has been applied.
    waiting: Option<Arc<PolicyFile>>,
    /// For how many polls in a row no daemon has had the file that is in force.
    unused_for: u32,
}

impl Member {
    pub(super) fn new(file: Option<Arc<PolicyFile>>) -> Self {
        let mut follower = Follower::default();
        follower.file = file.as_ref().map(|file| file.digest());
        Self { follower, waiting: file, unused_for: POLLS_TO_BE_SURE }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Catches up with the store, and applies the file that this daemon started with when it is time.
    ///
    /// An old pod that restarts during a deploy must not undo it. So a file that the fleet has moved on
    /// from waits until no daemon runs with the newer one, which is also how a rollback lands.
    pub(super) async fn poll(&mut self, shared: &Shared) -> Result<(), Error> {
        let in_use = self.follower.catch_up(shared).await;
        self.unused_for = if in_use == Ok(false) { self.unused_for.saturating_add(1) } else { 0 };
        in_use?;
        let superseded = |file: &PolicyFile| {
            shared
                .limiter
                .memory
                .in_force()
                .catalog
                .file_history()
                .iter()
                .skip(1)
                .any(|it| *it == file.digest())
        };
        let ready = self
            .waiting
            .clone()
            .filter(|it| !superseded(it) || self.unused_for >= POLLS_TO_BE_SURE);
        let applied = match ready {
            Some(file) => self.change(shared, &Change::LoadFile(file)).await.map(drop),
            None => Ok(()),
        };
        shared.joined.store(true, Relaxed);
        applied
    }

    pub(super) async fn change(&mut self, shared: &Shared, change: &Change) -> Result<bool, Error> {
        if let Change::LoadFile(file) = change {
            self.follower.file = Some(file.digest());
            self.waiting.take_if(|waiting| !Arc::ptr_eq(waiting, file));
        }
        let edited = self.follower.change(shared, change).await?;
        self.waiting.take_if(|_| matches!(change, Change::LoadFile(_)));
        Ok(edited)
    }
}
