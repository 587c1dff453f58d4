//! Redis or Valkey as the store that several daemons share.

mod across_slots;
mod attempt;
mod clock;
mod dial;
mod job;
mod link;
mod member;
mod names;
mod policies;
mod remembered;
mod scheduler;
mod swap;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};

pub(crate) use self::url::StoreUrl;
use super::Health;
use crate::limiter::policy::{Change, PolicyFile};
use crate::limiter::{Call, Error, Limiter, Outcome};
use job::{Failure, Item, Job, Kind, Sheet};
use link::{Down, Link};
use member::Member;

/// The calls that may wait on the store. Beyond this they are answered as if it were down.
const MAX_WAITING: usize = 1 << 18;

pub(super) type Pending = futures_util::future::BoxFuture<'static, Vec<Outcome>>;

pub(crate) struct FleetOptions {
    pub(crate) url: StoreUrl,
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    /// The certificates to trust in place of the system's, as PEM.
    pub(crate) ca: Option<Vec<u8>>,
}

pub(crate) struct Fleet {
    shared: Arc<Shared>,
    member: Arc<tokio::sync::Mutex<Member>>,
    inbox: mpsc::UnboundedSender<Vec<Job>>,
    room: Arc<Semaphore>,
}

struct Shared {
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    link: Link,
    names: names::Names,
    clock: clock::StoreClock,
    /// Whether the policies in memory have ever been the store's.
    joined: AtomicBool,
}

impl Shared {
    fn is_up_for(&self, name: &str) -> bool {
        self.joined.load(Relaxed) && self.link.is_up_for(name)
    }
}

