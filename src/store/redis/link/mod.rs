//! The way to the store: sending a script to the primary that holds its keys, at most once.
//!
//! The redis crate's cluster client resends after a broken connection, so the routing is done here.

mod breaker;
mod cluster;
mod connection;
mod credentials;
mod dial;
mod node;
mod script;
mod sentinel;
mod silence;
mod upkeep;
mod url;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, RedisError};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

pub(crate) use self::url::StoreUrl;
pub(super) use connection::Connection;
pub(crate) use credentials::{CredentialFiles, Credentials};
pub(super) use script::Script;

use self::url::Address;
use super::names::slot;
use crate::error::Error;
use crate::store::Health;
use dial::Dialer;
use node::Node;
use script::SentAs;

/// How long the store may be silent over policies. A released daemon may have left a million overrides
/// in one element of their list.
const POLICY_PATIENCE: Duration = Duration::from_secs(5);
/// What each waiting call adds to the timeout, and the most that they all add. Behind a backlog callers
/// wait anyway, and a burst is when a store that is merely busy is most likely to be taken for down.
const TIME_FOR_A_CALL: Duration = Duration::from_micros(100);
const MOST_TIME_FOR_CALLS: Duration = Duration::from_millis(900);
/// The wait before trying again on a slot that is half moved.
const MOVE_PAUSE: Duration = Duration::from_millis(5);

type Slots = RangeInclusive<usize>;
/// The primary that serves each range of slots. Outside a cluster, one serves them all.
type Routes = Vec<(Slots, Address)>;

pub(crate) struct LinkOptions {
    pub(crate) url: StoreUrl,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) tls_name: Option<String>,
    pub(crate) timeout: Duration,
}

pub(super) struct Link {
    dialer: Dialer,
    /// How long a server may be silent over a decision.
    pub(super) timeout: Duration,
    health: Arc<Health>,
    is_cluster: AtomicBool,
    primaries: ArcSwap<Vec<Primary>>,
    /// Servers that a redirect has named since the last lookup, and that were not primaries then.
    redirected_to: Mutex<Vec<Arc<Node>>>,
    look_up_now: Notify,
    went_down: Notify,
}

#[derive(Clone)]
struct Primary {
    node: Arc<Node>,
    slots: Vec<Slots>,
    /// A scratch key in one of those slots.
    probe_key: String,
}

/// What a script is for, which picks its connection and what its failure means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It is sent only to a server that is up, and its failure takes that server down.
    Decisions {
        /// How many calls wait on the store in all.
        backlog: u32,
    },
    /// It is always tried, and fails alone.
    Policies,
}

/// The store gave no answer, for this reason. What was sent may or may not have run.
#[derive(Debug)]
pub(super) struct Down(pub(super) String);

impl Down {
    /// For a server that was already known to be down.
    pub(super) fn already() -> Self {
        Self("it does not answer, or refuses writes".into())
    }
}

impl From<Down> for Error {
    fn from(Down(cause): Down) -> Self {
        Self::Unavailable(format!("the shared store failed: {cause}"))
    }
}

/// A script's reply.
pub(super) struct Replied<T> {
    pub(super) reply: T,
    /// How long it took beyond the trip to the server and back.
    pub(super) queued_for: Duration,
    pub(super) server: Arc<Connection>,
}

impl Link {
    pub(super) fn new(options: LinkOptions, health: Arc<Health>) -> Self {
        let LinkOptions { url, credentials, tls_name, timeout } = options;
        let patience = timeout.max(Duration::from_secs(1));
        let dialer = Dialer { url, credentials, tls_name, hostnames: Mutex::default(), patience };
        let (is_cluster, primaries, redirected_to, look_up_now, went_down) = Default::default();
        Self {
            dialer,
            timeout,
            health,
            is_cluster,
            primaries,
            redirected_to,
            look_up_now,
            went_down,
        }
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.is_cluster.load(Relaxed)
    }

    /// Whether every primary is up.
    pub(super) fn is_up(&self) -> bool {
        let primaries = self.primaries.load();
        !primaries.is_empty() && primaries.iter().all(|it| it.node.is_up())
    }

    /// Whether a decision for the Redis key `name` would be sent.
    pub(super) fn is_up_for(&self, name: &str) -> bool {
        self.with_home_of(name, |node| node.is_up()).unwrap_or(false)
    }

