//! Reading the TOML policy file. Every fault comes with its line.

mod access;
mod checks;
mod settings;
mod team;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anyhow::Context;
use limiter_core::Error;
use limiter_core::intern::Interner;
use limiter_core::pipeline::{check_key, check_policy, check_tier};
use limiter_core::policy::{
    FilePolicy, Override, Policy, PolicyFile, PolicySettings, Tenure, check_team, check_tier_count,
};
use limiter_core::rule::{Registry, Rule, Values};
use limiter_core::strategy::ConfigError;
use limiter_core::text::Quoted;
use smol_str::SmolStr;
use toml::de::DeValue;

use super::address_list::FindList;
use super::fields::{expect, fields, fields_and_others, number, string, table};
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

/// A fault is given under the file's `name`. It may be the file of one `team`.
pub(crate) fn parse_config(
    name: impl Display,
    text: &str,
    team: Option<&str>,
    registry: &Registry,
    find_list: &mut FindList,
) -> anyhow::Result<ConfigFile> {
    team.map(check_team).transpose().with_context(|| name.to_string())?;
    let find_list = &mut |list: &str| {
        find_list(if team.is_some() { team::check_list_name(list)? } else { list })
    };
    let mut reader = PolicyFileReader { team, registry, find_list, renames: Vec::new() };
    reader.file(text).map_err(|it| it.in_file(name, text))
}

/// The policies of a file, as it writes their names. This checks nothing.
pub(crate) fn policy_names(text: &str) -> Vec<String> {
    let Ok(outline) = Outline::parse(text) else { return Vec::new() };
    policies_in(&outline).map(|it| it.name().into()).collect()
}

fn policies_in<'a>(outline: &'a Outline) -> impl Iterator<Item = Item<'a>> {
    let top = outline.root().children().into_iter().flatten();
    top.filter(|it| it.name() == "policies").filter_map(Item::children).flatten()
}

/// The lists that a file names. This checks nothing, so that it needs no strategies.
pub(crate) fn list_names(text: &str) -> BTreeSet<String> {
    let (Ok(outline), mut names) = (Outline::parse(text), BTreeSet::new()) else {
        return BTreeSet::new();
    };
    let fields = policies_in(&outline).chain([outline.root()]).filter_map(Item::children).flatten();
    for field in fields.filter(|it| matches!(&*it.name(), "block_files" | "exempt_files")) {
        _ = field.for_each_string(|_, name| {
            names.insert(name.into());
            Ok(())
        });
    }
    names
}

struct PolicyFileReader<'a, 'b> {
    team: Option<&'a str>,
    find_list: &'a mut FindList<'b>,
    registry: &'a Registry,
    /// Each `renamed_from`, and where it is.
    renames: Vec<(usize, SmolStr)>,
}

impl PolicyFileReader<'_, '_> {
    fn file(&mut self, text: &str) -> Result<ConfigFile, Fault> {
        let outline = Outline::parse(text)?;
        let [policies, checks, lists @ ..] = fields(
            "the file",
            outline.root(),
            ["policies", "checks", "block", "exempt", "block_files", "exempt_files"],
        )?;
        let mut read = BTreeMap::new();
        for policy in table("policies", policies)? {
            let name = policy_name(self.team, &policy.name(), policy.at())?;
            if read.insert(name.clone(), self.policy(policy)?).is_some() {
                return Err(fault(policy.at(), format!("an earlier policy is {name} too")));
            }
        }
        if read.is_empty() {
            return Err(fault(0, "there are no policies; a policy starts with [policies.NAME]"));
        }
        for (at, old) in &self.renames {
            if read.get(old).is_some_and(|it| it.renamed_from.is_some()) {
                let problem = format!("renamed_from names {old}, which has a renamed_from itself");
                return Err(fault(*at, problem));
            }
        }
        let checks = checks::checks(checks, self.team, &read)?;
        let mut for_every_policy = access::lists(lists, None, self.find_list)?;
        if self.team.is_some() {
            team::spread_list(std::mem::take(&mut for_every_policy), &mut read)
                .map_err(|it| fault(0, it))?;
        }
        let policies = PolicyFile::new(read, for_every_policy);
        Ok(ConfigFile { policies: policies.map_err(|too_many| fault(0, too_many))?, checks })
    }

