//! What `serve`, `check` and `explain` share in reading Envoy's rules.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use limiter_core::{Micros, Registry};

use crate::envoy::{Loaded, Source, Switches};

#[derive(clap::Args)]
pub(super) struct EnvoyFileFlags {
    /// Let several of Envoy's files share a domain
    #[arg(long, env = "LIMITERD_ENVOY_MERGE_DOMAINS", value_parser = BoolishValueParser::new())]
    envoy_merge_domains: bool,
    /// Leave out the files and folders whose names start with a dot
    #[arg(long, env = "LIMITERD_ENVOY_IGNORE_DOT_FILES", value_parser = BoolishValueParser::new())]
    envoy_ignore_dot_files: bool,
    /// Make the units month and year follow the UTC calendar, in place of 30 and 365 days
    #[arg(long, env = "LIMITERD_ENVOY_CALENDAR_MONTHS", value_parser = BoolishValueParser::new())]
    envoy_calendar_months: bool,
    /// Decide the rules that have a unit by this strategy, in place of the original's fixed windows
    #[arg(long, env = "LIMITERD_ENVOY_STRATEGY", value_name = "NAME")]
    envoy_strategy: Option<String>,
}

impl EnvoyFileFlags {
    pub(super) fn switches(&self, registry: &Registry) -> anyhow::Result<Switches> {
        if let Some(name) = &self.envoy_strategy {
            let rule = registry.rule_allowing(name, 1, Micros::from_secs(1));
            let rule = rule
                .context("--envoy-strategy needs a strategy that takes only a limit and a time")?;
            ensure!(
                !rule.leases(),
                "--envoy-strategy cannot be {name}, since Envoy would never release a lease"
            );
        }
        Ok(Switches {
            merge_domains: self.envoy_merge_domains,
            ignore_dot_files: self.envoy_ignore_dot_files,
            calendar_months: self.envoy_calendar_months,
            strategy: self.envoy_strategy.clone(),
        })
    }

    /// Loads the rules once, and prints the warnings on standard error.
    pub(super) fn load(&self, path: PathBuf, registry: &Registry) -> anyhow::Result<Loaded> {
        let loaded = Source::new(path, self.switches(registry)?).load(registry)?;
        loaded.first_warnings().for_each(|it| _ = writeln!(io::stderr(), "warning: {it}"));
        Ok(loaded)
    }
}
