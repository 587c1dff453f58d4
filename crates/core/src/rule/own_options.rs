//! The options that a request brings, such as a customer's time zone, and the rule that they make.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::{Either, Itertools};

use super::{Registry, Rule, Values};
use crate::error::Error;
use crate::strategy::{MAX_OPTION_BYTES, TextOption, spells};
use crate::text::Quoted;

pub const MAX_OWN_OPTIONS: usize = 16;
/// How many rules each thread keeps: a year of billing days in twenty zones, in about 3 MB.
const MAX_CACHED: usize = 8192;

/// A request's options, as the library or a message holds them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum OwnOptions<'a> {
    Pairs(&'a [(&'a str, &'a str)]),
    Map(&'a BTreeMap<String, String>),
}

/// The options that any strategy lets a request bring. A request may bring them under every strategy.
#[derive(Clone, Default)]
pub(crate) struct KnownOptions(Arc<[TextOption]>);

/// The rules that this thread has made of late. Making one takes as long as ten decisions.
#[derive(Default)]
struct RuleCache {
    /// By the addresses of what each was made from, and the options' text.
    rules: HashMap<Box<[u8]>, CachedRule>,
    /// Room to build a key in.
    key: Vec<u8>,
}

struct CachedRule {
    rule: Rule,
    /// Holding these keeps their addresses from being used again.
    _from: (KnownOptions, Rule),
}

thread_local! {
    static CACHE: RefCell<RuleCache> = RefCell::default();
}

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
        rule: &'a Rule,
    ) -> Result<Cow<'a, Rule>, Error> {
        match options.iter().len() {
            0 => Ok(Cow::Borrowed(rule)),
            _ => self.cached(options, rule).map(Cow::Owned),
        }
    }

    fn cached(&self, options: OwnOptions, rule: &Rule) -> Result<Rule, Error> {
        CACHE.with_borrow_mut(|RuleCache { rules, key }| {
            key.clear();
            key.extend(Arc::as_ptr(&self.0).addr().to_ne_bytes());
            key.extend(Arc::as_ptr(&rule.algorithm).addr().to_ne_bytes());
            for (name, value) in options.iter() {
                // No text holds the byte 0xff.
                [name.as_bytes(), &[0xff], value.as_bytes(), &[0xff]]
                    .iter()
                    .for_each(|it| key.extend_from_slice(it));
            }
            if let Some(made) = rules.get(&**key) {
                return Ok(made.rule.clone());
            }
            let made = self.make(options, rule)?;
            if rules.len() == MAX_CACHED {
                rules.clear();
            }
            let _from = (self.clone(), rule.clone());
            rules.insert(key[..].into(), CachedRule { rule: made.clone(), _from });
            Ok(made)
        })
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
