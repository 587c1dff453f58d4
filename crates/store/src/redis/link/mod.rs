//! The way to the store: which primary holds which keys, and whether each is up.

mod breaker;
mod bulk;
mod cluster;
mod connection;
mod credentials;
mod dial;
mod node;
mod script;
mod send;
mod sentinel;
mod setup;
mod silence;
mod upkeep;
mod url;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
pub(super) use connection::Connection;
pub use credentials::{CredentialFiles, Credentials};
use dial::Dialer;
use node::Node;
use parking_lot::Mutex;
pub(crate) use script::Script;
pub(super) use send::{Purpose, Replied};
pub(super) use setup::Unfit;
use tokio::sync::Notify;

use self::url::Address;
pub use self::url::StoreUrl;
use super::names::slot;
use crate::health::Health;

type Slots = RangeInclusive<usize>;
/// The primary that serves each range of slots. Outside a cluster, one serves them all.
type Routes = Vec<(Slots, Address)>;

pub struct LinkOptions {
    pub url: StoreUrl,
    pub credentials: Arc<Credentials>,
    pub tls_name: Option<String>,
    pub timeout: Duration,
    pub may_evict: bool,
}

pub(crate) struct Link {
    dialer: Dialer,
    /// How long a server may be silent over a decision.
    pub(super) timeout: Duration,
    health: Arc<Health>,
    is_cluster: AtomicBool,
    /// Whether a script's keys must share a slot.
    is_partitioned: AtomicBool,
    /// Whether the latest write that was tried was refused.
    refuses_writes: AtomicBool,
    /// See [`StoreView::breaks`](crate::remote::StoreView::breaks).
    breaks: AtomicU64,
    primaries: ArcSwap<Vec<Primary>>,
    /// Servers that a redirect has named since the last lookup, and that were not primaries then.
    redirected_to: Mutex<Vec<Arc<Node>>>,
    look_up_now: Notify,
    went_down: Notify,
    pub(super) came_up: Notify,
}

#[derive(Clone)]
struct Primary {
    node: Arc<Node>,
    slots: Vec<Slots>,
    /// A scratch key in one of those slots.
    probe_key: String,
}

impl Link {
    pub(super) fn new(options: LinkOptions, health: Arc<Health>) -> Self {
        let LinkOptions { url, credentials, tls_name, timeout, may_evict } = options;
        let patience = timeout.max(Duration::from_secs(1));
        let dialer =
            Dialer { url, credentials, tls_name, hostnames: Mutex::default(), patience, may_evict };
        let (is_cluster, primaries, redirected_to, look_up_now, went_down) = Default::default();
        let (is_partitioned, refuses_writes, breaks, came_up) = Default::default();
        Self {
            dialer,
            timeout,
            health,
            is_cluster,
            is_partitioned,
            refuses_writes,
            breaks,
            primaries,
            redirected_to,
            look_up_now,
            went_down,
            came_up,
        }
    }

    fn is_cluster(&self) -> bool {
        self.is_cluster.load(Relaxed)
    }

    pub(super) fn is_partitioned(&self) -> bool {
        self.is_partitioned.load(Relaxed)
    }

    pub(super) fn breaks(&self) -> u64 {
        self.breaks.load(Relaxed)
    }

    /// The store may have lost data.
    pub(super) fn note_break(&self) {
        self.breaks.fetch_add(1, Relaxed);
    }

    /// A script has tried to write. The `refusal` is empty if that worked.
    pub(super) fn note_writing(&self, refusal: &str) {
        self.refuses_writes.store(!refusal.is_empty(), Relaxed);
        if !refusal.is_empty() {
            self.health.store_errors.report(format_args!("the store takes no writes: {refusal}"));
        }
    }

    /// Whether every primary is up, and takes writes.
    pub(super) fn is_up(&self) -> bool {
        let primaries = self.primaries.load();
        !primaries.is_empty()
            && !self.refuses_writes.load(Relaxed)
            && primaries.iter().all(|it| it.node.is_up())
    }

    /// Whether a decision for the Redis key `name` would be sent.
    pub(super) fn is_up_for(&self, name: &str) -> bool {
        self.is_up_in(slot(name))
    }

    pub(super) fn is_up_in(&self, slot: usize) -> bool {
        self.with_home_in(slot, |node| node.is_up()).unwrap_or(false)
    }

    fn with_home_of<T>(&self, name: &str, then: impl FnOnce(&Arc<Node>) -> T) -> Option<T> {
        self.with_home_in(if self.is_cluster() { slot(name) } else { 0 }, then)
    }

    fn with_home_in<T>(&self, slot: usize, then: impl FnOnce(&Arc<Node>) -> T) -> Option<T> {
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
