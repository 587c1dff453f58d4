//! The stored form of one edit to the catalog.

use limiter_core::policy::{
    AccessRule, Edit, EntryId, EntryKind, FileSource, KnownFile, Label, Override,
};
use limiter_core::policy::{PolicyRecord, PolicySettings, Retirement, Shape, ShapeLabels, Tenure};
use limiter_core::rule::{Rule, Values};
use limiter_core::{Access, Micros};

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Record {
    /// These three are the [`EntryId`].
    #[prost(string, tag = 1)]
    pub(crate) policy: String,
    #[prost(enumeration = "EntryKind", tag = 2)]
    pub(crate) kind: i32,
    #[prost(string, tag = 3)]
    pub(crate) key: String,
    /// The entry's new value. With none, the entry is removed.
    #[prost(oneof = "Value", tags = "4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14")]
    pub(crate) value: Option<Value>,
}

/// Each stands for the [`Edit`] of its name.
#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Value {
    #[prost(message, boxed, tag = 4)]
    Policy(Box<StoredPolicy>),
    #[prost(message, tag = 5)]
    Tier(StoredValues),
    #[prost(message, tag = 6)]
    Override(StoredOverride),
    #[prost(message, tag = 7)]
    Access(StoredAccess),
    /// This leaves the entry itself alone.
    #[prost(message, tag = 8)]
    FileEntry(StoredFileEntry),
    /// This belongs to no entry.
    #[prost(message, tag = 9)]
    Files(StoredFiles),
    #[prost(message, tag = 10)]
    TimedOverrides(StoredOverrides),
    #[prost(message, tag = 11)]
    TimedAccess(StoredAccesses),
    #[prost(message, tag = 12)]
    Retire(StoredRetirement),
    #[prost(message, tag = 13)]
    Adopt(StoredAdoption),
    /// This belongs to no entry.
    #[prost(message, tag = 14)]
    Salts(StoredSalts),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredPolicy {
    #[prost(message, required, tag = 1)]
    pub(crate) rule: StoredRule,
    #[prost(message, required, tag = 2)]
    pub(crate) labels: StoredLabels,
    #[prost(message, required, tag = 3)]
    pub(crate) settings: PolicySettings,
    #[prost(string, tag = 4)]
    pub(crate) namespace: String,
    #[prost(message, optional, tag = 5)]
    pub(crate) previous_rule: Option<StoredRule>,
    #[prost(message, optional, tag = 6)]
    pub(crate) previous_labels: Option<StoredLabels>,
    #[prost(string, optional, tag = 7)]
    pub(crate) renamed_from: Option<String>,
    /// These two are its `restored_ids`.
    #[prost(string, optional, tag = 8)]
    pub(crate) id_namespace: Option<String>,
    #[prost(fixed32, optional, tag = 9)]
    pub(crate) id_mask: Option<u32>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredLabels {
    #[prost(fixed64, tag = 1)]
    epoch: u64,
    /// Each pinned shape, and then its label.
    #[prost(fixed64, repeated, tag = 2)]
    pinned: Vec<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredRule {
    #[prost(string, tag = 1)]
    pub(crate) strategy: String,
    #[prost(message, required, tag = 2)]
    pub(crate) values: StoredValues,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredValues {
    #[prost(message, repeated, tag = 1)]
    numbers: Vec<StoredNumber>,
    #[prost(message, repeated, tag = 2)]
    options: Vec<StoredOption>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredNumber {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(double, tag = 2)]
    value: f64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredOption {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredOverride {
    #[prost(message, required, tag = 1)]
    pub(crate) rule: StoredRule,
    #[prost(message, optional, tag = 2)]
    pub(crate) listed: Option<StoredValues>,
    #[prost(message, optional, tag = 3)]
    pub(crate) tenure: Option<StoredTenure>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredAccess {
    /// If not, it is a block.
    #[prost(bool, tag = 1)]
    pub(crate) is_exempt: bool,
    #[prost(message, optional, tag = 2)]
    pub(crate) tenure: Option<StoredTenure>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredTenure {
    #[prost(uint64, optional, tag = 1)]
    pub(crate) ends_at_micros: Option<u64>,
    #[prost(string, optional, tag = 2)]
    pub(crate) note: Option<String>,
    #[prost(string, optional, tag = 3)]
    pub(crate) set_by: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredOverrides {
    #[prost(message, repeated, tag = 1)]
    pub(crate) layers: Vec<StoredOverride>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredAccesses {
    #[prost(message, repeated, tag = 1)]
    pub(crate) layers: Vec<StoredAccess>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredRetirement {
    #[prost(uint64, tag = 1)]
    pub(crate) at_micros: u64,
    #[prost(bool, tag = 2)]
    pub(crate) is_deleted: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredAdoption {
    #[prost(string, tag = 1)]
    pub(crate) from: String,
    #[prost(uint64, tag = 2)]
    pub(crate) at_micros: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredSalts {
    #[prost(fixed32, tag = 1)]
    pub(crate) policies: u32,
    #[prost(fixed32, tag = 2)]
    pub(crate) internal: u32,
}

/// What the config file says of an entry.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredFileEntry {
    /// The digest of what the file says, or nothing if the file no longer has the entry.
    #[prost(fixed64, optional, tag = 1)]
    pub(crate) digest: Option<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredFiles {
    #[prost(message, repeated, tag = 1)]
    pub(crate) files: Vec<StoredFile>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredFile {
    #[prost(fixed64, tag = 1)]
    pub(crate) digest: u64,
    #[prost(bool, tag = 2)]
    pub(crate) is_flags: bool,
    /// There are none once no daemon has the file.
    #[prost(string, repeated, tag = 3)]
    pub(crate) policies: Vec<String>,
    /// The same holds for the teams of a folder.
    #[prost(message, repeated, tag = 4)]
    pub(crate) teams: Vec<StoredTeam>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredTeam {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(fixed64, optional, tag = 2)]
    pub(crate) digest: Option<u64>,
    #[prost(uint64, tag = 3)]
    pub(crate) sequence: u64,
}

impl Record {
    pub(crate) fn new(policy: &str, kind: EntryKind, key: &str, value: Option<Value>) -> Self {
        Self { policy: policy.into(), kind: kind.into(), key: key.into(), value }
    }

    pub(crate) fn id(&self) -> EntryId {
        EntryId::new(&self.policy, self.kind(), &self.key)
    }
}

impl From<&Edit> for Record {
    fn from(edit: &Edit) -> Self {
        let of_no_entry = |value| Self { value: Some(value), ..Self::default() };
        match edit {
            Edit::Policy { name, to } => {
                let to = to.as_deref().map(|it| Value::Policy(Box::new(it.into())));
                Self::new(name, EntryKind::Policy, "", to)
            }
            Edit::Tier { policy, name, to } => Self::new(
                policy,
                EntryKind::Tier,
                name,
                to.as_deref().map(|it| Value::Tier(it.into())),
            ),
            Edit::Override { policy, key, to } => Self::new(
                policy,
                EntryKind::Override,
                key,
                to.as_ref().map(|it| Value::Override(it.into())),
            ),
            Edit::Access { policy, key, to } => Self::new(
                policy,
                EntryKind::Access,
                key,
                to.as_ref().map(|it| Value::Access(it.into())),
            ),
            Edit::TimedOverrides { policy, key, to } => {
                let layers = StoredOverrides { layers: to.iter().map(Into::into).collect() };
                let to = (!to.is_empty()).then_some(Value::TimedOverrides(layers));
                Self::new(policy, EntryKind::TimedOverrides, key, to)
            }
            Edit::TimedAccess { policy, key, to } => {
                let layers = StoredAccesses { layers: to.iter().map(Into::into).collect() };
                let to = (!to.is_empty()).then_some(Value::TimedAccess(layers));
                Self::new(policy, EntryKind::TimedAccess, key, to)
            }
            Edit::Retire { name, to } => {
                let to = to.map(|Retirement { at, is_deleted }| StoredRetirement {
                    at_micros: at.get(),
                    is_deleted,
                });
                Self::new(name, EntryKind::Retired, "", to.map(Value::Retire))
            }
            Edit::Adopt { name, from, at } => {
                let to = StoredAdoption { from: from.to_string(), at_micros: at.get() };
                Self::new(name, EntryKind::Retired, "", Some(Value::Adopt(to)))
            }
            Edit::FileEntry { id, to } => {
                let to = StoredFileEntry { digest: to.map(|it| it.0) };
                Self::new(&id.policy, id.kind, &id.key, Some(Value::FileEntry(to)))
            }
            Edit::Files(files) => of_no_entry(Value::Files(StoredFiles {
                files: files.iter().map(Into::into).collect(),
            })),
            Edit::Salts(it) => of_no_entry(Value::Salts(StoredSalts {
                policies: it.policies,
                internal: it.internal,
            })),
        }
    }
}

impl From<&PolicyRecord> for StoredPolicy {
    fn from(
        PolicyRecord { policy, namespace, labels, previous, renamed_from, restored_ids }: &PolicyRecord,
    ) -> Self {
        let (previous_rule, previous_labels) =
            previous.as_ref().map(|(rule, labels)| (rule.into(), labels.into())).unzip();
        Self {
            rule: (&policy.rule).into(),
            labels: labels.into(),
            settings: policy.to_settings(),
            namespace: namespace.to_string(),
            previous_rule,
            previous_labels,
            renamed_from: renamed_from.as_deref().map(Into::into),
            id_namespace: restored_ids.as_ref().map(|it| it.namespace.to_string()),
            id_mask: restored_ids.as_ref().map(|it| it.mask),
        }
    }
}

impl From<&ShapeLabels> for StoredLabels {
    fn from(ShapeLabels { epoch, pinned }: &ShapeLabels) -> Self {
        Self {
            epoch: *epoch,
            pinned: pinned.iter().flat_map(|(shape, label)| [shape.0, label.0]).collect(),
        }
    }
}

impl From<StoredLabels> for ShapeLabels {
    fn from(StoredLabels { epoch, pinned }: StoredLabels) -> Self {
        let pairs = pinned.as_chunks().0.iter();
        Self { epoch, pinned: pairs.map(|&[shape, label]| (Shape(shape), Label(label))).collect() }
    }
}

impl From<&Rule> for StoredRule {
    fn from(rule: &Rule) -> Self {
        Self { strategy: rule.name().into(), values: (&rule.values()).into() }
    }
}

impl From<&Override> for StoredOverride {
    fn from(Override(it): &Override) -> Self {
        let (listed, tenure) = (it.listed.as_ref().map(Into::into), StoredTenure::of(&it.tenure));
        Self { rule: (&it.rule).into(), listed, tenure }
    }
}

impl From<&AccessRule> for StoredAccess {
    fn from(AccessRule { access, tenure }: &AccessRule) -> Self {
        Self { is_exempt: *access == Access::Exempt, tenure: StoredTenure::of(tenure) }
    }
}

impl From<StoredAccess> for AccessRule {
    fn from(StoredAccess { is_exempt, tenure }: StoredAccess) -> Self {
        let access = if is_exempt { Access::Exempt } else { Access::Block };
        Self { access, tenure: tenure.map(Into::into).unwrap_or_default() }
    }
}

impl StoredTenure {
    /// Most entries are lasting ones with no note, and store nothing.
    fn of(tenure @ Tenure { ends_at, note, set_by }: &Tenure) -> Option<Self> {
        let stored = Self {
            ends_at_micros: ends_at.map(Micros::get),
            note: note.as_deref().map(Into::into),
            set_by: set_by.as_deref().map(Into::into),
        };
        (*tenure != Tenure::default()).then_some(stored)
    }
}

impl From<StoredTenure> for Tenure {
    fn from(StoredTenure { ends_at_micros, note, set_by }: StoredTenure) -> Self {
        Self {
            ends_at: ends_at_micros.map(Micros::new),
            note: note.map(Into::into),
            set_by: set_by.map(Into::into),
        }
    }
}

impl From<&KnownFile> for StoredFile {
    fn from(KnownFile { digest, source, policies, teams }: &KnownFile) -> Self {
        let policies =
            policies.iter().flat_map(|it| it.iter().map(|name| name.to_string())).collect();
        let teams = teams.iter().map(|it| StoredTeam {
            name: it.name.to_string(),
            digest: it.digest.map(|it| it.0),
            sequence: it.sequence,
        });
        let is_flags = *source != FileSource::Config;
        Self { digest: digest.0, is_flags, policies, teams: teams.collect() }
    }
}

impl From<&Values> for StoredValues {
    fn from(values: &Values) -> Self {
        Self {
            numbers: values
                .numbers()
                .map(|(name, value)| StoredNumber { name: name.into(), value })
                .collect(),
            options: values
                .options()
                .map(|(name, it)| StoredOption { name: name.into(), value: it.into() })
                .collect(),
        }
    }
}

impl StoredValues {
    pub(crate) fn to_values(&self) -> Values {
        Values::new(
            self.numbers.iter().map(|it| (&*it.name, it.value)),
            self.options.iter().map(|it| (&*it.name, &*it.value)),
        )
    }
}
