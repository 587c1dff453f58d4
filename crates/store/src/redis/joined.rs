//! A daemon that has joined a fleet: starting its tasks, and making changes through the store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::anyhow;
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use limiter_core::clock::Timekeeper;
use limiter_core::policy::{Change, PolicyFile};
use limiter_core::{Error, Limiter, Options};
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::heartbeat::BEAT_EVERY;
use super::link::Unfit;
use super::{LinkOptions, Redis, StoreClock};
use crate::audit::Applied;
use crate::fleet::{Follower, Member, SyncError};
use crate::remote::{Borrowing, Down, RemoteUsage, Settings, StoreView, Unsent};
use crate::storage::{CatalogStore, KeyStore, Metric, Peers, Problem, Upkeep};
use crate::{Author, Changed, blocking};

/// Who the log says has made a change that follows from which daemons are running.
const FLEET: &str = "fleet";
/// By then every other daemon has had a heartbeat, and so has made its shares smaller for a new one.
const OTHERS_HAVE_HEARD: Duration = BEAT_EVERY.saturating_add(Duration::from_millis(50));

pub struct FleetOptions {
    pub link: LinkOptions,
    pub prefix: String,
    /// The limiter's own clock, so that memory and the store count in the same time.
    pub clock: Arc<StoreClock>,
    /// The policies to start with.
    pub file: Arc<PolicyFile>,
    /// Whether the daemon waits for a store that cannot be reached, and does not exit.
    pub waits_for_store: bool,
}

pub(crate) struct RedisFleet {
    pub(crate) redis: Arc<Redis>,
    usage: RemoteUsage,
    pub(crate) borrowing: Borrowing,
    member: Mutex<Member>,
    /// Why this daemon cannot follow the fleet's policies, while it cannot.
    held_up: ArcSwapOption<SyncError>,
    /// The daemon cannot go on without any of these.
    tasks: Mutex<JoinSet<()>>,
}

impl RedisFleet {
    /// If the store cannot be reached, the daemon is not ready until it can.
    pub(crate) async fn join(options: FleetOptions, limiter: Arc<Limiter>) -> anyhow::Result<Self> {
        let FleetOptions { link, prefix, clock, file, waits_for_store } = options;
        let Options { replay_grace, max_memory, allow_when_full, .. } = *limiter.options();
        let (timeout, may_evict) = (link.timeout, link.may_evict);
        let settings = Settings {
            timeout,
            replay_grace,
            max_journal_bytes: max_memory,
            allow_when_full,
            may_evict,
        };
        let redis = Arc::new(Redis::new(link, &prefix, clock.clone(), limiter.clone())?);
        let follower = Follower::new(limiter.clone(), redis.health.clone());
        let (usage, deciding) =
            RemoteUsage::new(redis.clone(), settings, redis.health.clone(), clock.clone());
        let member = Member::new(follower, file).into();
        let fleet = Self {
            redis,
            borrowing: Borrowing::new(usage.clone()),
            usage,
            member,
            held_up: None.into(),
            tasks: Mutex::default(),
        };

        let (redis, mut member) = (fleet.redis.clone(), fleet.member.lock().await);
        let (finder, opened) = redis.link.open(&redis.names).await;
        if let Err(cause) = &opened
            && cause.is::<Unfit>()
        {
            return Err(anyhow!("cannot use the store: {cause:#}"));
        }
        let mut tasks = fleet.tasks.lock().await;
        let (beating, usage) = (redis.clone(), fleet.usage.clone());
        tasks.spawn(async move { beating.keep_beating(&usage).await });
        tasks.spawn(async move { match redis.link.keep_open(finder, &redis.names).await {} });
        tasks.spawn(deciding);
        tasks.spawn(fleet.borrowing.clone().keep_sweeping());
        drop(tasks);

        let trouble = match fleet.poll(&mut member, "start").await {
            Err(SyncError::OldDaemonAtWork) => None,
            Err(SyncError::Down(Down(cause))) => opened.err().or_else(|| Some(anyhow!(cause))),
            // The folder is loaded again at once, which finds the teams that are at fault.
            Err(SyncError::Refused(_)) if member.has_folder() && member.has_joined() => None,
            Err(refusal) => return Err(Error::from(refusal).into()),
            Ok(()) => opened.err(),
        };
        match trouble {
            None if member.has_older_file() && !member.has_folder() => tracing::warn!(
                "a running daemon has a newer config file, which wins where the two differ; edit this one to make it the newest"
            ),
            None => {}
            Some(cause) if member.has_joined() => {
                tracing::warn!(
                    "starting with the fleet's policies, but the store is not up: {cause:#}"
                );
            }
            Some(cause) if waits_for_store => {
                tracing::warn!("this daemon is not ready until it can use the store: {cause:#}");
                clock.correct(Timekeeper::new(None).read().time, Instant::now());
            }
            Some(cause) => {
                return Err(
                    cause.context("cannot use the store, and there is no --config to start from")
                );
            }
        }
        if !member.has_joined() {
            member.start_alone().await?;
            fleet.log_changes(&mut member, Author::new("start")).await;
        }
        drop(member);
        Ok(fleet)
    }

