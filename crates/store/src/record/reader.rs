//! Turning stored records back into a catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{bail, ensure};
use limiter_core::intern::Interner;
use limiter_core::policy::{
    Catalog, Digest, Edit, EntryId, EntryKind, FileSource, KnownFile, KnownTeam, Override,
};
use limiter_core::policy::{IdSpace, OverrideTerms, PolicyRecord, Retirement, Salts, ShapeLabels};
use limiter_core::strategy::TokenBucket;
use limiter_core::text::Quoted;
use limiter_core::{Error, Micros, Policy, Registry, Rule};
use prost::Message;
use smol_str::SmolStr;

use super::{Record, StoredFile, StoredOverride, StoredPolicy, StoredRule, Value, read_each};

/// Reads the catalog's records, in today's format or an earlier one.
pub(crate) trait CatalogReader: Send {
    /// Applies the records that `bytes` holds end to end.
    fn read(&mut self, bytes: &[u8]) -> anyhow::Result<()>;

    /// The catalog that they add up to. It fails if that has an entry which this daemon does not know.
    fn finish(&mut self) -> anyhow::Result<Catalog>;
}

type Unknown = BTreeMap<EntryId, String>;

pub(crate) struct RecordReader {
    registry: Registry,
    catalog: Catalog,
    overrides: Interner<Override>,
    /// The entries that could not be read, each with the cause. A later record may yet replace or remove one.
    unknown: Unknown,
    /// The same for each retired policy. This daemon can do without one of those.
    unknown_retired: BTreeMap<SmolStr, Unknown>,
    /// How many records it has applied.
    pub(crate) count: usize,
}

impl RecordReader {
    /// A reader that applies records on top of `catalog`.
    pub(crate) fn new(registry: &Registry, catalog: Catalog) -> Self {
        let (overrides, unknown, unknown_retired, count) = Default::default();
        Self { registry: registry.clone(), catalog, overrides, unknown, unknown_retired, count }
    }

    pub(crate) fn apply(&mut self, record: Record) -> anyhow::Result<()> {
        let id = record.id();
        self.move_unknown(&id, record.value.as_ref());
        self.count += 1;
        match self.edit(id.clone(), record.value) {
            Ok(edit) => self.catalog.edit(edit),
            Err(cause) => self.note_unknown(id, cause.to_string())?,
        }
        Ok(())
    }

    /// Does to the entries that could not be read what a record does to the others.
    fn move_unknown(&mut self, id: &EntryId, value: Option<&Value>) {
        let (unknown, name) = (&mut self.unknown, &id.policy);
        let mut take_live =
            || unknown.extract_if(.., |it, _| it.policy == *name).collect::<Unknown>();
        match (id.kind, value) {
            (_, Some(Value::FileEntry(_) | Value::Files(_) | Value::Salts(_))) => {}
            (EntryKind::Policy, None) => _ = take_live(),
            (EntryKind::Retired, None) => _ = self.unknown_retired.remove(name),
            (_, Some(Value::Retire(_))) => {
                _ = self.unknown_retired.insert(name.clone(), take_live())
            }
            (_, Some(Value::Adopt(it))) => {
                let retired = self.unknown_retired.get(&*it.from).cloned().unwrap_or_default();
                self.unknown_retired.insert(name.clone(), take_live());
                let adopted =
                    match it.from != *name && self.catalog.policies.contains_key(&*it.from) {
                        true => unknown.clone(),
                        false => retired,
                    };
                let adopted = adopted.into_iter().filter(|(id, _)| id.policy == it.from);
                unknown.extend(
                    adopted.map(|(id, cause)| (EntryId { policy: name.clone(), ..id }, cause)),
                );
            }
            _ => _ = unknown.remove(id),
        }
    }

    fn note_unknown(&mut self, id: EntryId, cause: String) -> anyhow::Result<()> {
        // The policy's other entries need somewhere to go until it is replaced. This is never put in force.
        if id.kind == EntryKind::Policy && self.catalog.get(&id.policy).is_err() {
            let policy = Policy::new(TokenBucket::new(0.0, 1.0)?);
            let to = Some(PolicyRecord::new(policy, id.policy.clone(), ShapeLabels::default()));
            self.catalog.edit(Edit::Policy { name: id.policy.clone(), to: to.map(Box::new) });
        }
        self.unknown.insert(id, cause);
        Ok(())
    }

