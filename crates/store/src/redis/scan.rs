//! Reading and writing many keys' usage in the store, in trips that are too short to hold up decisions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use itertools::Itertools;
use limiter_core::Error;
use limiter_core::memory::SavedKey;
use limiter_core::policy::{Catalog, CatalogSnapshot, Loss};
use limiter_core::text::Quoted;
use prost::Message;
use smol_str::SmolStr;

use super::Redis;
use crate::migration::upgrade_value;
use crate::remote::{Contents, StoredValue, slack};
use crate::storage::{KeyStore, ScanPosition, Scanned, drop_harmless};

const KEYS_IN_A_TRIP: usize = 64;

#[async_trait]
impl KeyStore for Redis {
    /// A key can be met twice, if the store shrinks its table.
    async fn scan(
        &self,
        at: ScanPosition,
        policy: Option<&str>,
        count: usize,
    ) -> Result<Scanned, Error> {
        self.scan_under(&self.limiter.snapshot(), at, policy, count).await
    }

    async fn put(&self, keys: Vec<SavedKey>) -> Result<(), Error> {
        for trip in keys.chunks(KEYS_IN_A_TRIP) {
            let (now, token) = (self.limiter.now(), fastrand::u64(..).to_le_bytes());
            let commands = trip.iter().map(|SavedKey { policy, label, key, usage }| {
                let name = self.names.usage(policy, *label, key);
                let Some(usage) = usage else {
                    return (name.clone(), redis::cmd("DEL").arg(&*name).clone());
                };
                let forget_at = usage.forget_at();
                let StoredValue(value) =
                    StoredValue::new(Contents { token, forget_at, record: &usage.encode_to_vec() });
                let millis =
                    (Duration::from(forget_at - now) + slack(self.link.timeout)).as_millis() as u64;
                (
                    name.clone(),
                    redis::cmd("SET").arg(&*name).arg(&*value).arg("PX").arg(millis).clone(),
                )
            });
            self.link.ask_each::<()>(commands.collect()).await?;
        }
        Ok(())
    }

    /// The losses stay uncounted if the store cannot be scanned. That failure has been reported where it
    /// happened.
    async fn count_losses(
        &self,
        before: Arc<CatalogSnapshot>,
        after: Catalog,
        mut losses: Vec<Loss>,
    ) -> Result<Vec<Loss>, Error> {
        if let Ok(counts) = self.count_lost_keys(&before, &after, &losses).await {
            losses
                .iter_mut()
                .for_each(|it| it.keys = Some(counts.get(&it.policy).copied().unwrap_or(0)));
            drop_harmless(&before, &after, &mut losses);
        }
        Ok(losses)
    }

    fn memory_cap(&self) -> Option<usize> {
        None
    }
}

impl Redis {
    /// The next keys whose labels are those of `snapshot`.
    async fn scan_under(
        &self,
        snapshot: &CatalogSnapshot,
        at: ScanPosition,
        policy: Option<&str>,
        count: usize,
    ) -> Result<Scanned, Error> {
        let pattern = self.names.usage_pattern(policy);
        let (names, next) =
            self.link.scan(at.read()?, &pattern, count.clamp(16, KEYS_IN_A_TRIP)).await?;
        let found = names.iter().filter_map(|name| {
            let saved = self
                .names
                .parse_usage(name)
                .filter(|it| policy.is_none_or(|only| only == it.policy))?;
            Some((&**name, snapshot.owner_of(&saved)?.rule_for(&saved.key).0, saved))
        });
        let found = found.collect_vec();
        let values = self.link.get_each(found.iter().map(|(name, ..)| *name)).await?;

        let (mut keys, now) = (Vec::new(), self.limiter.now());
        for ((name, rule, saved), value) in found.into_iter().zip(values) {
            let Some(mut value) = value.map(|bytes| StoredValue(bytes.into())) else { continue };
            upgrade_value(&mut value, Some(rule));
            match value.usage().filter(|it| rule.decode_usage(Some(it)).is_ok()) {
                _ if value.contents().is_some_and(|it| it.forget_at <= now) => {}
                usage @ Some(_) => keys.push(SavedKey { usage, ..saved }),
                None => self.health.unreadable_values.report(format_args!(
                    "the store's value cannot be read at {}, so it is left out",
                    Quoted(name)
                )),
            }
        }
        Ok((keys, next.map(ScanPosition::new)))
    }

    async fn count_lost_keys(
        &self,
        before: &CatalogSnapshot,
        after: &Catalog,
        losses: &[Loss],
    ) -> Result<HashMap<SmolStr, u64>, Error> {
        let only = if let [only] = losses { Some(&*only.policy) } else { None };
        let (mut counts, mut position) =
            (HashMap::new(), (!losses.is_empty()).then(ScanPosition::default));
        while let Some(at) = position {
            let keys;
            (keys, position) = self.scan_under(before, at, only, usize::MAX).await?;
            for SavedKey { policy, key, .. } in keys {
                let both = before.catalog.policies.get(&policy).zip(after.policies.get(&policy));
                let is_kept = both.is_some_and(|(old, new)| old.carries_over_to(new, &key));
                *counts.entry(policy).or_default() += u64::from(!is_kept);
            }
        }
        Ok(counts)
    }
}
