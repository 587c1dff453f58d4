//! The storage that has nothing but this daemon's memory. A state folder builds on it.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use itertools::{Either, Itertools};
use limiter_core::memory::{CHUNK, KeyCursor, Origin, Pacer, SavedId, SavedKey};
use limiter_core::policy::{Catalog, CatalogSnapshot, Change, Loss, Namespaces};
use limiter_core::{Error, Limiter};
use smol_str::SmolStr;

use crate::audit::Applied;
use crate::storage::{
    CatalogStore, KeyStore, Metric, Peers, Problem, ScanPosition, Scanned, Upkeep, drop_harmless,
};
use crate::{Author, Changed, blocking};

/// A piece of a scan ends after it has passed over this many keys, or holds this many bytes.
const MOST_KEYS_MET: usize = 64 * CHUNK;
const MOST_BYTES: usize = 256 << 10;

/// Tells this process's cursors from another's.
static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

pub(crate) struct InMemory(pub(crate) Arc<Limiter>);

/// Puts in force the catalog that `commit` makes of `change`, if it makes one, and logs that.
pub(crate) fn make_change(
    limiter: &Limiter,
    change: &Change,
    by: &Author,
    commit: impl FnOnce(&Catalog) -> Result<Option<Catalog>, Error>,
) -> Result<Changed, Error> {
    let (mut before, mut made) = (limiter.snapshot(), None);
    limiter.update_catalog(|catalog| {
        before = limiter.snapshot();
        made = commit(catalog)?.map(|after| {
            let applied = Applied { change: change.clone(), before: before.clone(), after };
            let losses = applied.losses_to_warn_of(limiter.now());
            (count_losses(limiter, &before, &applied.after, losses), applied)
        });
        Ok::<_, Error>(made.as_ref().map(|(_, applied)| applied.after.clone()))
    })?;
    if let Some((losses, applied)) = &made {
        applied.log(by);
        by.warn_of(losses);
    }
    let after = made.map_or_else(|| before.catalog.clone(), |(_, applied)| applied.after);
    Ok(Changed { before, after })
}

/// Counts from the totals that memory keeps, and not by a walk through the keys, since a reload waits for
/// this.
fn count_losses(
    limiter: &Limiter,
    before: &CatalogSnapshot,
    after: &Catalog,
    mut losses: Vec<Loss>,
) -> Vec<Loss> {
    let (memory, now) = (limiter.memory(), limiter.now());
    for Loss { policy, keys, .. } in &mut losses {
        let Ok(old) = before.get(policy) else { continue };
        let new = after.successor_of(old);
        let left = old.labels_left_by(new).map(|it| old.address(it)).collect_vec();
        let mut count: usize = left.iter().map(|it| memory.key_count_at(it)).sum();
        let has_usage = |address: &_, key: &str| memory.look_up(address, key).usage.is_some();
        let overridden = match new {
            Some(new) => Either::Left(old.overridden_keys(new)),
            None => Either::Right(old.overrides.keys_after("")),
        };
        // Each of these goes its own way, so it is taken out of those totals and looked at by itself.
        for key in overridden {
            let moves = new.is_none_or(|new| old.moves(key, new, now));
            count += usize::from(moves && has_usage(&old.address_of(key, now), key));
            count = count.saturating_sub(left.iter().filter(|it| has_usage(it, key)).count());
        }
        *keys = Some(count as u64);
    }
    drop_harmless(before, after, &mut losses);
    losses
}

impl InMemory {
    /// Up to about `count` more live keys that are `wanted`.
    async fn scan_for(
        &self,
        at: ScanPosition,
        count: usize,
        wanted: impl Fn(&SavedKey) -> bool + Send + 'static,
    ) -> Result<Scanned, Error> {
        let mut cursor = match at.read::<(u64, KeyCursor)>()? {
            None => Some(KeyCursor::START),
            Some((process, cursor)) if process == *PROCESS => Some(cursor),
            Some(_) => return Err(ScanPosition::foreign()),
        };
        let memory = self.0.memory().clone();
        blocking(move || {
            let (mut keys, mut pacer, mut met, mut bytes) = (Vec::new(), Pacer::default(), 0, 0);
            while let Some(at) =
                cursor.filter(|_| keys.len() < count && bytes < MOST_BYTES && met < MOST_KEYS_MET)
            {
                let met_before = met;
                cursor = memory.walk(at, (count - keys.len()).clamp(16, CHUNK), |saved| {
                    met += 1;
                    if wanted(&saved) {
                        bytes +=
                            saved.key.len() + saved.usage.as_ref().map_or(0, |it| it.state.len());
                        keys.push(saved);
                    }
                });
                pacer.after(met - met_before);
            }
            (keys, cursor.map(|cursor| ScanPosition::new((*PROCESS, cursor))))
        })
        .await
    }
}

