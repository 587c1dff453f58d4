//! What an operator sets on a policy.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::rule::Rule;
use crate::text::Quoted;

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
    pub(crate) on_store_error: OnStoreError,
}

impl Policy {
    /// A policy that enforces `rule`, for any number of keys.
    pub fn new(rule: impl Into<Rule>) -> Self {
        Self {
            rule: rule.into(),
            shadow: false,
            max_keys: None,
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
        self.max_keys.map_or(Ok(()), |max_keys| write!(f, " max_keys={max_keys}"))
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
