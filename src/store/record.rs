//! The stored form of catalog edits, shared by the state folder and Redis.
//!
//! Postcard stores fields and variants by position: a new variant goes last, and any other change
//! here needs a new format version.

use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::intern::Interner;
use crate::policy::{
    Catalog, Edit, FileDigest, Generation, OnStoreError, Override, Policy, PolicyRecord,
};
use crate::rule::{Registry, Rule};

#[derive(Serialize, Deserialize)]
enum Record<'a> {
    Policy { name: &'a str, to: Option<StoredPolicy<'a>> },
    Override { policy: &'a str, key: &'a str, to: Option<(StoredRule<'a>, Generation)> },
    FileEntry { policy: &'a str, key: &'a str, to: Option<&'a str> },
    FileHistory(Vec<FileDigest>),
}

#[derive(Serialize, Deserialize)]
struct StoredPolicy<'a> {
    #[serde(borrow)]
    rule: StoredRule<'a>,
    shadow: bool,
    on_store_error: OnStoreError,
    max_keys: Option<u64>,
    epoch: Generation,
    generation: Generation,
}

#[derive(Serialize, Deserialize)]
struct StoredRule<'a> {
    strategy: &'a str,
    config: Vec<(&'a str, f64)>,
}

impl StoredRule<'_> {
    fn of(rule: &Rule) -> Self {
        Self { strategy: rule.name(), config: rule.config().collect() }
    }
}

pub(super) fn encode(edit: &Edit, out: &mut Vec<u8>) {
    let record = match edit {
        Edit::Policy { name, to } => Record::Policy {
            name,
            to: to.as_ref().map(|PolicyRecord { policy, epoch, generation }| StoredPolicy {
                rule: StoredRule::of(&policy.rule),
                shadow: policy.shadow,
                on_store_error: policy.on_store_error,
                max_keys: policy.max_keys,
                epoch: *epoch,
                generation: *generation,
            }),
        },
        Edit::Override { policy, key, to } => {
            let to = to.as_ref().map(|it| (StoredRule::of(&it.rule), it.generation));
            Record::Override { policy, key, to }
        }
        Edit::FileEntry { policy, key, to } => Record::FileEntry { policy, key, to: to.as_deref() },
        Edit::FileHistory(history) => Record::FileHistory(history.clone()),
    };
    // Plain data written to a `Vec` cannot fail.
    _ = postcard::to_io(&record, out);
}

/// Turns stored records back into a catalog.
pub(super) struct Reader<'a> {
    registry: &'a Registry,
    rules: Interner<Rule>,
    texts: Interner<Arc<str>>,
    /// How many it has applied.
    pub(super) edits: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(registry: &'a Registry) -> Self {
        Self { registry, rules: Interner::default(), texts: Interner::default(), edits: 0 }
    }

    /// Applies the records that `bytes` holds end to end.
    pub(super) fn apply(&mut self, mut bytes: &[u8], catalog: &mut Catalog) -> anyhow::Result<()> {
        while !bytes.is_empty() {
            let record;
            (record, bytes) =
                postcard::take_from_bytes(bytes).context("a record cannot be read")?;
            catalog.apply(self.edit(record)?);
            self.edits += 1;
        }
        Ok(())
    }

    fn edit(&mut self, record: Record) -> anyhow::Result<Edit> {
        Ok(match record {
            Record::Policy { name, to } => {
                Edit::Policy { name: name.into(), to: to.map(|it| self.policy(it)).transpose()? }
            }
            Record::Override { policy, key, to } => {
                let to = to.map(|(rule, generation)| {
                    self.rule(rule).map(|rule| Override { rule, generation })
                });
                Edit::Override { policy: policy.into(), key: key.into(), to: to.transpose()? }
            }
            Record::FileEntry { policy, key, to } => {
                let to = to.map(|text| self.texts.intern(text.as_bytes(), text.into()));
                Edit::FileEntry { policy: policy.into(), key: key.into(), to }
            }
            Record::FileHistory(history) => Edit::FileHistory(history),
        })
    }

    fn policy(&mut self, stored: StoredPolicy) -> anyhow::Result<PolicyRecord> {
        let StoredPolicy { rule, shadow, on_store_error, max_keys, epoch, generation } = stored;
        let policy = Policy { rule: self.rule(rule)?, shadow, on_store_error, max_keys };
        Ok(PolicyRecord { policy, epoch, generation })
    }

    fn rule(&mut self, stored: StoredRule) -> anyhow::Result<Rule> {
        let identity = postcard::to_stdvec(&stored)?;
        Ok(self.rules.intern(&identity, self.registry.rule(stored.strategy, stored.config)?))
    }
}

/// Whether a log of `written` edits is worth replacing by the `live` entries that they add up to.
pub(super) fn is_bloated(written: usize, live: usize) -> bool {
    written > 2 * live + 1000
}