impl Fleet {
    /// Joins the fleet with `file`, and starts the tasks that keep it joined. Also returns why
    /// the store cannot be reached, if it cannot; the daemon then runs on its own file until it can.
    pub(crate) async fn join(
        options: FleetOptions,
        limiter: Arc<Limiter>,
        health: Arc<Health>,
        file: Option<Arc<PolicyFile>>,
    ) -> anyhow::Result<(Self, Option<anyhow::Error>)> {
        let FleetOptions { url, prefix, timeout, ca } = options;
        let dialer = dial::Dialer { url, ca, patience: timeout.max(Duration::from_secs(1)) };
        let shared = Arc::new(Shared {
            link: Link::new(dialer, timeout, health.clone()),
            names: names::Names::new(&prefix)?,
            clock: clock::StoreClock::new(),
            joined: AtomicBool::new(false),
            limiter,
            health,
        });

        let (mut member, mut informant) = (Member::new(file.clone()), None);
        let mended = shared.link.mend(&mut informant).await;
        let trouble = match member.poll(&shared).await {
            Ok(()) => None,
            Err(error) if error == Down.into() => Some(mended.err().unwrap_or(error.into())),
            Err(error) => return Err(error.into()),
        };
        if let Some(file) = file.filter(|_| !shared.joined.load(Relaxed)) {
            shared.limiter.change(&Change::LoadFile(file), |_| Ok(()))?;
        } else if trouble.is_none() && member.is_waiting() {
            tracing::warn!(
                "the fleet has moved on from this config file, so it takes effect only once no \
                 daemon runs with the newer one, or on SIGHUP"
            );
        }

        let member = Arc::new(tokio::sync::Mutex::new(member));
        let (inbox, jobs) = mpsc::unbounded_channel();
        let (mending, polling, deciding) =
            (shared.clone(), (shared.clone(), member.clone()), shared.clone());
        tokio::spawn(async move { mending.link.keep_mending(informant).await });
        tokio::spawn(async move { scheduler::run(&deciding, jobs).await });
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(member::POLL_EVERY).await;
                // Each failure has been reported where it happened.
                _ = polling.1.lock().await.poll(&polling.0).await;
            }
        });
        Ok((Self { shared, member, inbox, room: Arc::new(Semaphore::new(MAX_WAITING)) }, trouble))
    }

    pub(super) async fn run(&self, call: &Call<'_>) -> Outcome {
        self.run_each([Ok(*call)].into_iter()).await.pop().unwrap_or_else(|| Err(Down.into()))
    }

    pub(super) fn run_each<'a>(
        &self,
        calls: impl Iterator<Item = Result<Call<'a>, Error>>,
    ) -> Pending {
        self.submit(calls, Kind::Single)
    }

    pub(super) async fn run_all_or_nothing(
        &self,
        calls: &[Call<'_>],
        spoilt: bool,
    ) -> Vec<Outcome> {
        if self.shared.link.is_cluster() && calls.windows(2).any(|pair| pair[0].key != pair[1].key)
        {
            return across_slots::run(self, calls, spoilt).await;
        }
        self.submit(calls.iter().copied().map(Ok), Kind::AllOrNothing { spoilt }).await
    }

    pub(super) async fn change(&self, change: Change) -> Result<bool, Error> {
        self.member().await?.change(&self.shared, &change).await
    }

    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        self.member().await?.poll(&self.shared).await
    }

    /// Does not queue behind a poll that is stuck on a store known to be down.
    async fn member(&self) -> Result<tokio::sync::MutexGuard<'_, Member>, Down> {
        match self.shared.link.is_up_for(&self.shared.names.policies) {
            true => Ok(self.member.lock().await),
            false => Err(Down),
        }
    }

    fn paces(&self, call: &Call) -> bool {
        self.shared.limiter.catalog().resolve(call.policy, call.key).is_ok_and(|it| it.rule.paces())
    }

    /// Queues the calls now. Their policies are looked up at once, so none that comes after a
    /// switch is decided under the old strategy.
    fn submit<'a>(
        &self,
        calls: impl Iterator<Item = Result<Call<'a>, Error>>,
        kind: Kind,
    ) -> Pending {
        let (mut items, mut outcomes) = (Vec::new(), Vec::new());
        let calls: Vec<_> = calls.collect();
        let catalog = self.shared.limiter.catalog();
        for (place, call) in calls.into_iter().enumerate() {
            let item = call.and_then(|call @ Call { policy, key, .. }| {
                let mut resolved = catalog.resolve(policy, key)?;
                resolved.rule = call.rule.cloned().unwrap_or(resolved.rule);
                let name = self.shared.names.usage(policy, resolved.filed_under, key);
                let Call { action, cost, now, need, .. } = call;
                let bare = Call { action, cost, now, need, ..Call::allow("", "") };
                Ok(Item { name, policy: policy.into(), key: key.into(), resolved, bare, place })
            });
            outcomes.push(item.map(|item| items.push(item)).err().map(Err));
        }
        drop(catalog);

        let (count, (reply, answers)) = (outcomes.len(), oneshot::channel());
        let room = self.room.clone().try_acquire_many_owned(items.len() as u32).ok();
        let sheet = Arc::new(Sheet { outcomes: Mutex::new(outcomes), reply: Some(reply), room });
        let job = |items, kind| Job { items, kind, sheet: sheet.clone(), since: None };
        let jobs: Vec<Job> = match kind {
            Kind::AllOrNothing { spoilt } if !items.is_empty() => {
                let spoilt = spoilt || items.len() < count;
                vec![job(items.into(), Kind::AllOrNothing { spoilt })]
            }
            _ => items.into_iter().map(|item| job([item].into(), kind)).collect(),
        };
        if sheet.room.is_some() {
            _ = self.inbox.send(jobs);
        } else {
            self.shared.health.store_errors.report("too many calls are waiting on the store");
            jobs.into_iter().for_each(|job| job.fail(Failure::Down, &self.shared.limiter));
        }
        Box::pin(async move {
            let outcomes = answers.await.unwrap_or_else(|_| vec![None; count]);
            outcomes.into_iter().map(|it| it.unwrap_or_else(|| Err(Down.into()))).collect()
        })
    }
}
