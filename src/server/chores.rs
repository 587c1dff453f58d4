//! What the daemon does every second. Each chore has a task of its own, so a slow one holds up no other.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::Server;
use crate::store::{Backing, Folder, blocking};

const SECOND: Duration = Duration::from_secs(1);

/// They stop when the result is dropped.
pub(super) fn start(server: &Server) -> JoinSet<()> {
    let (mut chores, limiter) = (JoinSet::new(), server.store.limiter.clone());
    let [pruned, logging, reporting] = [(); 3].map(|()| server.observer.clone());
    chores.spawn(every(SECOND, move || {
        limiter.sweep();
        pruned.prune();
        // Left alone, an idle allocator keeps all that the sweep has freed.
        mimalloc::collect(true);
    }));
    chores.spawn(every(SECOND, move || logging.next_second()));
    match server.store.backing.clone() {
        Backing::Memory => {}
        Backing::Folder(folder) => {
            // A failure is logged and counted where it happens, and the next save tries again.
            chores.spawn(every(Folder::SAVE_EVERY, move || _ = folder.save_and_compact()));
        }
        Backing::Redis(fleet) => {
            let mut ticks = ticks(SECOND);
            chores.spawn(async move {
                loop {
                    ticks.tick().await;
                    let observer = reporting.clone();
                    if let Ok(Some(report)) = blocking(move || observer.report()).await {
                        fleet.publish_report(&report).await;
                    }
                }
            });
        }
    }
    chores
}

async fn every(period: Duration, chore: impl FnOnce() + Clone + Send + 'static) {
    let mut ticks = ticks(period);
    loop {
        ticks.tick().await;
        _ = blocking(chore.clone()).await;
    }
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
