//! Reading and writing many keys' usage in the store, in trips that are too short to hold up decisions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use limiter_core::memory::{SavedId, SavedKey};
use limiter_core::policy::{Catalog, CatalogSnapshot, Loss, Namespaces, UsageAddress};
use limiter_core::text::Quoted;
use limiter_core::{Error, Micros};
use prost::Message;
use smol_str::SmolStr;

use super::Redis;
use super::names::IDS;
use crate::migration::upgrade_value;
use crate::remote::{Contents, StoredValue, lifetime, slack};
use crate::storage::{KeyStore, ScanPosition, Scanned, drop_harmless};

const KEYS_IN_A_TRIP: usize = 64;

/// A name that a scan has found, and what it stands for.
struct FoundName {
    name: String,
    address: UsageAddress,
    key: String,
}

#[async_trait]
impl KeyStore for Redis {
    /// A key can be met twice, if the store shrinks its table.
    async fn scan(
        &self,
        at: ScanPosition,
        policies: &Arc<Namespaces>,
        count: usize,
    ) -> Result<Scanned, Error> {
        let (found, next) = self.scan_names(at, policies.only(), count).await?;
        let found =
            found.iter().filter_map(|it| Some((it, policies.reader_of(&it.address, &it.key)?.1)));
        let found = found.collect_vec();
        let values = self.link.get_each(found.iter().map(|(it, _)| &*it.name)).await?;

        let (mut keys, now) = (Vec::new(), self.limiter.now());
        for ((FoundName { name, address, key }, rule), value) in found.into_iter().zip(values) {
            let Some(mut value) = value.map(|bytes| StoredValue(bytes.into())) else { continue };
            upgrade_value(&mut value, Some(&rule));
            match value.usage(&rule).filter(|it| rule.decode_usage(Some(it)).is_ok()) {
                _ if value.contents().is_some_and(|it| it.forget_at <= now) => {}
                usage @ Some(_) => keys.push(SavedKey {
                    address: address.clone(),
                    strategy: rule.name().into(),
                    key: key.clone(),
                    usage,
                }),
                None => self.health.unreadable_values.report(format_args!(
                    "the store's value cannot be read at {}, so it is left out",
                    Quoted(name)
                )),
            }
        }
        Ok((keys, next))
    }

    async fn scan_namespaces(
        &self,
        at: ScanPosition,
    ) -> Result<(Vec<SmolStr>, Option<ScanPosition>), Error> {
        let (found, next) = self.scan_names(at, None, KEYS_IN_A_TRIP).await?;
        Ok((found.into_iter().map(|it| it.address.namespace).collect(), next))
    }

    async fn erase(&self, namespaces: &[SmolStr]) -> Result<(), Error> {
        let (only, all) =
            (namespaces.iter().exactly_one().ok(), HashSet::<_>::from_iter(namespaces));
        let mut position = (!all.is_empty()).then(ScanPosition::default);
        while let Some(at) = position {
            let found;
            (found, position) = self.scan_names(at, only, KEYS_IN_A_TRIP).await?;
            let names = found
                .into_iter()
                .filter(|it| all.contains(&it.address.namespace))
                .map(|it| it.name);
            let commands =
                names.map(|name| (Arc::from(&*name), redis::cmd("DEL").arg(&name).clone()));
            self.link.ask_each::<()>(commands.collect()).await?;
        }
        Ok(())
    }

    async fn put(&self, keys: Vec<SavedKey>) -> Result<(), Error> {
        let values = keys.iter().filter_map(|SavedKey { address, key, usage, .. }| {
            let name = self.names.usage(&address.namespace, address.label, key);
            usage.as_ref().map(|it| (name, it.forget_at(), it.encode_to_vec()))
        });
        self.set_each(values.collect()).await
    }

