//! What an operator sets on a policy.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{KeyType, KeyTypeUpdate};
use crate::error::Error;
use crate::rule::Rule;
use crate::strategy::Micros;
use crate::text::Quoted;

pub(crate) const DEFAULT_ID_TTL: Micros = Micros::from_secs(120);
pub(crate) const MAX_ID_TTL: Micros = Micros::from_secs(86_400);

/// A rule for many keys, each with a budget of its own, and the settings that go with it.
#[derive(Clone, Debug)]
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
    /// Whether its keys are text or addresses. To change this starts every key fresh.
    pub key_type: KeyType,
    pub(crate) on_store_error: OnStoreError,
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
            on_store_error: OnStoreError::Local,
        }
    }
}

// Stores remember this text to tell whether a file's entry has changed, so it must stay the same.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rule)?;
        if self.shadow {
            f.write_str(" shadow")?;
        }
        if self.on_store_error != OnStoreError::Local {
            write!(f, " on_store_error={}", self.on_store_error.name())?;
        }
        self.max_keys.map_or(Ok(()), |max_keys| write!(f, " max_keys={max_keys}"))?;
        if self.id_ttl != DEFAULT_ID_TTL {
            write!(f, " id_ttl={}s", self.id_ttl.as_secs_f64())?;
        }
        write!(f, "{}", self.key_type)
    }
}

/// The `id_ttl` that this many seconds make.
pub(crate) fn check_id_ttl(secs: f64) -> Result<Micros, Error> {
    let ttl = Micros::try_from_secs(secs).ok().filter(|it| *it > Micros::ZERO && *it <= MAX_ID_TTL);
    ttl.ok_or_else(|| {
        Error::invalid(
            "id_ttl",
            format!("must be above 0 and at most a day (86400 s), got {secs:?} s"),
        )
    })
}

/// Settings to change. Those that are left out stay as they are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Update {
    pub(crate) shadow: Option<bool>,
    pub(crate) on_store_error: Option<OnStoreError>,
    pub(crate) id_ttl: Option<Micros>,
    pub(crate) key_type: KeyTypeUpdate,
}

impl Update {
    pub(super) fn applied_to(&self, policy: &Policy) -> Result<Policy, Error> {
        Ok(Policy {
            shadow: self.shadow.unwrap_or(policy.shadow),
            on_store_error: self.on_store_error.unwrap_or(policy.on_store_error),
            id_ttl: self.id_ttl.unwrap_or(policy.id_ttl),
            key_type: self.key_type.applied_to(policy.key_type)?,
            ..policy.clone()
        })
    }
}

/// For the log, each after a space.
impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shadow.map_or(Ok(()), |shadow| write!(f, " shadow={shadow}"))?;
        self.on_store_error.map_or(Ok(()), |it| write!(f, " on_store_error={}", it.name()))?;
        self.id_ttl.map_or(Ok(()), |ttl| write!(f, " id_ttl={}s", ttl.as_secs_f64()))?;
        write!(f, "{}", self.key_type)
    }
}

/// The answer when the shared store fails. It is stored by position, so a new choice goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OnStoreError {
    Local,
    Allow,
    Deny,
}

impl OnStoreError {
    pub(crate) const ALL: [Self; 3] = [Self::Local, Self::Allow, Self::Deny];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }

    pub(crate) fn parse(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let problem = format!("must be local, allow or deny, got {}", Quoted(name));
            Error::invalid("on_store_error", problem)
        })
    }
}
