//! One connection to one server.

use std::io;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, RedisResult, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

use super::silence::Silence;
use crate::redis::StoreClock;

pub(crate) struct Connection {
    commands: MultiplexedConnection,
    silence: Silence,
    /// This server's own clock. In a cluster it may differ from the one that the fleet goes by.
    pub(crate) clock: StoreClock,
    socket: AbortOnDropHandle<()>,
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
            silence: Silence::new(),
            clock: StoreClock::default(),
            socket: AbortOnDropHandle::new(tokio::spawn(socket)),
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

    /// Sends `commands` in one trip. A key of the wrong type fails no other, and reads as empty.
    pub(super) async fn ask_all<T: FromRedisValue>(
        &self,
        commands: Vec<Cmd>,
        patience: Duration,
    ) -> RedisResult<Vec<T>> {
        let mut all = redis::pipe();
        commands.into_iter().for_each(|command| _ = all.add_command(command));
        let replies = async {
            let replies = self.commands.clone().send_packed_commands(&all, 0, all.len()).await?;
            let replies = replies.into_iter().map(|reply| match reply {
                Value::ServerError(error) if error.code() == "WRONGTYPE" => {
                    Value::BulkString(Vec::new())
                }
                reply => reply,
            });
            Ok(Value::Array(replies.collect()))
        };
        self.wait_for(replies, patience).await
    }

    pub(crate) fn round_trip(&self) -> Duration {
        self.silence.round_trip()
    }

    pub(super) fn idle_for(&self) -> Duration {
        self.silence.since_last_answer()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.socket.is_finished()
    }

    /// Fails all that still waits on it.
    pub(super) fn close(&self) {
        self.socket.abort();
    }

    async fn wait_for<T: FromRedisValue>(
        &self,
        reply: impl Future<Output = RedisResult<Value>>,
        patience: Duration,
    ) -> RedisResult<T> {
        let silent = || io::Error::new(io::ErrorKind::TimedOut, format!("silent for {patience:?}"));
        let reply = self.silence.wait_for(reply, patience).await.ok_or_else(silent)??;
        Ok(T::from_redis_value(reply.extract_error()?)?)
    }
}
