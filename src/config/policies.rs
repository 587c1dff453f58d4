//! Reading the TOML policy file. Every fault comes with its line.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use anyhow::anyhow;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::limiter::policy::{FilePolicy, OnStoreError, PolicyFile, Settings};
use crate::limiter::{Error, Registry, Rule, check_key, check_policy};
use crate::text::{self, Quoted};

/// Room for a million overrides.
const MAX_FILE_BYTES: u64 = 256 << 20;

type Name<'a> = Spanned<DeString<'a>>;
type Value<'a> = Spanned<DeValue<'a>>;

/// What is wrong, and the byte at which.
struct Fault(usize, String);

fn fault(at: Range<usize>, problem: impl ToString) -> Fault {
    Fault(at.start, problem.to_string())
}

pub(crate) fn read_policies(path: &Path, registry: &Registry) -> anyhow::Result<PolicyFile> {
    let text = text::read(path, MAX_FILE_BYTES)?;
    let mut reader = Reader { registry, rules: HashMap::new() };
    reader.file(&text).map_err(|Fault(at, problem)| {
        let line = text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{}:{line}: {problem}", path.display())
    })
}

struct Reader<'a> {
    registry: &'a Registry,
    /// Overrides mostly come in a few sizes; sharing their rules keeps those in the cache.
    rules: HashMap<String, Rule>,
}

impl Reader<'_> {
    fn file(&mut self, text: &str) -> Result<PolicyFile, Fault> {
        let root =
            DeTable::parse(text).map_err(|it| fault(it.span().unwrap_or(0..0), it.message()))?;
        let [policies] = fields(root.get_ref(), ["policies"])?;
        let mut read = BTreeMap::new();
        for (name, policy) in
            policies.map(|it| table("policies", it)).transpose()?.into_iter().flatten()
        {
            let checked = check_policy(name.get_ref()).map_err(|it| fault(name.span(), it))?;
            if read.insert(checked.to_owned(), self.policy(name, policy)?).is_some() {
                return Err(fault(name.span(), "the empty name and \"default\" are one policy"));
            }
        }
        if read.is_empty() {
            return Err(fault(0..0, "there are no policies; a policy starts with [policies.NAME]"));
        }
        PolicyFile::new(read).map_err(|too_many| fault(0..0, too_many))
    }

    fn policy(&mut self, name: &Name, policy: &Value) -> Result<FilePolicy, Fault> {
        let names = ["strategy", "config", "shadow", "on_store_error", "max_keys", "overrides"];
        let [strategy, config, shadow, on_store_error, max_keys, overrides] =
            fields(table("a policy", policy)?, names)?;
        let strategy = strategy.ok_or_else(|| fault(name.span(), "strategy is missing"))?;
        let mut settings = Settings::new(self.rule(name, strategy, config)?);
        if let Some(value) = shadow {
            settings.shadow = expect("shadow", "true or false", value, DeValue::as_bool)?;
        }
        if let Some(value) = on_store_error {
            let choice = expect("on_store_error", "a string", value, DeValue::as_str)?;
            settings.on_store_error =
                OnStoreError::parse(choice).map_err(|it| fault(value.span(), it))?;
        }
        if let Some(value) = max_keys {
            let count = |value: &DeValue| integer(value).and_then(|it| u64::try_from(it).ok());
            settings.max_keys = Some(expect("max_keys", "a whole number from 0 up", value, count)?);
        }
        let mut rules = BTreeMap::new();
        for (key, entry) in
            overrides.map(|it| table("overrides", it)).transpose()?.into_iter().flatten()
        {
            let checked = check_key(key.get_ref()).map_err(|it| fault(key.span(), it))?;
            let [own, config] = fields(table("an override", entry)?, ["strategy", "config"])?;
            rules.insert(checked.to_owned(), self.rule(key, own.unwrap_or(strategy), config)?);
        }
        Ok(FilePolicy { settings, overrides: rules })
    }

    fn rule(
        &mut self,
        owner: &Name,
        strategy: &Value,
        config: Option<&Value>,
    ) -> Result<Rule, Fault> {
        let name = expect("strategy", "a string", strategy, DeValue::as_str)?;
        let mut numbers = Vec::new();
        for (parameter, value) in
            config.map(|it| table("config", it)).transpose()?.into_iter().flatten()
        {
            let label = Quoted(parameter.get_ref()).to_string();
            numbers.push((parameter, expect(&label, "a number", value, number)?));
        }
        let given = numbers.iter().map(|(parameter, value)| (&**parameter.get_ref(), *value));
        let rule = self.registry.rule(name, given).map_err(|error| {
            let at = match &error {
                Error::Config(error) => {
                    let culprit = numbers.iter().find(|(it, _)| error.is_about(it.get_ref()));
                    culprit
                        .map(|(it, _)| it.span())
                        .or(config.map(Spanned::span))
                        .unwrap_or(owner.span())
                }
                _ => strategy.span(),
            };
            fault(at, error)
        })?;
        Ok(self.rules.entry(rule.to_string()).or_insert(rule).clone())
    }
}

/// The values of `names` in `table`, which may hold nothing else.
fn fields<'t, 'a, const N: usize>(
    table: &'t DeTable<'a>,
    names: [&str; N],
) -> Result<[Option<&'t Value<'a>>; N], Fault> {
    let mut values = [None; N];
    for (name, value) in table {
        let Some(place) = names.iter().position(|known| known == name.get_ref()) else {
            return Err(fault(name.span(), text::unknown_name(name.get_ref(), &names)));
        };
        values[place] = Some(value);
    }
    Ok(values)
}

fn expect<'t, 'a, T>(
    name: &str,
    accepted: &str,
    value: &'t Value<'a>,
    read: impl FnOnce(&'t DeValue<'a>) -> Option<T>,
) -> Result<T, Fault> {
    read(value.get_ref()).ok_or_else(|| {
        fault(
            value.span(),
            format!("{name} must be {accepted}, not this {}", value.get_ref().type_str()),
        )
    })
}

fn table<'t, 'a>(name: &str, value: &'t Value<'a>) -> Result<&'t DeTable<'a>, Fault> {
    expect(name, "a table", value, DeValue::as_table)
}

fn integer(value: &DeValue) -> Option<i128> {
    value.as_integer().and_then(|it| i128::from_str_radix(it.as_str(), it.radix()).ok())
}

fn number(value: &DeValue) -> Option<f64> {
    value
        .as_float()
        .map_or_else(|| integer(value).map(|it| it as f64), |it| it.as_str().parse().ok())
}
