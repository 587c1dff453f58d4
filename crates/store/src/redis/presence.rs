//! How daemons tell each other which config files they are running with.

use std::sync::LazyLock;
use std::time::Duration;

use itertools::Itertools;
use limiter_core::policy::Digest;
use parking_lot::Mutex;

use super::Redis;
use super::link::Script;
use crate::fleet::{OtherFiles, RunningFiles};
use crate::remote::Down;

static ANNOUNCE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("presence.lua")));

/// An announcement lapses after 3 s.
const ANNOUNCE_EVERY: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Presence {
    /// It is held during an announcement, so that an old one cannot overtake a new one.
    own: tokio::sync::Mutex<Own>,
    others: Mutex<OtherFiles>,
}

#[derive(Default)]
struct Own {
    files: Vec<Digest>,
    is_known_to_store: bool,
    has_left: bool,
}

impl RunningFiles for Redis {
    async fn announce(&self, files: Vec<Digest>) -> Result<OtherFiles, Down> {
        let mut own = self.presence.own.lock().await;
        if own.has_left {
            return Err(Down("this daemon is shutting down".into()));
        }
        own.files = files;
        self.send_presence(&mut own).await
    }

    fn last_heard(&self) -> OtherFiles {
        self.presence.others.lock().clone()
    }
}

impl Redis {
    /// It is a task of its own, so that a daemon which is busy with a large change does not seem to have stopped.
    pub(super) async fn keep_announcing(&self) {
        loop {
            tokio::time::sleep(ANNOUNCE_EVERY).await;
            let mut own = self.presence.own.lock().await;
            if !own.files.is_empty() && self.link.is_up_for(&self.names.policies) {
                // A failure is logged where it happens.
                _ = self.send_presence(&mut own).await;
            }
        }
    }

    /// Tells the others at once that this daemon's file is no longer in use.
    pub(super) async fn leave(&self) {
        if self.link.is_up_for(&self.names.policies) {
            let mut own = self.presence.own.lock().await;
            own.has_left = true;
            if !std::mem::take(&mut own.files).is_empty() {
                _ = self.send_presence(&mut own).await;
            }
        }
    }

    async fn send_presence(&self, own: &mut Own) -> Result<OtherFiles, Down> {
        let (id, files) = (
            format!("{:016x}", self.id),
            own.files.iter().map(|it| format!("{:x}", it.0)).join(","),
        );
        let keys = [&*self.names.running_files(), &self.names.policies];
        let sent =
            self.run(&ANNOUNCE, &keys, |it| it.arg(&id).arg(&files).arg(own.is_known_to_store));
        let (others, is_sure): (String, bool) = sent.await?;
        own.is_known_to_store = true;
        let others =
            others.split(',').filter_map(|it| u64::from_str_radix(it, 16).ok().map(Digest));
        let others = is_sure.then(|| others.collect());
        self.presence.others.lock().clone_from(&others);
        Ok(others)
    }
}
