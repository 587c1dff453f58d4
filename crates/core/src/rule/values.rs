//! Numbers and options by name: a whole config, or the part of one that a tier or a request changes.

use std::collections::BTreeMap;
use std::fmt;

use smol_str::SmolStr;

use crate::strategy::{ConfigNames, spells};

/// One value of a config: a number, or text as on the command line, such as `1000`, `100/min` or `month`.
#[derive(Clone, Copy, Debug)]
pub enum ConfigValue<'a> {
    /// A number, for a parameter.
    Number(f64),
    /// An option's text, or a parameter's number, time or rate.
    Text(&'a str),
}

impl From<f64> for ConfigValue<'_> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl<'a> From<&'a str> for ConfigValue<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values {
    pub numbers: Vec<(SmolStr, f64)>,
    pub options: Vec<(SmolStr, SmolStr)>,
}

impl Values {
    pub fn new<'a>(
        numbers: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        Self {
            numbers: numbers.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            options: options.into_iter().map(|(name, it)| (name.into(), it.into())).collect(),
        }
    }

    /// From the `config` and the `options` of a message.
    pub fn of_maps(config: &BTreeMap<String, f64>, options: &BTreeMap<String, String>) -> Self {
        Self::new(
            config.iter().map(|(name, value)| (&**name, *value)),
            options.iter().map(|(name, value)| (&**name, &**value)),
        )
    }

    /// The `config` and the `options` of a message.
    pub fn to_maps(&self) -> (BTreeMap<String, f64>, BTreeMap<String, String>) {
        (
            self.numbers().map(|(name, value)| (name.into(), value)).collect(),
            self.options().map(|(name, value)| (name.into(), value.into())).collect(),
        )
    }

    pub fn numbers(&self) -> impl Iterator<Item = (&str, f64)> {
        self.numbers.iter().map(|(name, value)| (&**name, *value))
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(name, value)| (&**name, &**value))
    }

    /// These values, and those of `base` that they leave out.
    pub fn over(&self, mut base: Self) -> Self {
        base.numbers.retain(|(name, _)| !self.has(name));
        base.options.retain(|(name, _)| !self.has(name));
        base.numbers.extend(self.numbers.iter().cloned());
        base.options.extend(self.options.iter().cloned());
        base
    }

    /// Those of these values that `others` has a value for too.
    pub(crate) fn only_those_in(&self, others: &Self) -> Self {
        Self::new(
            self.numbers().filter(|it| others.has(it.0)),
            self.options().filter(|it| others.has(it.0)),
        )
    }

    /// Whether it has a value for `name`, in any spelling.
    fn has(&self, name: &str) -> bool {
        self.numbers()
            .map(|it| it.0)
            .chain(self.options().map(|it| it.0))
            .any(|it| spells(it, name))
    }

    /// The same values, spelled and ordered as `names` has them.
    pub(super) fn tidied(&self, names: ConfigNames) -> Self {
        let number = |name| Some((name, self.numbers().find(|it| spells(it.0, name))?.1));
        let option = |name| Some((name, self.options().find(|it| spells(it.0, name))?.1));
        Self::new(names.all().filter_map(number), names.all().filter_map(option))
    }
}

/// As on the command line, each after a space: ` limit=1000 period=month`.
impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.numbers().try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        self.options().try_for_each(|(name, value)| {
            match value.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"') {
                true => write!(f, " {name}={value}"),
                false => write!(f, " {name}={value:?}"),
            }
        })
    }
}