#[async_trait]
impl CatalogStore for InMemory {
    async fn change(self: Arc<Self>, change: Change, by: Author) -> Result<Changed, Error> {
        let (limiter, now) = (self.0.clone(), self.0.step_time());
        blocking(move || make_change(&limiter, &change, &by, |it| it.apply(&change, now, |_| {})))
            .await?
    }

    async fn catch_up(&self) -> Result<(), Error> {
        Ok(())
    }

    fn check_ready(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
impl KeyStore for InMemory {
    async fn scan(
        &self,
        at: ScanPosition,
        policies: &Arc<Namespaces>,
        count: usize,
    ) -> Result<Scanned, Error> {
        let policies = policies.clone();
        self.scan_for(at, count, move |it| policies.reader_of(&it.address, &it.key).is_some()).await
    }

    async fn scan_namespaces(
        &self,
        at: ScanPosition,
    ) -> Result<(Vec<SmolStr>, Option<ScanPosition>), Error> {
        let (keys, next) = self.scan_for(at, MOST_KEYS_MET, |_| true).await?;
        Ok((keys.into_iter().map(|it| it.address.namespace).dedup().collect(), next))
    }

    /// Memory has closed their key spaces already.
    async fn erase(&self, _: &[SmolStr]) -> Result<(), Error> {
        let limiter = self.0.clone();
        blocking(move || limiter.sweep()).await
    }

    async fn put(&self, keys: Vec<SavedKey>) -> Result<(), Error> {
        let (limiter, mut pacer) = (self.0.clone(), Pacer::default());
        let put = move |saved: &SavedKey| {
            pacer.after(1);
            limiter.memory().restore(saved, Origin::Elsewhere)
        };
        blocking(move || keys.iter().try_for_each(put)).await?.map_err(Error::cut_short)
    }

    async fn scan_ids(
        &self,
        at: ScanPosition,
    ) -> Result<(Vec<SavedId>, Option<ScanPosition>), Error> {
        let (memory, from, mut ids) =
            (self.0.memory().clone(), at.read()?.unwrap_or_default(), Vec::new());
        blocking(move || {
            let next = memory.walk_ids(from, |id| ids.push(id.clone()));
            (ids, next.map(ScanPosition::new))
        })
        .await
    }

    async fn put_ids(&self, ids: Vec<SavedId>) -> Result<(), Error> {
        let memory = self.0.memory().clone();
        blocking(move || ids.into_iter().for_each(|id| memory.restore_id(id))).await
    }

    async fn count_losses(
        &self,
        before: Arc<CatalogSnapshot>,
        after: Catalog,
        losses: Vec<Loss>,
    ) -> Result<Vec<Loss>, Error> {
        let limiter = self.0.clone();
        blocking(move || count_losses(&limiter, &before, &after, losses)).await
    }

    fn free_memory(&self) -> Option<usize> {
        Some(self.0.options().max_memory.saturating_sub(self.0.memory_used()))
    }
}

#[async_trait]
impl Upkeep for InMemory {
    async fn run(self: Arc<Self>) -> anyhow::Error {
        std::future::pending().await
    }

    fn begin_shutdown(&self) {}

    async fn drain(&self) {}

    async fn save(self: Arc<Self>) -> Result<(), Error> {
        Ok(())
    }

    async fn close(self: Arc<Self>) -> Result<(), Error> {
        self.save().await
    }

    fn metrics(&self) -> Vec<Metric> {
        Vec::new()
    }

    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    fn peers(&self) -> Option<&dyn Peers> {
        None
    }
}
