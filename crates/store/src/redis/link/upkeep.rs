//! Keeping the link in order: following failovers and moved slots, and probing each primary.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::breaker::PROBE_EVERY;
use super::node::Node;
use super::sentinel::Sentinels;
use super::setup::{self, Kind};
use super::url::{Address, Layout};
use super::{Link, Primary, Routes, cluster};
use crate::redis::names::{Names, SLOTS};

/// The least time between two lookups of the primaries, however many calls are redirected.
const LOOKUP_PAUSE: Duration = Duration::from_millis(20);
/// The most, for a cluster whose nodes are all up. Those tell of any move themselves.
const QUIET_LOOKUP_PAUSE: Duration = Duration::from_secs(5);

/// Where the primaries' addresses come from.
pub(crate) struct Finder(Source);

enum Source {
    /// A single server that has not yet said whether it is part of a cluster.
    Unasked,
    Single,
    Cluster,
    Sentinels(Sentinels),
}

impl Link {
    /// Makes the first contact. Also returns what went wrong, if some server is not up.
    pub(crate) async fn open(&self, names: &Names) -> (Finder, anyhow::Result<()>) {
        let mut finder = Finder(match self.dialer.url.layout.clone() {
            Layout::Single => Source::Unasked,
            Layout::Cluster => Source::Cluster,
            Layout::Sentinel { primary, login } => {
                Source::Sentinels(Sentinels::new(&self.dialer.url.hosts, primary, login))
            }
        });
        let opened = self.look_up(&mut finder, names).await;
        (finder, opened)
    }

    pub(crate) async fn keep_open(&self, mut finder: Finder, names: &Names) -> Infallible {
        let following = async {
            loop {
                sleep(LOOKUP_PAUSE).await;
                let pause = if self.is_cluster() && self.is_up() {
                    QUIET_LOOKUP_PAUSE
                } else {
                    PROBE_EVERY
                };
                _ = timeout(pause, self.look_up_now.notified()).await;
                self.report(self.look_up(&mut finder, names).await);
            }
        };
        let probing = async {
            loop {
                let probe_at = |it: &Primary| it.node.breaker.lock().probe_at();
                let next = self.primaries.load().iter().map(probe_at).min();
                let next = next.unwrap_or_else(|| Instant::now() + PROBE_EVERY);
                _ = timeout_at(next, self.went_down.notified()).await;
                let primaries = self.primaries.load_full();
                let due = primaries.iter().filter(|it| probe_at(it) <= Instant::now());
                self.report(self.probe(due.collect()).await);
                if !self.is_up() {
                    self.look_up_now.notify_one();
                }
            }
        };
        tokio::select! {
            never = following => never,
            never = probing => never,
        }
    }

    /// Finds the primaries, and routes calls to them.
    async fn look_up(&self, finder: &mut Finder, names: &Names) -> anyhow::Result<()> {
        let old = self.primaries.load_full();
        let known: Vec<_> = old.iter().map(|it| it.node.clone()).collect();
        let routes = match self.routes(&mut finder.0, &known, names).await {
            Ok(routes) => routes,
            // If nobody will tell, the primaries are probably where they were.
            Err(_) if !old.is_empty() => return Ok(()),
            Err(error) => return Err(error),
        };
        let is_known = |address: &Address| known.iter().any(|node| node.address == *address);
        let by_address = routes.into_iter().map(|(slots, address)| (address, slots));
        let primaries = by_address.into_group_map().into_iter().map(|(address, slots)| {
            let before = old.iter().find(|it| it.node.address == address);
            before.filter(|it| it.slots == slots).cloned().unwrap_or_else(|| Primary {
                probe_key: names.probe(|slot| slots.iter().any(|it| it.contains(&slot))),
                node: self.node_at(address),
                slots,
            })
        });
        let primaries: Vec<_> = primaries.collect();

        // A new primary is probed before it gets calls, so that a planned move degrades none.
        let new: Vec<_> = primaries.iter().filter(|it| !is_known(&it.node.address)).collect();
        let (has_new, probed) = (!new.is_empty(), self.probe(new).await);
        let stays = |node: &&Arc<Node>| primaries.iter().any(|it| Arc::ptr_eq(&it.node, node));
        known.iter().filter(|node| !stays(node)).for_each(|node| node.retired.cancel());
        self.primaries.store(Arc::new(primaries));
        self.redirected_to.lock().clear();
        if has_new && self.breaks() > 0 {
            // Only now does a check go to the new one.
            self.note_coming_up();
        }
        probed
    }

    async fn routes(
        &self,
        source: &mut Source,
        known: &[Arc<Node>],
        names: &Names,
    ) -> anyhow::Result<Routes> {
        let (dialer, whole) = (&self.dialer, |address| vec![(0..=SLOTS - 1, address)]);
        let first = dialer.url.hosts.first().context("the URL names no host")?;
        if let Source::Unasked = source {
            let kind =
                setup::kind_of(dialer, first, names).await.with_context(|| first.to_string())?;
            self.is_partitioned.store(matches!(kind, Kind::Sharded), Relaxed);
            *source = if let Kind::ClusterNode = kind { Source::Cluster } else { Source::Single };
        }
        match source {
            Source::Unasked | Source::Single => Ok(whole(first.clone())),
            Source::Cluster => {
                self.is_cluster.store(true, Relaxed);
                self.is_partitioned.store(true, Relaxed);
                cluster::routes(dialer, known).await
            }
            Source::Sentinels(sentinels) => {
                let working = known.iter().find(|node| node.is_up()).map(|node| &node.address);
                sentinels.primary(dialer, working).await.map(whole)
            }
        }
    }

    async fn probe(&self, primaries: Vec<&Primary>) -> anyhow::Result<()> {
        let is_running = self.breaks() > 0;
        let probes = primaries.into_iter().map(|Primary { node, probe_key, .. }| async move {
            let was_up = node.is_up();
            let probed = node.probe(&self.dialer, probe_key, self.timeout, is_running).await;
            if !was_up && probed.is_ok() {
                self.note_coming_up();
                tracing::info!("connected to the store at {}", node.address);
            }
            probed.with_context(|| node.address.to_string())
        });
        join_all(probes).await.into_iter().collect()
    }

    fn note_coming_up(&self) {
        self.note_break();
        self.came_up.notify_one();
    }

    fn report(&self, result: anyhow::Result<()>) {
        if let Err(error) = result {
            self.health.store_errors.report(format_args!("cannot use the store: {error:#}"));
        }
    }
}
