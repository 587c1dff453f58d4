//! A store in this process that offers compare-and-set and nothing else, and jobs made without a pipeline.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use limiter_core::pipeline::{Mode, Prepared};
use limiter_core::policy::{CatalogEntry, Label};
use limiter_core::step::{Ask, IdDigest};
use limiter_core::{Limiter, Rule};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::job::Reply;
use super::{
    Attempt, Down, Exchanged, Expected, Found, Job, Outcome, RemoteStore, StoredValue, Terms, Write,
};

#[derive(Default)]
pub(super) struct MapStore {
    pub(super) values: Mutex<HashMap<Arc<str>, StoredValue>>,
    pub(super) is_partitioned: bool,
    pub(super) is_down: AtomicBool,
    pub(super) exchanges: AtomicUsize,
}

#[async_trait]
impl RemoteStore for MapStore {
    fn usage_name(&self, namespace: &str, label: Label, key: &str) -> Arc<str> {
        format!("{key} {namespace} {:x}", label.0).into()
    }

    fn id_name(&self, key: &str, digest: IdDigest) -> Arc<str> {
        format!("{key} @{:x}", u128::from_le_bytes(digest.0)).into()
    }

    fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    fn is_up_for(&self, _: &str) -> bool {
        true
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(100)
    }

    async fn exchange(
        &self,
        attempts: &[Attempt],
        terms: &Terms,
        _: u32,
    ) -> Result<Exchanged, Down> {
        // Other daemons get their turn while this is on its way.
        for _ in 0..=self.exchanges.fetch_add(1, Relaxed) % 3 {
            tokio::task::yield_now().await;
        }
        if self.is_down.load(Relaxed) {
            return Err(Down::already());
        }
        let outcomes = attempts.iter().map(|it| self.compare_and_set(it, terms)).collect();
        Ok(Exchanged { outcomes, queued_for: Duration::ZERO })
    }
}

impl MapStore {
    fn compare_and_set(&self, attempt: &Attempt, terms: &Terms) -> Outcome {
        let (mut values, keys) = (self.values.lock(), &attempt.assumed.group.keys);
        let user_key = |name: &Arc<str>| name.split(' ').next().map(String::from);
        assert!(!self.is_partitioned || keys.iter().all(|it| user_key(it) == user_key(&keys[0])));

        let found = keys.iter().zip(&attempt.writes).map(|(key, write)| {
            let (held, contents) =
                (values.get(key), values.get(key).and_then(StoredValue::contents));
            let is_as_expected = match write.expected {
                Expected::New => {
                    held.is_none() || contents.is_some_and(|it| it.forget_at <= terms.now.time)
                }
                Expected::Token(token) => contents.is_some_and(|it| it.token == token),
                Expected::Anything => true,
            };
            if is_as_expected { Found::AsExpected } else { Found::Other(held.cloned()) }
        });
        let found: Vec<_> = found.collect();
        if found.iter().any(|it| matches!(it, Found::Other(_))) {
            return Outcome::Lost { found };
        }
        for (key, write) in keys.iter().zip(&attempt.writes) {
            match &write.write {
                Write::Nothing => {}
                Write::Put { value, .. } => _ = values.insert(key.clone(), value.clone()),
                Write::Delete => _ = values.remove(key),
            }
        }
        Outcome::Confirmed
    }
}

/// Makes jobs under one policy.
pub(crate) struct JobMaker(Arc<CatalogEntry>);

impl JobMaker {
    pub(crate) fn new() -> Self {
        let limiter = Limiter::new("fixed-window", [("limit", 1.0), ("windowSec", 1.0)]).unwrap();
        Self(limiter.snapshot().get("default").unwrap().clone())
    }

    /// One job for these keys, rules and asks, and where its replies will arrive.
    pub(crate) fn job(
        &self,
        calls: impl IntoIterator<Item = (String, Rule, Ask)>,
        mode: Mode,
    ) -> (Job, oneshot::Receiver<Vec<Reply>>) {
        let calls = calls.into_iter().map(|(key, rule, ask)| Prepared {
            policy: Cow::Owned(self.0.clone()),
            key: key.into(),
            rule: Cow::Owned(rule),
            label: Label(0),
            has_override: false,
            ask,
        });
        let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let (mut jobs, replies) = Job::of(calls.collect(), mode, &MapStore::default(), room.into());
        (jobs.remove(0), replies)
    }
}
