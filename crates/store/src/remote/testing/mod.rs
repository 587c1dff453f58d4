//! A store in this process, and jobs made without a pipeline.

mod server;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use limiter_core::pipeline::{Answers, Mode, Prepared};
use limiter_core::policy::{CatalogEntry, Label};
use limiter_core::step::{Ask, IdDigest};
use limiter_core::{Limiter, Micros, Options, Policy, Rule, Thresholds};
use parking_lot::Mutex;
pub(super) use server::{Sent, Server};
use tokio::sync::oneshot;

use super::job::{Caller, Wishes};
use super::{
    Attempt, Down, Exchanged, Job, LaneId, PartitionId, RemoteStore, Settings, StoreView, Terms,
    Turn,
};

/// Those of a daemon with default flags.
pub(super) const SETTINGS: Settings = Settings {
    timeout: Duration::from_secs(1),
    replay_grace: Micros::from_secs(3600),
    max_journal_bytes: 1 << 30,
    allow_when_full: false,
    may_evict: false,
};

/// One daemon's way to a [`Server`].
#[derive(Default)]
pub(super) struct MapStore {
    pub(super) server: Arc<Mutex<Server>>,
    pub(super) daemon: usize,
    pub(super) fleet_size: u64,
    pub(super) is_partitioned: bool,
    pub(super) is_down: AtomicBool,
    pub(super) breaks: AtomicU64,
    pub(super) exchanges: AtomicU64,
}

impl StoreView for MapStore {
    fn usage_name(&self, namespace: &str, label: Label, key: &str) -> Arc<str> {
        format!("{key} {namespace} {:x}", label.0).into()
    }

    fn id_name(&self, key: &str, digest: IdDigest) -> Arc<str> {
        format!("{key} @{:x}", u128::from_le_bytes(digest.0)).into()
    }

    fn is_erased(&self, _: &str) -> bool {
        false
    }

    fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    /// Keys that start with the same letter share one.
    fn partition_of(&self, name: &str) -> PartitionId {
        name.bytes().next().filter(|_| self.is_partitioned).map_or(0, Into::into)
    }

    fn is_up(&self, _: PartitionId) -> bool {
        !self.is_down.load(Relaxed)
    }

    fn breaks(&self) -> u64 {
        self.breaks.load(Relaxed)
    }

    fn fleet_size(&self) -> u64 {
        self.fleet_size
    }
}

#[async_trait]
impl RemoteStore for MapStore {
    async fn exchange(
        &self,
        turn: &Turn,
        attempts: &[Attempt],
        terms: &Terms,
        _: u32,
    ) -> Result<Exchanged, Down> {
        // Other daemons get their turn while this is on its way.
        for _ in 0..=self.exchanges.fetch_add(1, Relaxed) % 3 {
            tokio::task::yield_now().await;
        }
        let mut keys = attempts.iter().flat_map(|it| &it.assumed.group.keys);
        assert!(keys.all(|it| self.partition_of(it) == turn.lane.partition));
        let sent = Sent::new(self.daemon, turn, attempts, terms);
        Ok(self.server.lock().run(&sent, &[], terms.now.time))
    }

    fn announce_reset(&self, _: Arc<str>, _: Micros) {}

    async fn remove_lanes(&self, _: Vec<LaneId>) {}
}

/// The rule for a `text` such as `fixed-window limit=9 windowSec=10`.
pub(super) fn rule(text: &str) -> Rule {
    let (strategy, config) = text.split_once(' ').unwrap();
    let config = config.split(' ').map(|pair| pair.split_once('=').unwrap());
    Limiter::new(strategy, config).unwrap().policies().remove(0).1.rule
}

/// Makes jobs under one policy, which has a threshold.
pub(crate) struct JobMaker(Arc<CatalogEntry>);

impl JobMaker {
    pub(crate) fn new() -> Self {
        let (limiter, mut policy) = (
            Limiter::with_options(Options::default()),
            Policy::new(rule("fixed-window limit=1 windowSec=1")),
        );
        policy.thresholds = Thresholds::new([50]).unwrap();
        limiter.set_policy("default", policy).unwrap();
        Self(limiter.snapshot().get("default").unwrap().clone())
    }

    /// One job for these keys, rules and asks, and where its answers will arrive.
    pub(crate) fn job(
        &self,
        calls: impl IntoIterator<Item = (String, Rule, Ask)>,
        mode: Mode,
    ) -> (Job, oneshot::Receiver<Answers>) {
        let calls = calls.into_iter().map(|(key, rule, ask)| Prepared {
            policy: Cow::Owned(self.0.clone()),
            key: key.into(),
            threshold_base: Some(rule.limit()),
            // Calls of all kinds take their ids from a few small numbers.
            refunded: (ask.id.digest().filter(|_| ask.op.action.is_refund())).map(|id| {
                [1, 2].map(|it| IdDigest((u128::from_le_bytes(id.0) + 3 * it).to_le_bytes())).into()
            }),
            rule: Cow::Owned(rule),
            label: Label(0),
            has_override: false,
            priority: limiter_core::policy::Priority::FULL,
            ask,
        });
        let (caller, answers) = Caller::new(calls.collect(), Wishes::new(mode), None);
        (caller.jobs(&MapStore::default()).remove(0), answers)
    }
}
