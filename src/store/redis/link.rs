//! Sending a script to the master that holds its keys, at most once.
//!
//! The redis crate's cluster client resends after a broken connection, so the routing is done here.
//! It is also the breaker: a master that fails loses its connection, calls for it then fail at
//! once, and `mend` gives it a new one when it answers in time again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::dial::{Dialer, LayoutSource, Masters};
use super::names::slot;
use super::url::{Address, Layout};
use crate::error::Error;
use crate::store::Health;

const MEND_EVERY: Duration = Duration::from_millis(200);
const SHORT_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub(super) fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().into() }
    }
}

/// The store gave no answer. What was sent may or may not have run.
#[derive(Debug)]
pub(super) struct Down;

impl From<Down> for Error {
    fn from(Down: Down) -> Self {
        Self::Unavailable("the shared store did not answer".into())
    }
}

pub(super) struct Link {
    dialer: Dialer,
    pub(super) timeout: Duration,
    health: Arc<Health>,
    masters: RwLock<Masters>,
    /// Only the masters that are up.
    connections: RwLock<HashMap<Address, Arc<MultiplexedConnection>>>,
    warned: Mutex<HashSet<Address>>,
    mend_now: Notify,
}

impl Link {
    pub(super) fn new(dialer: Dialer, timeout: Duration, health: Arc<Health>) -> Self {
        let (masters, connections, warned, mend_now) = Default::default();
        Self { dialer, timeout, health, masters, connections, warned, mend_now }
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.dialer.url.layout, Layout::Cluster)
    }

    /// Whether a call for the key `name` would be sent.
    pub(super) fn is_up_for(&self, name: &str) -> bool {
        self.master_of(name).is_some_and(|it| self.connections.read().contains_key(&it))
    }

    /// Runs `script` on `keys`, which share a slot. It is sent again only if the server says that
    /// it did not run.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        add_arguments: impl Fn(&mut Cmd),
        within: Duration,
    ) -> Result<T, Down> {
        let deadline = Instant::now() + within;
        let home = || self.master_of(keys.first()?);
        let (mut address, mut cached, mut asking) = (home().ok_or(Down)?, true, false);
        let mut connection = self.connections.read().get(&address).cloned().ok_or(Down)?;
        loop {
            let mut command = redis::cmd(if cached { "EVALSHA" } else { "EVAL" });
            command
                .arg(if cached { &script.hash } else { script.source })
                .arg(keys.len())
                .arg(keys);
            add_arguments(&mut command);
            let error = match timeout_at(deadline, send(&connection, command, asking)).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(error)) => error,
                Err(_) => {
                    return Err(self.trip(
                        &address,
                        &connection,
                        &format!("no answer in {within:?}"),
                    ));
                }
            };
            match error.code() {
                Some("NOSCRIPT") if cached => {
                    cached = false;
                    continue;
                }
                Some("TRYAGAIN") => {
                    sleep(SHORT_PAUSE).await;
                    (address, asking) = (home().ok_or(Down)?, false);
                }
                Some(code @ ("MOVED" | "ASK")) if self.is_cluster() => {
                    address = redirect(&error, &address).ok_or(Down)?;
                    asking = code == "ASK";
                    if !asking {
                        self.mend_now.notify_one();
                    }
                }
                _ => return Err(self.trip(&address, &connection, &error.to_string())),
            }
            // A slot on the move is no fault of its master, so it leaves the breaker alone.
            if Instant::now() + SHORT_PAUSE > deadline {
                return Err(Down);
            }
            connection = timeout_at(deadline, self.connect(&address))
                .await
                .map_err(|_| Down)?
                .map_err(|_| Down)?;
        }
    }

    /// Looks up the masters, and connects to each that is not connected.
    pub(super) async fn mend(&self, source: &mut LayoutSource) -> anyhow::Result<()> {
        let known: Vec<_> = self.connections.read().keys().cloned().collect();
        // If nobody will tell, the masters are probably where they were.
        match self.dialer.masters(source, &known).await {
            Ok(masters) => *self.masters.write() = masters,
            Err(error) if self.masters.read().is_empty() => return Err(error),
            Err(_) => {}
        }
        let masters: HashSet<_> = self.masters.read().iter().map(|(_, it)| it.clone()).collect();
        self.connections.write().retain(|address, _| masters.contains(address));
        let checks = join_all(masters.iter().map(|address| self.check(address))).await;
        let result = checks.into_iter().collect::<anyhow::Result<()>>();
        if !self.health.store_up.swap(result.is_ok(), Relaxed) && result.is_ok() {
            tracing::info!("connected to the store at {}", self.dialer.url);
        }
        result
    }

    pub(super) async fn keep_mending(&self, mut source: LayoutSource) {
        loop {
            sleep(4 * SHORT_PAUSE).await;
            _ = timeout(MEND_EVERY, self.mend_now.notified()).await;
            if let Err(error) = self.mend(&mut source).await {
                self.health.store_errors.report(format_args!("cannot reach the store: {error:#}"));
            }
        }
    }

    /// Finds a connection that died while idle, before a decision does.
    async fn check(&self, address: &Address) -> anyhow::Result<()> {
        let held = self.connections.read().get(address).cloned();
        if let Some(connection) = held {
            let ping = async { Ok(send::<()>(&connection, redis::cmd("PING"), false).await?) };
            match self.dialer.in_time(ping).await {
                Ok(()) => return Ok(()),
                Err(error) => _ = self.trip(address, &connection, &error.to_string()),
            }
        }
        self.connect(address)
            .await
            .map(drop)
            .with_context(|| format!("{}:{}", address.0, address.1))
    }

    async fn connect(&self, address: &Address) -> anyhow::Result<Arc<MultiplexedConnection>> {
        if let Some(connection) = self.connections.read().get(address) {
            return Ok(connection.clone());
        }
        let (connection, eviction) = self.dialer.master(address).await?;
        if let Some(policy) = eviction.filter(|policy| policy != "noeviction")
            && self.warned.lock().insert(address.clone())
        {
            tracing::warn!(
                "the store at {}:{} has maxmemory-policy {policy}, so it can drop live keys and \
                 free their callers; set it to noeviction",
                address.0,
                address.1
            );
        }
        let ping = timeout(self.timeout, send::<()>(&connection, redis::cmd("PING"), false)).await;
        ping.context("it answers slower than --store-timeout")??;
        let mut connections = self.connections.write();
        Ok(connections.entry(address.clone()).or_insert(Arc::new(connection)).clone())
    }

    fn trip(&self, address: &Address, failed: &Arc<MultiplexedConnection>, cause: &str) -> Down {
        let mut connections = self.connections.write();
        if connections.get(address).is_some_and(|current| Arc::ptr_eq(current, failed)) {
            connections.remove(address);
            self.health.store_up.store(false, Relaxed);
            self.mend_now.notify_one();
        }
        let (host, port) = address;
        self.health.store_errors.report(format_args!("the store at {host}:{port} failed: {cause}"));
        Down
    }

    fn master_of(&self, name: &str) -> Option<Address> {
        let slot = if self.is_cluster() { slot(name) } else { 0 };
        self.masters
            .read()
            .iter()
            .find(|(slots, _)| slots.contains(&slot))
            .map(|(_, it)| it.clone())
    }
}

async fn send<T: FromRedisValue>(
    connection: &MultiplexedConnection,
    command: Cmd,
    asking: bool,
) -> RedisResult<T> {
    let mut connection = connection.clone();
    if !asking {
        return command.query_async(&mut connection).await;
    }
    let mut both = redis::pipe();
    both.cmd("ASKING").add_command(command);
    let replies = connection.send_packed_commands(&both, 0, 2).await?;
    Ok(T::from_redis_value(
        replies.into_iter().nth(1).unwrap_or(redis::Value::Nil).extract_error()?,
    )?)
}

fn redirect(error: &redis::RedisError, from: &Address) -> Option<Address> {
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some((if host.is_empty() { &from.0 } else { host }.to_owned(), port.parse().ok()?))
}
