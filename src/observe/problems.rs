//! What is wrong now with memory or with a file.

use std::time::Duration;

use limiter_store::storage::Problem;

use super::Observer;

/// How long memory counts as full after a key has found no room.
const FULL_FOR: Duration = Duration::from_secs(60);

impl Observer {
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let latest = self.tallies.lock().iter().filter_map(|it| it.lock().full_at).max();
        let full = latest.filter(|it| it.elapsed() < FULL_FOR).map(|_| Problem {
            kind: "memory_full",
            message: "Memory is full: new keys have found no room under --max-memory or a policy's max_keys.".into(),
        });
        let reloads = self.reloads.lock();
        let failing = reloads.iter().filter(|(_, it)| it.failing).map(|(what, _)| Problem {
            kind: "reload_failing",
            message: format!(
                "A file failed to load ({what}). Its last good version is in force, and the daemon's log has the cause."
            ),
        });
        full.into_iter().chain(failing).collect()
    }
}