    /// The only change that a poll makes is to load this daemon's file, on this `occasion`.
    async fn poll(&self, member: &mut Member, occasion: &str) -> Result<(), SyncError> {
        let polled = member.poll(&*self.redis).await;
        if member.has_joined() && !self.redis.has_joined.load(Relaxed) {
            if self.redis.heartbeat.heard.borrow().has_company {
                tokio::time::sleep(OTHERS_HAVE_HEARD).await;
            }
            self.redis.has_joined.store(true, Relaxed);
        }
        match &polled {
            Ok(()) | Err(SyncError::Refused(_)) => self.set_held_up(None),
            Err(SyncError::OldDaemonAtWork) => self.set_held_up(Some(SyncError::OldDaemonAtWork)),
            Err(SyncError::Unreadable(cause)) => {
                self.set_held_up(Some(SyncError::Unreadable(cause.clone())))
            }
            Err(SyncError::Down(_)) => {}
        }
        self.log_changes(member, Author::new(occasion)).await;
        polled
    }

    fn set_held_up(&self, cause: Option<SyncError>) {
        let cause = cause.map(Arc::new);
        match (self.held_up.swap(cause.clone()), cause) {
            (None, Some(cause)) => tracing::warn!("this daemon is not ready: {cause}"),
            (Some(_), None) => tracing::info!("this daemon is now ready"),
            _ => {}
        }
    }

    async fn keep_polling(self: Arc<Self>) {
        let mut heard = self.redis.heartbeat.heard.subscribe();
        while heard.changed().await.is_ok() {
            let mut member = self.member.lock().await;
            let last_mark = heard.borrow_and_update().last_mark.clone();
            if (self.check_ready().is_err() || !member.is_current(&*self.redis, &last_mark))
                && let Err(SyncError::Refused(error)) = self.poll(&mut member, FLEET).await
            {
                self.redis
                    .health
                    .refused_files
                    .report(format_args!("config was not loaded: {error}"));
            }
            // A poll has beats of its own, which must not set off the next.
            heard.mark_unchanged();
        }
    }

    /// Does not queue behind a poll that is stuck on a store known to be down.
    async fn member(&self) -> Result<MutexGuard<'_, Member>, Down> {
        match self.redis.link.is_up_for(&self.redis.names.policies) {
            true => Ok(self.member.lock().await),
            false => Err(Down::already()),
        }
    }

    /// Usage that is set aside stays in the store, so it is counted afterwards, and holds up nothing. Returns
    /// the last change, if there was one.
    async fn log_changes(&self, member: &mut Member, by: Author) -> Option<Changed> {
        let mut last = None;
        for applied in member.take_applied() {
            last = Some(Changed { before: applied.before.clone(), after: applied.after.clone() });
            let (redis, by, now) = (self.redis.clone(), by.clone(), self.redis.limiter.now());
            let logged = blocking(move || {
                applied.log(&by);
                (applied.losses_to_warn_of(now), applied, by)
            });
            let Ok((losses, Applied { before, after, .. }, by)) = logged.await else { continue };
            tokio::spawn(async move {
                redis.count_losses(before, after, losses).await.map(|it| by.warn_of(&it))
            });
        }
        last
    }
}

#[async_trait]
impl CatalogStore for RedisFleet {
    async fn change(self: Arc<Self>, change: Change, by: Author) -> Result<Changed, Error> {
        let mut member = self.member().await?;
        let changed = member.change(&*self.redis, &change).await;
        let (made, before) =
            (self.log_changes(&mut member, by).await, self.redis.limiter.snapshot());
        changed?;
        Ok(made.unwrap_or_else(|| Changed { after: before.catalog.clone(), before }))
    }

