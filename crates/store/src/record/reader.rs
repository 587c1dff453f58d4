//! Turning stored records back into a catalog.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use limiter_core::intern::Interner;
use limiter_core::policy::{
    AccessRule, Catalog, Digest, Edit, EntryId, EntryKind, Generation, Override, PolicyRecord,
};
use limiter_core::strategy::TokenBucket;
use limiter_core::text::Quoted;
use limiter_core::{Access, Error, Micros, Policy, Registry, Rule};
use prost::Message;

use super::{Record, StoredAccess, StoredPolicy, StoredRule, Value, read_each};

/// Reads the catalog's records, in today's format or an earlier one.
pub(crate) trait CatalogReader: Send {
    /// Applies the records that `bytes` holds end to end.
    fn read(&mut self, bytes: &[u8]) -> anyhow::Result<()>;

    /// The catalog that they add up to. It fails if that has an entry which this daemon does not know.
    fn finish(&mut self) -> anyhow::Result<Catalog>;
}

pub(crate) struct RecordReader {
    registry: Registry,
    catalog: Catalog,
    rules: Interner<Rule>,
    /// The entries that could not be read, each with the cause. A later record may yet replace or remove one.
    unknown: BTreeMap<EntryId, String>,
    /// How many records it has applied.
    pub(crate) count: usize,
}

impl RecordReader {
    /// A reader that applies records on top of `catalog`.
    pub(crate) fn new(registry: &Registry, catalog: Catalog) -> Self {
        let (rules, unknown, count) = Default::default();
        Self { registry: registry.clone(), catalog, rules, unknown, count }
    }

    pub(crate) fn apply(&mut self, record: Record) -> anyhow::Result<()> {
        let id = record.id();
        match record.value {
            Some(Value::FileEntry(_) | Value::FileHistory(_)) => {}
            None if id.kind == EntryKind::Policy => {
                self.unknown.retain(|it, _| it.policy != id.policy)
            }
            _ => _ = self.unknown.remove(&id),
        }
        self.count += 1;
        match self.edit(id.clone(), record.value) {
            Ok(edit) => self.catalog.edit(edit),
            Err(cause) => self.note_unknown(id, cause.to_string())?,
        }
        Ok(())
    }

    fn note_unknown(&mut self, id: EntryId, cause: String) -> anyhow::Result<()> {
        // The policy's other entries need somewhere to go until it is replaced. This is never put in force.
        if id.kind == EntryKind::Policy && self.catalog.get(&id.policy).is_err() {
            let (policy, epoch, generation) =
                (Policy::new(TokenBucket::new(0.0, 1.0)?), Generation(0), Generation(0));
            let to = Some(PolicyRecord { policy, epoch, generation });
            self.catalog.edit(Edit::Policy { name: id.policy.clone(), to });
        }
        self.unknown.insert(id, cause);
        Ok(())
    }

    fn edit(&mut self, id: EntryId, value: Option<Value>) -> Result<Edit, Error> {
        let EntryId { policy, key, .. } = id.clone();
        Ok(match value {
            None => Edit::remove(id),
            Some(Value::Policy(StoredPolicy { rule, epoch, settings })) => {
                let Override { rule, generation } = self.rule(rule)?;
                let settings = settings.applied_to(&Policy::new(rule))?;
                let record =
                    PolicyRecord { policy: settings, epoch: Generation(epoch), generation };
                Edit::Policy { name: policy, to: Some(record) }
            }
            Some(Value::Tier(values)) => {
                Edit::Tier { policy, name: key, to: Some(values.to_values().into()) }
            }
            Some(Value::Override(rule)) => {
                Edit::Override { policy, key, to: Some(self.rule(rule)?) }
            }
            Some(Value::Access(StoredAccess { is_exempt, ends_at_micros, note })) => {
                let access = if is_exempt { Access::Exempt } else { Access::Block };
                let rule = AccessRule {
                    access,
                    ends_at: ends_at_micros.map(Micros::new),
                    note: note.map(Into::into),
                };
                Edit::Access { policy, key, to: Some(rule) }
            }
            Some(Value::FileEntry(entry)) => Edit::FileEntry { id, to: entry.digest.map(Digest) },
            Some(Value::FileHistory(it)) => {
                Edit::FileHistory(it.digests.into_iter().map(Digest).collect())
            }
        })
    }

    fn rule(&mut self, stored: StoredRule) -> Result<Override, Error> {
        let rule = self.registry.rule_of(&stored.strategy, &stored.values.to_values())?;
        let generation = Generation(stored.generation);
        let identity = StoredRule { generation: 0, ..stored }.encode_to_vec();
        Ok(Override { rule: self.rules.intern(&identity, rule), generation })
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
        Ok(std::mem::take(&mut self.catalog))
    }
}
