//! Policies and overrides.
//!
//! A [`Change`] is planned against the [`Catalog`] into [`Edit`]s, which a store can make durable
//! before the limiter applies them.

mod catalog;
mod file;
mod plan;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use catalog::{Catalog, Resolved};
pub(crate) use file::{FileDigest, FilePolicy, PolicyFile};
pub(crate) use plan::{Change, create};

use super::Rule;

pub(crate) const MAX_POLICIES: usize = 10_000;
pub(crate) const MAX_OVERRIDES: usize = 1_000_000;

/// Marks the policies that a front such as Envoy's keeps for itself. No caller can name one.
pub(crate) const INTERNAL_MARK: char = '@';

/// What an operator sets on a policy.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) rule: Rule,
    pub(crate) shadow: bool,
    pub(crate) on_store_error: OnStoreError,
    pub(crate) max_keys: Option<u64>,
}

impl Settings {
    pub(crate) fn new(rule: Rule) -> Self {
        Self { rule, shadow: false, on_store_error: OnStoreError::Local, max_keys: None }
    }
}

/// Stores remember this text to tell whether a file's entry has changed, so it must stay the same.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rule)?;
        if self.shadow {
            f.write_str(" shadow")?;
        }
        if self.on_store_error != OnStoreError::Local {
            write!(f, " on_store_error={}", self.on_store_error.name())?;
        }
        self.max_keys.map_or(Ok(()), |max_keys| write!(f, " max_keys={max_keys}"))
    }
}

/// Stored by position, so a new choice goes last.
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

    pub(crate) fn parse(name: &str) -> Result<Self, super::Error> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let problem =
                format!("must be local, allow or deny, got {}", crate::text::Quoted(name));
            super::Error::invalid("on_store_error", problem)
        })
    }
}

/// Usage is filed under a generation, so starting fresh is taking a new one. They are random, so
/// that daemons need not agree on a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Generation(pub(crate) u64);

impl Generation {
    fn fresh() -> Self {
        Self(fastrand::u64(..))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) settings: Settings,
    /// Renewed to start every key fresh, overridden ones too.
    pub(crate) epoch: Generation,
    /// Renewed to start fresh the keys that have no override.
    pub(crate) generation: Generation,
}

impl Policy {
    fn fresh(settings: Settings) -> Self {
        Self { settings, epoch: Generation::fresh(), generation: Generation::fresh() }
    }

    /// What usage is filed under, given the generation of this policy or of one of its overrides.
    pub(crate) fn filed_under(&self, generation: Generation) -> Generation {
        Generation(self.epoch.0 ^ generation.0)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Override {
    pub(crate) rule: Rule,
    pub(crate) generation: Generation,
}

/// One entry of the catalog set to a value, or removed.
#[derive(Clone, Debug)]
pub(crate) enum Edit {
    /// Removing a policy removes its overrides.
    Policy {
        name: String,
        to: Option<Arc<Policy>>,
    },
    Override {
        policy: String,
        key: String,
        to: Option<Override>,
    },
    /// What the config file said when it was last applied. The empty key is the policy's own entry.
    FileEntry {
        policy: String,
        key: String,
        to: Option<String>,
    },
    /// The config files applied of late, the current one first.
    FileHistory(Vec<FileDigest>),
}
