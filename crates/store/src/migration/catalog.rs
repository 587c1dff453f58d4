//! The catalog's records up to 75fb56b. Postcard stores fields and variants by position, so these types must
//! stay as they are.

use std::collections::HashMap;

use anyhow::{Context, bail};
use limiter_core::policy::{Catalog, Digest, EntryKind, PolicySettings};
use limiter_core::rule::Values;
use limiter_core::{Micros, Registry};
use serde::Deserialize;

use super::file_text;
use crate::record::{
    CatalogReader, Record, RecordReader, StoredAccess, StoredFileEntry, StoredPolicy, StoredRule,
    Value,
};

#[derive(Deserialize)]
enum OldRecord<'a> {
    Policy {
        name: &'a str,
        to: Option<OldPolicy<'a>>,
    },
    Override {
        policy: &'a str,
        key: &'a str,
        to: Option<(OldRule<'a>, u64)>,
    },
    /// What the config file said, as text. For a tier or an access entry, `policy` ends in `@tiers` or `@access`.
    FileEntry {
        policy: &'a str,
        key: &'a str,
        to: Option<&'a str>,
    },
    FileHistory(Vec<u64>),
    /// All that came after the first release. `entry` is `id_ttl`, `key_type`, `tier:NAME` or `access:KEY`.
    Later {
        policy: &'a str,
        entry: &'a str,
        to: Option<&'a [u8]>,
    },
}

#[derive(Deserialize)]
struct OldPolicy<'a> {
    #[serde(borrow)]
    rule: OldRule<'a>,
    shadow: bool,
    /// `local`, `allow` or `deny`, by position.
    on_store_error: u32,
    max_keys: Option<u64>,
    epoch: u64,
    generation: u64,
}

#[derive(Deserialize)]
struct OldRule<'a> {
    strategy: &'a str,
    #[serde(borrow)]
    values: OldValues<'a>,
}

/// An option was a number whose name is `NAME=VALUE`.
#[derive(Deserialize)]
struct OldValues<'a>(#[serde(borrow)] Vec<(&'a str, f64)>);

pub(crate) struct OldCatalogReader {
    reader: RecordReader,
    registry: Registry,
    /// Each policy's latest record, which the `Later` records of its settings add to.
    policies: HashMap<String, StoredPolicy>,
    /// The config files that were applied of late, by the digests that old daemons give them.
    pub(super) old_files: Vec<u64>,
}

impl OldValues<'_> {
    fn upgrade(&self) -> Values {
        let numbers = self.0.iter().copied().filter(|(name, _)| !name.contains('='));
        Values::new(numbers, self.0.iter().filter_map(|(name, _)| name.split_once('=')))
    }
}

impl OldRule<'_> {
    fn upgrade(&self, generation: u64) -> StoredRule {
        StoredRule {
            strategy: self.strategy.into(),
            values: (&self.values.upgrade()).into(),
            generation,
        }
    }
}

impl OldCatalogReader {
    pub(crate) fn new(registry: &Registry) -> Self {
        let reader = RecordReader::new(registry, Catalog::default());
        Self { reader, registry: registry.clone(), policies: HashMap::new(), old_files: Vec::new() }
    }

    fn upgrade(&mut self, old: OldRecord) -> anyhow::Result<Option<Record>> {
        Ok(Some(match old {
            OldRecord::Policy { name, to: None } => {
                self.policies.remove(name);
                Record::new(name, EntryKind::Policy, "", None)
            }
            OldRecord::Policy { name, to: Some(old) } => {
                let choice = ["local", "allow", "deny"].get(old.on_store_error as usize);
                let settings = PolicySettings {
                    shadow: Some(old.shadow),
                    on_store_error: Some(choice.context("a policy cannot be read")?.to_string()),
                    max_keys: old.max_keys,
                    ..PolicySettings::default()
                };
                let policy = StoredPolicy {
                    rule: old.rule.upgrade(old.generation),
                    epoch: old.epoch,
                    settings,
                };
                self.policies.insert(name.into(), policy.clone());
                Record::new(name, EntryKind::Policy, "", Some(Value::Policy(policy)))
            }
            OldRecord::Override { policy, key, to } => {
                let to = to.map(|(rule, generation)| Value::Override(rule.upgrade(generation)));
                Record::new(policy, EntryKind::Override, key, to)
            }
            OldRecord::FileEntry { policy, key, to } => self.upgrade_file_entry(policy, key, to),
            OldRecord::FileHistory(files) => {
                self.old_files = files;
                return Ok(None);
            }
            OldRecord::Later { policy, entry, to } => return self.upgrade_later(policy, entry, to),
        }))
    }