    /// Runs `script` on `keys`, which share a slot. It is sent again only if the server says that
    /// it did not run.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        purpose: Purpose,
        script: &Script,
        keys: &[&str],
        add_arguments: impl Fn(&mut Cmd, &Connection),
    ) -> Result<Replied<T>, Down> {
        let home = || {
            let found = keys.first().and_then(|key| self.with_home_of(key, Arc::clone));
            found.ok_or_else(|| Down("no primary is known".into()))
        };
        let (mut node, mut sent_as, mut importing) = (home()?, SentAs::Hash, false);
        let (started, mut redirected) = (Instant::now(), false);
        loop {
            let connection = self.connection_to(&node, purpose, redirected).await?;
            let (mut command, sent) = (script.command(sent_as, keys), Instant::now());
            add_arguments(&mut command, &connection);
            let ask = async |patience| match importing {
                true => connection.ask_importing(command, patience).await,
                false => connection.ask(&command, patience).await,
            };
            let asked = match purpose {
                Purpose::Decisions { backlog } => {
                    ask(self.timeout + MOST_TIME_FOR_CALLS.min(TIME_FOR_A_CALL * backlog)).await
                }
                Purpose::Policies => {
                    node.while_primary(ask(POLICY_PATIENCE.max(self.timeout))).await
                }
            };
            let error = match asked {
                Ok(reply) => {
                    let queued_for = sent.elapsed().saturating_sub(connection.round_trip());
                    return Ok(Replied { reply, queued_for, server: connection });
                }
                Err(error) => error,
            };
            match (error.code(), redirect(&error, &node.address)) {
                (Some("NOSCRIPT"), _) if sent_as == SentAs::Hash => sent_as = SentAs::Source,
                // A slot on the move is no fault of its server's, so none of these takes it down.
                (Some("TRYAGAIN" | "MOVED" | "ASK"), _)
                    if started.elapsed() > self.dialer.patience =>
                {
                    return Err(Down("a slot is still on the move".into()));
                }
                (Some("TRYAGAIN"), _) => {
                    sleep(MOVE_PAUSE).await;
                    (node, importing) = (home()?, false);
                }
                (code, Some(address)) if self.is_cluster() => {
                    (node, importing, redirected) =
                        (self.node_at(address), code == Some("ASK"), true);
                    if !importing {
                        self.look_up_now.notify_one();
                    }
                }
                _ => return Err(self.fail(&node, &connection, purpose, &error)),
            }
        }
    }

    async fn connection_to(
        &self,
        node: &Arc<Node>,
        purpose: Purpose,
        redirected: bool,
    ) -> Result<Arc<Connection>, Down> {
        if purpose != Purpose::Policies {
            let is_primary = || self.primaries.load().iter().any(|it| Arc::ptr_eq(&it.node, node));
            match node.connection() {
                Some(connection) => return Ok(connection),
                None if !redirected || is_primary() => return Err(Down::already()),
                // A server that is being given its first slot has not been probed yet.
                None => {}
            }
        }
        let connection = node.side_connection(&self.dialer).await;
        connection.map_err(|cause| self.report_failure(node, format_args!("{cause:#}")))
    }

    fn fail(
        &self,
        node: &Node,
        connection: &Arc<Connection>,
        purpose: Purpose,
        error: &RedisError,
    ) -> Down {
        let is_only_refused = purpose == Purpose::Policies && error.code() == Some("ERR");
        if !is_only_refused && node.give_up(connection) {
            self.went_down.notify_one();
            self.look_up_now.notify_one();
        }
        self.report_failure(node, error)
    }

    fn report_failure(&self, node: &Node, cause: impl Display) -> Down {
        let cause = format!("{}: {cause}", node.address);
        self.health.store_errors.report(format_args!("the store failed: {cause}"));
        Down(cause)
    }

    fn with_home_of<T>(&self, name: &str, then: impl FnOnce(&Arc<Node>) -> T) -> Option<T> {
        let slot = if self.is_cluster() { slot(name) } else { 0 };
        let serves = |it: &&Primary| it.slots.iter().any(|slots| slots.contains(&slot));
        self.primaries.load().iter().find(serves).map(|it| then(&it.node))
    }

    fn node_at(&self, address: Address) -> Arc<Node> {
        let (primaries, mut others) = (self.primaries.load(), self.redirected_to.lock());
        let mut known = primaries.iter().map(|it| &it.node).chain(&*others);
        let found = known.find(|node| node.address == address).cloned();
        found.unwrap_or_else(|| others.push_mut(Arc::new(Node::new(address))).clone())
    }
}

/// Where a cluster's `MOVED` or `ASK` points.
fn redirect(error: &RedisError, from: &Address) -> Option<Address> {
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some(from.announcing(host, port.parse().ok()?))
}
