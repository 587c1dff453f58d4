//! One connection to one server, and the rule for when that server counts as silent.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, RedisResult, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::store::redis::StoreClock;

/// A wait is timed in this many slices. See `unless_silent`.
const SLICES: u32 = 10;

pub(in crate::store::redis) struct Connection {
    commands: MultiplexedConnection,
    /// How many answers have come, to any command.
    answers: AtomicU64,
    /// The quickest answer so far, which stands for the distance to the server.
    round_trip: Mutex<Duration>,
    /// This server's own clock. In a cluster it may differ from the one that the fleet goes by.
    pub(in crate::store::redis) clock: StoreClock,
    _socket: AbortOnDropHandle<()>,
}

impl Connection {
    /// Logs in over `stream`.
    pub(super) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        settings: &RedisConnectionInfo,
    ) -> anyhow::Result<Self> {
        let untimed =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let (commands, socket) =
            MultiplexedConnection::new_with_config(settings, stream, untimed).await?;
        Ok(Self {
            commands,
            answers: AtomicU64::new(0),
            round_trip: Mutex::new(Duration::MAX),
            clock: StoreClock::new(),
            _socket: AbortOnDropHandle::new(tokio::spawn(socket)),
        })
    }

    /// Sends `command`, and fails if the server is silent for as long as `patience`.
    pub(super) async fn ask<T: FromRedisValue>(
        &self,
        command: &Cmd,
        patience: Duration,
    ) -> RedisResult<T> {
        self.wait_for(self.commands.clone().send_packed_command(command), patience).await
    }

    /// The same for a command that a cluster has sent here with `ASK`, for a slot on the move.
    pub(super) async fn ask_importing<T: FromRedisValue>(
        &self,
        command: Cmd,
        patience: Duration,
    ) -> RedisResult<T> {
        let mut both = redis::pipe();
        both.cmd("ASKING").add_command(command);
        let last_reply = async {
            let replies = self.commands.clone().send_packed_commands(&both, 0, 2).await?;
            replies.into_iter().try_fold(Value::Nil, |_, reply| reply.extract_error())
        };
        self.wait_for(last_reply, patience).await
    }

    pub(super) fn round_trip(&self) -> Duration {
        *self.round_trip.lock()
    }

    async fn wait_for<T: FromRedisValue>(
        &self,
        reply: impl Future<Output = RedisResult<Value>>,
        patience: Duration,
    ) -> RedisResult<T> {
        let sent = Instant::now();
        let silent = || io::Error::new(io::ErrorKind::TimedOut, format!("silent for {patience:?}"));
        let reply = unless_silent(reply, &self.answers, patience).await.ok_or_else(silent)??;
        self.answers.fetch_add(1, Relaxed);
        let mut round_trip = self.round_trip.lock();
        *round_trip = sent.elapsed().min(*round_trip);
        Ok(T::from_redis_value(reply.extract_error()?)?)
    }
}

/// Waits for `reply`, unless the count of `answers` stands still for as long as `patience`.
///
/// Slow is not down, so two kinds of delay do not count. One is the wait behind this daemon's earlier
/// commands, while they are being answered. The other is a stall of this daemon itself: each slice of
/// the wait starts when the one before it was noticed, so a stall of any length uses up only one.
async fn unless_silent<T>(
    reply: impl Future<Output = T>,
    answers: &AtomicU64,
    patience: Duration,
) -> Option<T> {
    let (mut reply, mut silent_slices) = (pin!(reply), 0);
    while silent_slices < SLICES {
        let before = answers.load(Relaxed);
        if let Ok(reply) = timeout(patience / SLICES, &mut reply).await {
            return Some(reply);
        }
        silent_slices = if answers.load(Relaxed) == before { silent_slices + 1 } else { 0 };
    }
    None
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{advance, sleep};

    use super::*;

    const PATIENCE: Duration = Duration::from_millis(100);

    #[tokio::test(start_paused = true)]
    async fn silence_is_timed_from_the_last_answer_to_anyone() {
        let mut random = fastrand::Rng::with_seed(1);
        for earlier_commands in 0..20 {
            let answers = AtomicU64::new(0);
            let server = async {
                for _ in 0..earlier_commands {
                    sleep(Duration::from_millis(random.u64(1..95))).await;
                    answers.fetch_add(1, Relaxed);
                }
                Instant::now()
            };
            let (reply, last_answer) =
                tokio::join!(unless_silent(pending::<()>(), &answers, PATIENCE), server);
            assert_eq!(reply, None);
            assert!((100..=120).contains(&last_answer.elapsed().as_millis()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_of_the_daemon_is_not_the_servers_silence() {
        let (answers, (send, reply)) = (AtomicU64::new(0), tokio::sync::oneshot::channel());
        let stall = async {
            advance(50 * PATIENCE).await;
            sleep(PATIENCE / 2).await;
            send.send("late, but only for us").unwrap();
        };
        assert!(tokio::join!(unless_silent(reply, &answers, PATIENCE), stall).0.is_some());
    }
}
