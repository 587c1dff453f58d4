//! Reading stored records, of which a shared store may hold some that this daemon does not know.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::ensure;

use super::{ACCESS, ID_TTL, KEY_TYPE, Record, StoredPolicy, StoredRule, StoredValues, TIER, each};
use crate::intern::Interner;
use crate::policy::{Catalog, Edit, KeyType, Override, Policy, PolicyRecord};
use crate::rule::{Registry, Rule, UnknownRule};
use crate::text::Quoted;

/// Turns stored records back into a catalog.
pub(in crate::store) struct Reader<'a> {
    registry: &'a Registry,
    /// For a reader that keeps what it does not know: the catalog in force, to find stand-ins in.
    earlier: Option<&'a Catalog>,
    rules: Interner<Rule>,
    texts: Interner<Arc<str>>,
    /// How many it has applied.
    pub(in crate::store) edits: usize,
    /// The last thing that it kept without knowing it, for the log.
    pub(in crate::store) last_unknown: Option<String>,
}

impl<'a> Reader<'a> {
    /// It refuses a strategy, a config or a kind of record that it does not know.
    pub(in crate::store) fn new(registry: &'a Registry) -> Self {
        let (earlier, rules, texts, edits, last_unknown) = Default::default();
        Self { registry, earlier, rules, texts, edits, last_unknown }
    }

    /// It keeps those, since on a shared store they must not stop the other policies.
    pub(in crate::store) fn tolerant(registry: &'a Registry, earlier: &'a Catalog) -> Self {
        Self { earlier: Some(earlier), ..Self::new(registry) }
    }

    /// Applies the records that `bytes` holds end to end.
    pub(in crate::store) fn apply(
        &mut self,
        bytes: &[u8],
        catalog: &mut Catalog,
    ) -> anyhow::Result<()> {
        for record in each(bytes) {
            if let Some(edit) = self.edit(record?.0, catalog)? {
                catalog.apply(edit);
            }
            self.edits += 1;
        }
        Ok(())
    }

    fn edit(&mut self, record: Record, catalog: &Catalog) -> anyhow::Result<Option<Edit>> {
        Ok(Some(match record {
            Record::Policy { name, to } => {
                let to = to.map(|stored| {
                    let StoredPolicy { rule, shadow, on_store_error, max_keys, epoch, generation } =
                        stored;
                    let rule = self.rule(rule, name, "", catalog)?;
                    let policy = Policy { shadow, on_store_error, max_keys, ..Policy::new(rule) };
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
            Record::Newer { policy, entry: setting @ (ID_TTL | KEY_TYPE), to: Some(value) } => {
                let Ok(entry) = catalog.get(policy) else { return Ok(None) };
                let mut record = entry.record.clone();
                if setting == ID_TTL {
                    record.policy.id_ttl = postcard::from_bytes(value)?;
                } else {
                    let (ipv4_prefix, ipv6_prefix) = postcard::from_bytes(value)?;
                    record.policy.key_type = KeyType::ip(ipv4_prefix, ipv6_prefix)?;
                }
                Edit::Policy { name: policy.into(), to: Some(record) }
            }
            Record::Newer { policy, entry, to } if let Some(key) = entry.strip_prefix(ACCESS) => {
                let to = to.map(postcard::from_bytes).transpose()?;
                Edit::Access { policy: policy.into(), key: key.into(), to }
            }
            Record::Newer { policy, entry, to } if let Some(name) = entry.strip_prefix(TIER) => {
                let stored = to.map(postcard::from_bytes::<StoredValues>).transpose()?;
                let to = stored.map(|it| Arc::new(it.into()));
                Edit::Tier { policy: policy.into(), name: name.into(), to }
            }
            Record::Newer { policy, entry, to } => {
                self.keep_unknown(policy, format_args!("{} is of a newer kind", Quoted(entry)))?;
                Edit::Newer { policy: policy.into(), entry: entry.into(), to: to.map(Into::into) }
            }
        }))
    }

    /// The rule for `policy`, or for its `key` if that is not empty.
    fn rule(
        &mut self,
        stored: StoredRule,
        policy: &str,
        key: &str,
        catalog: &Catalog,
    ) -> anyhow::Result<Rule> {
        let (identity, values) = (postcard::to_stdvec(&stored)?, stored.config.into());
        let cause = match self.registry.rule_of(stored.strategy, &values) {
            Ok(rule) => return Ok(self.rules.intern(&identity, rule)),
            Err(cause) => cause,
        };
        self.keep_unknown(policy, cause)?;
        let known_in = |catalog: &Catalog| {
            catalog.policies.get(policy)?.rule_for(key).0.or_stand_in().cloned()
        };
        Ok(Rule::new(UnknownRule {
            strategy: stored.strategy.into(),
            values,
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
