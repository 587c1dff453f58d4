//! `check`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::ensure;

use super::envoy_files::Reading;
use crate::config::read_policies;
use crate::envoy::{Loaded, is_for_envoy};
use crate::rule::Registry;

#[derive(clap::Args)]
pub(super) struct Check {
    /// A TOML policy file, or a file or folder of Envoy's YAML
    file: PathBuf,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Check {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let mut out = BufWriter::new(io::stdout());
        if is_for_envoy(&self.file) {
            let Loaded { domains, warnings } = self.reading.load(self.file, registry)?;
            ensure!(!self.strict || warnings.is_empty(), "--strict makes each warning an error");
            write!(out, "{domains}")?;
        } else {
            for (name, policy) in read_policies(&self.file, registry)?.policies() {
                writeln!(out, "{name}: {}", policy.policy)?;
                policy
                    .tiers
                    .iter()
                    .try_for_each(|(tier, it)| writeln!(out, "  tier {tier}:{it}"))?;
                policy
                    .overrides()
                    .iter()
                    .try_for_each(|(key, rule)| writeln!(out, "  {key:?}: {rule}"))?;
            }
        }
        Ok(out.flush()?)
    }
}
