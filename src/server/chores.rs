//! What the daemon does in the background. Each chore has a task of its own, so a slow one holds up no other.

use std::time::Duration;

use limiter_store::blocking;
use limiter_store::storage::Span;
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::Server;

/// Starts the background tasks, which stop when the result is dropped.
pub(super) fn start(server: &Server) -> JoinSet<()> {
    let (mut chores, limiter) = (JoinSet::new(), server.store.limiter.clone());
    let [pruned, logging] = [(); 2].map(|()| server.observer.clone());
    chores.spawn(every_second(move || {
        limiter.sweep();
        pruned.prune();
        // Left alone, an idle allocator keeps all that the sweep has freed.
        mimalloc::collect(true);
    }));
    chores.spawn(every_second(move || logging.next_second()));
    let store = server.store.clone();
    chores.spawn(async move {
        loop {
            // If the store is down, the next round tries again.
            _ = store.forget_long_retired().await;
            tokio::time::sleep(Duration::from_secs(3600)).await;
        }
    });
    let store = server.store.clone();
    chores.spawn(async move {
        let mut ticks = ticks();
        loop {
            ticks.tick().await;
            store.store_back_offs().await;
        }
    });
    for span in [Span::Recent, Span::Hour] {
        let (upkeep, observer) = (server.store.upkeep.clone(), server.observer.clone());
        chores.spawn(async move {
            let (Some(peers), mut ticks) = (upkeep.peers(), ticks()) else { return };
            loop {
                ticks.tick().await;
                let observer = observer.clone();
                if let Ok(Some(report)) = blocking(move || observer.report(span)).await {
                    peers.publish_report(span, &report).await;
                    ticks.reset_after(span.report_every());
                }
            }
        });
    }
    chores
}

async fn every_second(chore: impl FnOnce() + Clone + Send + 'static) {
    let mut ticks = ticks();
    loop {
        ticks.tick().await;
        _ = blocking(chore.clone()).await;
    }
}

fn ticks() -> Interval {
    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
