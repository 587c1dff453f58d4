//! `check`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use crate::config::read_policies;
use crate::envoy::yaml;
use crate::rule::Registry;

#[derive(clap::Args)]
pub(super) struct Check {
    /// A TOML policy file, or Envoy's YAML as a .yaml or .yml file or a folder
    file: PathBuf,
    /// Let several YAML files share a domain
    #[arg(long, env = "LIMITERD_ENVOY_MERGE_DOMAINS", value_parser = clap::builder::BoolishValueParser::new())]
    envoy_merge_domains: bool,
}

impl Check {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let mut out = BufWriter::new(io::stdout());
        if self.file.is_dir() || yaml::is_yaml(&self.file) {
            write!(out, "{}", yaml::read(&self.file, self.envoy_merge_domains, registry)?)?;
        } else {
            for (name, policy) in read_policies(&self.file, registry)?.policies() {
                writeln!(out, "{name}: {}", policy.policy)?;
                policy
                    .overrides()
                    .iter()
                    .try_for_each(|(key, rule)| writeln!(out, "  {key:?}: {rule}"))?;
            }
        }
        Ok(out.flush()?)
    }
}
