//! What an operator sets on a policy.
//!
//! A new setting is written only here. The config file, `export`, `diff` and the stored records all go through
//! [`PolicySettings`].

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{KeyType, Percentages, Priorities, PriorityFractions, Thresholds};
use crate::error::Error;
use crate::rule::{Rule, notation};
use crate::strategy::Micros;
use crate::text::Quoted;

pub const DEFAULT_ID_TTL: Micros = Micros::from_secs(120);
pub(crate) const MAX_ID_TTL: Micros = Micros::from_secs(86_400);
const MAX_BORROW: Micros = Micros::from_secs(300);

/// A rule for many keys, each with a budget of its own, and the settings that go with it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// The rule for every key that has no override.
    pub rule: Rule,
    /// Whether it keeps usage and gives reasons, but allows everything.
    pub shadow: bool,
    /// The most keys that it may hold in memory, so that a flood here cannot starve other policies.
    pub max_keys: Option<u64>,
    /// How long a request id is remembered: two minutes unless set, and at most a day.
    pub id_ttl: Micros,
    /// Whether its keys are text or addresses. To change this sets their usage aside.
    pub key_type: KeyType,
    /// How much of a key's limit a request may fill, by the priority that it names.
    pub priorities: Priorities,
    /// The percentages of a key's limit that an answer tells of reaching.
    pub thresholds: Thresholds,
    /// Whether its numbers go into HTTP headers.
    pub headers: bool,
    /// Whether its keys can be granted credit, which needs a daemon with a state folder or a store.
    #[doc(hidden)]
    pub credits: bool,
    /// How long a daemon of a fleet may hand out permits that it has taken from the store in advance.
    #[doc(hidden)]
    pub borrow: Option<Micros>,
    /// What a daemon answers when its shared store fails.
    #[doc(hidden)]
    pub on_store_error: OnStoreError,
}

/// A policy's settings as a file, an update or a stored record gives them. Those that are left out stay as
/// they are. The tags are stored, so none may change or be used again.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicySettings {
    #[prost(bool, optional, tag = 1)]
    pub shadow: Option<bool>,
    #[prost(string, optional, tag = 2)]
    pub on_store_error: Option<String>,
    #[prost(uint64, optional, tag = 3)]
    pub max_keys: Option<u64>,
    /// In seconds.
    #[prost(double, optional, tag = 4)]
    #[serde(deserialize_with = "notation::deserialize_id_ttl")]
    pub id_ttl: Option<f64>,
    #[prost(string, optional, tag = 5)]
    pub key_type: Option<String>,
    #[prost(int64, optional, tag = 6)]
    pub ipv4_prefix: Option<i64>,
    #[prost(int64, optional, tag = 7)]
    pub ipv6_prefix: Option<i64>,
    /// They replace all that the policy has.
    #[prost(message, optional, tag = 8)]
    pub priorities: Option<PriorityFractions>,
    /// So do these.
    #[prost(message, optional, tag = 9)]
    pub thresholds: Option<Percentages>,
    #[prost(bool, optional, tag = 10)]
    pub headers: Option<bool>,
    #[prost(bool, optional, tag = 11)]
    pub credits: Option<bool>,
    /// In seconds. 0 turns it off.
    #[prost(double, optional, tag = 12)]
    #[serde(deserialize_with = "notation::deserialize_borrow")]
    pub borrow: Option<f64>,
}

impl PolicySettings {
    /// Each setting's name and what a file may give for it, in the order that they are read and written.
    pub const FIELDS: [(&str, &str); 12] = [
        ("shadow", "true or false"),
        ("on_store_error", "a string"),
        ("max_keys", "a whole number from 0 up"),
        ("id_ttl", "a time"),
        ("key_type", "a string"),
        ("ipv4_prefix", "a whole number"),
        ("ipv6_prefix", "a whole number"),
        ("priorities", "a table of numbers, such as { batch = 0.7 }"),
        ("thresholds", "a list of whole percentages, such as [80, 100]"),
        ("headers", "true or false"),
        ("credits", "true or false"),
        ("borrow", "a time"),
    ];

    /// Checks these settings, and lays them over `policy`.
    pub fn applied_to(&self, policy: &Policy) -> Result<Policy, Error> {
        let Self {
            shadow,
            on_store_error,
            max_keys,
            id_ttl,
            key_type,
            ipv4_prefix,
            ipv6_prefix,
            priorities,
            thresholds,
            headers,
            credits,
            borrow,
        } = self;
        if *credits == Some(true) && policy.rule.periods_kept().is_none() {
            let problem = format!(
                "cannot be used with {}, which has no periods; use calendar-window",
                policy.rule.name()
            );
            return Err(Error::invalid("credits", problem));
        }
        let changed = Policy {
            rule: policy.rule.clone(),
            shadow: shadow.unwrap_or(policy.shadow),
            on_store_error: on_store_error
                .as_deref()
                .map_or(Ok(policy.on_store_error), OnStoreError::parse)?,
            max_keys: max_keys.or(policy.max_keys),
            id_ttl: id_ttl.map_or(Ok(policy.id_ttl), check_id_ttl)?,
            key_type: policy.key_type.changed(key_type.as_deref(), *ipv4_prefix, *ipv6_prefix)?,
            priorities: priorities
                .as_ref()
                .map_or_else(|| Ok(policy.priorities.clone()), |it| it.check())?,
            thresholds: (thresholds.as_ref().map(|it| Thresholds::new(it.each.iter().copied())))
                .unwrap_or_else(|| Ok(policy.thresholds.clone()))?,
            headers: headers.unwrap_or(policy.headers),
            credits: credits.unwrap_or(policy.credits),
            borrow: borrow.map_or(Ok(policy.borrow), check_borrow)?,
        };
        let problem = match changed.borrow {
            Some(_) if !changed.rule.lends() => format!(
                "cannot be used with {}; it is for token-bucket, fixed-window, calendar-window and sliding-window-counter",
                changed.rule.name()
            ),
            Some(_) if !changed.thresholds.percentages().is_empty() => {
                "cannot be used with thresholds, since the store does not see which call crosses one".into()
            }
            _ => return Ok(changed),
        };
        Err(Error::invalid("borrow", problem))
    }
}

