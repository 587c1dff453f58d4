//! The options that a request brings, such as a customer's time zone, and the rule that they make.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Either, Itertools};

use super::{Registry, Rule, Values};
use crate::error::Error;
use crate::strategy::{MAX_OPTION_BYTES, TextOption, spells};
use crate::text::Quoted;

pub const MAX_OWN_OPTIONS: usize = 16;

/// A request's options, as the library or a message holds them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum OwnOptions<'a> {
    Pairs(&'a [(&'a str, &'a str)]),
    Map(&'a BTreeMap<String, String>),
}

/// The options that any strategy lets a request bring. A request may bring them under every strategy.
#[derive(Clone, Default)]
pub(crate) struct KnownOptions(Arc<[TextOption]>);

impl<'a> OwnOptions<'a> {
    pub(crate) const NONE: Self = Self::Pairs(&[]);

    fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        match self {
            Self::Pairs(pairs) => Either::Left(pairs.iter().copied()),
            Self::Map(map) => Either::Right(map.iter().map(|(name, value)| (&**name, &**value))),
        }
    }

    pub(crate) fn check_size(self) -> Result<(), Error> {
        Error::at_most("options", MAX_OWN_OPTIONS, self.iter().len())?;
        let longest = self.iter().map(|(name, value)| name.len().max(value.len())).max();
        let Some(got) = longest.filter(|it| *it > MAX_OPTION_BYTES) else { return Ok(()) };
        let problem = format!("must each be at most {MAX_OPTION_BYTES} bytes, got {got}");
        Err(Error::invalid("options", problem))
    }

    /// Whether both give the same values, in any order and spelling.
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        let is_in_other = |(name, value)| {
            other.iter().any(|(its, it)| it == value && (spells(its, name) || spells(name, its)))
        };
        self.iter().len() == other.iter().len() && self.iter().all(is_in_other)
    }
}

impl KnownOptions {
    pub(crate) fn of(registry: &Registry) -> Self {
        Self(registry.list().flat_map(|info| info.names.options).copied().collect())
    }

    /// `rule` with those of `options` that it takes. The rest are only checked.
    pub(crate) fn apply<'a>(
        &self,
        options: OwnOptions,
        rule: Cow<'a, Rule>,
    ) -> Result<Cow<'a, Rule>, Error> {
        if options.iter().len() == 0 {
            return Ok(rule);
        }
        let describe = |key: &mut Vec<u8>| {
            for (name, value) in options.iter() {
                // No text holds the byte 0xff.
                [name.as_bytes(), &[0xff], value.as_bytes(), &[0xff]]
                    .iter()
                    .for_each(|it| key.extend_from_slice(it));
            }
        };
        rule.cached(&self.0, describe, || self.make(options, &rule)).map(Cow::Owned)
    }

    fn make(&self, options: OwnOptions, rule: &Rule) -> Result<Rule, Error> {
        let own = rule.algorithm.info().names.options;
        let open =
            || own.iter().chain(&*self.0).filter_map(|it| Some((it.name, it.check_in_request?)));
        let invalid = |cause| Error::invalid("options", format!("are not valid: {cause}"));
        let mut taken = Values::default();
        for (spelling, value) in options.iter() {
            let Some((name, check)) = open().find(|(name, _)| spells(spelling, name)) else {
                let names = open().map(|(name, _)| name).unique().join(" and ");
                let problem = format!("in a request may be only {names}, got {}", Quoted(spelling));
                return Err(Error::invalid("options", problem));
            };
            if options.iter().filter(|(other, _)| spells(other, name)).count() > 1 {
                return Err(Error::invalid("options", format!("give {name} twice")));
            }
            match own.iter().any(|it| it.name == name && it.check_in_request.is_some()) {
                true => taken.options.push((name.into(), value.into())),
                false => check(value).map_err(invalid)?,
            }
        }
        if taken.options.is_empty() {
            Ok(rule.clone())
        } else {
            rule.varied(&taken).map_err(invalid)
        }
    }
}
