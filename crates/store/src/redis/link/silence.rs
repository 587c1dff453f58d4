//! When a server has been silent for long enough to count as down.
//!
//! Slow is not down, so the wait for one reply is not the measure:
//!
//! - Time spent behind this daemon's earlier commands does not count, while those are being answered.
//! - A stall of this daemon does not count. The wait is timed in slices, each from when the one before
//!   it was noticed, so a stall of any length uses up only one.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

const SLICES: u32 = 10;

/// What one connection has heard from its server.
pub(super) struct Silence(Mutex<Heard>);

struct Heard {
    answers: u64,
    /// The quickest answer so far, which stands for the distance to the server.
    round_trip: Duration,
    last_answer: Instant,
}

impl Silence {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Heard {
            answers: 0,
            round_trip: Duration::MAX,
            last_answer: Instant::now(),
        }))
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.0.lock().round_trip
    }

    pub(super) fn since_last_answer(&self) -> Duration {
        self.0.lock().last_answer.elapsed()
    }

    /// Waits for `reply`, unless the server is silent for as long as `patience`.
    pub(super) async fn wait_for<T>(
        &self,
        reply: impl Future<Output = T>,
        patience: Duration,
    ) -> Option<T> {
        let (mut reply, sent, slice) = (pin!(reply), Instant::now(), patience / SLICES);
        let (mut silent_for, mut answers) = (Duration::ZERO, self.0.lock().answers);
        loop {
            let reply = timeout(slice, &mut reply).await.ok();
            let mut heard = self.0.lock();
            if reply.is_some() {
                (heard.answers, heard.last_answer) = (heard.answers + 1, Instant::now());
                heard.round_trip = heard.round_trip.min(heard.last_answer - sent);
                return reply;
            }
            silent_for = if heard.answers == answers { silent_for + slice } else { Duration::ZERO };
            answers = heard.answers;
            if silent_for >= patience {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::future::join_all;
    use tokio::time::{advance, sleep};

    use super::*;

    const PATIENCE: Duration = Duration::from_millis(100);

    async fn is_answered_after(silence: &Silence, millis: u64) -> bool {
        silence.wait_for(sleep(Duration::from_millis(millis)), PATIENCE).await.is_some()
    }

    async fn millis_to_give_up(silence: &Silence) -> u128 {
        let asked = Instant::now();
        assert_eq!(silence.wait_for(pending::<()>(), PATIENCE).await, None);
        asked.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn a_queue_of_any_length_is_waited_for_while_it_moves() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 1..30 {
            let (silence, mut due) = (Silence::new(), 0);
            let queue = (0..length).map(|_| {
                due += random.u64(1..90);
                is_answered_after(&silence, due)
            });
            assert!(join_all(queue).await.iter().all(|answered| *answered));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_of_the_daemon_is_not_the_servers_silence() {
        let (silence, (send, reply)) = (Silence::new(), tokio::sync::oneshot::channel());
        let stall = async {
            advance(50 * PATIENCE).await;
            sleep(PATIENCE / 2).await;
            send.send("late, but only for us").unwrap();
        };
        assert!(tokio::join!(silence.wait_for(reply, PATIENCE), stall).0.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_gets_the_patience_and_no_more() {
        let silence = Silence::new();
        assert!(is_answered_after(&silence, 95).await);
        assert_eq!(millis_to_give_up(&silence).await, 100);
    }
}
