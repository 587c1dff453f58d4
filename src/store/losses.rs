//! Counting the keys whose usage a change loses. A change to overrides whose keys have none loses nothing,
//! and is taken off the list.

use std::sync::Arc;

use super::{Backing, Store, blocking};
use crate::error::Error;
use crate::memory::{InForce, Memory};
use crate::policy::{Catalog, Loss};

impl Store {
    /// What a change from the policies `before`, which are in force, would lose.
    pub(crate) async fn losses(
        &self,
        before: Arc<InForce>,
        after: Catalog,
    ) -> Result<Vec<Loss>, Error> {
        let store = self.clone();
        let listed = blocking(move || {
            let mut losses = before.catalog.losses(&after);
            if !matches!(store.backing, Backing::Redis(_)) {
                count_in_memory(&store.limiter.memory, &before, &after, &mut losses);
            }
            (losses, before, after)
        });
        let (mut losses, before, after) = listed.await?;
        if let Backing::Redis(fleet) = &self.backing {
            fleet.count_losses(&before, &after, &mut losses).await;
        }
        Ok(losses)
    }
}

/// It takes no walk through the keys, since a reload waits for it.
pub(super) fn count_in_memory(
    memory: &Memory,
    before: &InForce,
    after: &Catalog,
    losses: &mut Vec<Loss>,
) {
    for loss in losses.iter_mut() {
        let Ok(old) = before.get(&loss.policy) else { continue };
        let (new, mut exceptions) = (after.get(&loss.policy).ok(), 0);
        for key in new.into_iter().flat_map(|new| old.entry.exceptions(new)) {
            memory.look_up(&loss.policy, key.as_bytes(), |it| {
                exceptions += usize::from(!it.usage.is_empty())
            });
        }
        let keys = match old.entry.fate_as(new) {
            Some(_) => old.key_count().saturating_sub(exceptions),
            None => exceptions,
        };
        loss.keys = Some(keys as u64);
    }
    drop_harmless(before, after, losses);
}

pub(super) fn drop_harmless(before: &InForce, after: &Catalog, losses: &mut Vec<Loss>) {
    losses.retain(|Loss { policy, keys, .. }| {
        *keys != Some(0)
            || before
                .get(policy)
                .is_ok_and(|old| old.entry.fate_as(after.get(policy).ok()).is_some())
    });
}
