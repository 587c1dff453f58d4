//! Storing back-offs, so that they outlast the daemon and reach the rest of its fleet.
//!
//! Those that come while one change is being stored go together in the next.

use std::time::{Duration, Instant};

use limiter_core::Error;
use limiter_core::limiter::BackOff;
use limiter_core::pipeline::answer_by;
use limiter_core::policy::Change;
use smol_str::SmolStr;
use tokio::time::timeout_at;

use crate::{Author, Store};

/// The longest that a caller is kept while its back-off is being stored.
const PATIENCE: Duration = Duration::from_secs(1);

impl Store {
    /// Puts a back-off in force at once. Returns whether it was also stored before the caller's `deadline`.
    pub async fn back_off(
        &self,
        back_off: BackOff,
        deadline: Option<Instant>,
    ) -> Result<bool, Error> {
        self.limiter.hold_back_off(back_off.clone())?;
        let (now, is_stored) = (Instant::now(), || self.limiter.has_listed(&back_off));
        let until = deadline.map_or(now + PATIENCE, |it| answer_by(it, now).min(now + PATIENCE));
        let stored = timeout_at(until.into(), self.store_back_offs_of(&back_off.policy, is_stored));
        Ok(matches!(stored.await, Ok(Ok(()))))
    }

    /// Tries again with those that could not be stored when they were made.
    pub async fn store_back_offs(&self) {
        for policy in self.limiter.drop_ended_back_offs() {
            // A storage logs its own failures.
            _ = self.store_back_offs_of(&policy, || false).await;
        }
    }

    async fn store_back_offs_of(
        &self,
        policy: &SmolStr,
        is_done: impl Fn() -> bool,
    ) -> Result<(), Error> {
        loop {
            let _one_at_a_time = self.storing_back_offs.lock().await;
            let Some(held) = (!is_done()).then(|| self.limiter.held_back_offs(policy)).flatten()
            else {
                return Ok(());
            };
            match self.change(Change::BackOff(held.clone()), Author::default()).await {
                Ok(_) | Err(Error::UnknownPolicy(_)) => self.limiter.drop_back_offs(held),
                Err(error) => return Err(error),
            }
            if is_done() {
                return Ok(());
            }
        }
    }
}
