//! Connections that have yet to send a whole request, or gRPC's preface. They must not keep real callers out.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// How long one may take.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long one is safe from being closed to make room. A burst of real callers would else push each other out.
const HEAD_START: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Newcomer {
    has_spoken: AtomicBool,
    must_leave: Notify,
}

/// Those of one port, the oldest first.
#[derive(Default)]
pub(super) struct Newcomers(VecDeque<(Instant, Weak<Newcomer>)>);

impl Newcomer {
    pub(super) fn has_spoken(&self) {
        self.has_spoken.store(true, Relaxed);
    }

    /// Completes if its connection is to be closed.
    pub(super) async fn too_slow(&self, keep_alive: Duration) {
        _ = timeout(PATIENCE.min(keep_alive), self.must_leave.notified()).await;
        if self.has_spoken.load(Relaxed) {
            pending().await
        }
    }
}

impl Newcomers {
    pub(super) fn add(&mut self) -> Arc<Newcomer> {
        while self.0.pop_front_if(|(since, _)| since.elapsed() > PATIENCE).is_some() {}
        let newcomer = Arc::default();
        self.0.push_back((Instant::now(), Arc::downgrade(&newcomer)));
        newcomer
    }

    /// Closes the slowest, if any has had its head start. Returns whether there was one.
    pub(super) fn make_room(&mut self) -> bool {
        let oldest =
            std::iter::from_fn(|| self.0.pop_front_if(|(since, _)| since.elapsed() > HEAD_START));
        let slowest =
            oldest.filter_map(|(_, it)| it.upgrade()).find(|it| !it.has_spoken.load(Relaxed));
        slowest.map(|it| it.must_leave.notify_one()).is_some()
    }
}
