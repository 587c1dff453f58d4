//! The named numbers and options that configure an algorithm.

use smol_str::SmolStr;

use super::{Algorithm, Micros, TextOption};
use crate::text::{Quoted, did_you_mean};

/// The largest limit or capacity.
pub const MAX_COUNT: f64 = 1e15;
pub(crate) const MAX_OPTION_BYTES: usize = 256;

/// A value for each of an algorithm's numbers and options, with the defaults filled in.
#[derive(Clone, Debug)]
pub struct Config {
    numbers: Vec<(&'static str, f64)>,
    /// How many of those were given. The defaults come after them.
    given: usize,
    options: Vec<(&'static str, SmolStr)>,
}

/// The names that one algorithm's config has.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct ConfigNames {
    strategy: &'static str,
    pub required: &'static [&'static str],
    pub optional: &'static [(&'static str, f64)],
    pub options: &'static [TextOption],
}

/// Why a config was refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{name} {problem}")]
pub struct ConfigError {
    name: String,
    problem: String,
}

impl ConfigError {
    /// Says that the parameter `name` must be as `accepted` describes, and that `got` is not.
    pub fn invalid(name: &str, accepted: &str, got: f64) -> Self {
        Self { name: name.into(), problem: format!("must be {accepted}, got {got:?}") }
    }

    /// The same for text.
    pub fn invalid_text(name: &str, accepted: &str, got: &str) -> Self {
        Self::new(name, format!("must be {accepted}, got {}", Quoted(got)))
    }

    #[doc(hidden)]
    pub fn new(name: &str, problem: impl Into<String>) -> Self {
        Self { name: name.into(), problem: problem.into() }
    }

    pub(crate) fn with_hint(self, hint: &str) -> Self {
        Self { problem: format!("{}; {hint}", self.problem), ..self }
    }

    /// Whether the fault is in the parameter that the user wrote as `spelling`.
    #[doc(hidden)]
    pub fn is_about(&self, spelling: &str) -> bool {
        spells(spelling, &self.name) || self.name == Quoted(spelling).to_string()
    }
}

#[doc(hidden)]
impl ConfigNames {
    pub fn of<A: Algorithm>() -> Self {
        let (required, optional) = (A::PARAMETERS, A::OPTIONAL_PARAMETERS);
        Self { strategy: A::NAME, required, optional, options: A::OPTIONS }
    }

    pub fn numbers(self) -> impl Iterator<Item = &'static str> {
        self.required.iter().copied().chain(self.optional.iter().map(|(name, _)| *name))
    }

    pub fn all(self) -> impl Iterator<Item = &'static str> {
        self.numbers().chain(self.options.iter().map(|option| option.name))
    }

    pub fn option(self, spelling: &str) -> Option<&'static TextOption> {
        self.options.iter().find(|option| spells(spelling, option.name))
    }

    /// Checks the names of a config and the kind of each value. The ranges are the algorithm's to check.
    pub fn parse<'a>(
        self,
        numbers: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Config, ConfigError> {
        let mut config = Config { numbers: Vec::new(), given: 0, options: Vec::new() };
        for (spelling, value) in numbers {
            let name = self.new_name(spelling, &config)?;
            if !self.numbers().any(|number| number == name) {
                return Err(ConfigError::invalid(name, "text, since it is an option", value));
            }
            config.numbers.push((name, value));
            config.given += 1;
        }
        for (spelling, value) in options {
            let name = self.new_name(spelling, &config)?;
            if self.numbers().any(|number| number == name) {
                return Err(ConfigError::invalid_text(name, "a number", value));
            }
            if value.len() > MAX_OPTION_BYTES {
                let accepted = format!("at most {MAX_OPTION_BYTES} bytes");
                return Err(ConfigError::invalid_text(name, &accepted, value));
            }
            config.options.push((name, value.into()));
        }
        for &(name, default) in self.optional {
            config.numbers.extend((!config.has(name)).then_some((name, default)));
        }
        for &TextOption { name, default, .. } in self.options {
            config
                .options
                .extend(default.filter(|_| !config.has(name)).map(|it| (name, it.into())));
        }
        match self.all().find(|name| !config.has(name)) {
            Some(name) => Err(self.fault(name, "is missing")),
            None => Ok(config),
        }
    }

    /// The name that `spelling` stands for, which `config` must not have yet.
    fn new_name(self, spelling: &str, config: &Config) -> Result<&'static str, ConfigError> {
        match self.all().find(|name| spells(spelling, name)) {
            Some(name) if config.has(name) => Err(self.fault(name, "is given twice")),
            Some(name) => Ok(name),
            None => {
                let problem = format!("is not a config name{}", did_you_mean(spelling, self.all()));
                Err(self.fault(&Quoted(spelling).to_string(), &problem))
            }
        }
    }

    fn fault(self, name: &str, problem: &str) -> ConfigError {
        let (optional, required): (Vec<_>, Vec<_>) = self.all().partition(|name| {
            self.optional.iter().any(|(optional, _)| optional == name)
                || self.option(name).is_some_and(|option| option.default.is_some())
        });
        let mut problem = format!("{problem}; {} takes {}", self.strategy, required.join(" and "));
        if !optional.is_empty() {
            problem += &format!(", and optionally {}", optional.join(" and "));
        }
        ConfigError::new(name, problem)
    }
}

impl Config {
    fn has(&self, name: &str) -> bool {
        self.numbers.iter().any(|it| it.0 == name) || self.options.iter().any(|it| it.0 == name)
    }

    /// Whether the number `name` is the user's own, and not its default.
    pub(super) fn is_given(&self, name: &str) -> bool {
        self.numbers.iter().take(self.given).any(|it| it.0 == name)
    }

    /// The parameter as it was given. It may be NaN or infinite.
    pub fn number(&self, name: &str) -> Result<f64, ConfigError> {
        let found = self.numbers.iter().find(|(known, _)| *known == name);
        found.map(|&(_, value)| value).ok_or_else(|| ConfigError::new(name, "is missing"))
    }

    /// The option as it was given.
    pub fn option(&self, name: &str) -> Result<&str, ConfigError> {
        let found = self.options.iter().find(|(known, _)| *known == name);
        found.map(|(_, value)| &**value).ok_or_else(|| ConfigError::new(name, "is missing"))
    }

    /// The parameter as a whole number from 0 to 1e15.
    pub fn count(&self, name: &str) -> Result<u64, ConfigError> {
        count(name, self.number(name)?)
    }

    /// The parameter as seconds, from a microsecond to ten years.
    pub fn duration(&self, name: &str) -> Result<Micros, ConfigError> {
        duration(name, self.number(name)?)
    }
}

pub(super) fn count(name: &str, value: f64) -> Result<u64, ConfigError> {
    if (0.0..=MAX_COUNT).contains(&value) && value.fract() == 0.0 {
        Ok(value as u64)
    } else {
        Err(ConfigError::invalid(name, "a whole number from 0 to 1e15", value))
    }
}

pub(super) fn duration(name: &str, secs: f64) -> Result<Micros, ConfigError> {
    let accepted = "from 1e-6 to 315360000 seconds (ten years)";
    Micros::length(secs).ok_or_else(|| ConfigError::invalid(name, accepted, secs))
}

/// Whether `spelling` is the camelCase `name`, or its snake_case form.
pub fn spells(spelling: &str, name: &str) -> bool {
    let snake_case = name.chars().flat_map(|letter| {
        let separator = letter.is_ascii_uppercase().then_some('_');
        separator.into_iter().chain([letter.to_ascii_lowercase()])
    });
    spelling == name || spelling.chars().eq(snake_case)
}
