//! One policy with its tiers, overrides and access list, and where each of its keys has its usage.

use std::borrow::Cow;

use imbl::OrdMap;
use itertools::Itertools;
use smol_str::SmolStr;

use super::access::AccessList;
use super::catalog::set;
use super::tier::Tier;
use super::{Label, Layered, Override, Policy, PolicyRecord, Shape, UsageAddress};
use crate::rule::{Rule, UsageKind};
use crate::strategy::Micros;

#[derive(Clone)]
pub struct CatalogEntry {
    pub name: SmolStr,
    pub record: PolicyRecord,
    pub tiers: OrdMap<SmolStr, Tier>,
    pub overrides: Layered<Override>,
    pub(super) access: AccessList,
    /// The labels of the keys that have no override, in the order of [`Shape::both`].
    pub(crate) own_labels: [Label; 2],
    /// How many overrides were set with each kind of usage.
    override_kinds: OrdMap<UsageKind, usize>,
    /// The same counts, by the labels of those kinds.
    override_labels: OrdMap<Label, usize>,
}

/// An entry is never changed in place, so one that is the same in two catalogs is the very same.
impl PartialEq for CatalogEntry {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl CatalogEntry {
    /// A policy with this `record`, and the tiers, overrides and access list of the `old` one.
    pub(super) fn new(name: SmolStr, record: PolicyRecord, old: Option<&Self>) -> Self {
        let tiers = old.iter().flat_map(|old| &old.tiers);
        let tiers = tiers
            .map(|(name, it)| (name.clone(), Tier::new(it.values.clone(), &record.policy.rule)));
        let (overrides, access, override_kinds) = old
            .map(|it| (it.overrides.clone(), it.access.clone(), it.override_kinds.clone()))
            .unwrap_or_default();
        let own_labels = record.policy.shapes().map(|it| record.labels.of(it));
        let (tiers, override_labels) = (tiers.collect(), OrdMap::new());
        let mut entry = Self {
            name,
            record,
            tiers,
            overrides,
            access,
            own_labels,
            override_kinds,
            override_labels,
        };
        entry
            .override_kinds
            .clone()
            .into_iter()
            .for_each(|(kind, count)| entry.set_count(kind, count));
        entry
    }

    pub fn settings(&self) -> &Policy {
        &self.record.policy
    }

    pub fn namespace(&self) -> &SmolStr {
        &self.record.namespace
    }

    /// The namespace that the digests of its request ids are made for, and their mask.
    pub(crate) fn id_space(&self) -> (&SmolStr, u32) {
        self.record
            .restored_ids
            .as_ref()
            .map_or((self.namespace(), 0), |it| (&it.namespace, it.mask))
    }

    pub fn address(&self, label: Label) -> UsageAddress {
        UsageAddress { namespace: self.namespace().clone(), label }
    }

    /// The label of `key` under the policy's own rule, or a tier's.
    pub(crate) fn own_label(&self, key: &str) -> Label {
        self.own_labels[self.family_of(key)]
    }

    /// The label of `key` under any `rule`.
    pub fn label_under(&self, rule: &Rule, key: &str) -> Label {
        match rule.carries_over_to(&self.settings().rule) {
            true => self.own_label(key),
            false => self.labels_of(rule.usage_kind())[self.family_of(key)],
        }
    }

    /// Where `key` has its usage `now`.
    pub fn address_of(&self, key: &str, now: Micros) -> UsageAddress {
        self.address(self.label_under(&self.rule_for(key, now), key))
    }

    /// The rule that reads the usage of `key` under `label`. With none, that usage is set aside.
    pub fn rule_at<'a>(&'a self, key: &'a str, label: Label) -> Option<Cow<'a, Rule>> {
        self.rules_for(key).filter(|rule| self.label_under(rule, key) == label).last()
    }

    /// How many keys use `label` at most. There is no bound for one of the policy's own.
    pub(crate) fn most_keys_under(&self, label: Label) -> usize {
        match self.own_labels.contains(&label) {
            true => usize::MAX,
            false => self.override_labels.get(&label).copied().unwrap_or(0),
        }
    }

    /// Whether its own rule, a tier's or an override's [counts for hours](Rule::counts_for_hours).
    pub fn counts_for_hours(&self) -> bool {
        let tiers = self.tiers.keys().filter_map(|name| self.tier(name));
        tiers.chain([&self.settings().rule]).any(Rule::counts_for_hours)
            || self.overrides.lasting.values().any(|it| it.0.rule.counts_for_hours())
    }

    pub(super) fn override_kinds(&self) -> impl Iterator<Item = UsageKind> {
        self.override_kinds.keys().copied()
    }

    /// Makes a `change` to the overrides of `key`.
    pub(super) fn edit_overrides(
        &mut self,
        key: &str,
        change: impl FnOnce(&mut Layered<Override>),
    ) {
        self.count_kinds(key, -1);
        change(&mut self.overrides);
        self.count_kinds(key, 1);
    }

    fn count_kinds(&mut self, key: &str, by: isize) {
        let kinds = self.overrides.layers(key, Micros::ZERO).map(|it| it.0.rule.usage_kind());
        for kind in kinds.dedup().collect_vec() {
            let count = self.override_kinds.get(&kind).unwrap_or(&0).saturating_add_signed(by);
            self.set_count(kind, count);
        }
    }

    fn set_count(&mut self, kind: UsageKind, count: usize) {
        let count = Some(count).filter(|it| *it > 0);
        set(&mut self.override_kinds, kind, count);
        self.labels_of(kind)
            .into_iter()
            .dedup()
            .for_each(|it| set(&mut self.override_labels, it, count));
    }

    fn labels_of(&self, kind: UsageKind) -> [Label; 2] {
        Shape::both(kind, self.settings().key_type).map(|it| self.record.labels.of(it))
    }

    /// Which of two shapes or labels is that of `key`.
    fn family_of(&self, key: &str) -> usize {
        usize::from(self.settings().key_type.prefixes().is_some() && key.contains(':'))
    }
}

impl Policy {
    /// The shapes of its keys that have no override.
    #[doc(hidden)]
    pub fn shapes(&self) -> [Shape; 2] {
        Shape::both(self.rule.usage_kind(), self.key_type)
    }
}
