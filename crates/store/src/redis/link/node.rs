//! One server of the store: its connections, and the probe that says whether it is up.
//!
//! Up means that it runs a script that writes, even if it refuses the write. A server that is out of memory can
//! still say what a key has used. One that is paused for writes still answers `PING`, but runs no script.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use limiter_core::strategy::Micros;
use parking_lot::Mutex;
use redis::{RedisError, RedisResult};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::breaker::Breaker;
use super::connection::Connection;
use super::dial::Dialer;
use super::script::{Script, SentAs};
use super::setup;
use super::url::Address;

static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("probe.lua")));

/// A connection that has been idle for this long may have been dropped on the way.
const STALE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Node {
    pub(super) address: Address,
    /// The connection for decisions, while the server is up.
    pub(super) breaker: Mutex<Breaker<Arc<Connection>>>,
    /// A second connection for policies, so that a large page delays no decision, and a refusal there fails
    /// none.
    side: tokio::sync::Mutex<Option<Arc<Connection>>>,
    /// Cancelled when it stops being a primary.
    pub(super) retired: CancellationToken,
    setup_was_checked: AtomicBool,
}

impl Node {
    pub(super) fn new(address: Address) -> Self {
        Self {
            address,
            breaker: Mutex::new(Breaker::new(Instant::now())),
            side: Default::default(),
            retired: CancellationToken::new(),
            setup_was_checked: AtomicBool::new(false),
        }
    }

    /// The connection for decisions, if the server is up.
    pub(super) fn connection(&self) -> Option<Arc<Connection>> {
        self.breaker.lock().connection().cloned()
    }

    pub(super) fn is_up(&self) -> bool {
        self.breaker.lock().connection().is_some()
    }

    /// The side connection, which is opened when it is first needed.
    pub(super) async fn side_connection(&self, dialer: &Dialer) -> anyhow::Result<Arc<Connection>> {
        let mut side = self.side.lock().await;
        if let Some(connection) =
            side.as_ref().filter(|it| it.idle_for() < 10 * STALE_AFTER && !it.is_closed())
        {
            return Ok(connection.clone());
        }
        let (connection, _) = dialer.primary(&self.address).await?;
        read_clock(&connection, dialer.patience).await?;
        Ok(side.insert(Arc::new(connection)).clone())
    }

    /// Ends a long wait when there is a failover, since the answer is then to be had elsewhere.
    pub(super) async fn while_primary<T>(
        &self,
        asking: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let asked = self.retired.run_until_cancelled(asking).await;
        asked.unwrap_or_else(|| Err(std::io::Error::other("it is no longer a primary").into()))
    }

    /// Gives up a connection that has failed. Returns whether the server went down by that.
    pub(super) fn give_up(&self, failed: &Arc<Connection>) -> bool {
        let went_down = self.breaker.lock().open(|it| Arc::ptr_eq(it, failed), Instant::now());
        failed.close();
        if let Ok(mut side) = self.side.try_lock() {
            side.take_if(|it| went_down || Arc::ptr_eq(it, failed));
        }
        went_down
    }

    /// Finds out whether the server is up, by writing to `key`, which is in one of its slots. To come
    /// back up, it must answer within `timeout`. It is refused if it may evict keys, unless the daemon `is_running`.
    pub(super) async fn probe(
        &self,
        dialer: &Dialer,
        key: &str,
        timeout: Duration,
        is_running: bool,
    ) -> anyhow::Result<()> {
        self.breaker.lock().start_probe(Instant::now());
        if let Some(connection) = self.connection() {
            // A hiccup that no call has met is no reason to stop calling, so this one is patient.
            let probed = match connection.idle_for() < STALE_AFTER && !connection.is_closed() {
                true => Ok(()),
                false => read_clock(&connection, dialer.patience).await,
            };
            return probed.inspect_err(|_| _ = self.give_up(&connection));
        }
        let (connection, info) = dialer.primary(&self.address).await?;
        if let Err(error) = write(&connection, key, timeout).await {
            if error.downcast_ref::<RedisError>().is_some_and(|it| it.code().is_some()) {
                setup::check_time(&connection, dialer, key).await?;
            }
            return Err(error);
        }
        if !self.setup_was_checked.load(Relaxed) {
            match setup::check_eviction(&info, dialer) {
                Err(unfit) if is_running => {
                    tracing::warn!("the store at {}: {unfit}", self.address)
                }
                checked => checked?,
            }
            let refused =
                setup::forbidden_commands(&connection, dialer, &info, key).await.join(", ");
            if !refused.is_empty() {
                tracing::warn!(
                    "the store at {} forbids {refused}, so whatever needs that will fail",
                    self.address
                );
            }
            self.setup_was_checked.store(true, Relaxed);
        }
        self.breaker.lock().close(Arc::new(connection), Instant::now());
        Ok(())
    }
}

async fn read_clock(connection: &Connection, patience: Duration) -> anyhow::Result<()> {
    let asked = Instant::now();
    let (secs, micros) =
        connection.ask(&redis::cmd("TIME"), patience).await.context("TIME failed")?;
    connection.clock.correct(Micros::from_secs(secs) + Micros::new(micros), asked);
    Ok(())
}

async fn write(connection: &Connection, key: &str, patience: Duration) -> anyhow::Result<()> {
    let asked = Instant::now();
    match connection.ask(&PROBE.command(SentAs::Source, &[key]), patience).await {
        Ok(time) => connection.clock.correct(Micros::new(time), asked),
        // The key's slot is on the move, which is no fault of the server's.
        Err(error) if error.redirect_node().is_some() => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