    fn upgrade_later(
        &mut self,
        policy: &str,
        entry: &str,
        to: Option<&[u8]>,
    ) -> anyhow::Result<Option<Record>> {
        if let Some(name) = entry.strip_prefix("tier:") {
            let values = to.map(postcard::from_bytes::<OldValues>).transpose()?;
            let to = values.map(|it| Value::Tier((&it.upgrade()).into()));
            return Ok(Some(Record::new(policy, EntryKind::Tier, name, to)));
        }
        if let Some(key) = entry.strip_prefix("access:") {
            let to = to.map(postcard::from_bytes).transpose()?.map(|(is_exempt, ends_at, note)| {
                let ends_at_micros = Some(ends_at).filter(|end| *end < u64::MAX);
                Value::Access(StoredAccess { is_exempt, ends_at_micros, note })
            });
            return Ok(Some(Record::new(policy, EntryKind::Access, key, to)));
        }
        let Some(stored) = self.policies.get_mut(policy) else { return Ok(None) };
        let settings = &mut stored.settings;
        match (entry, to) {
            ("id_ttl", Some(ttl)) => {
                settings.id_ttl = Some(postcard::from_bytes::<Micros>(ttl)?.as_secs_f64())
            }
            ("key_type", Some(&[v4, v6])) => {
                settings.key_type = Some("ip".into());
                (settings.ipv4_prefix, settings.ipv6_prefix) = (Some(v4.into()), Some(v6.into()));
            }
            _ => bail!("the policy {policy} has a record of an unknown kind"),
        }
        Ok(Some(Record::new(policy, EntryKind::Policy, "", Some(Value::Policy(stored.clone())))))
    }

    fn upgrade_file_entry(&self, name: &str, key: &str, text: Option<&str>) -> Record {
        let (policy, kind) = match (name.strip_suffix("@tiers"), name.strip_suffix("@access")) {
            (Some(policy), _) => (policy, EntryKind::Tier),
            (_, Some(policy)) => (policy, EntryKind::Access),
            _ if key.is_empty() => (name, EntryKind::Policy),
            _ => (name, EntryKind::Override),
        };
        let strategy = self.policies.get(policy).map_or("", |it| &it.rule.strategy);
        let digest = text.map(|text| file_text::digest(text, kind, strategy, &self.registry).0);
        Record::new(policy, kind, key, Some(Value::FileEntry(StoredFileEntry { digest })))
    }
}

impl CatalogReader for OldCatalogReader {
    fn read(&mut self, mut bytes: &[u8]) -> anyhow::Result<()> {
        while !bytes.is_empty() {
            let old;
            (old, bytes) = postcard::take_from_bytes(bytes).context("a record cannot be read")?;
            self.upgrade(old)?.into_iter().try_for_each(|record| self.reader.apply(record))?;
        }
        Ok(())
    }

    /// Gives the catalog. Only the file that was in force gets a new digest, since only its entries are
    /// known.
    fn finish(&mut self) -> anyhow::Result<Catalog> {
        let mut catalog = self.reader.finish()?;
        if !self.old_files.is_empty() {
            let entries = catalog.file_entries.iter().map(|(id, digest)| (id.clone(), *digest));
            catalog.file_history = vec![Digest::of_file(entries)];
        }
        Ok(catalog)
    }
}
