//! Logging the changes that this daemon makes to the fleet, and counting the keys that they lose.

use std::collections::HashMap;
use std::sync::Arc;

use super::policies::Member;
use super::{Fleet, Shared};
use crate::error::Error;
use crate::memory::InForce;
use crate::policy::{Catalog, Loss};
use crate::store::audit::{Applied, Author};
use crate::store::{blocking, losses};

impl Fleet {
    /// They stay uncounted if the store cannot be scanned.
    pub(in crate::store) async fn count_losses(
        &self,
        before: &InForce,
        after: &Catalog,
        losses: &mut Vec<Loss>,
    ) {
        self.shared.count_losses(before, after, losses).await;
    }
}

impl Shared {
    /// Lost usage stays in the store until it expires, so it is counted afterwards, and holds up nothing.
    pub(super) async fn log_changes(self: &Arc<Self>, member: &mut Member, by: Author) {
        for applied in member.take_applied() {
            let (shared, by) = (self.clone(), by.clone());
            let logged = blocking(move || {
                by.log(&applied);
                (applied.losses_to_warn_of(), applied, by)
            });
            let Ok((mut losses, Applied { before, after, .. }, by)) = logged.await else {
                continue;
            };
            tokio::spawn(async move {
                shared.count_losses(&before, &after, &mut losses).await;
                by.warn_of(&losses);
            });
        }
    }

    async fn count_losses(&self, before: &InForce, after: &Catalog, losses: &mut Vec<Loss>) {
        // The failure has been reported where it happened.
        if let Ok(counts) = self.lost_keys(before, after, losses).await {
            losses.iter_mut().for_each(|loss| loss.keys = counts.get(&*loss.policy).copied());
            losses::drop_harmless(before, after, losses);
        }
    }

    async fn lost_keys(
        &self,
        before: &InForce,
        after: &Catalog,
        losses: &[Loss],
    ) -> Result<HashMap<String, u64>, Error> {
        let mut counts: HashMap<_, _> =
            losses.iter().map(|it| (it.policy.to_string(), 0)).collect();
        let only = if let [only] = losses { Some(&*only.policy) } else { None };
        let (mut place, mut is_done) = (None, losses.is_empty());
        while !is_done {
            let (records, next) = self.scan(before, place, only, usize::MAX).await?;
            for saved in records.keys() {
                let both =
                    before.catalog.policies.get(saved.policy).zip(after.policies.get(saved.policy));
                let key = String::from_utf8_lossy(saved.key);
                let is_kept = both.is_some_and(|(old, new)| old.carries_over_to(new, &key));
                counts.get_mut(saved.policy).into_iter().for_each(|it| *it += u64::from(!is_kept));
            }
            (place, is_done) = (next, next.is_none());
        }
        Ok(counts)
    }
}