impl Policy {
    /// A policy that enforces `rule`, for any number of keys.
    pub fn new(rule: impl Into<Rule>) -> Self {
        Self {
            rule: rule.into(),
            shadow: false,
            max_keys: None,
            id_ttl: DEFAULT_ID_TTL,
            key_type: KeyType::TEXT,
            priorities: Priorities::default(),
            thresholds: Thresholds::default(),
            headers: true,
            credits: false,
            borrow: None,
            on_store_error: OnStoreError::Local,
        }
    }

    /// The settings that differ from a new policy's.
    #[doc(hidden)]
    pub fn to_settings(&self) -> PolicySettings {
        let Self {
            rule: _,
            shadow,
            on_store_error,
            max_keys,
            id_ttl,
            key_type,
            ref priorities,
            ref thresholds,
            headers,
            credits,
            borrow,
        } = *self;
        PolicySettings {
            shadow: shadow.then_some(true),
            on_store_error: (on_store_error != OnStoreError::Local)
                .then(|| on_store_error.name().into()),
            max_keys,
            id_ttl: (id_ttl != DEFAULT_ID_TTL).then(|| id_ttl.as_secs_f64()),
            key_type: (key_type != KeyType::TEXT).then(|| key_type.name().into()),
            ipv4_prefix: key_type.prefixes().map(|it| it.v4.into()),
            ipv6_prefix: key_type.prefixes().map(|it| it.v6.into()),
            priorities: priorities.to_fractions(),
            thresholds: thresholds.to_percentages(),
            headers: (!headers).then_some(false),
            credits: credits.then_some(true),
            borrow: borrow.map(Micros::as_secs_f64),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.rule, self.to_settings())
    }
}

/// For the log and for `diff`, each after a space.
impl fmt::Display for PolicySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            shadow,
            on_store_error,
            max_keys,
            id_ttl,
            key_type,
            ipv4_prefix,
            ipv6_prefix,
            priorities,
            thresholds,
            headers,
            credits,
            borrow,
        } = self;
        let given = [
            shadow.map(|is_on| if is_on { "shadow" } else { "shadow=false" }.into()),
            on_store_error.as_ref().map(|it| format!("on_store_error={it}")),
            max_keys.map(|it| format!("max_keys={it}")),
            id_ttl.map(|it| format!("id_ttl={it}s")),
            key_type.as_ref().map(|it| format!("key_type={it}")),
            ipv4_prefix.map(|it| format!("ipv4_prefix={it}")),
            ipv6_prefix.map(|it| format!("ipv6_prefix={it}")),
            priorities.as_ref().map(|it| format!("priorities={it}")),
            thresholds.as_ref().map(|it| format!("thresholds={it}")),
            headers.map(|it| format!("headers={it}")),
            credits.map(|it| format!("credits={it}")),
            borrow.map(|it| format!("borrow={it}s")),
        ];
        given.into_iter().flatten().try_for_each(|it: String| write!(f, " {it}"))
    }
}

/// The `id_ttl` that this many seconds make.
pub fn check_id_ttl(secs: f64) -> Result<Micros, Error> {
    let ttl = Micros::try_from_secs(secs).ok().filter(|it| *it > Micros::ZERO && *it <= MAX_ID_TTL);
    let problem = || format!("must be above 0 and at most a day (86400 s), got {secs:?} s");
    ttl.ok_or_else(|| Error::invalid("id_ttl", problem()))
}

/// The `borrow` that this many seconds make.
pub fn check_borrow(secs: f64) -> Result<Option<Micros>, Error> {
    let time = Micros::try_from_secs(secs).ok().filter(|it| *it <= MAX_BORROW);
    let problem = || format!("must be from 0 to five minutes (300 s), got {secs:?} s");
    Ok(Some(time.ok_or_else(|| Error::invalid("borrow", problem()))?)
        .filter(|it| *it > Micros::ZERO))
}

/// The answer when the shared store fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnStoreError {
    Local,
    Allow,
    Deny,
}

impl OnStoreError {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }

    fn parse(name: &str) -> Result<Self, Error> {
        let found = [Self::Local, Self::Allow, Self::Deny]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(name));
        let problem = || format!("must be local, allow or deny, got {}", Quoted(name));
        found.ok_or_else(|| Error::invalid("on_store_error", problem()))
    }
}
