//! The part of a config that is text.

use super::ConfigError;

/// Describes one of an algorithm's options, such as a time zone.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TextOption {
    /// The option's name, in camelCase. It is also accepted in snake_case.
    pub name: &'static str,
    /// What it may be, for `ListStrategies`.
    pub description: &'static str,
    /// The default value. An option that has none must be given.
    pub default: Option<&'static str>,
    /// Set if a request may bring its own value.
    pub check_in_request: Option<Validator>,
}

type Validator = fn(&str) -> Result<(), ConfigError>;

impl TextOption {
    /// An option that every config must give.
    pub const fn new(name: &'static str, description: &'static str) -> Self {
        Self { name, description, default: None, check_in_request: None }
    }

    /// Lets a config leave it out.
    #[must_use]
    pub const fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Lets a request bring its own value, which must not change the
    /// [`usage_tag`](super::Algorithm::usage_tag). `check` refuses a bad one under any strategy, so that
    /// a switch to this one breaks no caller.
    #[must_use]
    pub const fn per_request(self, check: Validator) -> Self {
        Self { check_in_request: Some(check), ..self }
    }
}
