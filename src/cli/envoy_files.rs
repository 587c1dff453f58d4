//! What `serve`, `check` and `explain` share in reading Envoy's rules.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use limiter_core::rule::Registry;

use crate::envoy::{Loaded, Source, Switches};

/// A generated file can have the same oddity in each of thousands of rules.
const MAX_WARNINGS: usize = 100;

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
}

impl EnvoyFileFlags {
    pub(super) fn of(&self, path: PathBuf) -> Source {
        let switches = Switches {
            merge_domains: self.envoy_merge_domains,
            ignore_dot_files: self.envoy_ignore_dot_files,
            calendar_months: self.envoy_calendar_months,
        };
        Source::new(path, switches)
    }

    /// Loads the rules once, and prints the warnings on standard error.
    pub(super) fn load(&self, path: PathBuf, registry: &Registry) -> anyhow::Result<Loaded> {
        let loaded = self.of(path).load(registry)?;
        first_warnings(&loaded.warnings).for_each(|it| _ = writeln!(io::stderr(), "warning: {it}"));
        Ok(loaded)
    }
}

/// As many warnings as a person would read, and then the number of the rest.
pub(super) fn first_warnings(warnings: &[String]) -> impl Iterator<Item = String> {
    let (first, rest) = warnings.split_at(warnings.len().min(MAX_WARNINGS));
    let more = (!rest.is_empty()).then(|| format!("and {} more like these", rest.len()));
    first.iter().cloned().chain(more)
}