    async fn scan_ids(
        &self,
        at: ScanPosition,
    ) -> Result<(Vec<SavedId>, Option<ScanPosition>), Error> {
        let pattern = self.names.usage_pattern(Some(IDS));
        let (names, next) = self.link.scan(at.read()?, &pattern, KEYS_IN_A_TRIP).await?;
        let values = self.link.get_each(names.iter().map(String::as_str)).await?;
        let ids = names.iter().zip(values).filter_map(|(name, value)| {
            let ((digest, key), mut value) =
                (self.names.parse_id(name)?, StoredValue(value?.into()));
            upgrade_value(&mut value, None);
            let Contents { forget_at, record, .. } = value.contents()?;
            Some(SavedId {
                digest,
                key: key.into(),
                forget_at,
                receipt: Message::decode(record).ok()?,
            })
        });
        Ok((ids.collect(), next.map(ScanPosition::new)))
    }

    async fn put_ids(&self, ids: Vec<SavedId>) -> Result<(), Error> {
        let values = ids.iter().filter(|it| !it.key.is_empty()).map(|it| {
            (self.names.request_id(&it.key, it.digest), it.forget_at, it.receipt.encode_to_vec())
        });
        self.set_each(values.collect()).await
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

    fn free_memory(&self) -> Option<usize> {
        None
    }
}

impl Redis {
    /// Takes each value's name, the time at which it is forgotten, and its record.
    async fn set_each(&self, values: Vec<(Arc<str>, Micros, Vec<u8>)>) -> Result<(), Error> {
        for trip in values.chunks(KEYS_IN_A_TRIP) {
            let (now, token) = (self.limiter.now(), fastrand::u64(..).to_le_bytes());
            let commands = trip.iter().map(|&(ref name, forget_at, ref record)| {
                let StoredValue(value) = StoredValue::new(Contents { token, forget_at, record });
                let expiry = lifetime(forget_at, now, slack(self.link.timeout));
                let expiry = expiry.map(|it| ("PX", it.as_millis() as u64));
                (name.clone(), redis::cmd("SET").arg(&**name).arg(&*value).arg(expiry).take())
            });
            self.link.ask_each::<()>(commands.collect()).await?;
        }
        Ok(())
    }

    /// About `count` more names of usage: at least those in one `namespace`, or in all.
    async fn scan_names(
        &self,
        at: ScanPosition,
        namespace: Option<&SmolStr>,
        count: usize,
    ) -> Result<(Vec<FoundName>, Option<ScanPosition>), Error> {
        let pattern = self.names.usage_pattern(namespace.map(SmolStr::as_str));
        let (names, next) =
            self.link.scan(at.read()?, &pattern, count.clamp(16, KEYS_IN_A_TRIP)).await?;
        let parse = |name: String| {
            self.names.parse_usage(&name).map(|(address, key)| FoundName { name, address, key })
        };
        Ok((names.into_iter().filter_map(parse).collect(), next.map(ScanPosition::new)))
    }

    async fn count_lost_keys(
        &self,
        before: &CatalogSnapshot,
        after: &Catalog,
        losses: &[Loss],
    ) -> Result<HashMap<SmolStr, u64>, Error> {
        let policies =
            Arc::new(Namespaces::of(losses.iter().filter_map(|it| before.get(&it.policy).ok())));
        let (mut counts, mut position) =
            (HashMap::new(), (!losses.is_empty()).then(ScanPosition::default));
        while let Some(at) = position {
            let (keys, now);
            ((keys, position), now) =
                (self.scan(at, &policies, usize::MAX).await?, self.limiter.now());
            for SavedKey { address, key, .. } in &keys {
                let Some((old, _)) = policies.reader_of(address, key) else { continue };
                let is_lost = old.address_of(key, now) == *address
                    && after.successor_of(old).is_none_or(|new| old.moves(key, new, now));
                *counts.entry(old.name.clone()).or_default() += u64::from(is_lost);
            }
        }
        Ok(counts)
    }
}
