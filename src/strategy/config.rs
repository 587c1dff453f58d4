//! The named numbers that configure an algorithm.

use super::Micros;

const MAX_COUNT: f64 = 1e15;

/// One number for each of an algorithm's parameters.
#[derive(Clone, Debug)]
pub struct Config {
    values: Vec<(&'static str, f64)>,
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

    /// Whether the fault is in the parameter that the user wrote as `spelling`.
    pub(crate) fn is_about(&self, spelling: &str) -> bool {
        spells(spelling, &self.name) || self.name == quoted(spelling)
    }
}

impl Config {
    pub(crate) fn parse<'a>(
        strategy: &str,
        parameters: &[&'static str],
        given: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<Self, ConfigError> {
        let fault = |name: String, problem: &str| ConfigError {
            name,
            problem: format!("{problem}; {strategy} takes {}", parameters.join(" and ")),
        };
        let mut values: Vec<(&'static str, f64)> = Vec::with_capacity(parameters.len());
        for (spelling, value) in given {
            let Some(&name) = parameters.iter().find(|name| spells(spelling, name)) else {
                let hint = crate::text::did_you_mean(spelling, parameters.iter().copied());
                return Err(fault(quoted(spelling), &format!("is not a config name{hint}")));
            };
            if values.iter().any(|(seen, _)| *seen == name) {
                return Err(fault(name.into(), "is given twice"));
            }
            values.push((name, value));
        }
        match parameters.iter().find(|name| values.iter().all(|(seen, _)| seen != *name)) {
            Some(&name) => Err(fault(name.into(), "is missing")),
            None => Ok(Self { values }),
        }
    }

    /// The parameter as it was given. It may be NaN or infinite.
    pub fn number(&self, name: &str) -> Result<f64, ConfigError> {
        let found = self.values.iter().find(|(known, _)| *known == name);
        found
            .map(|&(_, value)| value)
            .ok_or_else(|| ConfigError { name: name.into(), problem: "is missing".into() })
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
    match Micros::try_from_secs(secs) {
        Ok(micros) if secs >= 1e-6 && micros <= Micros::TEN_YEARS => Ok(micros),
        _ => Err(ConfigError::invalid(name, "from 1e-6 to 315360000 seconds (ten years)", secs)),
    }
}

fn quoted(spelling: &str) -> String {
    crate::text::Quoted(spelling).to_string()
}

/// Whether `spelling` is the camelCase `name`, or its snake_case form.
pub(crate) fn spells(spelling: &str, name: &str) -> bool {
    let snake_case = name.chars().flat_map(|letter| {
        let separator = letter.is_ascii_uppercase().then_some('_');
        separator.into_iter().chain([letter.to_ascii_lowercase()])
    });
    spelling == name || spelling.chars().eq(snake_case)
}
