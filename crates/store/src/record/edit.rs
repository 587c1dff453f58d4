//! The stored form of one edit to the catalog.

use limiter_core::Access;
use limiter_core::policy::{AccessRule, Edit, EntryId, EntryKind, PolicyRecord, PolicySettings};
use limiter_core::rule::{Rule, Values};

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
    #[prost(oneof = "Value", tags = "4, 5, 6, 7, 8, 9")]
    pub(crate) value: Option<Value>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Value {
    #[prost(message, tag = 4)]
    Policy(StoredPolicy),
    #[prost(message, tag = 5)]
    Tier(StoredValues),
    #[prost(message, tag = 6)]
    Override(StoredRule),
    #[prost(message, tag = 7)]
    Access(StoredAccess),
    /// This leaves the entry itself alone.
    #[prost(message, tag = 8)]
    FileEntry(StoredFileEntry),
    /// This belongs to no entry.
    #[prost(message, tag = 9)]
    FileHistory(StoredFileHistory),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredPolicy {
    #[prost(message, required, tag = 1)]
    pub(crate) rule: StoredRule,
    #[prost(fixed64, tag = 2)]
    pub(crate) epoch: u64,
    #[prost(message, required, tag = 3)]
    pub(crate) settings: PolicySettings,
}

/// A rule, and the generation of the usage that is counted under it.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredRule {
    #[prost(string, tag = 1)]
    pub(crate) strategy: String,
    #[prost(message, required, tag = 2)]
    pub(crate) values: StoredValues,
    #[prost(fixed64, tag = 3)]
    pub(crate) generation: u64,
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
pub(crate) struct StoredAccess {
    /// If not, it is a block.
    #[prost(bool, tag = 1)]
    pub(crate) is_exempt: bool,
    #[prost(uint64, optional, tag = 2)]
    pub(crate) ends_at_micros: Option<u64>,
    #[prost(string, optional, tag = 3)]
    pub(crate) note: Option<String>,
}

/// What the config file says of an entry.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredFileEntry {
    /// The digest of what the file says, or nothing if the file no longer has the entry.
    #[prost(fixed64, optional, tag = 1)]
    pub(crate) digest: Option<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredFileHistory {
    #[prost(fixed64, repeated, tag = 1)]
    pub(crate) digests: Vec<u64>,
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
        match edit {
            Edit::Policy { name, to } => {
                let to =
                    to.as_ref().map(|PolicyRecord { policy, epoch, generation }| StoredPolicy {
                        rule: StoredRule::new(&policy.rule, generation.0),
                        epoch: epoch.0,
                        settings: policy.to_settings(),
                    });
                Self::new(name, EntryKind::Policy, "", to.map(Value::Policy))
            }
            Edit::Tier { policy, name, to } => Self::new(
                policy,
                EntryKind::Tier,
                name,
                to.as_deref().map(|it| Value::Tier(it.into())),
            ),
            Edit::Override { policy, key, to } => {
                let to = to.as_ref().map(|it| StoredRule::new(&it.rule, it.generation.0));
                Self::new(policy, EntryKind::Override, key, to.map(Value::Override))
            }
            Edit::Access { policy, key, to } => {
                let to = to.as_ref().map(|AccessRule { access, ends_at, note }| StoredAccess {
                    is_exempt: *access == Access::Exempt,
                    ends_at_micros: ends_at.map(|it| it.get()),
                    note: note.as_deref().map(Into::into),
                });
                Self::new(policy, EntryKind::Access, key, to.map(Value::Access))
            }
            Edit::FileEntry { id, to } => {
                let to = StoredFileEntry { digest: to.map(|it| it.0) };
                Self::new(&id.policy, id.kind, &id.key, Some(Value::FileEntry(to)))
            }
            Edit::FileHistory(history) => {
                let to = StoredFileHistory { digests: history.iter().map(|it| it.0).collect() };
                Self { value: Some(Value::FileHistory(to)), ..Self::default() }
            }
        }
    }
}

impl StoredRule {
    fn new(rule: &Rule, generation: u64) -> Self {
        Self { strategy: rule.name().into(), values: (&rule.values()).into(), generation }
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
