//! What a kind of storage has to do. Deciding calls is the core's
//! [`UsageStore`](limiter_core::pipeline::UsageStore), and the rest is here.
//!
//! No method has a default, so a new one has to be thought through for every kind.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use limiter_core::Error;
use limiter_core::memory::{SavedId, SavedKey};
use limiter_core::policy::{Catalog, CatalogSnapshot, Change, Loss, Namespaces};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use crate::{Author, Changed};

/// Where the policies are kept.
#[async_trait]
pub trait CatalogStore: Send + Sync {
    /// Makes a change durable, puts it in force, and logs it.
    async fn change(self: Arc<Self>, change: Change, by: Author) -> Result<Changed, Error>;

    /// Fetches what other daemons have changed, ahead of a change that depends on it.
    async fn catch_up(&self) -> Result<(), Error>;

    /// Fails, with the reason, while this daemon's policies are not fit to decide by.
    fn check_ready(&self) -> Result<(), Error>;
}

/// The usage of many keys at once, for listings, backups and warnings.
#[async_trait]
pub(crate) trait KeyStore: Send + Sync {
    /// Up to about `count` more live keys, of those that one of these `policies` can read. There may be none before
    /// the end.
    async fn scan(
        &self,
        at: ScanPosition,
        policies: &Arc<Namespaces>,
        count: usize,
    ) -> Result<Scanned, Error>;

    /// The namespaces of some more live keys, whether or not their usage is set aside.
    async fn scan_namespaces(
        &self,
        at: ScanPosition,
    ) -> Result<(Vec<SmolStr>, Option<ScanPosition>), Error>;

    /// Removes all usage in these `namespaces`, which no policy has.
    async fn erase(&self, namespaces: &[SmolStr]) -> Result<(), Error>;

    /// Gives each key this usage, in place of any that it has.
    async fn put(&self, keys: Vec<SavedKey>) -> Result<(), Error>;

    /// Some more of the request ids that are remembered.
    async fn scan_ids(
        &self,
        at: ScanPosition,
    ) -> Result<(Vec<SavedId>, Option<ScanPosition>), Error>;

    async fn put_ids(&self, ids: Vec<SavedId>) -> Result<(), Error>;

    /// Counts the keys of each of the `losses` that a change from `before` to `after` brings. Those that
    /// turn out to be harmless are left out.
    async fn count_losses(
        &self,
        before: Arc<CatalogSnapshot>,
        after: Catalog,
        losses: Vec<Loss>,
    ) -> Result<Vec<Loss>, Error>;

    /// The bytes of this daemon's memory that more keys may take, if they are kept there.
    fn free_memory(&self) -> Option<usize>;
}

/// A storage's work in the background, and how that is going.
#[async_trait]
pub trait Upkeep: Send + Sync {
    /// Does that work. It completes only if the storage can no longer go on, and the daemon must then stop.
    async fn run(self: Arc<Self>) -> anyhow::Error;

    /// The daemon is about to stop, and should hold nothing that others could use.
    fn begin_shutdown(&self);

    /// Completes when the calls that have outlived their callers are done and stored, and any other daemons know that this
    /// one is stopping.
    async fn drain(&self);

    /// Completes when all usage so far is as durable as this storage makes it.
    async fn save(self: Arc<Self>) -> Result<(), Error>;

    /// The last thing that a daemon does. It fails if some usage is lost by stopping now.
    async fn close(self: Arc<Self>) -> Result<(), Error>;

    fn metrics(&self) -> Vec<Metric>;

    fn problems(&self) -> Vec<Problem>;

    /// The other daemons, for a storage that several can share.
    fn peers(&self) -> Option<&dyn Peers>;
}

/// The time that a report of denied keys covers.
#[derive(Clone, Copy)]
pub enum Span {
    /// This minute and the one before.
    Recent,
    /// The finished minutes of the last hour.
    Hour,
}

impl Span {
    /// How often a daemon that has such a report sends it.
    pub fn report_every(self) -> Duration {
        match self {
            Self::Recent => Duration::from_secs(3),
            // A minute must get here before it has left the other report.
            Self::Hour => Duration::from_secs(50),
        }
    }
}

/// The other daemons of a fleet, which tell each other of the keys that they deny.
#[async_trait]
pub trait Peers: Send + Sync {
    /// How many daemons there are, with this one.
    fn count(&self) -> u64;

    /// Lets them read `report` until a little after the next is due. A failure is logged where it happens.
    async fn publish_report(&self, span: Span, report: &[u8]);

    /// The latest report of each that has one.
    async fn reports(&self, span: Span) -> Result<Vec<Vec<u8>>, Error>;
}

/// Something that is wrong now, for the person on call. It names no policy or key, since every team sees it.
pub struct Problem {
    pub kind: &'static str,
    pub message: String,
}

/// A name, its help text and its value.
pub enum Metric {
    Counter(&'static str, &'static str, u64),
    Gauge(&'static str, &'static str, f64),
}

/// How far a scan has got, in a form that only its own storage reads. The default is the start.
#[derive(Clone, Default, Serialize, serde::Deserialize)]
pub(crate) struct ScanPosition(Vec<u8>);

/// Some keys, and where to go on from, if anywhere.
pub(crate) type Scanned = (Vec<SavedKey>, Option<ScanPosition>);

impl ScanPosition {
    pub(crate) fn new(position: impl Serialize) -> Self {
        Self(postcard::to_stdvec(&position).unwrap_or_default())
    }

    /// What `new` was given. There is nothing at the start.
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        match postcard::take_from_bytes(&self.0) {
            _ if self.0.is_empty() => Ok(None),
            Ok((position, [])) => Ok(Some(position)),
            _ => Err(Self::foreign()),
        }
    }

    pub(crate) fn foreign() -> Error {
        Error::invalid("page_token", "is from another daemon, or from before a restart")
    }
}

/// Takes out the `losses` that are only changes to overrides, of keys that have no usage.
pub(crate) fn drop_harmless(before: &CatalogSnapshot, after: &Catalog, losses: &mut Vec<Loss>) {
    let is_for_all_keys =
        |policy: &str| before.get(policy).is_ok_and(|it| after.fate_of(it).is_some());
    losses.retain(|it| it.keys != Some(0) || is_for_all_keys(&it.policy));
}