    fn edit(&mut self, id: EntryId, value: Option<Value>) -> Result<Edit, Error> {
        let EntryId { policy, key, .. } = id.clone();
        Ok(match value {
            None => Edit::remove(id),
            Some(Value::Policy(it)) => {
                Edit::Policy { name: policy, to: Some(self.policy(*it)?.into()) }
            }
            Some(Value::Tier(values)) => {
                Edit::Tier { policy, name: key, to: Some(values.to_values().into()) }
            }
            Some(Value::Override(it)) => {
                Edit::Override { policy, key, to: Some(self.own_terms(it)?) }
            }
            Some(Value::Access(it)) => Edit::Access { policy, key, to: Some(it.into()) },
            Some(Value::TimedOverrides(it)) => {
                let to =
                    it.layers.into_iter().map(|it| self.own_terms(it)).collect::<Result<_, _>>()?;
                Edit::TimedOverrides { policy, key, to }
            }
            Some(Value::TimedAccess(it)) => Edit::TimedAccess {
                policy,
                key,
                to: it.layers.into_iter().map(Into::into).collect(),
            },
            Some(Value::Retire(it)) => {
                let to = Retirement { at: Micros::new(it.at_micros), is_deleted: it.is_deleted };
                Edit::Retire { name: policy, to: Some(to) }
            }
            Some(Value::Adopt(it)) => {
                Edit::Adopt { name: policy, from: it.from.into(), at: Micros::new(it.at_micros) }
            }
            Some(Value::FileEntry(entry)) => Edit::FileEntry { id, to: entry.digest.map(Digest) },
            Some(Value::Files(it)) => Edit::Files(it.files.into_iter().map(known_file).collect()),
            Some(Value::Salts(it)) => {
                Edit::Salts(Salts { policies: it.policies, internal: it.internal })
            }
        })
    }

    fn policy(&self, stored: StoredPolicy) -> Result<PolicyRecord, Error> {
        // A past rule of a strategy that this daemon lacks only means that it cannot undo the switch.
        let previous_rule = stored.previous_rule.and_then(|it| self.rule(&it).ok());
        Ok(PolicyRecord {
            policy: stored.settings.applied_to(&Policy::new(self.rule(&stored.rule)?))?,
            namespace: stored.namespace.into(),
            labels: stored.labels.into(),
            previous: previous_rule.zip(stored.previous_labels.map(Into::into)),
            renamed_from: stored.renamed_from.map(Into::into),
            restored_ids: (stored.id_namespace.zip(stored.id_mask))
                .map(|(namespace, mask)| IdSpace { namespace: namespace.into(), mask }),
        })
    }

    fn own_terms(&mut self, stored: StoredOverride) -> Result<Override, Error> {
        let (identity, rule) = (stored.encode_to_vec(), self.rule(&stored.rule)?);
        let (listed, tenure) =
            (stored.listed.map(|it| it.to_values()), stored.tenure.map(Into::into));
        let terms = OverrideTerms { rule, listed, tenure: tenure.unwrap_or_default() };
        Ok(self.overrides.intern(&identity, Override(Arc::new(terms))))
    }

    fn rule(&self, stored: &StoredRule) -> Result<Rule, Error> {
        self.registry.rule_of(&stored.strategy, &stored.values.to_values())
    }
}

fn known_file(StoredFile { digest, is_flags, policies, teams }: StoredFile) -> KnownFile {
    let is_in_use = !(policies.is_empty() && teams.is_empty());
    let teams = teams.into_iter().map(|it| KnownTeam {
        name: it.name.into(),
        digest: it.digest.map(Digest),
        sequence: it.sequence,
    });
    KnownFile {
        digest: Digest(digest),
        source: if is_flags { FileSource::Flags } else { FileSource::Config },
        policies: is_in_use.then(|| policies.into_iter().map(Into::into).collect()),
        teams: teams.collect(),
    }
}

impl CatalogReader for RecordReader {
    fn read(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        for read in read_each::<Record>(bytes) {
            let (record, length) = read?;
            ensure!(
                EntryKind::is_valid(record.kind),
                "a record is of a kind that a newer limiterd wrote"
            );
            // Protobuf skips the fields that it does not know, and half of a rule must not decide anything.
            match record.encoded_len() == length {
                true => self.apply(record)?,
                false => self.note_unknown(
                    record.id(),
                    "it has a setting that a newer limiterd wrote".into(),
                )?,
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> anyhow::Result<Catalog> {
        if let Some((id, cause)) = self.unknown.first_key_value() {
            bail!("this daemon cannot follow the policy {}: {cause}", Quoted(&id.policy));
        }
        for (name, _) in self.unknown_retired.iter().filter(|(_, unknown)| !unknown.is_empty()) {
            self.catalog.edit(Edit::Retire { name: name.clone(), to: None });
        }
        Ok(std::mem::take(&mut self.catalog))
    }
}