    async fn catch_up(&self) -> Result<(), Error> {
        match self.poll(&mut *self.member().await?, FLEET).await {
            // It has caught up, even if its own file could not be loaded.
            Err(SyncError::Refused(_)) => Ok(()),
            polled => Ok(polled?),
        }
    }

    fn check_ready(&self) -> Result<(), Error> {
        match &*self.held_up.load() {
            Some(cause) => Err(Error::Unavailable(cause.to_string())),
            None if self.redis.has_joined.load(Relaxed) => Ok(()),
            None => Err(Error::Unavailable(
                "this daemon has not yet joined its fleet on the shared store".into(),
            )),
        }
    }
}

impl RedisFleet {
    fn is_up(&self) -> bool {
        self.redis.has_joined.load(Relaxed) && self.redis.link.is_up()
    }
}

#[async_trait]
impl Upkeep for RedisFleet {
    /// Only a bug or a strategy's panic can stop one of the tasks.
    async fn run(self: Arc<Self>) -> anyhow::Error {
        let mut tasks = std::mem::take(&mut *self.tasks.lock().await);
        tasks.spawn(self.clone().keep_polling());
        let cause = tasks.join_next().await.and_then(Result::err);
        self.redis.has_joined.store(false, Relaxed);
        cause
            .map_or_else(|| anyhow!("it ended"), Into::into)
            .context("the store's task has stopped")
    }

    fn begin_shutdown(&self) {
        self.borrowing.stop();
    }

    async fn drain(&self) {
        self.borrowing.drain().await;
        self.usage.drain().await;
        self.redis.leave().await;
    }

    async fn save(self: Arc<Self>) -> Result<(), Error> {
        Ok(())
    }

    async fn close(self: Arc<Self>) -> Result<(), Error> {
        self.usage.check_all_sent()
    }

    fn metrics(&self) -> Vec<Metric> {
        let (health, is_up) = (&self.redis.health, self.is_up());
        let is_behind = matches!(self.held_up.load().as_deref(), Some(SyncError::Unreadable(_)));
        let Unsent { keys, cost, bytes } = self.usage.unsent();
        let own = [
            Metric::Gauge(
                "store_unsent_keys",
                "Keys with usage that this daemon has yet to write to the store.",
                keys as f64,
            ),
            Metric::Gauge("store_unsent_cost", "The sum of that usage.", cost as f64),
            Metric::Gauge(
                "store_unsent_bytes",
                "The memory that it takes, of --max-memory.",
                bytes as f64,
            ),
            Metric::Gauge(
                "store_fleet_size",
                "The daemons among which a key's limit is shared in an outage.",
                self.redis.fleet_size() as f64,
            ),
            Metric::Counter(
                "store_resent_changes",
                "Writes that the store had lost, as in a failover, and that were put back.",
                health.resent_changes.load(Relaxed),
            ),
            Metric::Counter(
                "store_restored_keys",
                "Keys that the store had lost, and whose last seen usage was put back.",
                health.restored_keys.load(Relaxed),
            ),
            Metric::Gauge(
                "store_up",
                "1 while every primary of the shared store takes writes.",
                is_up.into(),
            ),
            Metric::Gauge(
                "store_unknown_records",
                "1 while this daemon cannot read the fleet's policies.",
                is_behind.into(),
            ),
            Metric::Counter(
                "store_overloads",
                "Messages refused because too many calls were waiting on the store.",
                health.overloads.count(),
            ),
            Metric::Counter(
                "store_errors",
                "Failed exchanges with the shared store.",
                health.store_errors.count(),
            ),
            Metric::Counter(
                "store_unreadable_values",
                "Reads of a value that made no sense.",
                health.unreadable_values.count(),
            ),
        ];
        own.into_iter().chain(self.borrowing.metrics()).collect()
    }

    fn problems(&self) -> Vec<Problem> {
        let down = (!self.is_up()).then(|| Problem {
            kind: "store_down",
            message: "The shared store is down. Each policy's on_store_error decides meanwhile."
                .into(),
        });
        // What is left of a loan goes back this way all the time, and has no cost.
        let Unsent { keys, cost, .. } = self.usage.unsent();
        let unsent = (cost > 0).then(|| Problem {
            kind: "usage_unsent",
            message: format!(
                "Usage has not reached the store (keys: {keys}, cost: {cost}). It is lost if this daemon stops first."
            ),
        });
        down.into_iter().chain(unsent).collect()
    }

    fn peers(&self) -> Option<&dyn Peers> {
        Some(&*self.redis)
    }
}
