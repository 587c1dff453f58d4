//! The catalog's records up to 75fb56b. Postcard stores fields and variants by position, so these types must
//! stay as they are.

use std::collections::HashMap;

use anyhow::{Context, bail};
use limiter_core::policy::{
    Catalog, Edit, EntryId, EntryKind, Label, PolicyRecord, PolicySettings, ShapeLabels,
};
use limiter_core::rule::Values;
use limiter_core::{Micros, Registry};
use serde::Deserialize;
use smol_str::SmolStr;

use super::file_text;
use crate::record::{
    CatalogReader, Record, RecordReader, StoredAccess, StoredAccesses, StoredFileEntry,
    StoredOverride, StoredPolicy, StoredRule, StoredTenure, Value,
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

/// A key whose override gave it a label of its own.
pub(crate) struct Relabelling {
    pub(crate) policy: SmolStr,
    pub(crate) key: SmolStr,
    pub(crate) from: Label,
    pub(crate) to: Label,
}

/// A key's label was its policy's epoch, XOR the generation of its override or else of its policy.
#[derive(Default)]
struct Generations {
    epoch: u64,
    own: u64,
    of_overrides: HashMap<SmolStr, u64>,
}

pub(crate) struct OldCatalogReader {
    reader: RecordReader,
    registry: Registry,
    /// Each policy's latest record, which the `Later` records of its settings add to.
    policies: HashMap<String, StoredPolicy>,
    generations: HashMap<SmolStr, Generations>,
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
    fn upgrade(&self) -> StoredRule {
        StoredRule { strategy: self.strategy.into(), values: (&self.values.upgrade()).into() }
    }
}

impl OldCatalogReader {
    pub(crate) fn new(registry: &Registry) -> Self {
        let reader = RecordReader::new(registry, Catalog::default());
        let (policies, generations, old_files) = Default::default();
        Self { reader, registry: registry.clone(), policies, generations, old_files }
    }

    /// The keys that have another label under the `catalog` which it has given.
    pub(crate) fn relabellings(&self, catalog: &Catalog) -> Vec<Relabelling> {
        let mut all = Vec::new();
        for (entry, old) in
            catalog.policies.iter().filter_map(|(name, it)| Some((it, self.generations.get(name)?)))
        {
            for (key, generation) in &old.of_overrides {
                let (from, to) =
                    (Label(old.epoch ^ generation), entry.address_of(key, Micros::ZERO).label);
                all.extend((from != to).then(|| Relabelling {
                    policy: entry.name.clone(),
                    key: key.clone(),
                    from,
                    to,
                }));
            }
        }
        all
    }

    fn upgrade(&mut self, old: OldRecord) -> anyhow::Result<Option<Record>> {
        Ok(Some(match old {
            OldRecord::Policy { name, to: None } => {
                self.policies.remove(name);
                self.generations.remove(name);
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
                let generations = self.generations.entry(name.into()).or_default();
                (generations.epoch, generations.own) = (old.epoch, old.generation);
                let policy = StoredPolicy {
                    rule: old.rule.upgrade(),
                    settings,
                    namespace: name.into(),
                    ..StoredPolicy::default()
                };
                self.policies.insert(name.into(), policy.clone());
                Record::new(name, EntryKind::Policy, "", Some(Value::Policy(policy.into())))
            }
            OldRecord::Override { policy, key, to } => {
                if let Some(Generations { of_overrides, .. }) = self.generations.get_mut(policy) {
                    of_overrides.remove(key);
                    of_overrides
                        .extend(to.as_ref().map(|(_, generation)| (key.into(), *generation)));
                }
                let to = to.map(|(rule, _)| StoredOverride {
                    rule: rule.upgrade(),
                    listed: None,
                    tenure: None,
                });
                Record::new(policy, EntryKind::Override, key, to.map(Value::Override))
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
            return self
                .upgrade_access(policy, key, to.map(postcard::from_bytes).transpose()?)
                .map(Some);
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
        Ok(Some(Record::new(
            policy,
            EntryKind::Policy,
            "",
            Some(Value::Policy(stored.clone().into())),
        )))
    }

    /// A key had one entry, so a timed one took the place of a lasting one, and the other way round.
    fn upgrade_access(
        &mut self,
        policy: &str,
        key: &str,
        to: Option<(bool, u64, Option<String>)>,
    ) -> anyhow::Result<Record> {
        let (mut lasting, mut timed) = (None, None);
        if let Some((is_exempt, ends_at, note)) = to {
            let ends_at_micros = Some(ends_at).filter(|end| *end < u64::MAX);
            let access = StoredAccess {
                is_exempt,
                tenure: Some(StoredTenure { ends_at_micros, note, set_by: None }),
            };
            match ends_at_micros {
                None => lasting = Some(Value::Access(access)),
                Some(_) => {
                    timed = Some(Value::TimedAccess(StoredAccesses { layers: vec![access] }))
                }
            }
        }
        self.reader.apply(Record::new(policy, EntryKind::TimedAccess, key, timed))?;
        Ok(Record::new(policy, EntryKind::Access, key, lasting))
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

    fn finish(&mut self) -> anyhow::Result<Catalog> {
        let mut catalog = self.reader.finish()?;
        for (name, entry) in catalog.policies.clone() {
            let label = self.generations.get(&name).map_or(0, |it| it.epoch ^ it.own);
            let labels = ShapeLabels {
                epoch: label,
                ..ShapeLabels::with_pinned(entry.settings().shapes(), Label(label))
            };
            catalog.edit(Edit::Policy {
                name,
                to: Some(PolicyRecord { labels, ..entry.record.clone() }.into()),
            });
        }
        // A file's entry that a timed one has taken the place of comes back under it, at the next load.
        let is_displaced = |EntryId { policy, kind, key }: &&EntryId| {
            let top = catalog.access_list(policy).ok().and_then(|it| it.get(key, Micros::ZERO));
            *kind == EntryKind::Access && top.is_some_and(|it| it.tenure.ends_at.is_some())
        };
        let displaced: Vec<_> = catalog.file_entries.keys().filter(is_displaced).cloned().collect();
        displaced.into_iter().for_each(|id| catalog.edit(Edit::FileEntry { id, to: None }));
        Ok(catalog)
    }
}
