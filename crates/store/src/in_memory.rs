//! The storage that has nothing but this daemon's memory. A state folder builds on it.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use limiter_core::memory::{CHUNK, KeyCursor, Origin, Pacer, SavedKey};
use limiter_core::policy::{Catalog, CatalogSnapshot, Change, Loss};
use limiter_core::{Error, Limiter};
use smol_str::SmolStr;

use crate::audit::Applied;
use crate::storage::{
    CatalogStore, KeyStore, Metric, Peers, ScanPosition, Scanned, Upkeep, drop_harmless,
};
use crate::{Author, blocking};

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
) -> Result<(), Error> {
    let mut made = None;
    limiter.update_catalog(|catalog| {
        Ok::<_, Error>(commit(catalog)?.inspect(|after| {
            // Once the change is in force, the keys that it loses can no longer be counted.
            let applied = Applied {
                change: change.clone(),
                before: limiter.snapshot(),
                after: after.clone(),
            };
            made = Some((
                count_losses(limiter, &applied.before, after, applied.losses_to_warn_of()),
                applied,
            ));
        }))
    })?;
    if let Some((losses, applied)) = made {
        by.log(&applied);
        by.warn_of(&losses);
    }
    Ok(())
}

/// Counts from the totals that memory keeps, and not by a walk through the keys, since a reload waits for
/// this.
fn count_losses(
    limiter: &Limiter,
    before: &CatalogSnapshot,
    after: &Catalog,
    mut losses: Vec<Loss>,
) -> Vec<Loss> {
    let key_counts = limiter.memory().key_counts();
    for Loss { policy, keys, .. } in &mut losses {
        let (Ok(old), new) = (before.get(policy), after.get(policy).ok()) else { continue };
        let has_usage = |key: &&SmolStr| {
            limiter.saved_keys().look_up(policy, key).is_some_and(|it| it.usage.is_some())
        };
        let exceptions =
            new.into_iter().flat_map(|new| old.exceptions(new)).filter(has_usage).count();
        let others = key_counts.get(policy).map_or(0, |all| all.saturating_sub(exceptions));
        *keys = Some(if old.fate_as(new).is_some() { others } else { exceptions } as u64);
    }
    drop_harmless(before, after, &mut losses);
    losses
}

fn scan(limiter: &Limiter, from: KeyCursor, policy: Option<&str>, count: usize) -> Scanned {
    let (mut keys, mut pacer) = (Vec::new(), Pacer::default());
    let (mut cursor, mut met, mut bytes) = (Some(from), 0, 0);
    while let Some(at) =
        cursor.filter(|_| keys.len() < count && bytes < MOST_BYTES && met < MOST_KEYS_MET)
    {
        let (met_before, wanted) = (met, (count - keys.len()).clamp(16, CHUNK));
        cursor = limiter.saved_keys().walk(at, wanted, |saved| {
            met += 1;
            if policy.is_none_or(|policy| policy == saved.policy) {
                bytes += saved.key.len() + saved.usage.as_ref().map_or(0, |it| it.state.len());
                keys.push(saved);
            }
        });
        pacer.after(met - met_before);
    }
    (keys, cursor.map(|cursor| ScanPosition::new((*PROCESS, cursor))))
}

#[async_trait]
impl CatalogStore for InMemory {
    async fn change(self: Arc<Self>, change: Change, by: Author) -> Result<(), Error> {
        blocking(move || make_change(&self.0, &change, &by, |it| it.apply(&change, |_| {}))).await?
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
        policy: Option<&str>,
        count: usize,
    ) -> Result<Scanned, Error> {
        let cursor = match at.read::<(u64, KeyCursor)>()? {
            None => KeyCursor::START,
            Some((process, cursor)) if process == *PROCESS => cursor,
            Some(_) => return Err(ScanPosition::foreign()),
        };
        let (limiter, policy) = (self.0.clone(), policy.map(SmolStr::from));
        blocking(move || scan(&limiter, cursor, policy.as_deref(), count)).await
    }

    async fn put(&self, keys: Vec<SavedKey>) -> Result<(), Error> {
        let (limiter, mut pacer) = (self.0.clone(), Pacer::default());
        let put = move |saved: &SavedKey| {
            pacer.after(1);
            limiter.saved_keys().restore(saved, Origin::Elsewhere)
        };
        blocking(move || keys.iter().try_for_each(put)).await?.map_err(Error::cut_short)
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

    fn memory_cap(&self) -> Option<usize> {
        Some(self.0.options().max_memory)
    }
}

#[async_trait]
impl Upkeep for InMemory {
    async fn run(self: Arc<Self>) -> anyhow::Error {
        std::future::pending().await
    }

    async fn drain(&self) {}

    async fn save(self: Arc<Self>) -> Result<(), Error> {
        Ok(())
    }

    fn metrics(&self) -> Vec<Metric> {
        Vec::new()
    }

    fn peers(&self) -> Option<&dyn Peers> {
        None
    }
}
