//! One server of the store: its connections, and the probe that says whether it is up.
//!
//! Up means that a write works. A server that is out of memory, short of replicas or paused for
//! writes still answers `PING`, but can decide nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use limiter_core::strategy::Micros;
use parking_lot::Mutex;
use redis::RedisResult;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::breaker::Breaker;
use super::connection::Connection;
use super::dial::{Dialer, ServerInfo};
use super::script::{Script, SentAs};
use super::url::Address;

static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("probe.lua")));
static TRY_COMMANDS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("try_commands.lua")));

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
        if let Some(connection) = &*side {
            return Ok(connection.clone());
        }
        let (connection, _) = dialer.primary(&self.address).await?;
        let asked = Instant::now();
        let time = connection.ask(&redis::cmd("TIME"), dialer.patience).await;
        let (secs, micros) = time.context("TIME failed")?;
        connection.clock.correct(Micros::from_secs(secs) + Micros::new(micros), asked);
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
        if let Ok(mut side) = self.side.try_lock() {
            side.take_if(|it| went_down || Arc::ptr_eq(it, failed));
        }
        went_down
    }

    /// Finds out whether the server is up, by writing to `key`, which is in one of its slots. To come
    /// back up, it must answer within `timeout`.
    pub(super) async fn probe(
        &self,
        dialer: &Dialer,
        key: &str,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        self.breaker.lock().start_probe(Instant::now());
        if let Some(connection) = self.connection() {
            // A hiccup that no call has met is no reason to stop calling, so this one is patient.
            let probed = write(&connection, key, dialer.patience).await;
            return probed.inspect_err(|_| _ = self.give_up(&connection));
        }
        let (connection, info) = dialer.primary(&self.address).await?;
        write(&connection, key, timeout).await?;
        if !self.setup_was_checked.swap(true, Relaxed) {
            self.warn_of_eviction(&info);
            self.warn_of_forbidden_commands(&connection, &info, key, dialer.patience).await;
        }
        self.breaker.lock().close(Arc::new(connection), Instant::now());
        Ok(())
    }

    fn warn_of_eviction(&self, info: &ServerInfo) {
        if let Some(policy) = info.get("maxmemory_policy").filter(|it| it != "noeviction") {
            tracing::warn!(
                "the store at {} has maxmemory-policy {policy}, so it can drop live keys and free \
                 their callers; set it to noeviction",
                self.address
            );
        }
    }

    async fn warn_of_forbidden_commands(
        &self,
        connection: &Connection,
        info: &ServerInfo,
        key: &str,
        patience: Duration,
    ) {
        let tried = TRY_COMMANDS.command(SentAs::Source, &[key]);
        let mut refused: Vec<String> = connection.ask(&tried, patience).await.unwrap_or_default();

        let mut outside_scripts = vec![("EVALSHA", PROBE.command(SentAs::Hash, &[key]))];
        if info.get("cluster_enabled").is_some_and(|it| it == "1") {
            outside_scripts.push(("ASKING", redis::cmd("ASKING")));
        }
        for (name, command) in outside_scripts {
            let reply = connection.ask::<()>(&command, patience).await;
            refused.extend(reply.is_err_and(|it| it.code() == Some("NOPERM")).then(|| name.into()));
        }
        if !refused.is_empty() {
            tracing::warn!(
                "the store at {} forbids {}, so whatever needs that will fail",
                self.address,
                refused.join(", ")
            );
        }
    }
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
