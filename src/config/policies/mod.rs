//! Reading the TOML policy file. Every fault comes with its line.

mod access;
mod checks;
mod fields;
mod settings;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use anyhow::anyhow;
use fields::{expect, fields, fields_and_others, number, string, table};
use limiter_core::Error;
use limiter_core::intern::Interner;
use limiter_core::pipeline::{check_key, check_policy, check_tier};
use limiter_core::policy::{
    DEFAULT_POLICY, FilePolicy, KeyType, Policy, PolicyFile, PolicySettings, check_tier_count,
};
use limiter_core::rule::{Registry, Rule, Values};
use limiter_core::strategy::ConfigError;
use limiter_core::text::Quoted;
use limiter_store::plumbing::files;
use smol_str::SmolStr;
use toml::de::DeValue;

use super::outline::{Fault, Item, Outline, fault};
use crate::check::ChecksByName;

/// Room for a million overrides.
pub(crate) const MAX_FILE_BYTES: u64 = 256 << 20;

pub(crate) struct ConfigFile {
    /// What a fleet shares.
    pub(crate) policies: PolicyFile,
    /// What is only this daemon's.
    pub(crate) checks: ChecksByName,
}

impl ConfigFile {
    /// What flags stand for: only the default policy, with this `rule`.
    pub(crate) fn of_one(rule: Rule) -> Result<Self, Error> {
        Ok(Self {
            policies: PolicyFile::of_one(DEFAULT_POLICY, rule)?,
            checks: ChecksByName::new(),
        })
    }
}

pub(crate) fn read_config(path: &Path, registry: &Registry) -> anyhow::Result<ConfigFile> {
    parse_config(path.display(), &files::read(path, MAX_FILE_BYTES)?, registry)
}

/// A fault is given under the file's `name`.
pub(crate) fn parse_config(
    name: impl Display,
    text: &str,
    registry: &Registry,
) -> anyhow::Result<ConfigFile> {
    let mut reader = PolicyFileReader { registry, rules: Interner::default() };
    reader.file(text).map_err(|Fault(at, problem)| {
        let line = text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{name}:{line}: {problem}")
    })
}

struct PolicyFileReader<'a> {
    registry: &'a Registry,
    rules: Interner<Rule>,
}

impl PolicyFileReader<'_> {
    fn file(&mut self, text: &str) -> Result<ConfigFile, Fault> {
        let outline = Outline::parse(text)?;
        let [policies, checks, block, exempt] =
            fields("the file", outline.root(), ["policies", "checks", "block", "exempt"])?;
        let mut read = BTreeMap::new();
        for policy in table("policies", policies)? {
            let name = check_policy(&policy.name()).map_err(|it| fault(policy.at(), it))?.into();
            if read.insert(name, self.policy(policy)?).is_some() {
                return Err(fault(policy.at(), "the empty name and \"default\" are one policy"));
            }
        }
        if read.is_empty() {
            return Err(fault(0, "there are no policies; a policy starts with [policies.NAME]"));
        }
        let checks = checks::checks(checks, &read)?;
        let policies = PolicyFile::new(read, access::lists(block, exempt, None)?);
        Ok(ConfigFile { policies: policies.map_err(|too_many| fault(0, too_many))?, checks })
    }

    fn policy(&mut self, item: Item) -> Result<FilePolicy, Fault> {
        let names = ["strategy", "config", "tiers", "overrides", "block", "exempt"];
        let ([strategy, config, tiers, overrides, block, exempt], given) = fields_and_others(
            "a policy",
            item,
            names,
            &PolicySettings::FIELDS.map(|(name, _)| name),
        )?;
        let strategy = strategy.ok_or_else(|| fault(item.at(), "strategy is missing"))?;
        let policy = settings::apply(Policy::new(self.rule(item, strategy, config)?), &given)?;
        Ok(FilePolicy {
            tiers: self.tiers(&policy.rule, tiers)?,
            access: access::lists(block, exempt, Some(policy.key_type))?,
            overrides: self.overrides(strategy, policy.key_type, overrides)?,
            policy,
        })
    }

    fn overrides(
        &mut self,
        strategy: Item,
        key_type: KeyType,
        overrides: Option<Item>,
    ) -> Result<BTreeMap<SmolStr, Rule>, Fault> {
        let mut rules = BTreeMap::new();
        for item in table("overrides", overrides)? {
            let key = check_key(&item.name()).and_then(|key| key_type.name_of(key));
            let key = key.map_err(|it| fault(item.at(), it))?;
            // TOML itself refuses a name that is written twice in the same way.
            if rules.contains_key(&key) {
                return Err(fault(
                    item.at(),
                    format!("an earlier override is for the same group, {key}"),
                ));
            }
            let [own, config] = fields("an override", item, ["strategy", "config"])?;
            rules.insert(key, self.rule(item, own.unwrap_or(strategy), config)?);
        }
        Ok(rules)
    }

    fn tiers(
        &self,
        policy: &Rule,
        tiers: Option<Item>,
    ) -> Result<BTreeMap<SmolStr, Values>, Fault> {
        let mut read = BTreeMap::new();
        for item in table("tiers", tiers)? {
            let name = check_tier(&item.name()).map_err(|it| fault(item.at(), it))?.into();
            let [config] = fields("a tier", item, ["config"])?;
            let values = policy.tidy(&self.values(policy.name(), config)?);
            read.insert(name, values.map_err(|error| config_fault(item, config, error))?);
            check_tier_count(read.len()).map_err(|it| fault(item.at(), it))?;
        }
        Ok(read)
    }

    fn rule(&mut self, owner: Item, strategy: Item, config: Option<Item>) -> Result<Rule, Fault> {
        let name = expect("strategy", "a string", strategy, string)?;
        let rule = self.registry.rule_of(&name, &self.values(&name, config)?);
        let rule = rule.map_err(|error| match error {
            Error::Config(error) => config_fault(owner, config, error),
            _ => fault(strategy.at(), error),
        })?;
        Ok(self.rules.intern(rule.to_string().as_bytes(), rule))
    }

    fn values(&self, strategy: &str, config: Option<Item>) -> Result<Values, Fault> {
        let mut values = Values::default();
        for item in table("config", config)? {
            let name = item.name();
            if let Some(number) = number(&item.value()?) {
                values.numbers.push((name.into(), number));
                continue;
            }
            let is_option = self.registry.has_option(strategy, &name);
            // An anchor may well be written without quotes.
            let text = |it: &DeValue| string(it).or_else(|| Some(it.as_datetime()?.to_string()));
            let text =
                expect(Quoted(&name), if is_option { "a string" } else { "a number" }, item, text)?;
            values
                .add_text(&name, &text, is_option)
                .map_err(|it| fault(item.at(), Error::Config(it)))?;
        }
        Ok(values)
    }
}

/// Places `error` at the value that it is about, or else as near as there is.
fn config_fault(owner: Item, config: Option<Item>, error: ConfigError) -> Fault {
    let mut values = config.and_then(Item::children).into_iter().flatten();
    let culprit = values.find(|item| error.is_about(&item.name())).or(config).unwrap_or(owner);
    fault(culprit.at(), Error::Config(error))
}
