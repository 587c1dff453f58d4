//! Waiting for a turn in the daemon's queue, for longer than one call can.

use std::time::Duration;

use limiter_client::{Batch, Decision, Error, Lease};
use limiter_core::waiting::MAX_WAIT;
use tokio::time::{Instant, sleep};

use super::progress;

/// For a call whose turn is too far off for the queue, or that has found it full.
const ASK_AGAIN: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(60);

pub(super) trait Verdict {
    /// If it is a denial that waiting would help: its retry time, and how long it has waited.
    fn retry(&self) -> Option<(Duration, Duration)>;
}

impl Verdict for Decision {
    fn retry(&self) -> Option<(Duration, Duration)> {
        Some((self.retry_after?, self.waited))
    }
}

impl Verdict for Batch {
    fn retry(&self) -> Option<(Duration, Duration)> {
        Some((self.retry_after?, self.waited))
    }
}

impl Verdict for Result<Lease, Decision> {
    fn retry(&self) -> Option<(Duration, Duration)> {
        self.as_ref().err()?.retry()
    }
}

/// Gives the verdict after at most `max_wait`. `ask` makes one call, which may wait as long as it is told.
pub(super) async fn wait_for<T: Verdict>(
    max_wait: Duration,
    ask: impl AsyncFn(Duration) -> Result<T, Error>,
) -> Result<T, Error> {
    let (started, longest, mut left) = (Instant::now(), MAX_WAIT.into(), max_wait);
    let waiting = async {
        loop {
            let verdict = ask(left.min(longest)).await?;
            match verdict.retry().filter(|_| left > longest) {
                Some((_, waited)) if waited >= longest => {}
                Some((retry_after, _)) if retry_after <= left => {
                    sleep(
                        retry_after
                            .saturating_sub(longest)
                            .clamp(*ASK_AGAIN.start(), *ASK_AGAIN.end()),
                    )
                    .await;
                }
                _ => return Ok(verdict),
            }
            left = max_wait.saturating_sub(started.elapsed());
        }
    };
    progress::during("waiting for its turn", waiting).await
}
