//! The stored form of catalog edits, shared by the state folder and Redis.
//!
//! Postcard stores fields and variants by position, so these must stay as they are. A daemon cannot
//! skip a variant that it does not know, so a new kind of record goes inside [`Record::Newer`].

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::intern::Interner;
use crate::policy::{
    Catalog, Edit, FileDigest, Generation, OnStoreError, Override, Policy, PolicyRecord,
};
use crate::rule::{Registry, Rule, UnknownRule};
use crate::text::Quoted;

#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    Policy {
        name: &'a str,
        to: Option<StoredPolicy<'a>>,
    },
    Override {
        policy: &'a str,
        key: &'a str,
        to: Option<(StoredRule<'a>, Generation)>,
    },
    FileEntry {
        policy: &'a str,
        key: &'a str,
        to: Option<&'a str>,
    },
    FileHistory(Vec<FileDigest>),
    /// `entry` names a kind and a key within the policy, such as `tier:pro`, and `to` is its contents.
    Newer {
        policy: &'a str,
        entry: &'a str,
        to: Option<&'a [u8]>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPolicy<'a> {
    #[serde(borrow)]
    rule: StoredRule<'a>,
    shadow: bool,
    on_store_error: OnStoreError,
    max_keys: Option<u64>,
    epoch: Generation,
    generation: Generation,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRule<'a> {
    strategy: &'a str,
    config: Vec<(&'a str, f64)>,
}

impl<'a> StoredRule<'a> {
    fn of(rule: &'a Rule) -> Self {
        let (strategy, config) = rule.as_given();
        Self { strategy, config }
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
        Edit::Newer { policy, entry, to } => Record::Newer { policy, entry, to: to.as_deref() },
    };
    // Plain data written to a `Vec` cannot fail.
    _ = postcard::to_io(&record, out);
}

/// The records that `bytes` holds end to end, each with its own bytes.
pub(super) fn each(mut bytes: &[u8]) -> impl Iterator<Item = anyhow::Result<(Record<'_>, &[u8])>> {
    std::iter::from_fn(move || {
        let all = std::mem::take(&mut bytes);
        let taken = (!all.is_empty()).then(|| postcard::take_from_bytes(all))?;
        Some(taken.context("a record cannot be read").map(|(record, rest): (_, &[u8])| {
            bytes = rest;
            (record, &all[..all.len() - rest.len()])
        }))
    })
}

/// Turns stored records back into a catalog.
pub(super) struct Reader<'a> {
    registry: &'a Registry,
    /// For a reader that keeps what it does not know: the catalog in force, to find stand-ins in.
    earlier: Option<&'a Catalog>,
    rules: Interner<Rule>,
    texts: Interner<Arc<str>>,
    /// How many it has applied.
    pub(super) edits: usize,
    /// The last thing that it kept without knowing it, for the log.
    pub(super) last_unknown: Option<String>,
}

impl<'a> Reader<'a> {
    /// It refuses a strategy, a config or a kind of record that it does not know.
    pub(super) fn new(registry: &'a Registry) -> Self {
        let (earlier, rules, texts, edits, last_unknown) = Default::default();
        Self { registry, earlier, rules, texts, edits, last_unknown }
    }

    /// It keeps those, since on a shared store they must not stop the other policies.
    pub(super) fn tolerant(registry: &'a Registry, earlier: &'a Catalog) -> Self {
        Self { earlier: Some(earlier), ..Self::new(registry) }
    }

    /// Applies the records that `bytes` holds end to end.
    pub(super) fn apply(&mut self, bytes: &[u8], catalog: &mut Catalog) -> anyhow::Result<()> {
        for record in each(bytes) {
            let edit = self.edit(record?.0, catalog)?;
            catalog.apply(edit);
            self.edits += 1;
        }
        Ok(())
    }

    fn edit(&mut self, record: Record, catalog: &Catalog) -> anyhow::Result<Edit> {
        Ok(match record {
            Record::Policy { name, to } => {
                let to = to.map(|stored| {
                    let StoredPolicy { rule, shadow, on_store_error, max_keys, epoch, generation } =
                        stored;
                    let rule = self.rule(rule, name, "", catalog)?;
                    let policy = Policy { rule, shadow, on_store_error, max_keys };
                    anyhow::Ok(PolicyRecord { policy, epoch, generation })
                });
                Edit::Policy { name: name.into(), to: to.transpose()? }
            }
            Record::Override { policy, key, to } => {
                let to = to.map(|(rule, generation)| {
                    self.rule(rule, policy, key, catalog).map(|rule| Override { rule, generation })
                });
                Edit::Override { policy: policy.into(), key: key.into(), to: to.transpose()? }
            }
            Record::FileEntry { policy, key, to } => {
                let to = to.map(|text| self.texts.intern(text.as_bytes(), text.into()));
                Edit::FileEntry { policy: policy.into(), key: key.into(), to }
            }
            Record::FileHistory(history) => Edit::FileHistory(history),
            Record::Newer { policy, entry, to } => {
                self.keep_unknown(policy, format_args!("{} is of a newer kind", Quoted(entry)))?;
                Edit::Newer { policy: policy.into(), entry: entry.into(), to: to.map(Into::into) }
            }
        })
    }

    /// The rule for `policy`, or for its `key` if that is not empty.
    fn rule(
        &mut self,
        stored: StoredRule,
        policy: &str,
        key: &str,
        catalog: &Catalog,
    ) -> anyhow::Result<Rule> {
        let cause = match self.registry.rule(stored.strategy, stored.config.iter().copied()) {
            Ok(rule) => return Ok(self.rules.intern(&postcard::to_stdvec(&stored)?, rule)),
            Err(cause) => cause,
        };
        self.keep_unknown(policy, cause)?;
        let known_in = |catalog: &Catalog| {
            catalog.policies.get(policy)?.rule_for(key).0.or_stand_in().cloned()
        };
        Ok(Rule::new(UnknownRule {
            strategy: stored.strategy.into(),
            config: stored.config.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            stand_in: known_in(catalog).or_else(|| known_in(self.earlier?)),
        }))
    }

    fn keep_unknown(&mut self, policy: &str, cause: impl Display) -> anyhow::Result<()> {
        let unknown = format!("this daemon cannot follow the policy {}: {cause}", Quoted(policy));
        ensure!(self.earlier.is_some(), unknown);
        self.last_unknown = Some(unknown);
        Ok(())
    }
}

/// Whether a log of `written` edits is worth replacing by the `live` entries that they add up to.
pub(super) fn is_bloated(written: usize, live: usize) -> bool {
    written > 2 * live + 1000
}