    fn policy(&mut self, item: Item) -> Result<FilePolicy, Fault> {
        let names = [
            "strategy",
            "config",
            "tiers",
            "overrides",
            "renamed_from",
            "block",
            "exempt",
            "block_files",
            "exempt_files",
        ];
        let ([strategy, config, tiers, overrides, renamed_from, lists @ ..], given) =
            fields_and_others(
                "a policy",
                item,
                names,
                &PolicySettings::FIELDS.map(|(name, _)| name),
            )?;
        let strategy = strategy.ok_or_else(|| fault(item.at(), "strategy is missing"))?;
        let rule =
            self.build(item, strategy, config, |name, it| self.registry.rule_of(name, it))?;
        let policy = settings::apply(Policy::new(rule), &given)?;
        Ok(FilePolicy {
            tiers: self.tiers(&policy.rule, tiers)?,
            access: access::lists(lists, Some(policy.key_type), self.find_list)?,
            overrides: self.overrides(strategy, &policy, overrides)?,
            renamed_from: renamed_from.map(|it| self.old_name(it)).transpose()?,
            policy,
        })
    }

    fn old_name(&mut self, item: Item) -> Result<SmolStr, Fault> {
        let name = expect("renamed_from", "a string", item, string)?;
        let name = policy_name(self.team, &name, item.at())?;
        self.renames.push((item.at(), name.clone()));
        Ok(name)
    }

    fn overrides(
        &self,
        strategy: Item,
        policy: &Policy,
        overrides: Option<Item>,
    ) -> Result<BTreeMap<SmolStr, Override>, Fault> {
        let (mut read, mut shared) = (BTreeMap::new(), Interner::default());
        for item in table("overrides", overrides)? {
            let key = check_key(&item.name()).and_then(|key| policy.key_type.name_of(key));
            let key = key.map_err(|it| fault(item.at(), it))?;
            // TOML itself refuses a name that is written twice in the same way.
            if read.contains_key(&key) {
                return Err(fault(
                    item.at(),
                    format!("an earlier override is for the same group, {key}"),
                ));
            }
            let [own, config] = fields("an override", item, ["strategy", "config"])?;
            let new = self.build(item, own.unwrap_or(strategy), config, |name, values| {
                Override::new(name, values, &policy.rule, Tenure::default(), self.registry)
            })?;
            read.insert(key, shared.intern(new.to_string().as_bytes(), new));
        }
        Ok(read)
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

    /// What `make` makes of a strategy's name and a config.
    fn build<T>(
        &self,
        owner: Item,
        strategy: Item,
        config: Option<Item>,
        make: impl FnOnce(&str, &Values) -> Result<T, Error>,
    ) -> Result<T, Fault> {
        let name = expect("strategy", "a string", strategy, string)?;
        make(&name, &self.values(&name, config)?).map_err(|error| match error {
            Error::Config(error) => config_fault(owner, config, error),
            _ => fault(strategy.at(), error),
        })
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

/// The policy that the file of `team` means by the `name` at the byte `at`.
fn policy_name(team: Option<&str>, name: &str, at: usize) -> Result<SmolStr, Fault> {
    team::full_name(team, check_policy(name).map_err(|it| fault(at, it))?, at)
}

/// Places `error` at the value that it is about, or else as near as there is.
fn config_fault(owner: Item, config: Option<Item>, error: ConfigError) -> Fault {
    let mut values = config.and_then(Item::children).into_iter().flatten();
    let culprit = values.find(|item| error.is_about(&item.name())).or(config).unwrap_or(owner);
    fault(culprit.at(), Error::Config(error))
}
