//! The stored form of catalog edits, shared by the state folder and Redis.
//!
//! Postcard stores fields and variants by position: a new variant goes last, and any other change
//! here needs a new format version.

use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::limiter::policy::{
    Edit, FileDigest, Generation, OnStoreError, Override, Policy, Settings,
};
use crate::limiter::{Registry, Rule};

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

    fn build(self, registry: &Registry) -> anyhow::Result<Rule> {
        Ok(registry.rule(self.strategy, self.config)?)
    }
}

pub(super) fn encode(edit: &Edit, out: &mut Vec<u8>) {
    let record = match edit {
        Edit::Policy { name, to } => Record::Policy {
            name,
            to: to.as_deref().map(|Policy { settings, epoch, generation }| StoredPolicy {
                rule: StoredRule::of(&settings.rule),
                shadow: settings.shadow,
                on_store_error: settings.on_store_error,
                max_keys: settings.max_keys,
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

/// Reads edits laid end to end.
pub(super) fn decode(mut bytes: &[u8], registry: &Registry) -> anyhow::Result<Vec<Edit>> {
    let mut edits = Vec::new();
    while !bytes.is_empty() {
        let record;
        (record, bytes) = postcard::take_from_bytes(bytes).context("a record cannot be read")?;
        edits.push(match record {
            Record::Policy { name, to } => {
                let to = to.map(|it| to_policy(it, registry)).transpose()?;
                Edit::Policy { name: name.into(), to }
            }
            Record::Override { policy, key, to } => {
                let to = to.map(|(rule, generation)| {
                    rule.build(registry).map(|rule| Override { rule, generation })
                });
                Edit::Override { policy: policy.into(), key: key.into(), to: to.transpose()? }
            }
            Record::FileEntry { policy, key, to } => {
                Edit::FileEntry { policy: policy.into(), key: key.into(), to: to.map(Into::into) }
            }
            Record::FileHistory(history) => Edit::FileHistory(history),
        });
    }
    Ok(edits)
}

fn to_policy(stored: StoredPolicy, registry: &Registry) -> anyhow::Result<Arc<Policy>> {
    let StoredPolicy { rule, shadow, on_store_error, max_keys, epoch, generation } = stored;
    let settings = Settings { rule: rule.build(registry)?, shadow, on_store_error, max_keys };
    Ok(Arc::new(Policy { settings, epoch, generation }))
}

/// Whether a log of `written` edits is worth replacing by the `live` entries that they add up to.
pub(super) fn is_bloated(written: usize, live: usize) -> bool {
    written > 2 * live + 1000
}
