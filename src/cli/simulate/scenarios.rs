//! From flags to the limits that are to be tried.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use itertools::Itertools;
use limiter_core::policy::{DEFAULT_POLICY, FileSource, PolicyFile};
use limiter_core::rule::Registry;
use limiter_core::text::unknown_name;
use smol_str::SmolStr;

use crate::check::{Check, Template};
use crate::cli::settings::{self, DEFAULT_STRATEGY, Setting, setting};
use crate::config::{ConfigFile, read_config};
use crate::envoy::is_for_envoy;
use crate::simulate::{Goal, Job, Percent, Scenario};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("configs").multiple(true))]
pub(super) struct Limits {
    /// The strategy to try [default: token-bucket]
    #[arg(long, value_name = "NAME", conflicts_with = "config")]
    strategy: Option<String>,
    /// The config of --strategy, such as limit=100,windowSec=1m; repeat the flag, or join with commas
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, value_delimiter = ',', conflicts_with = "config")]
    set: Vec<Setting>,
    /// A TOML policy file to try, in place of --strategy and --set
    #[arg(long, value_name = "FILE", group = "configs")]
    config: Option<PathBuf>,
    /// The file's proxy check to run
    #[arg(long, value_name = "NAME", requires = "configs", conflicts_with_all = ["policy", "key"])]
    check: Option<String>,
    /// The file's policy to run
    #[arg(long, value_name = "NAME", requires = "configs")]
    policy: Option<String>,
    /// What a policy counts by: text with {ip}, {method}, {host}, {path} and {header.NAME} [default: {ip}]
    #[arg(long, value_name = "TEMPLATE", value_parser = template)]
    key: Option<Template>,
    /// A second policy file, to show beside the first
    #[arg(long, value_name = "FILE", group = "configs")]
    compare: Option<PathBuf>,
    /// Find the least limit or capacity at which this percentage of the keys is never denied
    #[arg(long, value_name = "PERCENT")]
    suggest: Option<Percent>,
}

fn template(text: &str) -> Result<Template, String> {
    text.parse().map_err(|problem| format!("it {problem}"))
}

impl Limits {
    pub(super) fn job(&self, wants_curves: bool, registry: &Registry) -> anyhow::Result<Job> {
        let stand_in = self.stand_in(registry);
        let goal = self.suggest.map(|spared| Goal { spared, sets_the_limit: stand_in.is_some() });
        let scenario = match &self.config {
            Some(path) => self.scenario_in(path, registry)?,
            None => {
                let settings = self.set.iter().cloned().chain(stand_in).collect_vec();
                let rule = settings::rule(self.strategy.as_deref(), &settings, registry)?;
                Scenario::new(
                    rule.name().into(),
                    PolicyFile::of_one(rule, FileSource::Flags),
                    self.check_of(DEFAULT_POLICY),
                )?
            }
        };
        let compared =
            self.compare.as_ref().map(|path| self.scenario_in(path, registry)).transpose()?;
        Ok(Job { scenario, compared, goal, wants_curves })
    }

    /// A number that makes the rule whole, where it has been left for `--suggest` to find.
    fn stand_in(&self, registry: &Registry) -> Option<Setting> {
        let name = registry.limit_name(self.strategy.as_deref().unwrap_or(DEFAULT_STRATEGY))?;
        let is_given = self.config.is_some() || self.set.iter().any(|(it, _)| it == name);
        (self.suggest.is_some() && !is_given).then(|| (name.into(), "1".into()))
    }

    fn scenario_in(&self, path: &Path, registry: &Registry) -> anyhow::Result<Scenario> {
        let name = path.display().to_string();
        if is_for_envoy(path) {
            bail!(
                "{name}: simulate takes a TOML policy file; a log does not hold Envoy's descriptors"
            );
        }
        let mut file = read_config(path, None, registry)?;
        let check = self.pick(&mut file);
        check.and_then(|check| Scenario::new(name.clone(), file.policies, check)).context(name)
    }

    /// What the flags name. Failing that: the default policy, the only check, or the only policy.
    fn pick(&self, file: &mut ConfigFile) -> anyhow::Result<Check> {
        let names = |all: Vec<&SmolStr>| all.into_iter().map(SmolStr::to_string).collect_vec();
        let policies = names(file.policies.policies().keys().collect());
        let may_be_check = self.policy.is_none() && self.key.is_none();
        let checks = names(file.checks.keys().filter(|_| may_be_check).collect());
        let name = match (self.check.as_ref().or(self.policy.as_ref()), &*checks, &*policies) {
            (Some(name), ..) => name,
            _ if policies.iter().any(|it| it == DEFAULT_POLICY) => DEFAULT_POLICY,
            (None, [only], _) | (None, [], [only]) => only,
            (None, [], _) => bail!("pick a policy with --policy; it has [{}]", policies.join(", ")),
            _ => bail!(
                "pick a check with --check, or a policy with --policy; it has the checks [{}] and the policies [{}]",
                checks.join(", "),
                policies.join(", ")
            ),
        };
        let of_policy = || policies.iter().any(|it| it == name).then(|| self.check_of(name));
        file.checks.remove(name).filter(|_| may_be_check).or_else(of_policy).ok_or_else(|| {
            anyhow!(unknown_name(
                name,
                &checks.iter().chain(&policies).map(String::as_str).collect_vec()
            ))
        })
    }

    fn check_of(&self, policy: &str) -> Check {
        Check::of_policy(policy, self.key.clone().unwrap_or_else(Template::ip))
    }
}
